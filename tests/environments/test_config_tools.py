"""Environment keywords from Hydra configs and from Minari's JSON specs."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from omegaconf import OmegaConf

import ers_agents
from ers_env import InputError, Pattern, Rules, Timing, make_rules, make_spec, parallel_env
from helpers import ROOT

HYDRA_CONFIG = """
rules:
- players: 3
  patterns: [double, {name: custom, ranks: ["6 9", "9 6"]}]
  reflex_ms: [{mean: 400, sd: 9}, {mean: 450, sd: 9}, {mean: 500, sd: 9}]
learners: [1]
opponents: [odds, {reflex: 1, pile: 2}]
observation: {seats: true}
"""


def test_hydra_containers_match_plain_containers():
    config = OmegaConf.create(HYDRA_CONFIG)
    deal = OmegaConf.create({"stacks": ["6 2", "9 3", "K 4"]})
    steps = []
    for convert in (lambda value: value, OmegaConf.to_container):
        envs = ers_agents.make_multi_agent_env(4, **convert(config))
        envs.reset(seed=0, options=dict(convert(deal)))
        steps.append([envs.step(np.ones((4, 1), int))[:4] for _ in range(9)])
    np.testing.assert_equal(*steps)


@pytest.mark.parametrize(
    "keywords",
    [
        {"rules": make_rules("house", players=6)},
        {"rules": ROOT / "configs/rules/own_patterns.yaml", "burn": np.int64(3)},
        {"patterns": [Pattern(name="custom", ranks="6 9")], "risk_ms": Timing(mean=9, sd=1)},
        {"observation": make_spec({"depth": 1}, Rules()), "opponents": ers_agents.load("odds")},
        {"players": 3, "opponents": OmegaConf.create(["odds", {"pile": 1, "reflex": 2}])},
    ],
)
def test_environment_is_recreated_from_json_spec(keywords):
    original = gymnasium.make("ers_env:ERS-v0", **keywords)
    recreated = gymnasium.make(EnvSpec.from_json(original.spec.to_json()))
    original.reset(seed=0), recreated.reset(seed=0)
    for action in [0, 1, 0, 0] * 5:
        np.testing.assert_equal(original.step(action), recreated.step(action))
    assert json.loads(gymnasium.make_vec("ERS-v0", 2, **keywords).spec.to_json())["kwargs"]


@pytest.mark.parametrize("key", ["stack", "Stacks", "frist", "hands", "reset-mask"])
def test_misspelled_reset_option_is_rejected_and_unrelated_option_is_accepted(key):
    parallel_env().reset(options={"options": 1})
    with pytest.raises(InputError, match=f"unknown reset option '{key}'"):
        parallel_env().reset(options={key: ["7H", "7S"]})
