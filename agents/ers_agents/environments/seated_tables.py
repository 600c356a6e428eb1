"""Batches with policies in some or all of the seats."""

from typing import Unpack

from ers_agents.environments.opponents import Learners, Opponents, parse_learner_seats
from ers_agents.environments.policy_seats import OpponentSeats
from ers_env.batch.config import EnvKeywords, parse_config
from ers_env.batch.tables import Batch
from ers_env.errors import InputError, validate_bool
from ers_env.rules import MixLike

type SeatedBatch = Batch[OpponentSeats]


class SeatedTables(Batch[OpponentSeats]):
    """A batch of games in which the caller acts for seat 0, and policies for the other seats.

    It has the methods of `ers_env.Tables`. A finished table is reset on the next step.

    Args:
        count: Number of tables.
        opponents: A policy or policy name for all other seats; a list with one per seat; or a
            mapping of policies to weights, which is sampled for each seat at each deal.
        learner: With `False`, policies take seat 0 too, and the caller's actions are ignored.
    """

    def __init__(
        self,
        count: int = 1,
        rules: MixLike = "standard",
        *,
        opponents: Opponents = "reflex",
        learner: bool = True,
        **options: Unpack[EnvKeywords],
    ) -> None:
        config = parse_config(rules, **options)
        learners = [0] if validate_bool("learner", learner) else []
        opponent_seats = OpponentSeats(config.num_seats, learners, opponents)
        super().__init__(count, config, learners, opponent_seats, autoreset=True, seat_axis=False)


def make_seated_batch(
    num_tables: int, rules: MixLike, learners: Learners, opponents: Opponents | None = None,
    autoreset: bool = True, **options: Unpack[EnvKeywords],
) -> SeatedBatch:  # fmt: skip
    """Create a batch with one row per table for each seat in `learners`."""
    config = parse_config(rules, **options)
    learner_seats = parse_learner_seats(learners, config.mix)
    if isinstance(learners, str) and opponents is not None:
        raise InputError(
            f"opponents must be None when learners='all', got {opponents!r:.60}; list the "
            "learner seats, as in learners=[0, 1]"
        )
    opponents = "reflex" if opponents is None else opponents
    opponent_seats = OpponentSeats(config.num_seats, learner_seats, opponents)
    return Batch(num_tables, config, learner_seats, opponent_seats, autoreset)
