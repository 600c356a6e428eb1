"""Win rates of `zoo/transformer` under other rules, and its attention patterns."""

import numpy as np
import torch
from harness import DOCS, format_markdown_table, run_sections
from matplotlib.figure import Figure

import ers_agents
from ers_env import PRESETS, make_rules

NUM_GAMES, MAX_TICKS = 300, 2000
NUM_RECORDED_GAMES, NUM_RECORDED_CARDS = 100, 160
LAGS = np.arange(-4, 11)  # Token offsets from a card's previous appearance.


def evaluate_rule_sets(_):
    settings = {f"`{name}`": make_rules(name) for name in PRESETS}
    settings |= {f"{seats} seats": make_rules(players=seats) for seats in range(3, 7)}
    names, rows = ("reflex", "zoo/transformer", "expert"), []
    for label, rules in settings.items():
        results = [
            ers_agents.evaluate(name, "odds", NUM_GAMES, rules=rules, max_cycles=MAX_TICKS)
            for name in names
        ]
        rows.append([label, *(f"{result.win_rate:.0%}" for result in results)])
    return "zoo.md", format_markdown_table(
        ["Against `odds`", *(f"`{name}`" for name in names)], rows
    )


def compute_attention(policy, observations):
    """Return one game's attention weights, with shape (layers, heads, queries, keys)."""
    module, inputs = policy.network.body.module, []
    hooks = [
        layer.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
        for layer in module.layers
    ]
    module.unroll(torch.from_numpy(observations)[None], torch.zeros(1, module.memory_size))
    for hook in hooks:
        hook.remove()
    positions, weights = torch.arange(inputs[0].shape[1]), []
    ages = positions[:, None] - positions
    for layer, features in zip(module.layers, inputs, strict=True):
        (queries,), (keys,), _ = layer.project(features, module.compute_rotations(positions[None]))
        scores = queries @ keys.mT / keys.shape[-1] ** 0.5
        weights.append(scores.masked_fill((ages < 0) | (ages >= module.window), -np.inf))
    return torch.stack(weights).softmax(-1).numpy()


def find_reappearances(observations, spec, window):
    """Return the indices of the tokens before a card reappears, and of its previous appearance."""
    show_ticks, last_token_indices, pairs = observations[1::2], {}, []
    ranks, suits = (
        show_ticks[:, spec.slices[part]].argmax(1) for part in ("last_rank", "last_suit")
    )
    for token_index, card in enumerate(zip(ranks, suits, strict=True)):
        if token_index - last_token_indices.get(card, -window) < window:
            pairs.append((token_index, last_token_indices[card]))
        last_token_indices[card] = token_index + 1
    return np.array(pairs, int).reshape(-1, 2).T


@torch.inference_mode()
def measure_attention(_):
    policy = ers_agents.load("zoo/transformer")
    # Suits identify cards for this analysis. The policy does not observe them.
    suit_spec = policy.spec.replace_settings(suits=True)
    options = {"rules": "memory", "max_cycles": 2 * NUM_RECORDED_CARDS}
    games, suit_games = (
        ers_agents.record("expert", "counter_odds", NUM_RECORDED_GAMES, observation=spec, **options)
        for spec in (policy.spec, suit_spec)
    )
    lag_weights, longest_index = [], games.mask.sum(1).argmax()
    for game_index, mask in enumerate(games.mask):
        weights = compute_attention(policy, games.observations[game_index, mask])
        window = policy.network.body.module.window
        query_indices, key_indices = find_reappearances(
            suit_games.observations[game_index, mask], suit_spec, window
        )
        lag_indices = key_indices + LAGS[:, None]
        is_valid = (lag_indices >= 0) & (lag_indices <= query_indices)
        lag_weights.append(
            weights[:, :, query_indices, lag_indices.clip(0, query_indices)] * is_valid
        )
        if game_index == longest_index:
            example = weights, query_indices, key_indices
    draw_attention(np.concatenate(lag_weights, -1).mean(-1), *example)


def draw_attention(lag_weights, weights, query_indices, key_indices):
    layer_index, head_index = np.unravel_index(lag_weights.max(-1).argmax(), lag_weights.shape[:-1])
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    game_axes, head_axes = figure.subplots(1, 2, width_ratios=(2, 1))
    image = game_axes.imshow(
        weights[layer_index, head_index].T, cmap="Blues", vmax=0.6, origin="lower"
    )
    game_axes.scatter(query_indices, key_indices, 22, "none", edgecolors="#e08a2e", linewidths=0.7)
    game_axes.set(xlabel="query: next card", ylabel="key: earlier card")
    game_axes.set_title(f"Layer {layer_index + 1}, head {head_index + 1}, through one game")
    figure.colorbar(image, label="attention", pad=0.02, shrink=0.8)
    head_axes.plot(LAGS, 100 * lag_weights.reshape(-1, len(LAGS)).T, color="#aab3bf", linewidth=1)
    head_axes.plot(LAGS, 100 * lag_weights[layer_index, head_index], "o-", color="#1f5fa8")
    head_axes.set(xlabel="offset from the circled card", ylabel="% of attention", xticks=LAGS[::2])
    head_axes.set_title("That head, and the others in grey")
    figure.savefig(DOCS / "images/attention.png", dpi=100)


SECTIONS = {
    "tables": evaluate_rule_sets,
    "attention": measure_attention,
}

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
