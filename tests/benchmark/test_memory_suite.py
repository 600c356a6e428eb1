"""The memory suite, and the scoring of predictions."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch

from ers_agents import PolicyError, benchmark, compare, load, score_guesses
from ers_agents.evaluation.benchmark.prediction import LEVELS, score_policy_predictions
from ers_agents.evaluation.benchmark.suites import FLOOR_DIRECTORY, PLAY_FLOOR
from ers_agents.evaluation.loading import load_results
from ers_env import InputError, make_rules, make_spec
from helpers import ROOT, make_random_network, make_tiny_flags

BELIEF_STATE_LOSSES = [0.703133, 0.831567, 0.986042, 0.975768]
SLICES = make_spec({"beliefs": True}, make_rules("memory_12")).slices
LAST_RANK = make_spec(None, make_rules("memory_12")).slices["last_rank"]


def predict_from_belief_state(observations):
    with np.errstate(divide="ignore"):
        return np.log(observations[..., SLICES["next_odds"]])


def predict_uniform(observations):
    in_deck = [name in "2345JQ" for name in "A23456789TJQK*"]
    return np.broadcast_to(np.where(in_deck, 0, -np.inf), (*observations.shape[:2], 14))


def test_belief_state_scores_100_and_uniform_prediction_scores_0(small_suite):
    best = score_guesses(predict_from_belief_state, "memory_12", observation={"beliefs": True})
    assert (best.score, *best.ci95) == pytest.approx((100, 100, 100), abs=1e-3)
    uniform_score = score_guesses(predict_uniform, 12)
    assert (uniform_score.score, uniform_score.loss) == pytest.approx((0, np.log(6)), abs=1e-6)
    constant = score_guesses(
        lambda games: torch.zeros(*games.shape[:2], 14, requires_grad=True), 12
    )
    assert constant.score == pytest.approx(100 * np.log(6 / 14) / (np.log(6) - best.loss), abs=1e-3)


def test_memory_suite_matches_stored_result():
    (stored,) = load_results(ROOT / "tests/stored/results-memory.json")
    current = benchmark(stored.name, suite="memory")
    assert (current.suite, current.policies, current.tracks) == (
        stored.suite,
        stored.policies,
        stored.tracks,
    )
    constant = [
        score_guesses(lambda games: games[..., :14] * 0, level) for level in (12, 16, 26, 52)
    ]
    assert [score.count_loss for score in constant] == pytest.approx(BELIEF_STATE_LOSSES, abs=1e-5)


def predict_from_next_tick(observations):
    return 9 * np.roll(observations[..., LAST_RANK], -1, axis=1)


def predict_from_game_mean(observations):
    return observations[..., LAST_RANK] - observations[..., LAST_RANK].mean(1, keepdims=True)


def predict_from_game_length(observations):
    return np.arange(14) * observations.any(-1).mean(1)[:, None, None] * observations[..., :1] ** 0


def make_caching_predictor():
    """Return a non-causal predictor that caches its first output per prefix to appear causal."""
    cache = {}

    def predict(observations):
        logits = predict_from_next_tick(observations)
        for game_index, tick in np.ndindex(observations.shape[:2]):
            prefix = observations[game_index, : tick + 1].tobytes()
            logits[game_index, tick] = cache.setdefault(prefix, logits[game_index, tick].copy())
        return logits

    return predict


@pytest.mark.slow
def test_floor_equals_floor_policy_scores_and_is_at_least_zoo_score():
    entry = {level: FLOOR_DIRECTORY / f"{level}.safetensors" for level in LEVELS}
    floor, champion = (benchmark(source, suite="memory") for source in (entry, "zoo/champion"))
    assert floor.division == "reactive"
    for level, score in PLAY_FLOOR.items():
        track = f"play_{LEVELS[level]}"
        assert floor.tracks[track].score == pytest.approx(score, abs=0.3)
        assert champion.tracks[track].score <= score + 0.3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (predict_from_next_tick, "not causal"),
        (predict_from_game_mean, "not causal"),
        (predict_from_game_length, "not causal"),
        (lambda games: np.random.random((*games.shape[:2], 14)), "disable dropout"),
        (lambda games: games[..., :13], r"logits must have shape \(12, \d+, 14\)"),
        (lambda games: games[..., :14] * np.nan, "NaN"),
        (lambda games: torch.tensor(games[..., :14]).bfloat16().softmax(-1), "expected logits"),
        (make_caching_predictor(), "must not store or learn from its inputs"),
        (lambda games: 1 / 0, "ZeroDivisionError"),
        ("lstm", "must be callable"),
    ],
)
def test_invalid_prediction_function_is_rejected(function, message, small_suite):
    with pytest.raises((InputError, PolicyError), match=message):
        score_guesses(function, "memory_12")


@pytest.mark.slow
def test_each_level_has_guess_and_play_scores(small_suite):
    expert, untrained = (
        benchmark(source, suite="memory") for source in ("expert", make_random_network())
    )
    names = [
        f"{metric}_{deck_size}" for metric in ("guess", "play") for deck_size in (12, 16, 26, 52)
    ]
    assert {name: track.score for name, track in expert.tracks.items()} == dict.fromkeys(names, 100)
    scores = [track.score for track in untrained.tracks.values()]
    assert (scores[:4], untrained.score) == ([0] * 4, pytest.approx(np.mean(scores)))
    wins, expert_wins = (
        sum(match.wins for match in result.matches["memory_12"]) for result in (untrained, expert)
    )
    assert untrained.tracks["play_12"].score == pytest.approx(100 * wins / expert_wins)
    with pytest.raises(InputError, match="got ers-benchmark-v2 and ers-memory-v1"):
        compare(expert, benchmark("expert"))
    with pytest.raises(InputError, match="did you mean 'memory'"):
        benchmark("expert", suite="memry")


@pytest.mark.slow
def test_module_without_next_card_loss_scores_zero(ers, disable_curve_plots, small_suite):
    ers("train", "--out=initial", *make_tiny_flags("rules=memory_12", "network.module=memoryless"))
    ers(
        "train",
        "--out=supervised",
        *make_tiny_flags("rules=memory_12", "start_from=initial", "ppo.next_card=1"),
    )
    ers("train", "--out=continued", *make_tiny_flags("rules=memory_12", "start_from=supervised"))
    scores = [
        score_policy_predictions(load(name), "memory_12", 2).score
        for name in ("initial", "supervised", "continued")
    ]
    assert [score == 0 for score in scores] == [True, False, False]


@pytest.mark.slow
def test_method_is_trained_scored_compared_and_plotted(
    ers, run_invalid, serial_training, small_suite
):
    overrides = "steps=1500", "tables=16", "network.args.width=8", "checkpoints=1"
    settings = make_tiny_flags(*overrides)[:-1]
    config = ROOT / "configs/memory/lstm.yaml"
    ers("benchmark", "--suite=memory", "--train", config, "--seeds=2", "--out=custom", *settings)
    first, _, method = load_results(Path("custom/results.json"))
    assert (method.suite, method.division, len(method.runs)) == ("ers-memory-v1", "memory", 2)
    policy = load("custom/memory_16/seed-0")
    direct = score_guesses(policy.network.guess_games, 16, observation=policy.spec)
    assert first.tracks["guess_16"].score == direct.score
    assert "expert is better than lstm" in ers("compare", "custom/results.json", "expert").out
    assert "cannot be compared" in run_invalid(
        "compare", "custom/results.json", "odds", "--suite=main"
    )
    assert "add --suite ers-memory-v1" in run_invalid("benchmark", "custom")
    assert "add --suite memory" in run_invalid("benchmark", "--train", config)
    partial_flags = (
        "--suite=memory",
        "--train",
        config,
        "--out=custom",
        "--resume",
        "--tracks=memory_12",
    )
    assert "has official scores" in run_invalid("benchmark", *partial_flags)
    ers("report", "custom/results.json", "--plot", "levels.png", "--save", "all.csv")
    assert Path("levels.png").read_bytes() == Path("custom/levels.png").read_bytes()
    with Path("all.csv").open(encoding="utf-8-sig") as file:
        played_tracks = {row["track"] for row in csv.DictReader(file) if row["opponent"]}
    assert played_tracks == {"play_12", "play_16", "play_26", "play_52"}
