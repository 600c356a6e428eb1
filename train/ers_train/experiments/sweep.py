"""Evaluating a match-up for each value of one rules field or policy option."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ers_agents import Evaluation, Policy, Workers
from ers_agents.evaluation.matches.evaluation import evaluate_all, schedule_match
from ers_agents.policies.loading.registry import add_option, remove_trust_option
from ers_env.errors import InputError
from ers_env.rules import RulesLike
from ers_train.config.overrides import Changes, add_change, apply_rule_changes, parse_assignments

_SIDES = ("policy", "against")


class Sweep(NamedTuple):
    path: tuple[str, ...]  # Such as ("burn",), ("reflex_ms", "0", "mean") or ("policy", "size").
    values: list[Any]

    @classmethod
    def parse_argument(cls, text: str, changes: Changes) -> Sweep:
        """Parse `text`, such as `burn=0,1,2` or `patterns=[double],[double,sandwich]`."""
        key, _, values_text = text.partition("=")
        if not (key.strip() and values_text.strip()):
            raise InputError(f"--sweep takes field=value,value, as in burn=0,1,2, got {text!r}")
        ((path, parsed_values),) = parse_assignments([f"{key}=[{values_text}]"]).items()
        try:
            for value in parsed_values:
                add_change(dict(changes), key, value)
        except InputError:
            raise InputError(f"--sweep {text} would override the --set of the same field") from None
        if path[0] in _SIDES and len(path) != 2:
            raise InputError(f"--sweep takes a policy option, as in {path[0]}.size=4,6, got {key}")
        return cls(path, parsed_values)

    def evaluate_values(
        self, policy: str, opponents: Sequence[str], load: Callable[[str], Policy],
        rules: RulesLike, changes: Changes, games: int, seed: int, workers: Workers,
    ) -> list[Evaluation]:  # fmt: skip
        """Return a result for each opponent and value. All matches use the same deals."""
        cases = [(opponent, value) for opponent in opponents for value in self.values]
        schedules = [
            schedule_match(
                load(self._apply_option("policy", policy, value)),
                load(self._apply_option("against", opponent, value)),
                apply_rule_changes(rules, changes | ({} if self._side else {self.path: value})),
                games, seed,
            )
            for opponent, value in cases
        ]  # fmt: skip
        return [
            result.model_copy(update=self._make_labels(policy, *case))
            for case, result in zip(cases, evaluate_all(schedules, workers), strict=True)
        ]

    @property
    def _side(self) -> str | None:
        """The side whose policy option is swept, or `None` if a rules field is swept."""
        return self.path[0] if self.path[0] in _SIDES else None

    def _apply_option(self, side: str, name: str, value: Any) -> str:
        return add_option(name, f"{self.path[-1]}={value}") if side == self._side else name

    def _make_labels(self, policy: str, opponent: str, value: Any) -> dict[str, Any]:
        """Return the result's labels. The swept side has one name, so it plots as one line."""
        names = {"policy": {"policy": policy}, "against": {"opponent": opponent}}
        swept_names = names.get(self.path[0], {})
        labels = {key: remove_trust_option(name) for key, name in swept_names.items()}
        return labels | {"swept": {".".join(self.path): value}}
