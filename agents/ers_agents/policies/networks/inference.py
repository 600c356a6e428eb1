"""The networks that a policy file can hold. Only `Module` needs torch."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from ers_agents.policies.networks.architecture import Architecture
from ers_agents.policies.networks.blas import SINGLE_BLAS_THREAD
from ers_agents.policies.networks.lstm_kernel import GATES, apply_gates
from ers_agents.policies.networks.mlp_kernel import SCRATCH, fill_logits
from ers_agents.policies.networks.packing import pack_mlp
from ers_env.engine.jit.fields import Array
from ers_env.errors import require_extra
from ers_env.utils.arrays import allocate_aligned

Weights = Mapping[str, Array]  # Named and laid out as in torch: `layers.0.weight`.
_CHUNK_ROW_COUNT = 256


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.scratch = allocate_aligned(1, SCRATCH)  # The MLP kernel's working memory.


_THREAD_STATE = _ThreadState()


class Mlp:
    """ReLU layers followed by a linear layer with one score per action."""

    memory_size = 0

    def __init__(self, weights: Weights) -> None:
        self.weights = dict(weights)
        num_layers = sum(name.startswith("layers.") for name in weights) // 2
        layers = [
            (weights[f"layers.{index}.weight"], weights[f"layers.{index}.bias"])
            for index in range(num_layers)
        ]
        *self._hidden_layers, ((wait_weight, slap_weight), (wait_bias, slap_bias)) = layers
        self._logit_layer = slap_weight - wait_weight, slap_bias - wait_bias
        widths = [len(bias) for _, bias in self._hidden_layers]
        if [weight.shape for weight, _ in layers] != list(
            zip([*widths, 2], [self.inputs, *widths], strict=True)
        ):
            raise ValueError("the weight shapes of consecutive layers do not match")
        self.packed = pack_mlp(self._hidden_layers, self._logit_layer)
        self.widths, self.observation_size = tuple(widths), self.inputs

    @property
    def inputs(self) -> int:
        """The input size of the first linear layer."""
        return int(self.weights["layers.0.weight"].shape[-1])

    def logits(self, observations: Array, memory: Array) -> Array:
        """Return the `SLAP` score minus the `WAIT` score. Subclasses update `memory`."""
        if observations.shape[1:] != (self.inputs,):
            raise ValueError(
                f"observations must have shape (rows, {self.inputs}), got {observations.shape}"
            )
        if self.packed:
            logits = np.empty(len(observations), np.float32)
            inputs = np.ascontiguousarray(observations, np.float32)
            fill_logits(self.packed, _THREAD_STATE.scratch, inputs, logits)
            return logits
        features, (logit_weight, logit_bias) = observations, self._logit_layer
        with SINGLE_BLAS_THREAD:
            for weight, bias in self._hidden_layers:
                features = features @ weight.T
                features += bias
                np.maximum(features, 0, out=features)
            return np.asarray(features @ logit_weight + logit_bias)


class Lstm(Mlp):
    """One LSTM layer followed by the MLP."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self._bias = np.add(weights["lstm.bias_ih"], weights["lstm.bias_hh"], dtype=np.float32)
        gate_weights = np.hstack([weights["lstm.weight_ih"], weights["lstm.weight_hh"]])
        self._weight, self._width = np.ascontiguousarray(gate_weights.T, np.float32), self.inputs
        if not len(gate_weights) == len(self._bias) == GATES * self._width:
            raise ValueError(
                f"the LSTM weights and biases must have {GATES * self._width} rows, "
                f"got {len(gate_weights)} and {len(self._bias)}"
            )
        self.memory_size, self.observation_size = (
            2 * self._width,
            gate_weights.shape[1] - self._width,
        )

    def logits(self, observations: Array, memory: Array) -> Array:
        hidden_state = np.empty((len(memory), self._width), np.float32)
        with SINGLE_BLAS_THREAD:
            for start_index in range(0, len(memory), _CHUNK_ROW_COUNT):
                row_slice = slice(start_index, start_index + _CHUNK_ROW_COUNT)
                inputs = np.concatenate(
                    [observations[row_slice], memory[row_slice, : self._width]], axis=1
                )
                apply_gates(
                    inputs @ self._weight, self._bias, memory[row_slice], hidden_state[row_slice]
                )
        return super().logits(hidden_state, memory)


class Module(Mlp):
    """A torch module followed by the MLP. Its weight names have the prefix `body.module.`."""

    def __init__(self, weights: Weights, architecture: Architecture) -> None:
        require_extra("torch", "torch")
        import torch

        from ers_agents.policies.networks.backbone import Backbone, is_small, load_state

        super().__init__(weights)
        self.architecture = architecture
        # A fixed seed makes the module's random initialization identical in every process.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.body = Backbone(architecture)
        backbone_weights = {
            name.removeprefix("body."): weight
            for name, weight in weights.items()
            if name.startswith("body.")
        }
        try:
            load_state(
                self.body, {name: torch.tensor(weight) for name, weight in backbone_weights.items()}
            )
        except RuntimeError as error:
            raise ValueError(" ".join(str(error).split())) from None
        self.memory_size, self._is_small = self.body.memory_size, is_small(self.body)
        self.body.eval()
        self.observation_size = architecture.observation.size
        if self.body.width != self.inputs:
            raise ValueError(
                f"the module returns {self.body.width} features, expected {self.inputs}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self.weights, self.architecture)  # Workers rebuild the backbone.

    def logits(self, observations: Array, memory: Array) -> Array:
        return super().logits(self._run_backbone(observations, memory, self.body.features), memory)

    def next_card_logits(self, observations: Array, memory: Array) -> Array:
        """Return logits for the next rank, ace first. Like `logits`, this updates `memory`."""
        return self._run_backbone(observations, memory, self.body.next_card_logits)

    def guess_games(self, observations: Array) -> Array:
        """Return next-card logits for complete games, with shape (games, ticks, ranks).

        A custom module is stepped through `forward`, so that scoring and play use the same code.
        """
        if self.architecture.source and self.memory_size:
            memory = np.zeros((len(observations), self.memory_size), np.float32)
            observations_by_tick = observations.swapaxes(0, 1)
            return np.stack(
                [
                    self.next_card_logits(tick_observations.copy(), memory)
                    for tick_observations in observations_by_tick
                ],
                axis=1,
            )
        import torch

        from ers_agents.policies.networks.backbone import enable_inference

        with enable_inference(self._is_small):
            observation_tensor = torch.from_numpy(observations)
            initial_memory = self.body.new_memory(len(observations))
            return self.body.next_card_logits(
                self.body.unroll(observation_tensor, initial_memory)
            ).numpy()

    def _run_backbone(self, observations: Array, memory: Array, select_output: Any) -> Array:
        import torch

        from ers_agents.policies.networks.backbone import enable_inference

        with enable_inference(self._is_small):
            memory_tensor = torch.from_numpy(memory)
            outputs, next_memory = self.body(torch.from_numpy(observations), memory_tensor)
            result: Array = select_output(outputs).numpy().copy()  # May be a view of `memory`.
            if next_memory is not memory_tensor:
                memory_tensor.copy_(next_memory.clone())  # May also be a view of `memory`.
        return result


def make_network(architecture: Architecture, weights: Weights) -> Mlp:
    if architecture.kind == "module":
        return Module(weights, architecture)
    return Lstm(weights) if architecture.kind == "lstm" else Mlp(weights)


def compute_sigmoid(values: Array) -> Array:
    probabilities: Array = 0.5 + 0.5 * np.tanh(0.5 * values)  # Unlike exp, tanh cannot overflow.
    return probabilities
