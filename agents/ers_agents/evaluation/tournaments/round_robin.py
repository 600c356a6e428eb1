"""A round robin on shared deals with rotated seats, and the resulting ratings."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self, Unpack

import numpy as np
import pydantic

from ers_agents.evaluation.intervals import compute_percentile_interval
from ers_agents.evaluation.matches.schedule import MAX_GAMES, ScheduleResult
from ers_agents.evaluation.result import (
    RulesResult,
    SlapStats,
    UntrainedRules,
    build_slap_table,
    list_caveats,
)
from ers_agents.evaluation.tournaments import ratings
from ers_agents.evaluation.tournaments.entrants import load_entrants, play_lineups
from ers_agents.execution.workers import Workers
from ers_agents.policies.loading.registry import PolicyLike, load
from ers_agents.policies.policy import Policy
from ers_agents.reports.report import Report, Row
from ers_agents.reports.tables import Cell, Estimate, Interval, build_table, format_number
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import NO_SEAT
from ers_env.errors import validate_integer
from ers_env.rules import Rules, RulesLike, make_rules
from ers_env.rules.keywords import RuleKeywords
from ers_env.utils.storage import StoredModel

ANCHOR = "reflex"  # The policy whose rating is fixed at 0.
DEFAULT_GAMES = 2000
_MIN_DEALS = 10  # The bootstrap is not meaningful with fewer deals.


class Standing(StoredModel):
    policy: str
    rating: float
    ci95: Interval
    games: int
    wins: int
    truncated: int
    slaps: SlapStats
    unseen_patterns: tuple[str, ...]
    untrained_rules: UntrainedRules = ()

    def to_cells(self) -> dict[str, Cell]:
        return {
            "policy": self.policy,
            "Elo (95%)": Estimate(self.rating, self.ci95, "+.0f"),
            "games": f"{self.games:,}",
            "won": format_number(self.wins / self.games if self.games else None, ".1%"),
            "truncated": f"{self.truncated:,}",
        }


class Tournament(RulesResult):
    """`standings` is sorted from best to worst, and `matrix` has the same order.

    `matrix[i][j]` is the fraction of their common games in which `i` finished ahead of `j`.
    """

    kind: Literal["tournament"] = "tournament"
    entrants: list[str]  # In input order, which determines the lineups.
    games_a_pair: int  # The requested number of games per pair of entrants.
    games: int
    truncated: int
    standings: list[Standing]
    matrix: list[list[float | None]]
    not_significant: list[tuple[str, str]]  # Pairs whose ratings do not differ significantly.

    @pydantic.model_validator(mode="after")
    def _check_matrix(self) -> Self:
        if {len(self.matrix), *map(len, self.matrix)} != {len(self.standings)}:
            raise ValueError("matrix must have one row and one column per entry of standings")
        return self

    def build_report(self, group: Sequence[Self]) -> Report:
        standings = self.standings
        ties = "; ".join(map(" and ".join, self.not_significant))
        notes = [
            f"Not significantly different: {ties}." if ties else "Every difference is significant.",
            f"{self.truncated:,} of {self.games:,} games were truncated, and ranked by cards held.",
        ]
        for standing in standings:
            notes += list_caveats(
                standing.policy, standing.untrained_rules, standing.unseen_patterns
            )
        title = f"Ratings at {self.rules.seats} seats, with {ANCHOR} at 0, {self.setting_label}"
        matrix: list[dict[str, Cell]] = [
            {
                "": f"{rank} {standing.policy}",
                **{str(column): cell for column, cell in enumerate(row, 1)},
            }
            for rank, (standing, row) in enumerate(zip(standings, self.matrix, strict=True), 1)
        ]
        slap_stats = [(standing.policy, standing.slaps) for standing in standings]
        return Report.from_tables(
            build_table(title, [standing.to_cells() for standing in standings], notes),
            build_table("Row finishes ahead of column, in percent", matrix, style="heat"),
            build_slap_table("Slap statistics", "policy", slap_stats),
        )

    def iter_csv_rows(self) -> Iterator[Row]:
        columns = [f"ahead of {standing.policy}" for standing in self.standings]
        for standing, fractions in zip(self.standings, self.matrix, strict=True):
            ties = [
                name for pair in self.not_significant if standing.policy in pair for name in pair
            ]
            row = standing.model_dump(mode="json") | dict(zip(columns, fractions, strict=True))
            row["not_significant"] = [name for name in ties if name != standing.policy]
            yield row | self.dump_settings()


def tournament(
    policies: Sequence[PolicyLike],
    games: int = DEFAULT_GAMES,
    *,
    rules: RulesLike = "standard",
    seed: int = 0,
    workers: Workers | None = None,
    **overrides: Unpack[RuleKeywords],
) -> Tournament:
    """Rate policies by a round robin. `reflex` always takes part, and is rated 0.

    Args:
        policies: A list of policies or their names.
        games: The approximate number of games per pair.
        rules: A preset's name, a YAML file, a mapping of fields, or `Rules`.
        seed: The seed of the deals.
        workers: The workers that play the games. The default is the current process.

    Returns:
        A result whose `standings` are sorted from best to worst, each with its `policy`, `rating`
        and `ci95`. `matrix[i][j]` is how often `standings[i]` finished ahead of `standings[j]`.
    """
    rules, entrants = make_rules(rules, **overrides), load_entrants(policies, 1)
    if ANCHOR not in [entrant.name for entrant in entrants]:
        entrants.append(load(ANCHOR))
    names = [entrant.name for entrant in load_entrants(entrants, 2)]
    max_games = MAX_GAMES // math.comb(len(names), 2)
    num_games = validate_integer("games", games, _MIN_DEALS * rules.seats, max_games)
    num_deals = -(-num_games // rules.seats)
    lineups = _build_lineups(len(names), rules.seats, num_deals, validate_integer("seed", seed, 0))
    deal_indices = np.arange(num_deals, dtype=np.int32).repeat(len(lineups) // num_deals)
    result = play_lineups(entrants, lineups, deal_indices, rules, seed, workers)
    seat_standings = result.outcomes["standing"]
    wins = ratings.count_pairwise_wins(lineups, seat_standings, deal_indices, len(names))
    total_wins = wins.sum(axis=0, dtype=np.float64)
    fitted_ratings = ratings.fit_ratings(total_wins, names.index(ANCHOR))
    resampled_ratings = ratings.bootstrap_ratings(wins, names.index(ANCHOR), fitted_ratings, seed)
    ranked_indices = np.argsort(-fitted_ratings, kind="stable").tolist()
    return Tournament(
        entrants=names,
        games_a_pair=games,
        games=len(lineups),
        truncated=int((result.outcomes["winner"] == NO_SEAT).sum()),
        standings=[
            Standing(
                rating=fitted_ratings[entrant_index],
                ci95=compute_percentile_interval(resampled_ratings[:, entrant_index], num_deals),
                **_summarize_entrant(
                    entrant_index, entrants[entrant_index], lineups, result, rules
                ),
            )
            for entrant_index in ranked_indices
        ],
        matrix=[
            [_compute_win_fraction(total_wins, row, column) for column in ranked_indices]
            for row in ranked_indices
        ],
        not_significant=[
            (names[first_index], names[second_index])
            for first_index, second_index in _find_insignificant_pairs(
                resampled_ratings, ranked_indices, num_deals
            )
        ],
        rules=rules,
        seed=seed,
    )


def _build_lineups(num_entrants: int, num_seats: int, num_deals: int, seed: int) -> Array:
    """Build enough tables per deal for every pair to meet about once, each in every rotation."""
    rng = np.random.default_rng(seed)
    num_tables = num_deals * math.ceil(
        math.comb(num_entrants, 2) / math.comb(min(num_seats, num_entrants), 2)
    )
    if num_entrants >= num_seats and math.comb(num_entrants, num_seats) <= num_tables:
        combinations = np.array(
            list(itertools.combinations(range(num_entrants), num_seats)), np.int8
        )
        table_entrants = np.resize(rng.permutation(combinations), (num_tables, num_seats))
    else:  # Too many tables to play them all, or too few entrants to fill one without repeats.
        entrant_indices = np.tile(np.arange(num_entrants, dtype=np.int8), (num_tables, 1))
        table_entrants = rng.permuted(entrant_indices, axis=1)[
            :, np.arange(num_seats) % num_entrants
        ]
    rotations = np.add.outer(range(num_seats), range(num_seats)) % num_seats
    return rng.permuted(table_entrants, axis=1)[:, rotations].reshape(-1, num_seats)


def _summarize_entrant(
    entrant_index: int, policy: Policy, lineups: Array, result: ScheduleResult, rules: Rules
) -> dict[str, Any]:
    game_indices, seat_indices = np.nonzero(lineups == entrant_index)
    winners = result.outcomes["winner"][game_indices]
    return {
        "policy": policy.name,
        "games": len(game_indices),
        "wins": int((winners == seat_indices).sum()),
        "truncated": int((winners == NO_SEAT).sum()),
        "slaps": SlapStats.from_counts(result.slap_counts[entrant_index]),
        "unseen_patterns": policy.unseen_patterns(rules),
        "untrained_rules": policy.untrained_rules(rules),
    }


def _compute_win_fraction(wins: Array, row: int, column: int) -> float | None:
    num_meetings = wins[row, column] + wins[column, row]
    return float(wins[row, column] / num_meetings) if num_meetings else None


def _find_insignificant_pairs(
    resampled_ratings: Array, ranked_indices: list[int], num_deals: int
) -> list[tuple[int, int]]:
    """Return the pairs whose rating difference has a 95% interval that includes 0."""
    pairs = itertools.combinations(ranked_indices, 2)
    return [
        (first_index, second_index)
        for first_index, second_index in pairs
        if min(
            compute_percentile_interval(
                resampled_ratings[:, first_index] - resampled_ratings[:, second_index], num_deals
            )
        )
        <= 1e-6
    ]
