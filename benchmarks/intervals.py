"""Coverage of each type of 95% confidence interval."""

import joblib
import numpy as np
from harness import format_markdown_table, run_sections

import ers_agents
from ers_agents.evaluation.benchmark.scores import (
    compute_difference,
    compute_relative_blocks,
    compute_score,
)
from ers_agents.evaluation.benchmark.suite import GAMES_PER_BLOCK, NUM_BLOCKS
from ers_agents.evaluation.intervals import compute_percentile_interval, compute_win_rate_interval
from ers_agents.evaluation.matches.evaluation import schedule_match
from ers_agents.evaluation.matches.schedule import play_schedules
from ers_agents.evaluation.tournaments import ratings as elo
from ers_agents.evaluation.tournaments.entrants import load_entrants, play_lineups
from ers_env import make_rules

PAGE = "evaluation.md"
NUM_EXPERIMENTS = 4000


def format_coverage(intervals, true_value):
    low, high = np.moveaxis(np.array(intervals), -1, 0)
    return f"{np.mean((low <= true_value) & (true_value <= high)):.1%}"


def measure_win_rate_coverage(_):
    rows, num_experiments = [], 2000
    for policy, preset, players, num_games in [
        ("reflex", "standard", 2, 200),
        ("always", "paper", 2, 1000),
        ("quant", "paper", 3, 120),
        ("odds", "standard", 4, 200),
    ]:
        rules = make_rules(preset, players=players)
        (result,) = play_schedules(
            [schedule_match(policy, policy, rules, num_games * num_experiments, 0)],
            ers_agents.Workers(),
        )
        win_fractions = (
            (result.outcomes["winner"] == 0).reshape(num_experiments, -1, players).mean(axis=-1)
        )
        coverage = format_coverage(list(map(compute_win_rate_interval, win_fractions)), 1 / players)
        rows.append([f"`{policy}` on `{preset}`", players, num_games, coverage])
    header = ["Match-up", "Seats", "Games", f"Coverage ({num_experiments:,} intervals)"]
    return PAGE, format_markdown_table(header, rows)


def measure_rating_coverage(_):
    """Split a large tournament into small ones, and use its ratings as the true values."""
    names = ["reflex", "odds", "pile", "last_attempt", "challenge"]
    num_deals, num_experiments = 100, 400
    pairs = np.argwhere(~np.eye(len(names), dtype=bool))
    lineups = np.tile(pairs, (num_deals * num_experiments, 1))
    deal_indices = np.arange(num_deals * num_experiments).repeat(len(pairs))
    result = play_lineups(
        load_entrants(names, 2), lineups, deal_indices, make_rules(), 0, ers_agents.Workers()
    )
    wins = elo.count_pairwise_wins(lineups, result.outcomes["standing"], deal_indices, len(names))
    true_ratings, rows = elo.fit_ratings(wins.sum(axis=0, dtype=float), 0)[1:], []
    for sample_size in (20, num_deals):
        jobs = [
            joblib.delayed(compute_rating_intervals)(experiment_wins[:sample_size])
            for experiment_wins in np.split(wins, num_experiments)
        ]
        rows.append([2 * sample_size, format_coverage(joblib.Parallel(-1)(jobs), true_ratings)])
    return PAGE, format_markdown_table(
        ["Games per pair", f"Coverage ({num_experiments * len(true_ratings):,} ratings)"], rows
    )


def compute_rating_intervals(wins):
    bootstrap_samples = elo.bootstrap_ratings(
        wins, 0, elo.fit_ratings(wins.sum(axis=0, dtype=float), 0), seed=0
    )
    return [compute_percentile_interval(samples, len(wins)) for samples in bootstrap_samples.T[1:]]


def measure_policy_coverage(_):
    """Sample single-match suites from the blocks of one long match."""
    num_blocks, rng = 1000, np.random.default_rng(0)
    schedules = [
        schedule_match(name, "odds", make_rules(), num_blocks * GAMES_PER_BLOCK, 0)
        for name in ("expert", "pile", "pile:size=7")
    ]
    results = play_schedules(schedules, ers_agents.Workers())
    expert_rates, *policy_rates = (
        (result.outcomes["winner"] == 0).reshape(num_blocks, -1).mean(1) for result in results
    )
    true_scores = [rates.mean() / expert_rates.mean() for rates in policy_rates]
    score_intervals, difference_intervals = [], []
    for block_indices in rng.integers(num_blocks, size=(NUM_EXPERIMENTS, NUM_BLOCKS)):
        first, second = (
            compute_score(
                compute_relative_blocks(rates[block_indices], expert_rates[block_indices])[None]
            )
            for rates in policy_rates
        )
        score_intervals.append(first.ci95)
        difference_intervals.append(compute_difference(first, second)[1])
    row = [
        format_coverage(score_intervals, true_scores[0]),
        format_coverage(difference_intervals, np.subtract(*true_scores)),
    ]
    return PAGE, format_markdown_table(
        ["One policy's score", "Difference between two scores"], [row]
    )


def measure_method_coverage(_):
    """Model a block score as the true value plus seed, deal and interaction noise."""
    rng, rows = np.random.default_rng(0), []
    noise_samplers = {
        "Normal, sd 3 points": lambda num_runs: rng.normal(0, 3, (num_runs, 1)),
        "Normal, sd 1 point": lambda num_runs: rng.normal(0, 1, (num_runs, 1)),
        "Normal, sd 1 point; 10% of seeds score 10 lower": lambda num_runs: (
            rng.normal(1, 1, (num_runs, 1)) - 10 * (rng.random((num_runs, 1)) < 0.1)
        ),
    }
    for name, sample_noise in noise_samplers.items():
        cells = []
        for num_runs in (2, 3, 5, 10):
            score_intervals, difference_intervals = [], []
            for deal_noise in rng.normal(0, 1, (NUM_EXPERIMENTS, NUM_BLOCKS)):
                first, second = (
                    compute_score(
                        deal_noise
                        + sample_noise(num_runs)
                        + rng.normal(0, 1.5, (num_runs, NUM_BLOCKS))
                    )
                    for _ in range(2)
                )
                score_intervals.append(first.ci95)
                difference_intervals.append(compute_difference(first, second)[1])
            cells.append(
                f"{format_coverage(score_intervals, 0)}; {format_coverage(difference_intervals, 0)}"
            )
        rows.append([name, *cells])
    return PAGE, format_markdown_table(
        ["Seed noise", "2 runs", "3 runs", "5 runs", "10 runs"], rows
    )


SECTIONS = {
    "rates": measure_win_rate_coverage,
    "ratings": measure_rating_coverage,
    "policies": measure_policy_coverage,
    "methods": measure_method_coverage,
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
