"""Fork throughput and planner strength. `--write` updates the docs."""

import time

import numpy as np
from harness import (
    describe_hardware,
    format_markdown_table,
    format_rate,
    format_win_rate,
    measure_median_rates,
    run_sections,
)

import ers_agents
from ers_agents import SeatedTables, Workers

FORK_COUNTS = (16, 256, 4096, 65_536)
FORK_SETTINGS = {
    "`standard`": {},
    "`standard`, with a first step": {"stepped": True},
    "`memory`": {"rules": "memory"},
    "8 seats": {"players": 8},
    "`standard`, each with a belief state": {"observation": {"beliefs": True}},
}
MATCHES = [  # (opponent, label, rules, number of planner games)
    ("zoo/master", "`standard`", {}, 2000),
    ("zoo/master", "`memory`", {"rules": "memory"}, 2000),
    ("expert", "`standard`", {}, 1000),
    ("expert", "`memory`", {"rules": "memory"}, 600),
    ("zoo/master", "4 seats", {"players": 4}, 400),
]
NETWORKS = ("zoo/master", "zoo/grandmaster")
TIMED_GAME_COUNTS = {**dict.fromkeys(NETWORKS, 1000), "planner": 200}
POLICY_HEADERS = [f"`{name}`" for name in TIMED_GAME_COUNTS]


def make_fork_case(num_forks, stepped=False, **options):
    """Each call forks a random one of 256 games that `zoo/master` has played for 400 ticks."""
    tables = SeatedTables(256, opponents="zoo/master", learner=False, **options)
    tables.reset(0)
    for _ in range(400):
        tables.step(np.zeros(tables.shape, bool))
    rng = np.random.default_rng(0)

    def run_case():
        forked_tables = tables.fork(rng.integers(tables.num_tables), num_forks, seed=0)
        if stepped:
            forked_tables.step(np.zeros(forked_tables.shape, bool))
        return num_forks

    return run_case


def time_forks(_):
    rows = []
    for label, options in FORK_SETTINGS.items():
        rates = measure_median_rates(
            {num_forks: make_fork_case(num_forks, **options) for num_forks in FORK_COUNTS}, rounds=5
        )
        rows.append([label, *map(format_rate, rates.values())])
    header = ["Forks/s, from Python", *(f"{num_forks:,} per call" for num_forks in FORK_COUNTS)]
    return "search.md", f"{format_markdown_table(header, rows)}\n\n{describe_hardware()}"


def measure_ms_per_game(policy, opponent, rules):
    ers_agents.evaluate(policy, opponent, 1, max_cycles=2, **rules)  # Triggers compilation.
    start = time.perf_counter()
    num_games = ers_agents.evaluate(policy, opponent, TIMED_GAME_COUNTS[policy], **rules).games
    return 1000 * (time.perf_counter() - start) / num_games


def measure_strength(_):
    rows = []
    for opponent, label, rules, planner_games in MATCHES:
        game_counts = {**dict.fromkeys(NETWORKS, 10_000), "planner": planner_games}
        results = [
            ers_agents.evaluate(name, opponent, num_games, workers=Workers(), **rules)
            for name, num_games in game_counts.items()
        ]
        rows.append([f"`{opponent}`", label, *map(format_win_rate, results), f"{planner_games:,}"])
    return "search.md", format_markdown_table(
        ["Against", "Rules", *POLICY_HEADERS, "Planner games"], rows
    )


def time_games(_):
    rows = [
        [
            label,
            *(f"{measure_ms_per_game(name, opponent, rules):,.1f}" for name in TIMED_GAME_COUNTS),
        ]
        for opponent, label, rules, _ in MATCHES
        if opponent == "zoo/master"
    ]
    return "search.md", format_markdown_table(
        ["Milliseconds per game, against `zoo/master`", *POLICY_HEADERS], rows
    )


SECTIONS = {
    "forks": time_forks,
    "strength": measure_strength,
    "times": time_games,
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
