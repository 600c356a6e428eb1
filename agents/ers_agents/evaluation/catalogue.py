"""The catalogue of built-in presets and policies."""

from collections.abc import Mapping

from ers_agents.evaluation.benchmark.results import Benchmark
from ers_agents.evaluation.loading import load_results
from ers_agents.policies.baselines.policy import format_options
from ers_agents.policies.baselines.strategies import BASELINES
from ers_agents.policies.loading.registry import get_zoo_directory, list_zoo_names
from ers_agents.policies.loading.run_status import CONFIG_FILE
from ers_agents.policies.planner.policy import PLANNER, PlannerOptions
from ers_agents.reports.report import filter_by_type
from ers_agents.reports.tables import ReportTable, build_table
from ers_env.rules import PATTERNS, PRESETS, Rules, make_rules

ZOO_RESULTS = "benchmark.json"
_BASELINE_OPTIONS_NOTE = (
    "Baselines with reflexes also accept miss and false; those with memory accept forget."
)
_PLANNER_FULL_NAME = f"{PLANNER}:{format_options(PlannerOptions().model_dump(exclude_none=True))}"
_PLANNER_DESCRIPTION = "simulates both actions in forks of the game, with rollouts by `policy`"


def build_catalogue() -> list[ReportTable]:
    presets = {name: _describe_differences(make_rules(name)) for name in PRESETS}
    patterns = {name: pattern.description for name, pattern in PATTERNS.items()}
    baselines = {
        _format_full_name(name): baseline.description for name, baseline in BASELINES.items()
    }
    zoo = [
        {
            "name": name,
            "description": _read_description(name),
            "score": f"{load_zoo_result(name).score:.0f}",
        }
        for name in list_zoo_names()
    ]
    return [
        _build_name_table("Presets", "differs from standard by", presets),
        _build_name_table("Patterns", "slappable when", patterns),
        _build_name_table("Baselines", "behaviour", baselines, _BASELINE_OPTIONS_NOTE),
        _build_name_table("Search", "behaviour", {_PLANNER_FULL_NAME: _PLANNER_DESCRIPTION}),
        build_table(
            "Zoo", zoo, ["A policy can also be a run directory, an SB3 zip or file.py:Name."], 2
        ),
    ]


def _build_name_table(
    title: str, column: str, texts: Mapping[str, str], *notes: str
) -> ReportTable:
    return build_table(
        title, [{"name": name, column: text} for name, text in texts.items()], notes, 2
    )


def load_zoo_result(name: str) -> Benchmark:
    (result,) = filter_by_type(load_results(get_zoo_directory(name) / ZOO_RESULTS), Benchmark)
    return result


def _describe_differences(rules: Rules) -> str:
    return "; ".join(rules.list_differences(Rules())) or "nothing"


def _format_full_name(name: str) -> str:
    parameters = BASELINES[name].defaults
    return f"{name}:{format_options(parameters)}" if parameters else name


def _read_description(name: str) -> str:
    """Return the description of a zoo entry, which is the comment on its config's first line."""
    first_line, *_ = (
        (get_zoo_directory(name) / CONFIG_FILE).read_text(encoding="utf-8").splitlines()
    )
    return first_line.removeprefix("# ")
