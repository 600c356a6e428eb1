"""The value of memory: calibration of the belief state, and the ladder of policies."""

import functools
import sys

import numpy as np
import torch
from harness import (
    DOCS,
    format_markdown_table,
    format_win_rate,
    run_ers,
    run_sections,
    write_section,
)
from matplotlib.figure import Figure
from scipy.special import softmax

import ers_agents
from ers_agents import ObservationPolicy, Workers
from ers_agents.policies.networks.backbone import enable_inference
from ers_agents.policies.networks.inference import Mlp
from ers_env import PRESETS, Tables, make_rules
from ers_env.engine.cards import ACE, KING
from ers_env.rules.card_names import RANK_NAMES

NUM_CARDS, MIN_BIN_SAMPLES = 1_000_000, 10_000
CONTROL_SETTING = f"network.module={DOCS.parent}/examples/my_net.py:Net"
RIVALS = {
    "standard": ["reflex", "counter", "zoo/champion", "expert"],
    "memory": ["counter", "zoo/champion"],
}
LADDER = {
    "reflex": "Perfect reflex slaps, no risk slaps",
    "zoo/champion": "Risk slaps based on the visible pile",
    "counter": "Observes the next card when it is known",
    "zoo/transformer": "Learned card tracking, with a generic architecture",
    "zoo/mnemonist": "Learned card tracking, with a memory designed for two seats",
    "expert": "Observes next-card probabilities; rule-based risk slaps",
    "zoo/master": "Observes next-card probabilities; learned risk slaps",
    "zoo/grandmaster": "Also observes simulated outcomes of the next piles",
}
PLANNER_DESCRIPTION = "Lookahead search, with `zoo/master` as the opponent model"
PLANNER_GAME_COUNTS = {"reflex": 1000, "expert": 1000, "zoo/master": 2000}  # For the README.
LEARNED_MEMORY_POLICIES = ("zoo/mnemonist", "zoo/transformer")
NUM_MEMORYLESS = 2  # The leading entries of `LADDER` that have no memory.


def iter_ticks(num_tables, rules, **options):
    """Play `expert` against `odds`. Yield seat 0's (view, next view, card landed) on each tick."""
    tables = Tables(num_tables, rules, **options)
    policies = list(map(ers_agents.load, ("expert", "odds")))
    tables.reset(0)
    after = tables.views(recall=True, beliefs=True)
    while options.get("autoreset") or not tables.finished().all():
        before = after
        tables.step(np.c_[policies[0](before[:, 0]), *map(policies[1], before.T[1:])])
        after = tables.views(recall=True, beliefs=True)
        yield before[:, 0], after[:, 0], after["show_tick"][:, 0] & ~before["show_tick"][:, 0]


def measure_calibration(_):
    two_tick_presets = [name for name in PRESETS if not make_rules(name).automatic_reflexes]
    rows = []
    settings = {f"`{name}`": make_rules(name, risk_slaps=True) for name in two_tick_presets}
    settings["Six seats, two decks"] = make_rules(players=6)
    for label, rules in settings.items():
        sums = np.zeros((3, 10))
        for before, after, landed in iter_ticks(1000, rules, autoreset=True, max_cycles=3000):
            probabilities, outcomes = before["slap_odds"][landed], after["slappable"][landed]
            bin_indices = np.minimum(10 * probabilities, 9).astype(int)
            sums += [
                np.bincount(bin_indices, weights, 10) for weights in (None, probabilities, outcomes)
            ]
            if sums[0].sum() >= NUM_CARDS:
                break
        sample_counts, expected, observed = sums[:, sums[0] >= MIN_BIN_SAMPLES]
        max_error = np.abs((observed - expected) / sample_counts).max()
        rows.append([label, len(sample_counts), f"{max_error:.4f}"])
    return "beliefs.md", format_markdown_table(
        ["Rules", f"Bins with {MIN_BIN_SAMPLES:,} samples", "Largest error"], rows
    )


def make_predictor(policy, num_rows):
    """Return a function that maps each tick's views to the next-rank probabilities of `policy`."""
    if policy.uses_beliefs:
        return lambda views: views["next_odds"][:, ACE:]
    memory = policy.new_memory(num_rows)

    def predict_with_network(views):
        logits = policy.network.next_card_logits(policy.spec.encode(views), memory)
        return softmax(logits, axis=1)

    def predict_from_recall(views):
        ranks = np.arange(ACE, len(RANK_NAMES) + 1)
        known_rank = views["next_rank"][:, None] * policy.uses_recall
        return np.where(known_rank, ranks == known_rank, (ranks <= KING) / KING)

    return predict_with_network if policy.memory_size else predict_from_recall


def measure_next_card_loss(policy, rules, num_games=1000):
    predict, losses = make_predictor(policy, num_games), []
    for before, after, landed in iter_ticks(num_games, rules, max_cycles=2 * 128):
        rank_indices = after["ranks"][:, 0] - ACE
        probabilities = predict(before)[np.arange(num_games), rank_indices]
        losses.append(-np.log(probabilities[landed].clip(1e-6)))
    return f"{np.concatenate(losses).mean():.2f}"


def evaluate_ladder(work_directory):
    """Also writes the README's table, from the same games."""
    flags = "--set", CONTROL_SETTING, "--out", work_directory, "--games=2"
    run_ers("train", "zoo/mnemonist", *flags)
    policies = [(f"`{name}`", ers_agents.load(name)) for name in LADDER]
    control = ers_agents.load(f"{work_directory}:trust=true")
    policies.insert(NUM_MEMORYLESS, ("A plain LSTM", control))
    tables = []
    for rules, rivals in RIVALS.items():
        header = [f"On `{rules}`", "Next-card loss", *(f"`{rival}`" for rival in rivals)]
        rows = [
            [
                label,
                measure_next_card_loss(policy, rules),
                *(measure_win_rate(policy, rival, rules) for rival in rivals),
            ]
            for label, policy in policies
        ]
        tables.append(format_markdown_table(header, rows))
    readme_table = format_readme_ladder(dict(policies))
    write_section("../README.md", "ladder", readme_table, "--write" in sys.argv)
    return "zoo.md", "\n\n".join(tables)


def format_readme_ladder(policies):
    rivals = list(PLANNER_GAME_COUNTS)
    rows = [
        [
            f"`{name}`",
            description,
            *(measure_win_rate(policies[f"`{name}`"], rival, "standard") for rival in rivals),
        ]
        for name, description in LADDER.items()
    ]
    planner_rates = [
        measure_win_rate("planner", rival, "standard", num_games)
        for rival, num_games in PLANNER_GAME_COUNTS.items()
    ]
    rows.append(["`planner`", PLANNER_DESCRIPTION, *planner_rates])
    return format_markdown_table(
        ["Policy", "Description", *(f"Beats `{rival}`" for rival in rivals)], rows
    )


@functools.cache
def measure_win_rate(policy, rival, rules, num_games=10_000):
    result = ers_agents.evaluate(policy, rival, num_games, rules=rules, workers=Workers())
    return f"{result.win_rate:.1%}"


def make_memoryless_policy(name):
    """Return the policy with zeroed memory on every tick. `unroll` does not modify the memory."""
    policy = ers_agents.load(name)

    def act(observations):
        backbone, inputs = policy.network.body, torch.from_numpy(observations)[:, None]
        with enable_inference(is_small_network=True):
            outputs = backbone.unroll(inputs, backbone.new_memory(1).expand(len(inputs), -1))
        return Mlp.logits(policy.network, backbone.features(outputs)[:, 0].numpy(), None) > 0

    return ObservationPolicy(act, policy.spec)


def evaluate_without_memory(_):
    results = (
        ers_agents.evaluate(make_memoryless_policy(name), "zoo/champion", workers=Workers())
        for name in LEARNED_MEMORY_POLICIES
    )
    rows = [
        [f"`{name}`", format_win_rate(result)]
        for name, result in zip(LEARNED_MEMORY_POLICIES, results, strict=True)
    ]
    return "zoo.md", format_markdown_table(
        ["Memory reset on every tick", "Beats `zoo/champion`"], rows
    )


def plot_predictions(_):
    predictors = {
        name: make_predictor(ers_agents.load(name), 1)
        for name in ("expert", *LEARNED_MEMORY_POLICIES)
    }
    samples = [
        (after["ranks"][0, 0] - ACE, *predictions)
        for before, after, landed in iter_ticks(1, "standard", max_cycles=2 * 150)
        if (predictions := [predict(before)[0, :KING] for predict in predictors.values()])
        and landed
    ]
    landed, *predictions = map(np.array, zip(*samples, strict=True))
    figure = Figure(figsize=(10, 7), layout="constrained")
    panels = figure.subplots(len(predictions), sharex=True)
    titles = "Belief state", *LEARNED_MEMORY_POLICIES
    for axes, probabilities, title in zip(panels, predictions, titles, strict=True):
        image = axes.imshow(
            probabilities.T, cmap="Blues", vmin=0, vmax=1, aspect="auto", origin="lower"
        )
        axes.plot(landed, ".", color="#e08a2e", markersize=3)
        axes.set_yticks(range(KING), list(RANK_NAMES[:KING]), fontsize=8)
        axes.set(title=title, ylabel="rank")
    axes.set(xlabel="flip index; a dot marks the actual rank")
    figure.colorbar(image, ax=panels, label="next-card probability", pad=0.01)
    figure.savefig(DOCS / "images/odds.png", dpi=100)


SECTIONS = {
    "calibration": measure_calibration,
    "ladder": evaluate_ladder,
    "wiped": evaluate_without_memory,
    "picture": plot_predictions,
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
