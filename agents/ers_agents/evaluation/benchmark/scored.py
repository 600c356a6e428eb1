"""Base classes of suite results, and the tables and chart of a group of them."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from pydantic import Field

from ers_agents.evaluation.benchmark.budgets import (
    describe_steps,
    is_same_budget,
)
from ers_agents.evaluation.benchmark.divisions import Division
from ers_agents.evaluation.benchmark.entries import PolicyRecord
from ers_agents.evaluation.benchmark.scores import REFERENCE_SCORE, Score
from ers_agents.evaluation.benchmark.suite import HELD_OUT, REFERENCE, PartialBenchmark, Suite
from ers_agents.evaluation.benchmark.suites import MAIN, get_suite
from ers_agents.evaluation.result import Result
from ers_agents.reports.charts import Chart, DataPoint
from ers_agents.reports.report import Report, Row, group_by
from ers_agents.reports.tables import (
    MARGIN_NOTE,
    MAX_COLUMNS,
    Cell,
    Estimate,
    ReportTable,
    build_pivot,
    build_table,
)

type Policies = dict[str, PolicyRecord]  # The policies of one run, by track.
SCORES_FORMAT = 3
_ROWS_NOTE = (
    "Held out is the score against opponents that are not for training. The division specifies an "
    "entry's inputs: observations (reactive), also a memory (memory), or more (open)."
)


class LeaderboardRow(NamedTuple):
    title: str  # Rows with the same title share a table.
    order: int  # The sort key of the row's table.
    leading_cells: dict[str, Cell]  # Before the scores. The first key is the kind of result.
    trailing_cells: dict[str, Cell]  # After the scores.


class SuiteResult(Result):
    suite: str = MAIN.name
    # The subset of the suite that was played; `None` for the full suite.
    quick_look: PartialBenchmark | None = Field(None, exclude_if=lambda value: value is None)

    @property
    def suite_label(self) -> str:
        """The suite label. Only results with the same label can be compared."""
        return self.suite + f" ({self.quick_look}; not the official score)" * bool(self.quick_look)

    def get_suite(self) -> Suite:
        return get_suite(self.suite)._replace(quick_look=self.quick_look)

    def get_track(self, score_name: str) -> str:
        """Return the track whose policy produced the score `score_name`."""
        return self.get_suite().scores.get(score_name, (None, score_name))[1]

    def _iter_score_rows(self, fields: Row) -> Iterator[Row]:
        """Yield a CSV row for each score in `fields`, which is this result as a dict."""
        scores = {name: fields.pop(name) for name in ("overall", "held_out")} | fields.pop("tracks")
        for key in ("policies", "matches", "curve", "config", "held_out_tracks"):
            fields.pop(key, None)
        for name, score in scores.items():
            score.pop("blocks", None)
            yield fields | {"track": name} | score


class ScoredResult(SuiteResult):
    """A track's score is 100 times the mean win rate over `expert`'s in the same matches.

    On the memory suite, each level has one such score for play, and one for predictions.
    `overall` is the mean of them all, and `held_out` is that of play against held-out opponents.
    """

    format: int = SCORES_FORMAT
    name: str
    division: Division
    overall: Score
    held_out: Score
    tracks: dict[str, Score]
    # The terms of `held_out`, by the policy's track. Earlier releases did not store them.
    held_out_tracks: dict[str, Score] = Field({}, exclude_if=lambda tracks: not tracks)

    @property
    def score(self) -> float:
        return self.overall.score

    @property
    def ci95(self) -> tuple[float, float]:
        return self.overall.ci95

    def list_run_policies(self) -> list[dict[str, PolicyRecord]]:
        """Return each run's policy records, keyed by track name."""
        if self.format > 2:
            return self._get_stored_policies()
        return [
            {track: policy.migrate_from_format_2() for track, policy in run.items()}
            for run in self._get_stored_policies()
        ]

    def _get_stored_policies(self) -> list[dict[str, PolicyRecord]]:
        raise NotImplementedError

    @property
    def steps(self) -> list[int]:
        """The training step count of each learned policy in this result."""
        return [
            policy.steps
            for run in self.list_run_policies()
            for policy in run.values()
            if policy.steps
        ]

    @property
    def met_held_out(self) -> list[str] | None:
        """The held-out opponents that any policy trained against; `None` if unknown."""
        opponent_lists = [
            policy.met_held_out for run in self.list_run_policies() for policy in run.values()
        ]
        known_opponents = [
            name for name in HELD_OUT if any(name in (names or ()) for names in opponent_lists)
        ]
        return known_opponents or (None if None in opponent_lists else [])

    def __str__(self) -> str:
        low, high = self.ci95
        text = f"{self.name} scores {self.score:.1f} ({low:.1f} to {high:.1f}) in {self.division}"
        return text if self.suite_label == MAIN.name else f"{text}, on {self.suite_label}"

    @property
    def all_scores(self) -> dict[str, Score]:
        return {"overall": self.overall, **self.tracks, "held out": self.held_out}

    def has_run(self, result: ScoredResult) -> bool:
        """Return whether `result` is one of this result's runs."""
        return False

    def list_notes(self) -> list[str]:
        return [
            self.get_suite().note,
            *filter(None, [describe_held_out(self.name, self.met_held_out)]),
        ]

    def get_leaderboard_row(self) -> LeaderboardRow:
        raise NotImplementedError

    def build_detail_tables(self, group: Sequence[ScoredResult]) -> list[ReportTable]:
        return []

    def get_report_key(self) -> Hashable:
        return self.suite_label

    def build_report(self, group: Sequence[ScoredResult]) -> Report:
        shown_results = [
            result for result in group if not any(other.has_run(result) for other in group)
        ]
        tables = _build_leaderboards(group)
        tables += [table for result in group for table in result.build_detail_tables(group)]
        return Report(
            tables, [_summarize_scores(shown_results)], [_build_score_chart(shown_results)]
        )

    def iter_tidy_rows(self) -> Iterator[Row]:
        kind = next(iter(self.get_leaderboard_row().leading_cells))
        names = {
            "suite": self.suite_label,
            "kind": kind,
            "name": self.name,
            "division": self.division,
        }
        for track, score in self.all_scores.items():
            yield names | {"track": track} | score.model_dump(exclude={"blocks"})


def describe_held_out(name: str, met_held_out: list[str] | None) -> str | None:
    if met_held_out is None:
        return f"It is not known whether {name} trained against the held-out opponents."
    return (
        f"{name} trained against {', '.join(met_held_out)}, which should be held out."
        if met_held_out
        else None
    )


def _build_leaderboards(results: Sequence[ScoredResult]) -> list[ReportTable]:
    rows = [(result, result.get_leaderboard_row()) for result in results]
    rows.sort(key=lambda pair: (pair[1].order, -pair[0].score))
    tables = []
    for title, members in group_by(rows, lambda pair: pair[1].title).items():
        records = [
            row.leading_cells | _format_scores(result) | row.trailing_cells
            for result, row in members
        ]
        notes = [note for result, _ in members for note in result.list_notes()]
        tables.append(build_table(title, records, notes, len(members[0][1].leading_cells)))
    return tables


def _format_scores(result: ScoredResult) -> dict[str, Cell]:
    _, *other_scores = ((name, f"{score.score:.0f}") for name, score in result.all_scores.items())
    return {"score (95%)": Estimate(result.score, result.ci95, ".1f"), **dict(other_scores)}


def _summarize_scores(results: Sequence[ScoredResult]) -> ReportTable:
    """Build a table with a column per result, or above `MAX_COLUMNS` results, a row per result.

    In the row layout, only the overall score shows its margin.
    """
    use_columns, rows = len(results) <= MAX_COLUMNS, list[tuple[str, str, Cell]]()
    for index, result in enumerate(results):
        name = result.name + ", again" * sum(other.name == result.name for other in results[:index])
        for track, score in result.all_scores.items():
            estimate = Estimate(score.score, score.ci95, "z.1f")
            rows.append(
                (
                    track,
                    name,
                    estimate if use_columns or track == "overall" else f"{score.score:z.0f}",
                )
            )
        rows.append(("division", name, result.division))
        rows.append(("runs", name, str(len(result.list_run_policies()))))
        rows.append(("steps per run", name, describe_steps(result.steps) or "-"))
    notes = [MARGIN_NOTE, *(note for result in results for note in result.list_notes()), _ROWS_NOTE]
    table = build_table(f"Scores on {results[0].suite_label}", build_pivot("", rows), notes)
    return table if use_columns else table.transpose()


def _build_score_chart(results: Sequence[ScoredResult]) -> Chart:
    """Build a line chart with a panel per metric if the suite has `axis_label`, else bars."""
    suite, points = results[0].get_suite(), []
    has_one_budget = is_same_budget([steps for result in results for steps in result.steps])
    for result in results:
        show_steps = bool(result.steps and not has_one_budget)
        label = result.name + f", {describe_steps(result.steps)} steps" * show_steps
        for name, score in result.all_scores.items():
            if not suite.axis_label:
                points.append(DataPoint(label, name, score.score, score.ci95, "bar"))
            elif name in suite.scores:
                metric, track = suite.scores[name]
                size = suite.tracks[track].size
                points.append(DataPoint(label, size, score.score, score.ci95, "line", metric.title))
    for metric in suite.metrics:
        points.append(DataPoint(REFERENCE, None, REFERENCE_SCORE, None, "reference", metric.title))
        points += [
            DataPoint(
                suite.floor_label, track.size, metric.floor[name], None, "floor", metric.title
            )
            for name, track in suite.tracks.items()
            if name in metric.floor
        ]
    title = f"{results[0].suite_label}, with 95% intervals"
    return Chart(title, points, suite.axis_label, "score", is_log_scale=bool(suite.axis_label))
