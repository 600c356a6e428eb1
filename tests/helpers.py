"""Helpers shared by several test files."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

import ers_agents
from ers_agents.policies.networks.architecture import Architecture
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_env import Tables, make_rules, make_spec
from ers_env.engine.stacks import KNOWN
from ers_env.rules.card_names import format_card

ROOT = Path(__file__).parent.parent
NO_DISPLAY = dict.fromkeys(["DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER"], "")


def load_facts(name):
    return json.loads((ROOT / "tests" / "facts" / f"{name}.json").read_text())


def list_slots(game, stack):
    slots = [int(game["head"][stack])]
    for _ in range(game["stack_sizes"][stack]):
        slots.append(int(game["next_slot"][slots[-1]]))
    return slots[:-1]


def list_cards(game, stack):
    """Return a stack's hidden cards, top first."""
    return [format_card(int(game["face"][slot]) % KNOWN) for slot in list_slots(game, stack)]


def shuffle_hidden_state(tables, seed=0):
    """Resample the hidden cards and RNG keys, and invert the risk slaps of seats 1 and up."""
    rng = np.random.default_rng(seed)
    for game in tables.games:
        faces = game["face"][: game["dealt"]]
        faces[faces < KNOWN] = rng.permutation(faces[faces < KNOWN])
        game["key"] = rng.integers(2**63)
        game["committed_mask"] ^= (game["active_mask"] & ~1) * game["show_tick"]
        if (rules := tables.config.rule_rows[game["rules_index"]])["tracks_worth"]:
            stacks = [
                faces[list_slots(game, stack)] % KNOWN for stack in range(len(game["stack_sizes"]))
            ]
            game["worth"] = [rules["card_worth"][cards // 4].sum() for cards in stacks]


def play_at_random(tables, ticks, seed=0):
    """Step with random actions, including enough false slaps to shuffle unseen cards."""
    rng = np.random.default_rng(seed)
    for _ in range(ticks):
        slappable = tables.slappable()[:, None]
        tables.step(rng.random(tables.shape) < np.where(slappable, 0.8, 0.02))


def make_random_network(kind="mlp", seed=0, observation=None, rules="standard"):
    """An untrained policy that sometimes slaps."""
    options = {"comparisons": True} | (observation or {})
    rng, spec = np.random.default_rng(seed), make_spec(options, make_rules(rules))
    input_size = spec.size
    shapes = {"layers.0.weight": (8, 4 if kind == "lstm" else input_size), "layers.0.bias": (8,)}
    shapes |= {"layers.1.weight": (2, 8), "layers.1.bias": (2,)}
    if kind == "lstm":
        shapes |= {"lstm.weight_ih": (16, input_size), "lstm.weight_hh": (16, 4)}
        shapes |= {"lstm.bias_ih": (16,), "lstm.bias_hh": (16,)}
    weights = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    weights["layers.0.bias"] /= 10
    weights["layers.1.bias"] /= 10
    architecture = Architecture(kind=kind, scores="logits", observation=spec)
    return NetworkPolicy(architecture, weights)


class EveryFifthTick(ers_agents.Policy):
    """Its slaps depend on its memory, so a lost or shared memory changes the game."""

    memory_size = 1

    def act(self, views, memory):
        memory += 1
        return (memory[:, 0] % 5 == 0) | views["slappable"]


def run_python(*arguments, cwd=None, env=None, check=True):
    """Run a fresh interpreter."""
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(
        command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=250
    )
    assert not check or process.returncode == 0, process.stderr
    return process


def start_local_cluster(**options):
    """A real dask cluster on the loopback address, with no dashboard."""
    from distributed import LocalCluster

    scheduler_options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        scheduler_kwargs=scheduler_options,
        **options,
    )


MINIMAL_SETTINGS = [
    "steps=8192",
    "tables=32",
    "batch_size=256",
    "validation_games=4",
    "checkpoints=2",
]


def make_tiny_assignments(*changes):
    """Return the settings of a very short run, overridden by `changes`."""
    return list(
        map("=".join, dict(item.split("=", 1) for item in [*MINIMAL_SETTINGS, *changes]).items())
    )


def make_tiny_flags(*changes):
    return [f"--set={item}" for item in make_tiny_assignments(*changes)] + ["--games=10"]


def make_config(*assignments, path=None):
    from ers_train.config.loading import load_config
    from ers_train.config.overrides import parse_assignments

    return load_config(path, parse_assignments(assignments))


def make_trainer(path, *changes, stop_at=None):
    from ers_train.experiments import seeds
    from ers_train.training.trainer import Trainer

    job, stop = (
        seeds.create_runs(make_config(*make_tiny_assignments(*changes)), path),
        threading.Event(),
    )

    def stop_at_step(history, steps):
        if stop_at is not None and steps >= stop_at:
            stop.set()

    return Trainer(job.plans[0], job.directories[0], stop, stop_at_step)


def read_weights(directory):
    return (directory / "policy.safetensors").read_bytes()


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, process.output
        time.sleep(0.02)


def check_plays_as(policy, model, tables=200, both_actions=True):
    """Assert that `policy` takes the actions that the SB3 `model` predicts."""
    games, memory, state, actions_taken = Tables(tables), policy.new_memory(tables), None, set()
    games.reset(0)
    for _ in range(40):
        views = games.views()[:, 0]
        expected, state = model.predict(policy.spec.encode(views), state, deterministic=True)
        assert (policy(views, memory) == expected).all()
        actions_taken |= set(expected)
        games.step(np.zeros((tables, 2), int))
    assert actions_taken == {0, 1} or not both_actions
