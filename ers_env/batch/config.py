"""The settings of a batch: the keywords that every environment takes, and their parsed form."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Unpack

import numba

from ers_env.engine.game.rewards import REWARDS
from ers_env.engine.jit.fields import Array
from ers_env.errors import ErsError, validate_bool, validate_integer
from ers_env.observation import ObservationLike, ObservationSpec, make_spec
from ers_env.rules import MixLike, Rules, make_mix
from ers_env.rules.card_worth import CardWorth, WorthLike, validate_card_worth
from ers_env.rules.keywords import RuleKeywords
from ers_env.rules.labels import find_preset
from ers_env.rules.rows import build_rule_rows
from ers_env.utils.settings import validate_choice


class EnvKeywords(RuleKeywords, total=False):
    """Each keyword is documented in `parse_config`."""

    reward: str
    card_worth: WorthLike
    observation: ObservationLike
    count_cards: bool
    threads: int


@dataclass
class BatchConfig:
    mix: tuple[Rules, ...]
    rule_rows: Array  # `mix` in the form that compiled code reads.
    reward: str
    card_worth: CardWorth | None
    observation: ObservationSpec
    count_cards: bool
    threads: int

    @property
    def num_seats(self) -> int:
        return max(rules.seats for rules in self.mix)

    def get_setting(self, name: str) -> Any:
        """Return the value of keyword `name`, or a tuple if it differs across the mix."""
        if name in vars(self):
            return getattr(self, name)
        getters: dict[str, Any] = {"rules": lambda rules: rules, "preset": find_preset}
        getter = getters.get(name, attrgetter(name.replace("max_episode_steps", "max_cycles")))
        values = list(map(getter, self.mix))
        return values[0] if len(set(values)) == 1 else tuple(values)


def parse_config(
    rules: MixLike | BatchConfig = "standard",
    *,
    reward: str = "cards",
    card_worth: WorthLike = None,
    observation: ObservationLike = None,
    count_cards: bool = False,
    threads: int = 1,
    **overrides: Unpack[RuleKeywords],
) -> BatchConfig:
    """Validate a batch's settings. Forks pass a `BatchConfig`: parsing is slower than forking.

    Args:
        rules: A preset's name, a YAML file, a mapping of fields, or `Rules`. A batch also takes a
            list of them, from which each table samples one at every deal.
        reward: `"cards"`, `"worth"` or `"win"`.
        card_worth: For the `worth` reward, a mapping of any of `plain`, `jack`, `queen`, `king`
            and `ace` to that card's worth.
        observation: A mapping of any of `depth`, `hints`, `recall`, `beliefs`, `foresight`,
            `comparisons` and `seats`, or an `ObservationSpec`.
        count_cards: Track the belief state of every game, so that forks and beliefs are available
            on any tick. This slows down a large batch.
        threads: The maximum number of threads per step.
        **overrides: Any fields of the rules, such as `players=4` or `burn=1`.
    """
    if isinstance(rules, BatchConfig):
        return rules
    if numba.config.DISABLE_JIT:
        raise ErsError(
            "ers-env cannot run with NUMBA_DISABLE_JIT set, since its rules need compiled "
            "integer arithmetic: unset it, or set NUMBA_BOUNDSCHECK=1 to debug"
        )
    mix, reward = make_mix(rules, overrides), validate_choice("reward", reward, REWARDS)
    worth = validate_card_worth(reward, card_worth)
    return BatchConfig(
        mix=mix,
        rule_rows=build_rule_rows(mix, worth),
        reward=reward,
        card_worth=worth,
        observation=make_spec(observation, *mix),
        count_cards=validate_bool("count_cards", count_cards),
        threads=validate_integer("threads", threads, 1),
    )
