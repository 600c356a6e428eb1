"""Compares the compiled forward passes with a NumPy reference."""

import itertools

import numpy as np
import pytest

import ers_agents
from ers_agents.policies.networks.architecture import Architecture
from ers_agents.policies.networks.inference import Lstm, Mlp
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_env import Rules, make_spec
from helpers import make_random_network

RNG = np.random.default_rng(0)


def sample_normal(*shape):
    return (RNG.normal(size=shape) / shape[-1] ** 0.5).astype(np.float32)


def make_layer_weights(*widths):
    pairs = enumerate(itertools.pairwise([*widths, 2]))
    return {
        f"layers.{layer_index}.{name}": sample_normal(*shape)
        for layer_index, (inputs, outputs) in pairs
        for name, shape in (("weight", (outputs, inputs)), ("bias", (outputs,)))
    }


def compute_reference_logits(weights, features):
    for layer_index in range(sum(name.startswith("layers") for name in weights) // 2):
        scores = features @ weights[f"layers.{layer_index}.weight"].T.astype(float)
        scores += weights[f"layers.{layer_index}.bias"]
        features = scores.clip(0)
    return scores[:, 1] - scores[:, 0]


@pytest.mark.parametrize(
    ("widths", "is_compiled"),
    [
        ((86, 64), True),
        ((86, 96, 48), True),
        ((251, 1), True),
        ((33, 256, 33, 130, 7), True),
        ((80,), False),
        ((80, 512, 512), True),
        ((500, 65), True),
        ((80, 513), False),
        ((20, 8, 8, 8, 8, 8), False),
    ],
)
def test_mlp_logits_match_reference_for_any_shape(widths, is_compiled):
    weights = make_layer_weights(*widths)
    inputs = 10 * sample_normal(150, widths[0]) * (RNG.random((150, widths[0])) < 0.3)
    network = Mlp(weights)
    assert bool(network.packed) == is_compiled
    assert network.logits(inputs, None) == pytest.approx(
        compute_reference_logits(weights, inputs), abs=1e-5
    )


def test_lstm_matches_reference_from_small_to_saturating_inputs():
    shapes = {"weight_ih": (40, 20), "weight_hh": (40, 10), "bias_ih": (40,), "bias_hh": (40,)}
    lstm = {name: sample_normal(*shape) for name, shape in shapes.items()}
    weights = make_layer_weights(10, 16) | {f"lstm.{name}": weight for name, weight in lstm.items()}
    network = Lstm(weights)
    memory = np.zeros((300, 20), np.float32)
    (hidden, cell) = np.zeros((2, 300, 10))
    for scale in (0.01, 3, 100, 10):
        inputs = scale * sample_normal(300, 20)
        gates = inputs @ lstm["weight_ih"].T + hidden @ lstm["weight_hh"].T
        input_gate, forget_gate, candidate, output_gate = np.hsplit(
            gates + lstm["bias_ih"] + lstm["bias_hh"], 4
        )
        cell = cell / (1 + np.exp(-forget_gate)) + np.tanh(candidate) / (1 + np.exp(-input_gate))
        hidden = np.tanh(cell) / (1 + np.exp(-output_gate))
        assert network.logits(inputs, memory) == pytest.approx(
            compute_reference_logits(weights, hidden), abs=2e-5
        )
        assert memory == pytest.approx(np.c_[hidden, cell], abs=2e-5)


def wrap_in_python_policy(policy):
    wrapper = ers_agents.ObservationPolicy(
        lambda observations: policy.network.logits(observations, None) > 0, policy.spec, policy.name
    )
    wrapper.provenance = policy.provenance
    return wrapper


def test_compiled_mlp_seats_match_python_policies():
    spec = make_spec({"recall": True, "seats": True}, Rules())
    architecture = Architecture(kind="mlp", scores="q_values", observation=spec)
    league = [
        NetworkPolicy(architecture, make_layer_weights(spec.size, 40, 9)),
        make_random_network(),
    ]
    league += map(ers_agents.load, ["zoo/champion", "zoo/counter"])
    pools = [
        dict.fromkeys([*policies, "odds"], 1)
        for policies in (league, map(wrap_in_python_policy, league))
    ]
    compiled, in_python = (ers_agents.evaluate("odds", pool, 600, players=3) for pool in pools)
    assert compiled == in_python
    compiled, in_python = (
        ers_agents.SeatedTables(1030, players=4, opponents=pool, threads=2) for pool in pools
    )
    assert compiled.policies.networks and not in_python.policies.networks
    compiled.reset(0), in_python.reset(0)
    for slaps in RNG.random((100, 1030)) < 0.2:
        np.testing.assert_equal(tuple(compiled.step(slaps)), tuple(in_python.step(slaps)))
