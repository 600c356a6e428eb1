"""The reference modules on the memory suite."""

import contextlib

from harness import DOCS, format_markdown_table, run_ers, run_sections

from ers_agents import benchmark, load, save_results
from ers_agents.evaluation.benchmark.prediction import LEVELS
from ers_agents.evaluation.benchmark.suites import FLOOR_DIRECTORY, FLOOR_RESULT, PLAY_FLOOR
from ers_agents.evaluation.loading import load_results
from ers_agents.policies.loading.policy_file import save_policy
from ers_agents.reports.report import to_json
from ers_train import train

ROOT = DOCS.parent
MODULES = ("transformer", "gru", "lstm", "lru", "memoryless")


# Two ways to learn from rewards with no memory: from scratch, and by fine-tuning `zoo/champion`.
FLOOR_SETTINGS = {"opponents": ["expert", "counter_odds"], "batch_size": 8192, "games": 2}
FLOOR_CANDIDATES = [
    {"steps": 20_000_000, "network": {"hidden": [96, 48]}},
    {
        "steps": 30_000_000,
        "start_from": "zoo/champion",
        "reward": "win",
        "gamma": 0.997,
        "learning_rate": [1e-3, 0],
        "ppo": {"n_steps": 64, "entropy": [0.01, 0.002], "value_warmup": 0.15},
    },
]


def train_floor_policies(work_directory):
    """Store each level's best policy (`zoo/champion` or a candidate), then their joint result."""
    for level in LEVELS:
        policies = [load("zoo/champion")]
        for index, settings in enumerate(FLOOR_CANDIDATES):
            directory = work_directory / f"{level}-{index}"
            policies.append(train(out=directory, rules=level, **FLOOR_SETTINGS, **settings).policy)
        scores = [benchmark(policy, suite="memory", tracks=[level]).score for policy in policies]
        save_policy(policies[scores.index(max(scores))], FLOOR_DIRECTORY / f"{level}.safetensors")
    with contextlib.chdir(FLOOR_DIRECTORY):  # A policy's name is its path.
        entry = {level: f"{level}.safetensors" for level in LEVELS}
        result = benchmark(entry, suite="memory", name="best with no memory")
    FLOOR_RESULT.write_text(result.model_dump_json())


def train_modules(work_directory):
    for name in MODULES:
        config = ROOT / f"configs/memory/{name}.yaml"
        training_flags = "--train", config, "--seeds=3"
        run_ers("benchmark", "--suite=memory", *training_flags, "--out", work_directory / name)
    return "memory.md", write_results(work_directory)


def write_results(directory):
    """Store the methods' results, plot their figure, and return their Markdown tables."""
    results = {name: load_results(directory / name / "results.json") for name in MODULES}
    methods = [method for *_, method in results.values()]
    results_json = to_json(methods).replace(str(directory), "runs")  # A policy's name is its path.
    (ROOT / "benchmarks/levels.json").write_text(results_json)
    save_results(methods, DOCS / "images/levels.png", overwrite=True)
    tables = [format_scores(task, methods) for task in ("guess", "play")]
    return "\n\n".join([*tables, format_expert_win_rates(results)])


def format_scores(task, methods):
    def format_cell(score):
        return f"{score.score:z.1f} ± {score.ci95[1] - score.score:.1f}"

    names = [name for name in methods[0].tracks if name.startswith(task)]
    rows = [
        [f"`{method.name}`", *(format_cell(method.tracks[name]) for name in names)]
        for method in methods
    ]
    if task == "play":
        rows.append(["Floor", *(f"{score:.1f}" for score in PLAY_FLOOR.values())])
    return format_markdown_table(
        [task.title(), *(f"{name.split('_')[1]} cards" for name in names)], rows
    )


def format_expert_win_rates(results):
    def format_mean_win_rate(runs, level):
        matches = (match for run in runs for match in run.matches[level])
        win_rates = [match.win_rate for match in matches if match.opponent == "expert"]
        return f"{sum(win_rates) / len(win_rates):.1%}"

    levels = list(results[MODULES[0]][0].matches)
    rows = [
        [f"`{name}`", *(format_mean_win_rate(runs, level) for level in levels)]
        for name, (*runs, _) in results.items()
    ]
    return format_markdown_table(
        ["Win rate against `expert`", *(f"{level.split('_')[1]} cards" for level in levels)], rows
    )


SECTIONS = {
    "floor": train_floor_policies,
    "levels": train_modules,
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
