"""The leaderboard and the reference methods' curves. `entries` also rewrites the zoo's results."""

import numpy as np
from harness import DOCS, format_markdown_table, run_ers, run_sections
from matplotlib.figure import Figure

import ers_agents
from ers_agents.evaluation.benchmark.divisions import DIVISIONS
from ers_agents.evaluation.benchmark.results import build_curve_chart
from ers_agents.evaluation.catalogue import ZOO_RESULTS
from ers_agents.evaluation.loading import load_results
from ers_agents.policies.loading.registry import expand_groups, get_zoo_directory, list_zoo_names
from ers_agents.reports.report import build_report, to_json
from ers_agents.reports.saving import save_chart

METHODS = {"PPO": "ppo", "DQN": "dqn", "Recurrent PPO": "recurrent", "PPO with beliefs": "beliefs"}
STEP_BUDGET = 2_000_000
COLOURS = dict(zip(DIVISIONS, ("#e08a2e", "#2e8b57", "#1f5fa8"), strict=True))


def score_entries(_):
    names = expand_groups(["zoo", "baselines"])
    results = [ers_agents.benchmark(name, ers_agents.Workers()) for name in names]
    for result in results:
        if result.name in list_zoo_names():
            (get_zoo_directory(result.name) / ZOO_RESULTS).write_text(to_json([result]) + "\n")
    plot_scores(sorted(results, key=lambda result: result.score))
    tables = []
    for table in build_report(results).tables:
        heading = table.title.partition(": ")[-1].title()
        tables.append(f"### {heading}\n\n{format_markdown_table(table.header, table.rows)}")
    return "benchmark.md", "\n\n".join(tables)


def plot_scores(results):
    figure = Figure(figsize=(8, 6), layout="constrained")
    axes = figure.subplots()
    for division, colour in COLOURS.items():
        indices = [index for index, result in enumerate(results) if result.division == division]
        scores = np.array([results[index].score for index in indices])
        bars = axes.barh(indices, scores, color=colour, label=division)
        axes.bar_label(bars, fmt="%.0f", padding=3)
    axes.set_yticks(range(len(results)), [result.name for result in results])
    axes.set(xlabel="score (expert = 100)", title=results[0].suite)
    axes.margins(x=0.08, y=0.01)
    axes.legend(title="division", loc="lower right", frameon=False)
    figure.savefig(DOCS / "images/leaderboard.png", dpi=100)


def score_methods(work_directory):
    results = []
    for name, config in METHODS.items():
        training_flags = (
            "--train",
            DOCS.parent / f"configs/{config}.yaml",
            f"--set=steps={STEP_BUDGET}",
        )
        run_ers("benchmark", *training_flags, "--method", name, "--out", work_directory / config)
        results.append(load_results(work_directory / config / "results.json")[-1])
    save_chart(build_curve_chart(results), DOCS / "images/methods.png")
    (table,) = build_report(results).tables
    return "benchmark.md", format_markdown_table(table.header, table.rows)


SECTIONS = {
    "entries": score_entries,
    "methods": score_methods,
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
