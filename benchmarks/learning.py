"""Training wall time. Pass section names; `--write` updates the docs."""

import json
import statistics

from harness import DOCS, format_markdown_table, format_rate, run_ers, run_sections

from ers_agents.policies.loading.registry import get_zoo_directory, list_zoo_names
from ers_train.config.loading import load_config

NUM_SEEDS = 3
ZOO_BUDGET_DIVISOR = 30  # Each zoo config is timed on its step budget divided by this.
MINIMAL_EVALUATION_FLAGS = ["--set=validation_games=10", "--games=10"]
CONFIGS = ("dqn", "recurrent", "selfplay")
TIMED_SEPARATELY = ("zoo/grandmaster", "zoo/transformer")  # The docs give their full run times.


def time_training(output_directory, *arguments):
    """Return the command's total seconds, and the steps/s during training."""
    seconds = run_ers("train", "--out", output_directory, *arguments)
    history = json.loads((output_directory / "run.json").read_text())
    return seconds, history["steps"] / history["seconds"]


def run_warmup(work_directory, *config):
    """Compile the kernels that `config` needs, so that timings exclude compilation."""
    time_training(
        work_directory / "warm",
        *config,
        "--set=steps=1e4",
        "--set=checkpoints=1",
        *MINIMAL_EVALUATION_FLAGS,
    )


def time_configs(work_directory):
    commands = {"`ers train`": []}
    commands |= {
        f"`configs/{name}.yaml`": [DOCS.parent / f"configs/{name}.yaml"] for name in CONFIGS
    }
    rows = []
    for index, (label, config) in enumerate(commands.items()):
        run_warmup(directory := work_directory / str(index), *config)
        runs = [
            time_training(directory / str(seed), *config, "--seed", seed)
            for seed in range(NUM_SEEDS)
        ]
        seconds, rate = map(statistics.median, zip(*runs, strict=True))
        rows.append([label, f"{seconds:.0f}", format_rate(rate)])
    header = ["Training", "Total seconds", "Steps/s while training"]
    return "performance.md", format_markdown_table(header, rows)


def time_zoo_configs(work_directory):
    rows = []
    for name in sorted(set(list_zoo_names()) - set(TIMED_SEPARATELY)):
        steps = load_config(get_zoo_directory(name), {}).steps
        run_warmup(work_directory / name, name)
        steps_flag = f"--set=steps={steps // ZOO_BUDGET_DIVISOR}"
        _, rate = time_training(
            work_directory / name / "cut", name, steps_flag, *MINIMAL_EVALUATION_FLAGS
        )
        rows.append([f"`{name}`", format_rate(rate), f"{steps / rate / 60:.1f}"])
    header = ["Config", "Steps/s", "Estimated minutes for the full budget"]
    return "zoo.md", format_markdown_table(header, rows)


SECTIONS = {
    "learning": time_configs,
    "retraining": time_zoo_configs,
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
