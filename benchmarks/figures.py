"""Win rates and figures for the docs. Pass section names; `--write` updates the docs."""

import json
import re
import shutil

import numpy as np
import pygame
from harness import DOCS, format_markdown_table, format_win_rate, run_ers, run_sections

import ers_agents
from ers_agents.evaluation.benchmark.suites import MAIN
from ers_agents.evaluation.loading import load_results
from ers_agents.evaluation.matches.evaluation import evaluate_all, schedule_match
from ers_agents.policies.loading.registry import expand_groups
from ers_env import make_rules
from ers_env.engine.cards import LETTERS, get_rank
from ers_env.engine.stacks import KNOWN
from ers_train.play.replay import record_game
from ers_train.play.viewer import draw_frame

ROOT = DOCS.parent
GLIMPSE_RULES = {"rules": "reflex", "patterns": ["double", "sandwich", "marriage"]}
MEMORY_SETTING = "`memory`", {"rules": "memory"}
HIGH_LATENCY_SETTING = "higher slap latency", MAIN.tracks["handicap"].changes[0]
MASTERS = "zoo/master", "zoo/grandmaster"
SIMULATOR_RULES = {"slap_last_attempt": False, "lead_after_challenge": "left"}
EXCLUDED_OPPONENTS = (*MASTERS, "zoo/transformer")  # A transformer in every rival seat is slow.
ZOO_MATCHES = [
    ("expert", "counter_odds", "", {}),
    *(("zoo/champion", name, "", {}) for name in ("odds", "last_attempt")),
    ("zoo/counter", "counter_odds", "", {}),
    ("zoo/counter", "counter_odds", *MEMORY_SETTING),
    *(("zoo/table", "odds", f"{seats} seats", {"players": seats}) for seats in (3, 4, 6)),
    ("zoo/glimpse", "reflex", "`reflex`; double, sandwich, marriage", GLIMPSE_RULES),
    ("zoo/transformer", "expert", *MEMORY_SETTING),
    *(("zoo/master", name, *MEMORY_SETTING) for name in ("expert", "counter_odds")),
    *(
        ("zoo/master", "expert", f"`{name}`", {"rules": name})
        for name in ("beginner", "slapjack", "paper", "reflex")
    ),
    ("zoo/master", "expert", *HIGH_LATENCY_SETTING),
    ("zoo/master", "expert", "8 seats", {"players": 8}),
]


def run_training(output_directory, *arguments):
    run_ers("train", "--out", output_directory, *arguments)
    return load_results(output_directory / "results.json")


def train_default(work_directory):
    runs = [run_training(work_directory / f"seed{seed}", "--seed", seed) for seed in range(3)]
    rows = [[seed, *map(format_win_rate, results)] for seed, results in enumerate(runs)]
    shutil.copy(work_directory / "seed0/curve.png", DOCS / "images")
    opponents = [f"`{result.opponent}`" for result in runs[0]]
    return "training.md", format_markdown_table(["Seed", *opponents], rows)


def train_configs(work_directory):
    rows = []
    for path in sorted(ROOT.glob("configs/*.yaml")):
        result, *_ = run_training(work_directory / path.stem, path)
        start_match = re.search(r"^start_from: (\S+)", path.read_text(), re.MULTILINE)
        control_policy = start_match[1] if start_match else "random"
        control = ers_agents.evaluate(control_policy, rules=result.rules)
        control_cell = f"{control.win_rate:.1%} (`{control.policy}`)"
        rows.append([f"`{path.name}`", control_cell, format_win_rate(result)])
    return "training.md", format_markdown_table(
        ["Config", "Control, against `reflex`", "Trained"], rows
    )


def estimate_card_worth(_):
    """Regress the winner on seat 0's lead in each card category after 80 flips."""
    tables = ers_agents.SeatedTables(100_000, opponents="odds", learner=False)
    table_indices, waits = np.arange(tables.num_tables), np.zeros(tables.num_tables, bool)
    tables.reset(0)
    for _ in range(160):
        tables.step(waits)
    games, leads = tables.games.copy(), np.zeros((tables.num_tables, len(LETTERS) + 1))
    for seat_index, sign in enumerate((1, -1)):
        slots = games["head"][:, seat_index]
        for depth in range(52):
            is_letter = get_rank(games["face"][table_indices, slots] % KNOWN)[:, None] == LETTERS
            is_in_stack = depth < games["stack_sizes"][:, [seat_index]]
            leads += sign * is_in_stack * np.c_[is_letter, ~is_letter.any(axis=1)]
            slots = games["next_slot"][table_indices, slots]
    is_active = (games["episode"] == 1) & ~games["over"]
    won, pending = np.zeros(tables.num_tables), is_active.copy()
    while pending.any():
        step = tables.step(waits)
        ended = pending & (step.terminated | step.truncated)
        won[ended], pending[ended] = step.infos["won"][ended], False
    weights, *_ = np.linalg.lstsq(leads[is_active], 100 * won[is_active] - 50)
    header = ["Between two `odds` players", "Jack", "Queen", "King", "Ace", "Other"]
    return "training.md", format_markdown_table(
        header, [["Points", *(f"{weight:.2f}" for weight in weights)]]
    )


def compare_with_paper(_):
    rows = []
    for fact in json.loads((ROOT / "tests/facts/win_rates.json").read_text())["matches"]:
        if fact["rules"] == "paper":
            policy = fact["seats"][0]
            preset = ers_agents.evaluate(policy, rules="paper", **fact["overrides"])
            rules = preset.rules
            adjusted = ers_agents.evaluate(policy, rules=rules, **SIMULATOR_RULES)
            results = [vars(preset), vars(adjusted), fact["outside"]]
            rates = [f"{result['win_rate']:.1%}" for result in results]
            flips = " / ".join(f"{result['mean_flips']:.0f}" for result in results)
            rows.append([f"`{preset.policy}`", rules.players, rules.burn, *rates, flips])
    rate_headers = ["`paper`", "Adjusted", "Simulator"]
    header = ["Policy", "Seats", "Burn", *rate_headers, "Flips per game (same order)"]
    return "how-to-win.md", format_markdown_table(header, rows)


def evaluate_zoo(_):
    rows = []
    for name, opponent, label, rules in ZOO_MATCHES:
        result = ers_agents.evaluate(name, opponent, workers=ers_agents.Workers(), **rules)
        rows.append([f"`{name}`", f"`{opponent}`", label or "`standard`", format_win_rate(result)])
    return "zoo.md", format_markdown_table(["Policy", "Against", "Rules", "Win rate (95%)"], rows)


def evaluate_master(_):
    """Report the lowest win rate of `zoo/master` in each setting."""
    rows = []
    settings = {
        "`house`": {"rules": "house"},
        **{f"{seats} seats": {"players": seats} for seats in (3, 4, 6)},
    }
    opponents = [
        name for name in expand_groups(["baselines", "zoo"]) if name not in EXCLUDED_OPPONENTS
    ]
    for label, changes in settings.items():
        rules = make_rules(changes.pop("rules", "standard"), max_cycles=10_000, **changes)
        schedules = [schedule_match("zoo/master", name, rules, 1200, 0) for name in opponents]
        results = evaluate_all(schedules, ers_agents.Workers())
        worst = min(results, key=lambda result: result.win_rate)
        rows.append(
            [label, f"{worst.fair_share:.1%}", f"`{worst.opponent}`", format_win_rate(worst)]
        )
    return "zoo.md", format_markdown_table(
        ["Rules", "Uniform win rate", "Strongest opponent", "Win rate (95%)"], rows
    )


def measure_exploitability(work_directory):
    rows = []
    for name in ("champion", "master"):
        results_path = work_directory / f"{name}.json"
        run_ers("exploit", f"zoo/{name}", "--out", work_directory / name, "--save", results_path)
        (result,) = load_results(results_path)
        rows.append(
            [
                f"`{result.target}`",
                f"`{result.best.policy}`",
                format_win_rate(result.best),
                format_win_rate(result.best_alike),
            ]
        )
    header = ["Target", "Best response", "Win rate (95%)", "Best with no more information"]
    return "zoo.md", format_markdown_table(header, rows)


def train_control(work_directory):
    memoryless_flags = "--set=algorithm=ppo", "--set=network.lstm=null"
    run_ers("train", "zoo/glimpse", *memoryless_flags, "--out", work_directory, "--games=2")
    result = ers_agents.evaluate(work_directory, **GLIMPSE_RULES)
    return "zoo.md", f"An MLP with the same observation and budget wins {format_win_rate(result)}."


def draw_figures(work_directory):
    image_directory = DOCS / "images"
    sweep = "--rules", "paper", "--sweep", "burn=0,1,2,3,5"
    run_ers("eval", "qual_all", *sweep, "--save", image_directory / "burn.png", "--overwrite")
    gif = "--gif", image_directory / "champion.gif", "--overwrite"
    run_ers("watch", "zoo/champion", "reflex", "--game=6", *gif)
    save_flags = "--save", image_directory / "explain.png", "--overwrite"
    run_ers("explain", "zoo/master", "--against=expert", *save_flags)
    policy_names = "zoo/table odds pile sloppy last_attempt counter challenge reflex".split()  # noqa: SIM905
    header, frames = record_game(policy_names, make_rules(players=8), 0, 0)
    crowded_frames = (frame for frame in frames if len(frame.scene.hands) > 6)
    frame = next(frame for frame in crowded_frames if "double" in frame.scene.take.patterns)
    pygame.image.save(draw_frame(frame, header.names), image_directory / "eight-seats.png")
    header, frames = record_game(["zoo/master", "expert"], make_rules(), 0, 2, count=True)
    risk_slap_frames = [frame for frame in frames if frame.odds and max(frame.odds.bets) > 0]
    frame = max(risk_slap_frames, key=lambda frame: np.sum(np.array(frame.odds.ranks) > 0.1))
    pygame.image.save(draw_frame(frame, header.names), image_directory / "count.png")


SECTIONS = {
    "default": train_default,
    "configs": train_configs,
    "worth": estimate_card_worth,
    "paper": compare_with_paper,
    "zoo": evaluate_zoo,
    "master": evaluate_master,
    "exploits": measure_exploitability,
    "control": train_control,
    "pictures": draw_figures,
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
