"""Results on a suite: of an entry, of a method, and of a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from ers_agents.evaluation.benchmark.budgets import (
    describe_steps,
    describe_training,
    is_same_budget,
)
from ers_agents.evaluation.benchmark.divisions import DIVISIONS, Division
from ers_agents.evaluation.benchmark.entries import PolicyRecord
from ers_agents.evaluation.benchmark.scored import (
    LeaderboardRow,
    Policies,
    ScoredResult,
    SuiteResult,
    describe_held_out,
)
from ers_agents.evaluation.benchmark.scores import REFERENCE_SCORE
from ers_agents.evaluation.benchmark.suite import HELD_OUT, REFERENCE
from ers_agents.evaluation.matches.results import Evaluation, build_match_tables
from ers_agents.reports.charts import Chart, DataPoint
from ers_agents.reports.report import Report, Row, filter_by_type
from ers_agents.reports.tables import (
    Cell,
    Estimate,
    Interval,
    ReportTable,
    build_table,
)
from ers_env.utils.storage import StoredModel

SINGLE_RUN_NOTE = "there is one distinct run, so the interval excludes variance between seeds"
_HASH_LENGTH = 8


class Benchmark(ScoredResult):
    """One entry's result on the suite.

    Attributes:
        name: The entry's name.
        division: `"reactive"`, `"memory"` or `"open"`.
        score: The mean over the tracks, on which `expert` scores 100.
        ci95: Its 95% interval.
        suite: The suite's name.
        quick_look: `None` for an official score; otherwise the `tracks` and `games` played.
        tracks: For each track, a `score` and its `ci95`. On the memory suite, they are `guess_12`
            to `guess_52`, and `play_12` to `play_52`.
        held_out: The same, from the held-out opponents alone.
        policies: For each track, the policy's `name`, `sha256`, `aids`, `steps` and `reward`.
        met_held_out: The held-out opponents that it trained against, or `None` if unknown.
        matches: For each track, a list of `Evaluation`.
    """

    kind: Literal["benchmark"] = "benchmark"
    policies: dict[str, PolicyRecord]
    matches: dict[str, list[Evaluation]]

    def _get_stored_policies(self) -> list[dict[str, PolicyRecord]]:
        return [self.policies]

    def get_leaderboard_row(self) -> LeaderboardRow:
        first_hash, *other_hashes = dict.fromkeys(_get_hashes(self.policies).values())
        return LeaderboardRow(
            title=f"{self.suite_label}: {self.division}",
            order=DIVISIONS.index(self.division),
            leading_cells={
                "entry": self.name,
                "training": describe_training(self.list_run_policies()),
            },
            trailing_cells={
                "hash": first_hash[:_HASH_LENGTH]
                + f" and {len(other_hashes)} more" * bool(other_hashes)
            },
        )

    def build_detail_tables(self, group: Sequence[ScoredResult]) -> list[ReportTable]:
        is_only_entry = len(filter_by_type(group, Benchmark)) == 1
        return build_track_tables(self.matches, HELD_OUT) if is_only_entry else []

    def iter_csv_rows(self) -> Iterator[Row]:
        (policies,), scores = self.list_run_policies(), self.get_suite().scores
        names = self.model_dump(mode="json", include={"suite", "quick_look", "name", "division"})
        for row in self._iter_score_rows(self.model_dump(mode="json")):
            metric, track = scores.get(row["track"], (None, ""))
            policy = policies[track].model_dump() if metric else {}
            yield policy | row | {"policy": policy.get("name")}
            for match in self.matches[track] if metric and not metric.compute else ():
                labels = {"track": row["track"], "held_out": match.opponent in HELD_OUT}
                yield match.model_dump(mode="json") | names | labels


class CurvePoint(StoredModel):
    steps: int  # Training steps per track.
    score: float
    ci95: Interval


class Method(ScoredResult):
    """The mean of several runs' results. It has the scores that a `Benchmark` has.

    Attributes:
        runs: The runs' names. Duplicates of a run count once.
        curve: From `ers benchmark --train`, a `score` and `ci95` for each number of `steps`.
        config: From the same command, the training settings that all the tracks shared.
    """

    kind: Literal["aggregate"] = "aggregate"
    runs: list[str]
    policies: list[dict[str, PolicyRecord]]  # One dict per run, keyed by track name.
    curve: list[CurvePoint] = []  # noqa: RUF012
    config: dict[str, Any] | None = None

    def _get_stored_policies(self) -> list[dict[str, PolicyRecord]]:
        return self.policies

    def has_run(self, result: ScoredResult) -> bool:
        """Return whether `result` is one of this method's runs, by name and policy hashes."""
        runs = zip(self.runs, map(_get_hashes, self.policies), strict=False)
        return isinstance(result, Benchmark) and (result.name, _get_hashes(result.policies)) in runs

    def __str__(self) -> str:
        text = super().__str__() + f"; {SINGLE_RUN_NOTE}" * (
            len(list_distinct_runs(self.policies)) == 1
        )
        if has_unequal_budgets(self.policies):
            text += f"; its runs trained for {describe_steps(self.steps)} steps"
        return text

    def get_leaderboard_row(self) -> LeaderboardRow:
        training = describe_training(self.list_run_policies())
        return LeaderboardRow(
            title=f"Methods on {self.suite_label}",
            order=len(DIVISIONS),
            leading_cells={
                "method": self.name,
                "division": self.division,
                "training per run": training,
            },
            trailing_cells={"runs": str(len(self.runs))},
        )

    def list_notes(self) -> list[str]:
        note = "A method's score is the mean over runs, and its interval covers seeds and deals."
        return [
            *super().list_notes(),
            f"For {self.name}, {SINGLE_RUN_NOTE}." if len(self.runs) == 1 else note,
        ]

    def iter_csv_rows(self) -> Iterator[Row]:
        fields = self.model_dump(mode="json") | {"met_held_out": self.met_held_out}
        yield from self._iter_score_rows(fields)
        yield from (fields | {"track": "curve"} | point.model_dump() for point in self.curve)


class Difference(StoredModel):
    difference: float
    ci95: Interval


class Comparison(SuiteResult):
    """The score difference between two results. It prints as one sentence.

    Attributes:
        names: The two entries or methods.
        overall: The first score minus the second, as a `difference` and its `ci95`.
        tracks: The same for each track.
        held_out: The same from the held-out opponents alone.
        met_held_out: For each, the held-out opponents it trained against, or `None` if unknown.
        steps: For each, the minimum and maximum training steps of its policies. It is
            empty unless both are learned and their budgets differ.
    """

    kind: Literal["comparison"] = "comparison"
    names: tuple[str, str]
    divisions: tuple[Division, Division]
    runs: tuple[int, int]
    overall: Difference
    held_out: Difference
    tracks: dict[str, Difference]
    met_held_out: tuple[list[str] | None, list[str] | None] = Field(
        (None, None), exclude_if=lambda names: names == (None, None)
    )
    steps: list[tuple[int, int]] = Field([], exclude_if=lambda steps: not steps)

    def __str__(self) -> str:
        single_run_names = [
            name for name, runs in zip(self.names, self.runs, strict=True) if runs == 1
        ]
        notes = (
            [f"For {' and '.join(dict.fromkeys(single_run_names))}, {SINGLE_RUN_NOTE}."]
            if single_run_names
            else []
        )
        notes += filter(None, map(describe_held_out, self.names, self.met_held_out, strict=True))
        if self.steps:
            sides = zip(self.names, map(describe_steps, self.steps), strict=True)
            budgets = " and ".join(f"{steps} steps for {name}" for name, steps in sides)
            notes.insert(0, f"Their training budgets differ: {budgets}.")
        if self.quick_look:
            notes.append(f"This is on {self.suite_label}.")
        return " ".join([self._format_verdict(), *dict.fromkeys(notes)])

    def build_report(self, group: Sequence[Comparison]) -> Report:
        differences = {"overall": self.overall, **self.tracks, "held out": self.held_out}
        records: list[dict[str, Cell]] = [
            {"": name, "points (95%)": Estimate(difference.difference, difference.ci95, "+z.1f")}
            for name, difference in differences.items()
        ]
        notes = [str(self)]
        if len(set(self.divisions)) > 1:
            notes.append(f"They are in different divisions: {' and '.join(self.divisions)}.")
        title = f"{' minus '.join(self.names)}, on {self.suite_label}"
        return Report.from_tables(build_table(title, records, notes))

    def iter_csv_rows(self) -> Iterator[Row]:
        return self._iter_score_rows(
            self.model_dump(mode="json") | {"met_held_out": self.met_held_out}
        )

    def _format_verdict(self) -> str:
        (first, second), difference, (low, high) = (
            self.names,
            self.overall.difference,
            self.overall.ci95,
        )
        if difference < 0:
            first, second, difference, low, high = second, first, -difference, -high, -low
        text = f"{difference:.1f} points (95% interval {low:.1f} to {high:.1f})"
        if low > 0:
            return f"{first} is better than {second}, by {text}."
        return f"{first} and {second} do not differ significantly: {first} is ahead by {text}."


def has_unequal_budgets(runs: Sequence[Policies]) -> bool:
    return not all(is_same_budget([run[track].steps or 0 for run in runs]) for track in runs[0])


def _get_hashes(policies: Policies) -> dict[str, str]:
    return {track: policy.sha256 for track, policy in policies.items()}


def list_distinct_runs(runs: Sequence[Policies]) -> list[int]:
    """Return the indices of the runs that do not duplicate an earlier run."""
    hashes = list(map(_get_hashes, runs))
    return [index for index, run_hashes in enumerate(hashes) if run_hashes not in hashes[:index]]


def build_track_tables(
    tracks: Mapping[str, Sequence[Evaluation]], held_out: Sequence[str]
) -> list[ReportTable]:
    matches = []
    for track, results in tracks.items():
        for result in results:
            label = f"{track}: {result.opponent}, {result.rules.seats} seats".removesuffix(
                ", 2 seats"
            )
            matches.append((label + " (held out)" * (result.opponent in held_out), result))
    return build_match_tables("Matches", "Slap statistics", matches)


def build_curve_chart(methods: Sequence[Method]) -> Chart:
    points = [
        DataPoint(method.name, point.steps, point.score, point.ci95, "band")
        for method in methods
        for point in method.curve
    ]
    points.append(DataPoint(REFERENCE, None, REFERENCE_SCORE, mark="reference"))
    title = f"{methods[0].suite_label}: mean over seeds, with 95% intervals"
    return Chart(title, points, "steps on each track", "score")
