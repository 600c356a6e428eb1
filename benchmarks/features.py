"""Throughput of `record` and the reference modules. `--write` updates the docs."""

import itertools

import gymnasium
import loops
from harness import DOCS, format_markdown_table, format_rate, measure_median_rates, run_sections
from learning import MINIMAL_EVALUATION_FLAGS, run_warmup, time_training
from levels import MODULES

import ers_agents

GAME_COUNTS, MAX_TICKS = (32, 1024), 400
RECORDED_MATCHES = [
    ("reflex", "reflex"),
    ("expert", "expert"),
    ("zoo/master", "expert"),
    ("zoo/glimpse", "odds"),
]
LEVEL, TRAINING_STEPS, TABLE_COUNTS = "memory_26", 200_000, (16, 1024)


def make_recording_case(policy, opponent, num_games):
    policy, seeds = ers_agents.load(policy), itertools.count()
    options = {"max_cycles": MAX_TICKS}

    def run_case():
        games = ers_agents.record(policy, opponent, num_games, seed=next(seeds), **options)
        return games.mask.sum()

    return run_case


def time_recording(_):
    rows = []
    for policy, opponent in RECORDED_MATCHES:
        cases = {count: make_recording_case(policy, opponent, count) for count in GAME_COUNTS}
        rates = measure_median_rates(cases, rounds=5)
        rows.append([f"`{policy}` against `{opponent}`", *map(format_rate, rates.values())])
    header = ["Ticks/s from `record`", *(f"{num_games:,} games" for num_games in GAME_COUNTS)]
    return "performance.md", format_markdown_table(header, rows)


def make_opponent_case(opponent, num_tables):
    return loops.make_batch_case(
        gymnasium.make_vec("ers_env:ERS-v0", num_tables, rules=LEVEL, opponents=opponent)
    )


def time_modules(work_directory):
    rows = []
    for name in MODULES:
        config = DOCS.parent / f"configs/memory/{name}.yaml", f"--set=rules={LEVEL}"
        run_warmup(work_directory / name, *config)
        run_directory = work_directory / name / "timed"
        _, training_rate = time_training(
            run_directory, *config, f"--set=steps={TRAINING_STEPS}", *MINIMAL_EVALUATION_FLAGS
        )
        policy = ers_agents.load(run_directory)
        inference_rates = measure_median_rates(
            {num_tables: make_opponent_case(policy, num_tables) for num_tables in TABLE_COUNTS},
            rounds=5,
        )
        rows.append([f"`{name}`", *map(format_rate, [training_rate, *inference_rates.values()])])
    header = [
        "Steps/s",
        "Training",
        *(f"Inference at {num_tables:,} tables" for num_tables in TABLE_COUNTS),
    ]
    return "performance.md", format_markdown_table(header, rows)


SECTIONS = {
    "recording": time_recording,
    "modules": time_modules,
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
