"""The result of a match, and the report on several matches."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, Literal

from ers_agents.evaluation.result import (
    RulesResult,
    SlapStats,
    UntrainedRules,
    build_slap_table,
    list_caveats,
)
from ers_agents.reports.charts import Chart, DataPoint, build_estimate_chart
from ers_agents.reports.report import Report, Row, group_by
from ers_agents.reports.tables import (
    MARGIN_NOTE,
    MAX_COLUMNS,
    Cell,
    Estimate,
    Interval,
    ReportTable,
    build_pivot,
    build_table,
)
from ers_env.rules import Rules
from ers_env.rules.labels import describe_rules


class Evaluation(RulesResult):
    """The result of one policy against its opponents.

    Attributes:
        policy: The policy's name.
        opponent: The opponents' names.
        games: The number of games played.
        wins: The number of games won.
        truncated: The number of games that reached `max_cycles`. They count in `games`, not `wins`.
        win_rate: `wins / games`.
        ci95: The 95% interval of `win_rate`.
        fair_share: The uniform win rate, `1 / players`.
        mean_ticks: The mean number of ticks per game.
        mean_flips: The mean number of flips per game.
        slaps: Slap statistics: `reflex_precision`, `reflex_recall`, `risk_tried`, `risk_won`,
            `cards_burned` and `mean_slap_ms`.
        unseen_patterns: The enabled patterns that need more cards than its observation shows.
        untrained_rules: The differences from the rules that it is known to have trained under.
        opponents_untrained_rules: The same for its opponents.
        rules: The `Rules` that were played.
    """

    kind: Literal["evaluation"] = "evaluation"
    policy: str
    opponent: str
    games: int
    wins: int
    truncated: int
    win_rate: float
    ci95: Interval
    fair_share: float
    mean_ticks: float
    mean_flips: float
    slaps: SlapStats
    unseen_patterns: tuple[str, ...]
    untrained_rules: UntrainedRules = ()
    opponents_untrained_rules: UntrainedRules = ()
    # The values of the rule fields that a sweep varied, keyed by field name.
    swept: dict[str, Any] = {}  # noqa: RUF012

    def __str__(self) -> str:
        low, high = self.ci95
        text = (
            f"{self.policy} wins {self.win_rate:.1%} ({low:.1%} to {high:.1%}) "
            f"of {self.games:,} games against {self.opponent}"
        )
        if self.rules != Rules():
            text += f" on {self.rules_label}"
        if self.truncated:
            subject = (
                "every game" if self.truncated == self.games else f"{self.truncated:,} of them"
            )
            text += f"; {subject} ended truncated, with no winner"
        if self.unseen_patterns:
            text += f"; it cannot see in one observation: {', '.join(self.unseen_patterns)}"
        if self.untrained_rules:
            text += f"; it was not trained for {', '.join(self.untrained_rules)}"
        if self.opponents_untrained_rules:
            text += (
                f"; its opponent was not trained for {', '.join(self.opponents_untrained_rules)}"
            )
        return text

    @property
    def caveats(self) -> list[str]:
        caveats = list_caveats(self.policy, self.untrained_rules, self.unseen_patterns)
        return caveats + list_caveats(self.opponent, self.opponents_untrained_rules)

    @property
    def fixed_rules_label(self) -> str:
        """The rules, without the fields that were swept."""
        labels = [describe_rules(self.rules, preset, self.swept) for preset in (None, self.preset)]
        return min(labels, key=lambda label: label.count("="))

    def to_cells(self) -> dict[str, Cell]:
        counts = {"games": f"{self.games:,}", "truncated": f"{self.truncated:,}"}
        return {"win rate (95%)": Estimate(self.win_rate, self.ci95), **counts}

    def get_report_key(self) -> Hashable:
        return self.kind

    def build_report(self, group: Sequence[Evaluation]) -> Report:
        tables = []
        for policy, results in group_by(group, attrgetter("policy")).items():
            win_title = f"{policy}: win rates{_describe_shared_rules(results)}"
            matches = list(zip(_format_match_labels(results), results, strict=True))
            tables += build_match_tables(win_title, f"{policy}: slap statistics", matches)
        # A run's mix may change several fields at once, which is not a sweep.
        sweeps = group_by(group, lambda result: "".join(result.swept) * (len(result.swept) == 1))
        charts = [
            _build_sweep_chart(field, results)
            if field
            else build_estimate_chart(_summarize_matches(results))
            for field, results in sweeps.items()
        ]
        return Report(tables, [_summarize_matches(group)], charts)

    def iter_tidy_rows(self) -> Iterator[Row]:
        names = {"policy": self.policy, "opponent": self.opponent, "swept": self.swept}
        yield names | {"rules": self.rules_label, "win_rate": self.win_rate, "ci95": self.ci95}


def build_match_tables(
    win_title: str, slap_title: str, matches: Sequence[tuple[str, Evaluation]]
) -> list[ReportTable]:
    records = [
        {"against": label, **result.to_cells(), "flips a game": f"{result.mean_flips:,.0f}"}
        for label, result in matches
    ]
    win_table = build_table(
        win_title, records, [note for _, result in matches for note in result.caveats]
    )
    slap_stats = [(label, result.slaps) for label, result in matches]
    return [win_table, build_slap_table(slap_title, "against", slap_stats)]


def _summarize_matches(results: Sequence[Evaluation]) -> ReportTable:
    """Build a table with a row per match and a column per policy, transposed if too wide."""
    labelled_results = zip(_format_match_labels(results), results, strict=True)
    records = build_pivot(
        "against",
        (
            (label, result.policy, Estimate(result.win_rate, result.ci95))
            for label, result in labelled_results
        ),
    )
    game_count_bounds = dict.fromkeys(
        f"{bound(result.games for result in results):,}" for bound in (min, max)
    )
    notes = [MARGIN_NOTE, f"Each win rate is over {' to '.join(game_count_bounds)} games."]
    if max_fraction := max(result.truncated / result.games for result in results):
        notes.append(
            f"Up to {max_fraction:.2%} of a match's games were truncated, and those are not wins."
        )
    notes += [note for result in results for note in result.caveats]
    table = build_table(f"Win rates{_describe_shared_rules(results)}", records, notes)
    if len({result.policy for result in results}) <= max(MAX_COLUMNS, len(records)):
        return table
    return replace(
        table.transpose(),
        header=["policy", *(f"against {record['against']}" for record in records)],
    )


def _build_sweep_chart(field: str, results: Sequence[Evaluation]) -> Chart:
    """Plot one line per match-up across the values of `field`. A repeated value adds a line."""
    policies = list(dict.fromkeys(result.policy for result in results))
    is_numeric = all(type(result.swept[field]) in (int, float) for result in results)
    points, repeat_counts = [], Counter[tuple[str, Any]]()
    for result, context in zip(results, _describe_contexts(results), strict=True):
        name = f"{result.policy} against " * (len(policies) > 1) + result.opponent
        name += f" ({'; '.join(context)})" * bool(context)
        x = result.swept[field] if is_numeric else str(result.swept[field])
        points.append(
            DataPoint(name + ", again" * repeat_counts[name, x], x, result.win_rate, result.ci95)
        )
        players_suffix = f", {result.rules.players} players" * (field != "players")
        points.append(
            DataPoint(f"(uniform win rate{players_suffix})", x, result.fair_share, mark="reference")
        )
        repeat_counts[name, x] += 1
    points.sort(key=lambda point: (point.mark != "line", point.x if is_numeric else 0))
    title = f"{', '.join(policies)}{_describe_shared_rules(results)}, with 95% intervals"
    return Chart(title, points, field, "win rate", "against" * (len(policies) == 1), is_rate=True)


def _describe_shared_rules(results: Sequence[Evaluation]) -> str:
    """Return a title suffix such as ` on house`, or "" if the results' rules differ."""
    first_label, *other_labels = {result.fixed_rules_label for result in results}
    return f" on {first_label}" if first_label and not other_labels else ""


def _format_match_labels(results: Sequence[Evaluation]) -> list[str]:
    return [
        ", ".join(
            [result.opponent, *context, *(f"{key}={value}" for key, value in result.swept.items())]
        )
        for result, context in zip(results, _describe_contexts(results), strict=True)
    ]


def _describe_contexts(results: Sequence[Evaluation]) -> list[list[str]]:
    """Return each result's rules and seed, omitting values common to all results."""
    columns = [
        [result.fixed_rules_label for result in results],
        [f"seed {result.seed}" for result in results],
    ]
    varying_columns = [column for column in columns if len(set(column)) > 1]
    return [
        [column[row_index] for column in varying_columns if column[row_index]]
        for row_index in range(len(results))
    ]
