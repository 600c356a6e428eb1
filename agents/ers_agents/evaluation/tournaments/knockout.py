"""A knock-out of pods, as in live tournaments: tables of 3 to 5 whose winners advance."""

from collections.abc import Iterator, Sequence
from typing import Literal, Unpack

import numpy as np

from ers_agents.evaluation.intervals import compute_win_rate_interval
from ers_agents.evaluation.matches.schedule import MAX_GAMES
from ers_agents.evaluation.result import RulesResult, UntrainedRules, list_caveats
from ers_agents.evaluation.tournaments.entrants import load_entrants, play_lineups
from ers_agents.evaluation.tournaments.round_robin import DEFAULT_GAMES
from ers_agents.execution.workers import Workers
from ers_agents.policies.loading.registry import PolicyLike
from ers_agents.policies.policy import Policy
from ers_agents.reports.report import Report, Row
from ers_agents.reports.tables import Cell, Estimate, Interval, build_table
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import NO_SEAT
from ers_env.errors import InputError, validate_integer
from ers_env.rules import Rules, RulesLike, make_rules
from ers_env.rules.keywords import RuleKeywords
from ers_env.utils.storage import StoredModel

MIN_POD_SIZE, MAX_POD_SIZE = 3, 5
BYE = 1  # The size of a pod whose only entrant advances without playing.

# Two pods would leave a final of two, so with these numbers of entrants some get random byes.
_POD_SIZES_WITH_BYES = {6: [4, BYE, BYE], 7: [3, 3, BYE], 8: [4, 3, BYE]}


class PodStanding(StoredModel):
    policy: str
    titles: int  # The number of knock-outs won.
    title_chance: float  # The estimated probability of winning a knock-out.
    ci95: Interval
    untrained_rules: UntrainedRules = ()


class Pods(RulesResult):
    kind: Literal["pods"] = "pods"
    entrants: list[str]  # In input order, which determines the draw.
    knockouts: int
    rounds: list[list[int]]  # The size of each pod; 1 is a bye.
    games: int
    truncated: int
    standings: list[PodStanding]

    def build_report(self, group: Sequence[Pods]) -> Report:
        rounds = [
            ", ".join("bye" if size == BYE else str(size) for size in sizes)
            for sizes in self.rounds
        ]
        records: list[dict[str, Cell]] = []
        notes = [
            f"Pods in each round: {'; then '.join(rounds)}.",
            f"{self.truncated:,} of {self.games:,} games were truncated; "
            "in those, the seat with the most cards advanced.",
        ]
        for standing in self.standings:
            estimate = {"title probability (95%)": Estimate(standing.title_chance, standing.ci95)}
            records.append(
                {"policy": standing.policy, **estimate, "titles": f"{standing.titles:,}"}
            )
            notes += list_caveats(standing.policy, standing.untrained_rules)
        title = f"{self.knockouts:,} knock-outs {self.setting_label}"
        return Report.from_tables(build_table(title, records, notes))

    def iter_csv_rows(self) -> Iterator[Row]:
        return (
            standing.model_dump(mode="json") | self.dump_settings() for standing in self.standings
        )


def build_bracket(num_entrants: int) -> list[list[int]]:
    """Return the pod sizes of each round."""
    if num_entrants <= MAX_POD_SIZE:
        return [[num_entrants]]
    num_pods = max(MIN_POD_SIZE, -(-num_entrants // MAX_POD_SIZE))
    sizes = _POD_SIZES_WITH_BYES.get(num_entrants) or [
        len(pod) for pod in np.array_split(range(num_entrants), num_pods)
    ]
    return [sizes, *build_bracket(len(sizes))]


def pods(
    policies: Sequence[PolicyLike],
    knockouts: int = DEFAULT_GAMES,
    *,
    rules: RulesLike = "standard",
    seed: int = 0,
    workers: Workers | None = None,
    **overrides: Unpack[RuleKeywords],
) -> Pods:
    """Play repeated knock-outs, at tables of three to five whose winners advance.

    Args:
        policies: A list of three or more policies or their names.
        knockouts: The number of knock-outs. Each has a separate draw and separate deals.
        rules: A preset's name, a YAML file, a mapping of fields, or `Rules`.
        seed: The seed of the deals.
        workers: The workers that play the games. The default is the current process.

    Returns:
        A result whose `standings` give each `policy` its `title_chance` and `ci95`.
    """
    rules, entrants = make_rules(rules, **overrides), load_entrants(policies, MIN_POD_SIZE)
    if rules.seats != Rules().seats or tuple in (type(rules.reflex_ms), type(rules.risk_ms)):
        raise InputError(
            "pods determine the table sizes: omit players, spectators and per-seat timing lists"
        )
    knockouts = validate_integer("knockouts", knockouts, 1, MAX_GAMES // len(entrants))
    rng = np.random.default_rng(validate_integer("seed", seed, 0))
    runner = _PodRunner(entrants, rules, seed, workers)
    remaining_entrants = np.tile(np.arange(len(entrants)), (knockouts, 1))
    for sizes in build_bracket(len(entrants)):
        pod_lineups = np.hsplit(rng.permuted(remaining_entrants, axis=1), np.cumsum(sizes)[:-1])
        remaining_entrants = np.column_stack([runner.play_pod(pod) for pod in pod_lineups])
    pod_sizes = sorted({size for sizes in build_bracket(len(entrants)) for size in sizes} - {BYE})
    pod_rules = [make_rules(rules, players=size) for size in pod_sizes]
    standings = [
        _build_standing(entrant, remaining_entrants.ravel() == index, pod_rules)
        for index, entrant in enumerate(entrants)
    ]
    return Pods(
        entrants=[entrant.name for entrant in entrants],
        knockouts=knockouts,
        rounds=build_bracket(len(entrants)),
        games=runner.num_games,
        truncated=runner.num_truncated,
        standings=sorted(standings, key=lambda standing: -standing.titles),
        rules=rules,
        seed=seed,
    )


class _PodRunner:
    """Plays the corresponding pod of all knock-outs in one batch, each on a new deal."""

    def __init__(
        self, entrants: list[Policy], rules: Rules, seed: int, workers: Workers | None
    ) -> None:
        self._entrants, self._rules, self._seed, self._workers = entrants, rules, seed, workers
        self.num_games = self.num_truncated = 0

    def play_pod(self, lineups: Array) -> Array:
        """Return the advancing entrants. In a truncated game, the largest stack advances."""
        num_games, pod_size = lineups.shape
        if pod_size == BYE:
            return lineups.ravel()
        rules, deal_indices = (
            make_rules(self._rules, players=pod_size),
            self.num_games + np.arange(num_games),
        )
        outcomes, _ = play_lineups(
            self._entrants, lineups, deal_indices, rules, self._seed, self._workers
        )
        self.num_games += num_games
        self.num_truncated += int((outcomes["winner"] == NO_SEAT).sum())
        advancing_entrants: Array = lineups[
            np.arange(num_games), outcomes["standing"].argmax(axis=1)
        ]
        return advancing_entrants


def _build_standing(policy: Policy, won: Array, pod_rules: list[Rules]) -> PodStanding:
    untrained_fields = [field for rules in pod_rules for field in policy.untrained_rules(rules)]
    return PodStanding(
        policy=policy.name,
        titles=int(won.sum()),
        title_chance=float(won.mean()),
        ci95=compute_win_rate_interval(won.astype(float)),
        untrained_rules=tuple(dict.fromkeys(untrained_fields)),
    )
