"""A setting takes effect, or is rejected."""

from typing import override

import gymnasium
import pytest
import torch

import ers_agents
import ers_env
from ers_env import InputError
from ers_train.config.overrides import apply_rule_changes, parse_assignments
from helpers import make_config

FACTORIES = {
    "single": lambda: gymnasium.make("ERS-v0"),
    "vector": lambda: gymnasium.make_vec("ERS-v0", 2),
    "multi_agent": lambda: ers_agents.make_multi_agent_env(2, learners=[0]),
    "sb3": lambda: ers_agents.make_sb3_env(2),
    "torchrl": lambda: ers_agents.make_torchrl_env(2, learners=[0]),
    "parallel": ers_env.parallel_env,
    "aec": ers_env.env,
}


def test_set_attr_on_sync_vector_env_changes_opponents():
    wrappers = [gymnasium.wrappers.RecordEpisodeStatistics]
    envs = gymnasium.make_vec("ERS-v0", 2, vectorization_mode="sync", wrappers=wrappers)
    envs.set_attr("opponents", "expert")
    envs.reset(seed=0)
    assert envs.get_attr("opponents") == ("expert", "expert")
    assert [env.unwrapped.tables.lineup()[0].name for env in envs.envs] == ["expert", "expert"]
    with pytest.raises(InputError, match="cannot set burn"):
        envs.set_attr("burn", 1)


@pytest.mark.parametrize("adapter", FACTORIES)
def test_assigning_a_setting_takes_effect_or_raises(adapter):
    env = FACTORIES[adapter]()
    for name, value in {"rules": "house", "players": 4, "reward": "win", "threads": 2}.items():
        with pytest.raises(InputError, match=f"cannot set {name}"):
            setattr(env, name, value)
    assert (env.players, env.reward, env.rules) == (2, "cards", ers_env.Rules())
    env.max_cycles, env.render_mode = 3, "ansi"
    if adapter in ("parallel", "aec"):
        with pytest.raises(InputError, match="cannot set opponents"):
            env.opponents = "odds"
    else:
        env.opponents = "odds"
    env.reset()
    assert env.tables.rules_at(0).max_cycles == 3
    assert "to flip" in str(env.render())
    assert ("odds" in str(env.render())) == (adapter not in ("parallel", "aec"))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ers_env.Tables(autoreset="no"),
        lambda: ers_agents.SeatedTables(learner="no"),
        lambda: ers_agents.make_sb3_env(all_infos="no"),
        lambda: ers_agents.load("odds", trust="no"),
    ],
)
def test_string_is_rejected_for_boolean_parameter(call):
    with pytest.raises(InputError, match="True or False"):
        call()


@pytest.mark.parametrize("order", [1, -1])
def test_specific_override_takes_precedence_over_general_override(order):
    changes = parse_assignments(["reflex_ms.0.mean=300", "reflex_ms.mean=400"][::order])
    rules = apply_rule_changes("standard", changes)
    assert [timing.mean for timing in rules.reflex_ms] == [300, 400]
    ppo = make_config(*["ppo.epochs=2", "ppo={n_steps: 8}"][::order]).ppo
    assert (ppo.epochs, ppo.n_steps) == (2, 8)


def test_sweep_preserves_per_seat_override(ers):
    sweep = "--sweep=reflex_ms.mean=400,500", "--set=reflex_ms.0.mean=300"
    ers("eval", "odds", *sweep, "--games=2", "--save=sweep.json", "--save=sweep.svg")
    results = ers_agents.load_results("sweep.json")
    means = [[timing.mean for timing in result.rules.reflex_ms] for result in results]
    assert means == [[300, 400], [300, 500]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set=reflex_ms={mean: 400, sd: 9}", "--set=reflex_ms.mean=300"], "set twice"),
        ([f"--set=risk_ms{seat}.sd=9" for seat in ("", ".0", ".1")], "would be ignored"),
        (["--sweep=risk_ms={mean: 9, sd: 1}", "--set=risk_ms.sd=3"], "would override"),
        (["--sweep=burn=1,2", "--sweep=players=2,3"], "takes one field"),
    ],
)
def test_ineffective_override_is_rejected(arguments, message, run_invalid):
    assert message in run_invalid("eval", "odds", *arguments)


def test_direct_base_classes_include_gymnasium_for_skrl():
    for adapter in ("single", "vector"):
        bases = type(FACTORIES[adapter]()).__bases__
        assert any(base.__module__.startswith("gymnasium.") for base in bases)


class DeviceTensor(torch.Tensor):
    """Mock of a GPU tensor, which converts to NumPy only after `cpu()`."""

    def __array__(self, *_arguments, **_keywords):
        raise TypeError("use Tensor.cpu() first")

    @override
    def cpu(self):
        return self.as_subclass(torch.Tensor)


def test_torchrl_env_accepts_device_actions():
    env = ers_agents.make_torchrl_env(2)
    tensordict = env.rand_action(env.reset())
    tensordict["agents", "action"] = tensordict["agents", "action"].as_subclass(DeviceTensor)
    assert env.step(tensordict)["next", "agents", "observation"][..., 0].all()
