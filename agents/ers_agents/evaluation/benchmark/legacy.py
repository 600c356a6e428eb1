"""Results of `ers-benchmark-v1`, which can be read but no longer played."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Literal

from ers_agents.evaluation.benchmark.results import build_track_tables
from ers_agents.evaluation.matches.results import Evaluation
from ers_agents.evaluation.result import Result
from ers_agents.reports.report import Report, Row
from ers_agents.reports.tables import Cell, Estimate, Interval, build_table
from ers_env.utils.storage import StoredModel


class V1Track(StoredModel):
    name: str
    score: float
    ci95: Interval
    matches: list[Evaluation]


class V1Benchmark(Result):
    """`score` is the mean over tracks of the win rate minus the uniform win rate."""

    kind: Literal["benchmark"] = "benchmark"
    suite: str
    policy: str
    division: str
    score: float
    ci95: Interval
    tracks: list[V1Track]

    def get_report_key(self) -> Hashable:
        return self.suite, self.division

    def build_report(self, group: Sequence[V1Benchmark]) -> Report:
        records: list[dict[str, Cell]] = [
            {
                "policy": result.policy,
                "score (95%)": Estimate(result.score, result.ci95, "+.3f"),
                **{track.name: f"{track.score:+.2f}" for track in result.tracks},
            }
            for result in sorted(group, key=lambda result: -result.score)
        ]
        note = (
            "A score is the win rate minus the uniform win rate; "
            "the overall score is the mean over tracks."
        )
        matches = build_track_tables({track.name: track.matches for track in self.tracks}, ())
        table = build_table(f"{self.suite}, {self.division}", records, [note])
        return Report.from_tables(table, *matches * (len(group) == 1))

    def iter_csv_rows(self) -> Iterator[Row]:
        fields = self.model_dump(mode="json", exclude={"tracks"})
        yield fields | {"track": "overall"}
        for track in self.tracks:
            names = {"suite": self.suite, "division": self.division, "track": track.name}
            yield fields | names | {"score": track.score, "ci95": track.ci95}
            yield from (match.model_dump(mode="json") | names for match in track.matches)


class V1Aggregate(Result):
    """The interquartile mean of several runs' track scores."""

    kind: Literal["aggregate"] = "aggregate"
    suite: str
    method: str
    division: str
    runs: list[str]
    score: float
    ci95: Interval

    def get_report_key(self) -> Hashable:
        return self.suite

    def build_report(self, group: Sequence[V1Aggregate]) -> Report:
        records: list[dict[str, Cell]] = [
            {
                "method": result.method,
                "division": result.division,
                "interquartile mean (95%)": Estimate(result.score, result.ci95, "+.3f"),
                "runs": str(len(result.runs)),
            }
            for result in group
        ]
        return Report.from_tables(build_table(f"Methods on {self.suite}", records, (), 2))
