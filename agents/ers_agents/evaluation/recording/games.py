"""Games as arrays, for supervised and offline learning."""

from collections.abc import Iterator
from typing import Unpack

from ers_agents.environments.opponents import Opponents
from ers_agents.evaluation.matches.schedule import MAX_GAMES
from ers_agents.evaluation.recording.recorder import Games, Recorder
from ers_agents.policies.loading.registry import PolicyLike, load
from ers_env.batch.config import EnvKeywords
from ers_env.errors import validate_integer
from ers_env.rules import MixLike


def record(
    policy: PolicyLike,
    against: Opponents = "reflex",
    games: int = 100,
    *,
    rules: MixLike = "standard",
    seed: int = 0,
    **options: Unpack[EnvKeywords],
) -> Games:
    """Play games, and return the observations, actions and rewards of seat 0.

    Args:
        policy: The policy in seat 0, or its name.
        against: Its opponents, in any form that `evaluate` takes.
        games: The number of games.
        rules: A preset's name, a YAML file, a mapping of fields, or `Rules`; or a list of them.
        seed: The seed of the deals. They are training deals, never evaluation deals.
        **options: An environment's other keywords, such as `observation` and `reward`. The
            arrays are as long as the longest game, so `max_cycles` limits their size. A game
            with no winner at the default `max_cycles` is truncated to its first 500 ticks.

    Returns:
        `Games`.
    """
    return next(record_batches(policy, against, games, games, rules=rules, seed=seed, **options))


def record_batches(
    policy: PolicyLike,
    against: Opponents = "reflex",
    games: int = 100,
    batch_size: int = 100,
    *,
    rules: MixLike = "standard",
    seed: int = 0,
    **options: Unpack[EnvKeywords],
) -> Iterator[Games]:
    """Yield the games of `record` in batches, so that they need not all fit in memory.

    Args:
        policy: The policy in seat 0, or its name.
        against: Its opponents.
        games: The total number of games.
        batch_size: The number of games in each batch but the last. It does not affect the games.
        seed: The seed of the deals.

    Returns:
        An iterator of `Games`. Each batch is played lazily.
    """
    games, seed = validate_integer("games", games, 1, MAX_GAMES), validate_integer("seed", seed, 0)
    num_tables = min(validate_integer("batch_size", batch_size, 1), games)
    player, recorder = load(policy), Recorder(against, num_tables, rules, **options)
    start_indices = range(0, games, num_tables)
    return (
        recorder.record_games(player, seed, start_index, min(num_tables, games - start_index))
        for start_index in start_indices
    )
