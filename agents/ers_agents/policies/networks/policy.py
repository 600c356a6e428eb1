"""A trained network as a policy."""

import numpy as np

from ers_agents.policies.networks.architecture import Architecture
from ers_agents.policies.networks.inference import Weights, compute_sigmoid, make_network
from ers_agents.policies.policy import Policy, set_privileged_features
from ers_agents.policies.provenance import Provenance
from ers_env.engine.jit.fields import Array
from ers_env.observation import ObservationSpec


class NetworkPolicy(Policy):
    """Takes the action with the higher score, unless `sample` is set."""

    def __init__(self, architecture: Architecture, weights: Weights, sample: bool = False) -> None:
        self.architecture, self.weights, self.sample = architecture, dict(weights), sample
        self.network = make_network(architecture, weights)
        self.spec: ObservationSpec = architecture.observation
        set_privileged_features(self, self.spec.privileged_features)
        self.memory_size = self.network.memory_size
        self.provenance: Provenance = Provenance()
        if self.network.observation_size != self.spec.size:
            raise ValueError(
                f"the network's input size is {self.network.observation_size}, "
                f"expected {self.spec.size}"
            )

    def act(self, views: Array, memory: Array) -> Array:
        if self.sample:
            slaps: Array = views["noise"] < self.slap_chance(views, memory)
            return slaps
        return self.logits(views, memory) > 0

    def slap_chance(self, views: Array, memory: Array) -> Array:
        logits = self.logits(views, memory)
        is_greedy = self.architecture.scores == "q_values"
        return (logits > 0).astype(np.float32) if is_greedy else compute_sigmoid(logits)

    def serialize_identity(self) -> bytes:
        source, weights = self.architecture.source, sorted(self.weights.items())
        parts = [f"{self.architecture.model_dump_json()}{self.sample}".encode()]
        parts += [name.encode() + weight.tobytes() for name, weight in weights]
        return b"".join([*parts, source.content if source else b""])

    def logits(self, views: Array, memory: Array) -> Array:
        """Return the `SLAP` score minus the `WAIT` score. Like `act`, this updates `memory`."""
        return self.network.logits(self.spec.encode(views), memory)
