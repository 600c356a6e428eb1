"""The fields that make a result reproducible, and slap statistics."""

import os
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Self

import pydantic

from ers_agents.reports.report import Reportable
from ers_agents.reports.saving import save_results
from ers_agents.reports.tables import Cell, ReportTable, build_table, format_number
from ers_env.engine.records import MICROSECONDS_PER_MS
from ers_env.rules import Rules
from ers_env.rules.labels import describe_rules, find_preset
from ers_env.utils.storage import StoredModel, get_versions

FORMAT = 1


class Result(Reportable):
    format: int = FORMAT
    versions: dict[str, str] = pydantic.Field(default_factory=lambda: get_versions())
    seed: int

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write this result to a file. Every result class has this method.

        Args:
            path: The output file. Its suffix selects the format, as in `save_results`.
            overwrite: Replace the file if it exists.
        """
        save_results([self], path, overwrite)


def _find_ambiguous_preset(fields: dict[str, Any]) -> str | None:
    preset = find_preset(fields["rules"])
    return None if preset == find_preset(fields["rules"], use_set_fields=False) else preset


class RulesResult(Result):
    """A result of games under one `Rules`."""

    rules: Rules
    # The preset that the rules came from, if their stored values alone would suggest another.
    preset: str | None = pydantic.Field(
        default_factory=_find_ambiguous_preset, exclude_if=lambda preset: preset is None
    )

    @property
    def rules_label(self) -> str:
        return describe_rules(self.rules, self.preset)

    @property
    def setting_label(self) -> str:
        return f"on {self.rules_label}, seed {self.seed}"

    def dump_settings(self) -> dict[str, Any]:
        """Return the fields that are repeated in every CSV row."""
        return self.model_dump(mode="json", include={"kind", "seed", "rules", "versions", "format"})


# The differences from the rules that a policy trained under. Omitted from files if empty.
UntrainedRules = Annotated[tuple[str, ...], pydantic.Field(exclude_if=lambda fields: not fields)]


class SlapStats(StoredModel):
    """A policy's slap statistics.

    Counts are means per seat and game. A ratio with a zero denominator is `None`.
    """

    reflex_precision: float | None  # The fraction of reflex slaps on a slappable pile.
    reflex_recall: float | None  # The fraction of slappable piles slapped, excluding risk slaps.
    risk_tried: float
    risk_won: float
    cards_burned: float
    mean_slap_ms: float | None

    @classmethod
    def from_counts(cls, counts: Any) -> Self:
        num_games, num_slaps = (
            max(counts["games"], 1),
            counts["reflex_tried"] + counts["risk_tried"],
        )
        return cls(
            reflex_precision=_compute_ratio(counts["reflex_correct"], counts["reflex_tried"]),
            reflex_recall=_compute_ratio(counts["reflex_correct"], counts["reflex_opportunities"]),
            risk_tried=counts["risk_tried"] / num_games,
            risk_won=counts["risk_won"] / num_games,
            cards_burned=counts["burned"] / num_games,
            mean_slap_ms=_compute_ratio(counts["landing_time"], num_slaps * MICROSECONDS_PER_MS),
        )

    def to_cells(self) -> dict[str, Cell]:
        return {
            "reflex precision": format_number(self.reflex_precision, ".1%"),
            "reflex recall": format_number(self.reflex_recall, ".1%"),
            "risk slaps": f"{self.risk_tried:.1f}",
            "risk slaps won": f"{self.risk_won:.1f}",
            "burned": f"{self.cards_burned:.1f}",
            "ms": format_number(self.mean_slap_ms, ".0f"),
        }


def build_slap_table(title: str, label: str, stats: Iterable[tuple[str, SlapStats]]) -> ReportTable:
    note = "Risk slaps and burned cards are means per game; ms is the mean landing time."
    records = [{label: name, **slap_stats.to_cells()} for name, slap_stats in stats]
    return build_table(title, records, [note], style="slaps")


def list_caveats(
    name: str, untrained_rules: Sequence[str], unseen_patterns: Sequence[str] = ()
) -> list[str]:
    """Return notes on the rules a policy did not train under and the patterns it cannot observe."""
    caveats = {
        "cannot see in one observation:": unseen_patterns,
        "was not trained for": untrained_rules,
    }
    return [f"{name} {text} {', '.join(items)}." for text, items in caveats.items() if items]


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return float(numerator / denominator) if denominator else None
