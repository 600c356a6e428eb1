"""`evaluate`, its intervals and statistics, and `ers eval`."""

import csv
import json
import math

import numpy as np
import pytest

import ers_agents
from ers_agents import Workers, evaluate
from ers_agents.evaluation.intervals import compute_win_rate_interval
from ers_agents.evaluation.matches.evaluation import schedule_match
from ers_agents.evaluation.matches.schedule import play_schedules
from ers_env import Rules, make_rules, make_spec
from ers_train.play.replay import record_game
from helpers import ROOT, EveryFifthTick, make_random_network


def test_control_policies_have_low_win_rates():
    rates = [
        evaluate(name, games=1000).win_rate for name in ("never", "always", make_random_network())
    ]
    assert max(rates) < 0.16


def test_statistics_match_replays_of_same_games():
    rules = make_rules(players=3, max_cycles=150)
    result = evaluate("random:p=0.3", "odds", 29, rules=rules, seed=4)
    games = [
        record_game(["random:p=0.3", "odds"], rules, 4, game_index).frames
        for game_index in range(30)
    ]
    scenes = [frame.scene for frames in games for frame in frames]
    hands = [(hand, scene.take) for scene in scenes for hand in scene.hands if hand.seat == 0]
    risks = [take for hand, take in hands if hand.kind == "risk"]
    reflexes = [bool(take and take.patterns) for hand, take in hands if hand.kind == "reflex"]
    winners = [frames[-1].scene.winner for frames in games]
    assert (result.games, result.wins, result.truncated) == (
        30,
        winners.count(0),
        winners.count(None),
    )
    assert result.truncated
    assert result.mean_ticks == pytest.approx(len(scenes) / 30 - 1)
    assert result.mean_flips == pytest.approx(sum(scene.phase == "show" for scene in scenes) / 30)
    assert result.slaps.model_dump(exclude={"reflex_recall"}) == pytest.approx({
        "reflex_precision": np.mean(reflexes),
        "risk_tried": len(risks) / 30,
        "risk_won": sum(bool(take and take.patterns and take.seat == 0) for take in risks) / 30,
        "cards_burned": sum(hand.burned for hand, _ in hands) / 30,
        "mean_slap_ms": np.mean([hand.ms for hand, _ in hands]),
    })  # fmt: skip


def test_handicap_applies_to_evaluated_policy():
    result = evaluate("reflex", games=1000, rules=ROOT / "configs/rules/handicap.yaml")
    assert result.win_rate < 0.25
    assert result.slaps.mean_slap_ms == pytest.approx(500, abs=3)


def test_self_play_counts_slaps_of_one_seat():
    odds = ers_agents.load("odds")
    assert evaluate(odds, odds, 100) == evaluate("odds", "odds", 100)


@pytest.mark.slow
def test_results_are_independent_of_worker_count():
    for policy in ("always", EveryFifthTick()):
        serial, parallel = (
            evaluate(policy, games=5200, workers=Workers(num_workers), burn=10)
            for num_workers in (1, 2)
        )
        assert serial == parallel


def test_sampled_policy_is_reproducible_and_differs_from_greedy():
    greedy, sampled = make_random_network(), make_random_network()
    sampled.sample = True
    assert evaluate(sampled, games=50) == evaluate(sampled, games=50) != evaluate(greedy, games=50)


def test_observation_function_can_be_evaluated():
    spec = make_spec({"hints": True}, Rules())
    slappable_index = spec.slices["hints"].start
    policy = ers_agents.ObservationPolicy(
        lambda observations: observations[:, slappable_index] > 0, spec
    )
    assert evaluate(policy, games=200).wins == evaluate("reflex", games=200).wins


@pytest.mark.parametrize(("policy", "players"), [("always", 2), ("quant", 3)])
def test_win_rate_intervals_have_95_percent_coverage(policy, players):
    """Identical policies have the uniform win rate. Games on one deal are strongly correlated."""
    schedule = schedule_match(
        policy, policy, make_rules("paper", players=players, burn=3), 120_000, 0
    )
    (result,) = play_schedules([schedule])
    experiments = (result.outcomes["winner"] == 0).reshape(1000, -1, players).mean(axis=-1)
    covered = [
        low <= 1 / players <= high for low, high in map(compute_win_rate_interval, experiments)
    ]
    assert 0.93 <= np.mean(covered) <= 0.97


def test_intervals_use_deal_as_sampling_unit():
    # Each deal is won from all seats or none.
    low, high = compute_win_rate_interval(np.tile([0.0, 1.0], 500))
    assert (high - low) / 2 == pytest.approx(1.96 * math.sqrt(0.25 / 1000), rel=0.01)
    assert compute_win_rate_interval(np.zeros(1000)) == (0, pytest.approx(0.0038, abs=1e-4))
    assert compute_win_rate_interval(np.ones(1)) == (0, 1)


def test_json_output_is_exclusive_and_reproducible(ers):
    policy_path = f"{ROOT}/examples/my_policy.py:Opportunist"
    command = [
        "eval",
        policy_path,
        "--against",
        "odds",
        "--against",
        "Last-Attempt",
        "--games",
        200,
    ]
    printed = json.loads(ers(*command, "--rules", "house", "--set", "burn=3", "--json").out)
    assert list(printed) == ["results"]
    assert [result["opponent"] for result in printed["results"]] == ["odds", "last_attempt"]
    for result in printed["results"]:
        assert result["ci95"][0] < result["win_rate"] == result["wins"] / 200 < result["ci95"][1]
        repeated = evaluate(
            policy_path, result["opponent"], 200, rules=result["rules"], seed=result["seed"]
        )
        assert repeated.model_dump(mode="json") == result
        assert (result["rules"]["burn"], result["versions"]["environment"]) == (3, "ERS-v0")


@pytest.mark.parametrize("sweep", ["burn=0,2,5", "reflex_ms.0.mean=350,450,550"])
def test_sweep_writes_table_and_plot(ers, tmp_path, sweep):
    output = ers("eval", "odds", "--sweep", sweep, "--games", 400, "--save", "sweep.csv").out
    field, values = sweep.split("=")
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text("utf-8-sig").splitlines()))
    assert [row[field] for row in rows] == values.split(",")
    assert float(rows[0]["win_rate"]) > float(rows[1]["win_rate"]) > float(rows[2]["win_rate"])
    assert f"reflex, {field}={rows[0][field]}" in output
    assert (tmp_path / "runs/sweep-1/sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("side", ["policy", "against"])
def test_sweep_varies_policy_option(ers, side):
    output = ers(
        "eval", "pile", "--against=pile", f"--sweep={side}.size=2,8", "--games=200", "--json"
    )
    for size, result in zip((2, 8), json.loads(output.out)["results"], strict=True):
        names = {"policy": "pile", "against": "pile"} | {side: f"pile:size={size}"}
        assert result["wins"] == ers_agents.evaluate(**names, games=200).wins
        assert (result["policy"], result["opponent"]) == ("pile", "pile")
        assert result["swept"] == {f"{side}.size": size}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["oods"], "did you mean 'odds'"),
        (["odds", "--games", 0], "games must be an integer from 1"),
        (["odds", "--seed", -1], "seed must be"),
        (["odds", "--rules", "missing.yaml"], "missing.yaml: No such file"),
        (["odds", "--set", "burn"], "key=value"),
        (["odds", "--set", "burn=1", "--set", "Burn=2"], "set twice"),
        (["odds", "--set", "reflex_ms.2.mean=1"], "Choices: 0, 1"),
        (["odds", "--sweep", "burn=1,99"], "burn: should be less"),
        (["odds", "--sweep", "burn=0,1", "--set", "burn=9"], "would override"),
        (["odds", "--sweep", "policy=odds,pile"], "policy.size=4,6"),
        (["odds", "--sweep", "policy.size=4,6"], "unknown key 'size'"),
        (["odds", "--sample"], "unknown key 'sample'"),
        (["odds", "--save", "a.txt"], ".json, .csv, .html"),
        (["odds", "--save", "missing/a.csv"], "cannot write"),
    ],
)
def test_eval_command_rejects_invalid_arguments(run_invalid, arguments, message):
    assert message in run_invalid("eval", *arguments)


def test_list_command_prints_presets_baselines_and_zoo(ers):
    output = ers("list").out
    assert all(name in output for name in ("slapjack", "sloppy:miss=0.15,false=0.02", "zoo/table"))


def test_result_string_reports_truncated_games():
    all_truncated, some_truncated, none_truncated = (
        str(evaluate("odds", games=40, max_cycles=max_cycles)) for max_cycles in (2, 300, 50_000)
    )
    assert all_truncated.endswith("; every game ended truncated, with no winner")
    assert "of them ended truncated" in some_truncated
    assert "truncated" not in none_truncated
