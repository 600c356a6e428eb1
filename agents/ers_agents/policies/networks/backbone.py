"""Torch modules as network backbones: built-in ones by name, custom ones from `file.py:Name`.

docs/networks.md specifies the module interface.
"""

import contextlib
import copy
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ers_agents.policies.networks.architecture import BUILT_IN_MODULES, Architecture
from ers_agents.policies.policy import MAX_MEMORY
from ers_agents.policies.user_code.errors import PolicyError, wrap_user_errors
from ers_agents.policies.user_code.import_scope import ImportScope
from ers_env.engine.cards import NUM_RANKS
from ers_env.errors import InputError, validate_integer
from ers_env.utils.memory_guard import enable_memory_reuse

# Below this parameter count, more torch threads give no speedup.
_MULTITHREAD_MIN_PARAMETERS = 10**6
_PROBE_ROW_COUNT = 3


@contextlib.contextmanager
def configure_torch(threads: int | None = None) -> Iterator[None]:
    """Set the thread count, and the default dtype to that of observations, float32."""
    previous_dtype, previous_threads = torch.get_default_dtype(), torch.get_num_threads()
    torch.set_default_dtype(torch.float32)
    torch.set_num_threads(threads or previous_threads)
    try:
        yield
    finally:
        torch.set_default_dtype(previous_dtype)
        torch.set_num_threads(previous_threads)


class Backbone(nn.Module):
    """Wraps a module, validates its outputs, and adds a next-card head if the module has none."""

    @configure_torch()
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        enable_memory_reuse()
        source = architecture.source
        self.label = f"the network {f'{source.path.name}:' if source else ''}{architecture.module}"
        self.scope = source.make_scope() if source else None
        self.module = self._build_module(architecture)
        memory_size = getattr(self.module, "memory_size", 0)
        self.memory_size = validate_integer(
            f"{self.label}: memory_size", memory_size, 0, MAX_MEMORY
        )
        self.predicts_next_card = bool(getattr(self.module, "guesses_next_card", False))
        self._output_width: int | None = None
        with torch.no_grad():
            zero_observations = torch.zeros(_PROBE_ROW_COUNT, architecture.observation.size)
            outputs, _ = self.eval()._step(zero_observations, self.new_memory(_PROBE_ROW_COUNT))
        self._output_width = outputs.shape[-1]
        self.width = outputs.shape[-1] - NUM_RANKS * self.predicts_next_card
        if self.width < 1:
            detail = " other than its next-card logits" * self.predicts_next_card
            raise InputError(f"{self.label} returns no features{detail}")
        self.next_card = None if self.predicts_next_card else nn.Linear(self.width, NUM_RANKS)

    def _build_module(self, architecture: Architecture) -> Any:
        module_class = load_module_class(architecture, self.scope)
        if not (isinstance(module_class, type) and issubclass(module_class, nn.Module)):
            raise InputError(f"{self.label} is not a subclass of torch.nn.Module")
        with self.wrap_module_call(
            "could not be constructed from an observation spec and network.args"
        ):
            return module_class(architecture.observation, **copy.deepcopy(architecture.args))

    @contextlib.contextmanager
    def wrap_module_call(self, failure: str = "failed") -> Iterator[None]:
        with self.scope or contextlib.nullcontext(), wrap_user_errors(f"{self.label} {failure}"):
            yield

    def new_memory(self, rows: int, device: torch.device | None = None) -> Tensor:
        return torch.zeros(rows, self.memory_size, dtype=torch.float32, device=device)

    def forward(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Run one tick per row, and return the module's outputs and the updated memory."""
        outputs, memory = self._step(observations, memory)
        return self._validate_finite(outputs), memory

    def _step(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        row_count = len(observations)
        with self.wrap_module_call(f"failed on a batch of {row_count}"):
            result = self.module(observations, memory)
        if not (isinstance(result, tuple | list) and list(map(torch.is_tensor, result)) == [1, 1]):
            raise PolicyError(f"{self.label} must return two tensors: features, and memory")
        outputs, next_memory = result
        if not self._has_output_shape(outputs, row_count) or next_memory.shape != (
            row_count,
            self.memory_size,
        ):
            raise PolicyError(
                f"{self.label} must return shapes (rows, features) and (rows, memory_size) with "
                f"memory_size={self.memory_size}; for a batch of {row_count}, got "
                f"{tuple(outputs.shape)} and {tuple(next_memory.shape)}"
            )
        if outputs.is_complex() or next_memory.is_complex():
            raise PolicyError(f"{self.label} must return real numbers: see torch.view_as_real")
        return outputs.float(), next_memory.float()

    def unroll(self, observations: Tensor, memory: Tensor) -> Tensor:
        """Return the outputs for every tick of the sequences, with shape (rows, ticks, outputs)."""
        row_count, tick_count, _ = observations.shape
        if not self.memory_size:  # Without memory, each tick is an independent row.
            flat_observations = observations.flatten(0, 1).clone()
            outputs, _ = self(
                flat_observations, self.new_memory(row_count * tick_count, observations.device)
            )
            return torch.unflatten(outputs, 0, (row_count, tick_count))
        if not hasattr(self.module, "unroll"):
            return self.unroll_forward(observations, memory)[0]
        with self.wrap_module_call("failed in unroll"):
            outputs = self.module.unroll(observations, memory)
        if not (
            isinstance(outputs, Tensor) and self._has_output_shape(outputs, row_count, tick_count)
        ):
            received = (
                tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            )
            raise PolicyError(
                f"{self.label}: unroll must return one tensor of (rows, ticks, features), here "
                f"{(row_count, tick_count, self._output_width)}, got {received}"
            )
        return self._validate_finite(outputs.float())

    def unroll_forward(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Unroll by calling `forward` per tick. Also return the memory after the last tick."""
        outputs = []
        for tick_observations in observations.unbind(1):
            # The module may modify its observations and memory in place.
            output, memory = self(tick_observations.clone(), memory.clone())
            outputs.append(output)
        return torch.stack(outputs, 1), memory

    def _has_output_shape(self, outputs: Tensor, *leading_shape: int) -> bool:
        return outputs.shape[:-1] == leading_shape and self._output_width in (
            None,
            outputs.shape[-1],
        )

    def _validate_finite(self, outputs: Tensor) -> Tensor:
        if not self.features(outputs.detach()).sum().isfinite():
            raise PolicyError(f"{self.label} returned features that are NaN or infinite")
        return outputs

    def features(self, outputs: Tensor) -> Tensor:
        return outputs[..., : self.width] if self.predicts_next_card else outputs

    def next_card_logits(self, outputs: Tensor) -> Tensor:
        return outputs[..., self.width :] if self.next_card is None else self.next_card(outputs)


def load_module_class(architecture: Architecture, scope: ImportScope | None = None) -> Any:
    if source := architecture.source:
        return source.run(scope or source.make_scope())
    return pkgutil.resolve_name(BUILT_IN_MODULES[str(architecture.module)])


def to_storable(tensor: Tensor) -> Tensor:
    """Return a lossless copy in a dtype that both NumPy and safetensors support."""
    tensor = tensor.detach().cpu().resolve_conj()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def restore_tensor(stored: Tensor, like: Tensor) -> Tensor:
    """Invert `to_storable`, except for the dtype cast that copying into `like` performs."""
    was_complex = like.is_complex() and stored.shape == (*like.shape, 2)
    return torch.view_as_complex(stored) if was_complex else stored


def load_state(module: nn.Module, stored: Mapping[str, Tensor]) -> None:
    current_state = module.state_dict()
    module.load_state_dict(
        {
            name: restore_tensor(tensor, current_state.get(name, tensor))
            for name, tensor in stored.items()
        }
    )


def is_small(module: nn.Module) -> bool:
    return sum(parameter.numel() for parameter in module.parameters()) < _MULTITHREAD_MIN_PARAMETERS


@contextlib.contextmanager
def enable_inference(is_small_network: bool) -> Iterator[None]:
    """Disable gradients, and use one thread if `is_small_network` is set."""
    with configure_torch(1 if is_small_network else None), torch.inference_mode():
        yield
