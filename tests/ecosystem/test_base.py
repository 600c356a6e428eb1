"""The base package, with no extras, at its lowest declared versions."""

import json

import gymnasium
import numpy as np
import pytest

import ers_agents
import ers_env
from ers_agents.evaluation.catalogue import load_zoo_result
from ers_agents.policies.networks.blas import _find_blas
from helpers import ROOT, run_python
from playthroughs import GOLDEN, render_playthrough


@pytest.mark.parametrize("preset", ers_env.PRESETS)
def test_playthrough_matches_golden_file(preset):
    assert render_playthrough(preset) == (GOLDEN / f"{preset}.txt").read_text()


@pytest.mark.parametrize("name", ["zoo/champion", "zoo/glimpse"])
def test_zoo_policy_reproduces_stored_result(name):
    stored, *_ = load_zoo_result(name).matches["betting"]
    current = ers_agents.evaluate(
        name, stored.opponent, stored.games, rules=stored.rules, seed=stored.seed
    )
    assert current.wins == pytest.approx(stored.wins, abs=3)
    assert _find_blas().lib_controllers


def test_threaded_batch_matches_serial_batch():
    for make_env in (
        gymnasium.make_vec,
        lambda _, **options: ers_agents.make_multi_agent_env(**options),
    ):
        serial, threaded = (
            make_env("ERS-v0", num_envs=1024, threads=threads) for threads in (1, 2)
        )
        serial.reset(seed=0), threaded.reset(seed=0)
        for actions in (serial.action_space.sample() for _ in range(100)):
            np.testing.assert_equal(serial.step(actions), threaded.step(actions))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["--help"], "tournament"),
        (["eval", "--help"], "--against"),
        (["--version"], "ers-env 0."),
        (["list"], "zoo/champion"),
        (["config", ROOT / "configs/house.yaml", "--set", "burn=3"], "burn: 3"),
        (["tournament", "odds", "zoo/glimpse", "--games", 4000, "--save", "a.html"], "Ratings"),
        (["report", ROOT / "tests/stored/results-1.json", "--save", "a.csv"], "knock-outs"),
        (["watch", ROOT / "tests/stored/replay-1.jsonl", "--text"], "tick 1"),
    ],
)
def test_command_prints_expected_output(command, expected, tmp_path):
    assert expected in run_python("-m", "ers_train", *command, cwd=tmp_path).stdout


def test_custom_rules_round_trip_through_json_output(ers):
    path = ROOT / "configs/rules/own_patterns.yaml"
    (result,) = json.loads(ers("eval", "odds", "--rules", path, "--json").out)["results"]
    assert ers_env.make_rules(result["rules"]).patterns == ers_env.make_rules(path).patterns
