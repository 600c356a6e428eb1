"""Tests the planner, and custom policies that use forks."""

import pickle

import numpy as np
import pytest

import ers_agents
from ers_agents import evaluate, load
from ers_agents.evaluation.benchmark.divisions import get_division
from ers_agents.policies.fingerprint import compute_fingerprint
from ers_agents.policies.loading.policy_file import save_policy
from ers_env import InputError, Tables
from ers_train.runs.policy_copies import load_copies, save_copies
from helpers import make_random_network, play_at_random, shuffle_hidden_state

FAST_PLANNER = "planner:cards=1,forks=16"


def compute_seat_0_actions(policy, tables):
    views, positions = tables.views(beliefs=True)[:, 0], tables.positions()[:: tables.seats]
    return policy(views, policy.new_memory(len(views)), positions)


@pytest.mark.parametrize("ticks", [80, 81])
@pytest.mark.parametrize("rules", ["standard", "memory_52", "reflex", {"players": 5}], ids=str)
def test_planner_actions_are_independent_of_hidden_state(rules, ticks):
    tables, planner = Tables(200, rules, count_cards=True, autoreset=True), load(FAST_PLANNER)
    tables.reset(0)
    play_at_random(tables, ticks)
    actions = compute_seat_0_actions(planner, tables)
    assert (actions != load("zoo/master")(tables.views(beliefs=True)[:, 0])).any()
    shuffle_hidden_state(tables)
    assert (compute_seat_0_actions(planner, tables) == actions).all()


@pytest.mark.slow
def test_planner_beats_its_rollout_policy():
    assert evaluate(FAST_PLANNER, "zoo/master", 200, rules="memory").win_rate > 0.6


def test_larger_margin_overrides_fewer_policy_actions():
    tables = Tables(300, count_cards=True, autoreset=True)
    tables.reset(0)
    play_at_random(tables, 41)
    default_actions = load("odds")(tables.views()[:, 0])
    narrow_overrides, wide_overrides = (
        compute_seat_0_actions(load(f"planner:policy=odds,forks=8,margin={margin}"), tables)
        != default_actions
        for margin in (0, 3)
    )
    assert (narrow_overrides >= wide_overrides).all()
    assert narrow_overrides.sum() > 10 + 2 * wide_overrides.sum()


def test_planner_finds_slaps_that_its_policy_misses():
    assert evaluate("planner:policy=never,cards=1,forks=8", "never", 10).win_rate == 1


def test_planner_name_parses_planner_and_nested_policy_options():
    planner = load(" Planner: policy=sloppy:miss=0.5,false=0.1, cards=3,against=pile:size=8")
    assert [player.name for player in planner.players] == [
        "sloppy:miss=0.5,false=0.1",
        "pile:size=8",
    ]
    assert planner.options.cards == 3
    assert get_division(planner) == "open"
    copy = pickle.loads(pickle.dumps(planner))
    assert (copy.name, compute_fingerprint(copy)) == (planner.name, compute_fingerprint(planner))
    assert (
        len(
            {
                compute_fingerprint(load(f"planner{options}"))
                for options in ("", ":cards=3", ":against=odds")
            }
        )
        == 3
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("planner:card=3", "cards"),
        ("planner:cards=0", "cards"),
        ("planner:forks=1", "forks"),
        ("planner:40", "key=value"),
        ("planner:policy=zoo/mastr", "did you mean 'zoo/master'"),
        ("planner:against=zoo/glimpse", "zoo/glimpse cannot play in rollouts"),
        ("planner:policy=planner", "planner cannot play in rollouts"),
    ],
)
def test_invalid_planner_name_raises(name, message):
    with pytest.raises(InputError, match=message):
        load(name)


def test_planner_call_requires_one_position_per_view():
    tables, planner = Tables(), load(FAST_PLANNER)
    tables.reset(0)
    for positions in (None, tables.positions()[:1]):
        with pytest.raises(InputError, match=r"env\.positions\(\)"):
            planner(tables.views()[0], planner.new_memory(2), positions)


def test_planner_can_be_recorded_and_watched(ers):
    games = ers_agents.record(FAST_PLANNER, "odds", 2, max_cycles=60)
    assert games.actions.any()
    ers("watch", FAST_PLANNER, "odds", "--set", "max_cycles=40", "--save", "game.jsonl")
    assert FAST_PLANNER in ers("watch", "game.jsonl", "--text").out


def test_planner_copy_includes_rollout_policies(tmp_path):
    save_policy(make_random_network(), file := tmp_path / "net.safetensors")
    planner, rules = load(f"planner:policy={file},against=odds,cards=2"), Tables().config.mix[0]
    save_copies({"rival": planner}, tmp_path / "copies", rules)
    file.unlink()
    copy = load_copies(tmp_path / "copies", rules)["rival"]
    assert (copy.name, compute_fingerprint(copy)) == (planner.name, compute_fingerprint(planner))


def test_custom_function_can_request_forks(tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "def peek(views, positions):\n"
        "    return [positions.fork(row, 1).slappable()[0] for row in range(len(views))]\n"
        "peek.uses_forks = True\n"
    )
    policy = load(f"{file}:peek")
    assert get_division(policy) == "open"
    slap_stats = [
        evaluate(candidate, "odds", 2, max_cycles=200).slaps for candidate in (policy, "reflex")
    ]
    assert slap_stats[0] == slap_stats[1]
    assert np.isfinite(slap_stats[0].mean_slap_ms)
