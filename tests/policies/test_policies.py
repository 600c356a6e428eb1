"""Tests custom policies and baseline options."""

import dataclasses
import json

import numpy as np
import pytest
import torch

import ers_agents
import ers_env
from ers_agents import Policy, Workers, evaluate
from ers_agents.policies.baselines.strategies import BASELINES
from ers_agents.policies.loading.registry import expand_groups, list_zoo_names
from ers_env import InputError
from helpers import make_random_network, run_python


def make_views():
    tables = ers_env.Tables(200, "reflex")
    tables.reset(0)
    tables.step(np.zeros((200, 2), int))
    return tables.views()[:, 0]


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"unsafe_hash": True}, {"slots": True}])
def test_dataclass_policy_matches_baseline(options):
    @dataclasses.dataclass(**options)
    class Reflex(Policy):
        name: str
        weights: np.ndarray

        def act(self, views, memory):
            return views["slappable"]

    policy, duplicate = Reflex("mine", np.ones(2)), Reflex("mine", np.ones(2))
    expected = evaluate("reflex", "reflex", 40)
    for against in (policy, duplicate, {duplicate: 1, policy: 2}):
        result = evaluate(policy, against, 40)
        assert (result.policy, result.wins, result.slaps) == ("mine", expected.wins, expected.slaps)
    ers_agents.SeatedTables(opponents=policy).set_opponents(duplicate)


@pytest.mark.parametrize("bases", [(torch.nn.Module, Policy), (Policy, torch.nn.Module)])
def test_torch_module_policy_works_with_or_without_forward(bases):
    class Plain(*bases):
        def act(self, views, memory):
            return torch.from_numpy(views["slappable"].copy())

    class WithForward(Plain):
        def forward(self, slappable):
            return slappable > 0

        def act(self, views, memory):
            return self(super().act(views, memory))

    views, expected = make_views(), evaluate("reflex", games=40).wins
    for policy in (Plain(), WithForward()):
        assert evaluate(policy, games=40).wins == expected
        assert (policy(views) == views["slappable"]).all()


def test_memory_dtype_does_not_change_actions():
    policy, views = make_random_network("lstm"), make_views()
    float32_memory, float64_memory = policy.new_memory(200), policy.new_memory(200).astype(float)
    for _ in range(5):
        assert (policy(views, float32_memory) == policy(views, float64_memory)).all()
    assert (float32_memory == float64_memory).all()
    assert float32_memory.any()
    for dtype in (int, np.float16, bool):
        with pytest.raises(ers_env.InputError, match="memory must be a writable float32 array"):
            policy(views, float32_memory.astype(dtype))


@pytest.mark.parametrize(
    "source",
    [
        "def mine(views): sys.exit(0)",
        "sys.exit()",
        "class mine(ers_agents.Policy):\n    def __init__(self): sys.exit(0)",
    ],
)
def test_sys_exit_in_policy_is_reported(source, run_invalid, tmp_path):
    (tmp_path / "mine.py").write_text(f"import sys, ers_agents\n{source}")
    assert "it called sys.exit(" in run_invalid("eval", "mine.py:mine")


def test_worker_termination_by_policy_raises_ers_error(tmp_path):
    (tmp_path / "mine.py").write_text("import os\ndef mine(views): os._exit(0)")
    with pytest.raises(ers_env.ErsError, match="a worker process terminated unexpectedly"):
        evaluate(f"{tmp_path}/mine.py:mine", workers=Workers(2))


@pytest.mark.slow
def test_policy_output_is_excluded_from_json_stdout(tmp_path):
    source = "import os\nprint('loading')\ndef mine(views):\n    print('playing', flush=True)\n"
    (tmp_path / "mine.py").write_text(
        source + "    os.write(1, b'raw')\n    return views['slappable']"
    )
    command = "eval", "mine.py:mine", "--json", "--games", 5002, "--set", "max_cycles=3"
    process = run_python("-m", "ers_train", *command, cwd=tmp_path)
    assert json.loads(process.stdout)["results"][0]["games"] == 5002
    assert all(word in process.stderr for word in ("loading", "playing", "raw"))


def test_observation_policy_updates_or_returns_memory():
    def update_memory(observations, memory):
        memory += 1
        return memory[:, 0] % 5 == 0

    def compute_next_memory(observations, memory):
        return (memory[:, 0] + 1) % 5 == 0, torch.from_numpy(memory) + 1

    spec = ers_env.make_spec(None, ers_env.Rules())
    policies = [
        ers_agents.ObservationPolicy(function, spec, "same", memory_size=1)
        for function in (update_memory, compute_next_memory)
    ]
    first, second = (evaluate(policy, "never", 20, max_cycles=10) for policy in policies)
    assert first == second
    assert first.slaps.risk_tried == 1
    with pytest.raises(ers_agents.PolicyError, match="returned memory must have shape"):
        evaluate(
            ers_agents.ObservationPolicy(
                lambda inputs, _: (inputs[:, 0] > 0, inputs), spec, memory_size=1
            )
        )


def test_large_memory_follows_its_seat_without_copy():
    class Follower(Policy):
        memory_size = 1000

        def act(self, views, memory):
            assert np.shares_memory(memory, tables.policies.memories[self].rows)
            assert (memory[:, -1] == np.where(views["new_game"], 0, views["flipped"] + 100)).all()
            memory[:, -1] = views["flipped"] + ~views["show_tick"] + 100
            batch_sizes.append(len(views))
            return np.zeros(len(views), bool)

    rules, batch_sizes = {"patterns": [], "challenges": False, "burn": 0}, []
    mix = [
        rules | {"players": num_players, "max_cycles": 7 * num_players} for num_players in (2, 3, 4)
    ]
    tables = ers_agents.SeatedTables(40, mix, opponents={Follower(): 1, Follower(): 1, "never": 1})
    tables.reset(0)
    for _ in range(150):
        tables.step(np.zeros(40, int))
    assert len(set(batch_sizes)) > 8


def test_zoo_group_skips_torch_entries_without_torch(monkeypatch, capsys):
    assert "zoo/mnemonist" in expand_groups(["zoo"])
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert set(list_zoo_names()) - set(expand_groups(["zoo"])) == {
        "zoo/mnemonist",
        "zoo/transformer",
    }
    assert "zoo/mnemonist is skipped: torch is required" in capsys.readouterr().err


@pytest.mark.parametrize("name", [name for name, spec in BASELINES.items() if spec.reflexes])
def test_zero_lapse_rates_have_no_effect_and_nonzero_rates_apply(name):
    zeros = ",".join(f"{lapse}=0" for lapse in BASELINES[name].lapses)
    default, zero_lapses, nonzero_lapses = (
        ers_agents.evaluate(name + options, "odds", 300)
        for options in ("", f":{zeros}", ":miss=0.25,false=0.02")
    )
    assert zero_lapses.model_dump(exclude={"policy"}) == default.model_dump(exclude={"policy"})
    assert (
        ers_agents.load(zero_lapses.policy).serialize_identity()
        == ers_agents.load(name).serialize_identity()
    )
    assert nonzero_lapses.slaps.reflex_recall == pytest.approx(0.75, abs=0.04)
    assert 0.3 < nonzero_lapses.slaps.reflex_precision < 0.9
    assert (nonzero_lapses.slaps.risk_tried > 0) == (default.slaps.risk_tried > 0)


@pytest.mark.parametrize(
    ("name", "without_memory"),
    [("counter", "reflex"), ("counter_odds", "odds"), ("expert", "odds")],
)
def test_forget_probability_one_matches_memoryless_baseline(name, without_memory):
    names = name, f"{name}:forget=0.5", f"{name}:forget=1", without_memory
    full_recall, half_recall, no_recall, memoryless = (
        ers_agents.evaluate(policy, "odds", 1000) for policy in names
    )
    assert (no_recall.wins, no_recall.slaps) == (memoryless.wins, memoryless.slaps)
    assert full_recall.wins > half_recall.wins > no_recall.wins
    with pytest.raises(InputError, match="unknown key 'forget'"):
        ers_agents.load(f"{without_memory}:forget=0.5")
