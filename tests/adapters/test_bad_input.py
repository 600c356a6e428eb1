"""Invalid input raises immediately, names the parameter, and leaves the state unchanged."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
import torch

import ers_agents
import ers_env
from ers_agents import PolicyError
from ers_agents.policies.loading import policy_file
from ers_env import InputError, NotPlayingError
from helpers import EveryFifthTick, make_random_network

VALID_SLAP_ACTIONS = [
    1,
    True,
    np.int8(1),
    np.uint64(1),
    np.True_,
    np.array(1),
    torch.tensor(1),
    torch.tensor(True),
]
INVALID_ACTIONS = [
    2,
    -1,
    256,
    2**70,
    0.5,
    1.0,
    np.nan,
    "1",
    None,
    [1],
    np.array([1]),
    torch.ones(1),
    {},
]


@pytest.mark.parametrize("action", VALID_SLAP_ACTIONS, ids=repr)
def test_slap_action_accepts_integer_and_bool_types(action):
    parallel, single = ers_env.parallel_env(), gymnasium.make("ERS-v0")
    parallel.reset(), single.reset()
    committed = parallel.observation_spec.slices["committed"]
    assert parallel.step({"player_0": action, "player_1": 0})[0]["player_0"][committed] == 1
    assert single.step(action)[0][committed] == 1


@pytest.mark.parametrize("action", INVALID_ACTIONS, ids=repr)
def test_invalid_action_leaves_state_unchanged(action):
    parallel, aec, single = ers_env.parallel_env(), ers_env.env(), gymnasium.make("ERS-v0")
    cases = [
        (parallel, parallel.tables, {"player_0": 1, "player_1": action}, "player_1"),
        (aec, aec.parallel.tables, action, "player_0"),
        (single, single.unwrapped.tables, action, "the action"),
    ]
    for env, tables, step_input, name in cases:
        env.reset()
        before = tables.games.tobytes()
        with pytest.raises(InputError, match=rf"{name} must be 0 \(WAIT\) or 1 \(SLAP\)"):
            env.step(step_input)
        assert tables.games.tobytes() == before
    assert aec.agent_selection == "player_0"


@pytest.mark.parametrize(
    "actions",
    [[0, 1], [0, 1, 2], [0, -1, 0], [0, 256, 0], np.zeros(3), [[0]] * 3, 1, None, [0, [1], 0]],
    ids=repr,
)
def test_invalid_action_batch_leaves_state_unchanged(actions):
    for env in (gymnasium.make_vec("ERS-v0", 3), ers_agents.make_sb3_env(3)):
        env.reset()
        env.step(torch.tensor([0, 1, 0]))
        before = env.tables.games.tobytes()
        with pytest.raises(InputError, match="actions must be 0"):
            env.step(actions)
        assert env.tables.games.tobytes() == before


def test_step_rejects_missing_and_unknown_agents():
    env = ers_env.parallel_env()
    env.reset()
    with pytest.raises(InputError, match="no action for player_1"):
        env.step({"player_0": 0})
    with pytest.raises(InputError, match=r"unknown agent 'player_2'.*player_0, player_1"):
        env.step({"player_0": 0, "player_1": 0, "player_2": 0})
    with pytest.raises(InputError, match="must map each agent"):
        env.step([0, 0])
    assert env.tables.scene().tick == 0


def test_step_before_reset_or_after_game_end_raises():
    terminating_cases = [
        (ers_env.parallel_env(max_cycles=1), {"player_0": 0, "player_1": 0}),
        (gymnasium.make("ERS-v0", max_cycles=1), 0),
        (ers_env.Tables(1, max_cycles=1), [[0, 0]]),
    ]
    other_cases = [
        (ers_env.env(), 0),
        (gymnasium.make_vec("ERS-v0"), [0]),
        (ers_agents.make_sb3_env(), [0]),
    ]
    for env, action in terminating_cases + other_cases:
        with pytest.raises(NotPlayingError, match=r"call reset\(\) first"):
            env.step(action)
    for env, action in terminating_cases:
        env.reset()
        env.step(action)
        with pytest.raises(NotPlayingError, match=r"is over|has ended"):
            env.step(action)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": -1}, "seed must be an integer"),
        ({"seed": 1.5}, "seed must be an integer"),
        ({"seed": 3, "options": {"stacks": ["2", "1"]}}, "'1' is not a card"),
        ({"options": {"stacks": ["2"]}}, "stacks must have 2 entries .*, got 1"),
        ({"options": {"stacks": ["2", " "]}}, "at least 1 card per player"),
        ({"options": {"stacks": ["2 " * 108, "3"]}}, "at most 108"),
        ({"options": {"stacks": "2 3"}}, "list of strings"),
        ({"options": {"stacks": ["2", "3"], "first": 2}}, "first must be .* 0 to 1"),
        ({"options": {"first": 1}}, "requires 'stacks'"),
    ],
)
def test_invalid_reset_leaves_state_unchanged(arguments, message):
    env = ers_env.parallel_env()
    env.reset(seed=0)
    before = env.tables.games.tobytes(), env.tables.buffers.setup.tobytes()
    with pytest.raises(InputError, match=message):
        env.reset(**arguments)
    assert (env.tables.games.tobytes(), env.tables.buffers.setup.tobytes()) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": "standrad"}, "unknown preset 'standrad'; did you mean 'standard'.*beginner"),
        ({"brun": 1}, "unknown key 'brun'; did you mean 'burn'"),
        ({"burn": 11}, "burn: should be less than or equal to 10, got 11"),
        ({"burn": True}, "burn: expected a number, got true"),
        ({"players": 1}, "players: should be greater than or equal to 2"),
        ({"players": 7, "spectators": 2}, "spectators must be <= 8, got 9"),
        ({"patterns": ["dubble"]}, "unknown pattern 'dubble'; did you mean 'double'"),
        ({"slap_in": "twice"}, "unknown slap_in 'twice'.*never, once, always"),
        ({"slap_in": "never", "spectators": 1}, "spectators requires slap_in"),
        ({"slap_in": "never", "last_chance_cards": 1}, "last_chance_cards requires slap_in"),
        ({"patterns": ["bottom_pair"]}, "requires burn_face_up"),
        ({"risk_ms": [{"mean": 1, "sd": 0}]}, "risk_ms must have 2 timings .*, got 1"),
        ({"risk_ms": {"mean": 0, "sd": 0}}, "risk_ms: mean: should be greater than 0"),
        ({"risk_ms": {"mean": 1, "sd": -1}}, "risk_ms: sd: should be greater than or equal to 0"),
        ({"risk_ms": {"mean": np.nan, "sd": 0}}, "risk_ms: mean: should be a finite number"),
        ({"risk_ms": 300}, r"risk_ms: expected a mapping with keys in \(mean, sd\)"),
        ({"reward": "points"}, "unknown reward 'points'.*cards, win"),
        ({"observation": {"depth": 5}}, "observation: depth: should be less than or equal to 4"),
        ({"opponents": "reflx"}, "unknown policy 'reflx'; did you mean 'reflex'"),
        ({"opponents": "pile:sise=3"}, "unknown key 'sise'; did you mean 'size'"),
        ({"opponents": "pile:3"}, "key=value"),
        ({"opponents": "random:p=2"}, "p: should be less than or equal to 1"),
        ({"opponents": "runs/none"}, "runs/none: no such file or directory"),
        ({"opponents": ["odds", "odds"]}, "one item for each of 1 seats, got 2"),
        ({"opponents": {"odds": -1}}, "weight of odds"),
        ({"opponents": len}, "ObservationPolicy"),
        ({"render_mode": "3d"}, "unknown render_mode '3d'"),
        ({"autoreset_mode": "later"}, "unknown autoreset_mode 'later'"),
        ({"num_envs": 0}, "number of tables"),
        ({"num_envs": 10**11}, "100,000,000,000 tables need .* GiB of memory"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make_vec("ERS-v0", **options)


def rewrite_policy(path, header=None, **weights):
    """Return the file's bytes with `weights` or `header` replaced and a valid checksum."""
    policy = policy_file.read_policy(path)
    policy.weights |= weights
    policy_file.save_policy(policy, path)
    with safetensors.safe_open(path, "numpy") as file:
        stored = json.loads(file.metadata()["ers_policy"]) | (header or {})
    return safetensors.numpy.save(policy.weights, {"ers_policy": json.dumps(stored)})


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.read_bytes()[:-40], "file is corrupt"),
        (lambda path: b"", "file is corrupt"),
        (lambda path: path.read_bytes()[:-1] + b"\x01", "checksum mismatch"),
        (lambda path: safetensors.numpy.save({"w": np.zeros(1)}), "not an ers-env policy"),
        (lambda path: rewrite_policy(path, {"format": 2}), "format 2, expected at most 1"),
        (lambda path: rewrite_policy(path, **{"layers.0.weight": np.zeros((8, 9))}), "do not fit"),
        (lambda path: rewrite_policy(path, **{"layers.1.bias": np.full(2, np.nan)}), "not finite"),
    ],
)
def test_corrupt_policy_file_is_rejected(corrupt, message, tmp_path):
    path = tmp_path / "policy.safetensors"
    policy_file.save_policy(make_random_network(), path)
    path.write_bytes(corrupt(path))
    with pytest.raises(InputError, match=f"policy.safetensors: .*{message}"):
        ers_agents.load(tmp_path)


def test_corrupt_zip_is_rejected(tmp_path):
    (tmp_path / "model.zip").write_text("not a zip")
    with pytest.raises(InputError, match=r"model\.zip: not a readable"):
        ers_agents.load(tmp_path / "model.zip")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def custom(views): return 1 / 0", "custom.py:custom failed: ZeroDivisionError"),
        (
            "def custom(views): return views['noise']",
            "custom.py:custom failed: its actions must be 0",
        ),
        ("def custom(views): return [0]", r"custom.py:custom failed: .* shape \(4,\), got \(1,\)"),
        ("def custom(views): pass", "custom.py:custom failed: .* got None"),
        ("def custom(", "custom.py failed to load: SyntaxError"),
        ("def Custom(views): pass", "unknown name 'custom'.*Custom"),
        ("custom = 3", "neither an ers_agents.Policy nor a function"),
    ],
)
def test_policy_error_names_failing_policy(source, message, tmp_path):
    (tmp_path / "custom.py").write_text(source)
    with pytest.raises(ers_env.ErsError, match=message):
        ers_agents.evaluate(f"{tmp_path}/custom.py:custom", games=4)


def test_opponent_failure_leaves_games_and_other_memories_unchanged():
    class Broken(ers_agents.Policy):
        pass

    tables = ers_agents.SeatedTables(2, players=3, opponents=[EveryFifthTick(), Broken()])
    tables.reset(0)
    with pytest.raises(PolicyError, match="Broken failed"):
        tables.step([0, 0])
    assert not (
        tables.games["ticks"].any()
        or any(memory.rows.any() for memory in tables.policies.memories.values())
    )


def test_run_directory_is_distinguished_from_builtin_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("counter", "zoo/champion"):
        Path(name).mkdir(parents=True)
        policy_file.save_policy(make_random_network(), Path(name, "policy.safetensors"))
        for local_path in (Path(name), f"./{name}"):
            np.testing.assert_equal(
                ers_agents.load(local_path).weights, make_random_network().weights
            )
        with pytest.raises(InputError, match="both a built-in policy and a local run directory"):
            ers_agents.load(name)


@pytest.mark.parametrize("field", ["ranks", "suits", "bottom", "cards", "dealt", "next_rank"])
@pytest.mark.parametrize("value", [-5, 120])
def test_encode_rejects_out_of_range_view(field, value):
    env = ers_env.parallel_env()
    env.reset()
    views = env.views()
    views[field][1] = value
    with pytest.raises(InputError, match="view 1 has a rank, suit or count"):
        env.observation_spec.encode(views)


UNPICKLABLE_POLICY_SOURCE = """
import threading, ers_agents, sibling_module
class Locked(ers_agents.Policy):
    def __init__(self): self.lock = threading.Lock()
    def act(self, views, memory): return views[sibling_module.FIELD]
    def slap_chance(self, views, memory): return views["noise"] + 2
"""


def test_unpicklable_policy_runs_in_process_and_is_named_in_errors(ers, run_invalid, tmp_path):
    (tmp_path / "custom.py").write_text(UNPICKLABLE_POLICY_SOURCE)
    (tmp_path / "sibling_module.py").write_text("FIELD = 'slappable'")
    ers("eval", "custom.py:Locked", "--games", 20)
    with pytest.raises(PolicyError, match="Locked cannot be pickled for a worker"):
        ers_agents.evaluate("custom.py:Locked", workers=ers_agents.Workers(2))
    assert "Locked failed: its slap_chance must be" in run_invalid(
        "watch", "custom.py:Locked", "odds"
    )
