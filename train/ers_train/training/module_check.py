"""Runs a user's module on real games, to reject one that would train or be saved incorrectly."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ers_agents import SeatedTables
from ers_agents.evaluation.benchmark.prediction import is_distribution
from ers_agents.policies.loading.policy_file import POLICY_FILE, read_policy, save_policy
from ers_agents.policies.networks.architecture import Architecture
from ers_agents.policies.networks.backbone import (
    Backbone,
    configure_torch,
    enable_inference,
    to_storable,
)
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_env import ErsError, InputError
from ers_env.observation import ObservationSpec
from ers_train.config.train_config import TrainConfig

_NUM_ROWS = 13
_TORCH_INTERNAL_ATTRIBUTES = vars(nn.Module()).keys()  # These hold a module's registered members.
_SHORT_LENGTH = 7  # Ticks, for the checks that do not depend on the length.
_EXHAUSTIVE_LENGTH = 256  # Longer sequences are checked near powers of two, and at their maximum.
_WARMUP_PASSES = 30  # For state that converges in training mode, such as a spectral norm's.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 2e-3, 0.1  # Relative to the largest feature.
_NOISE_MARGIN = 2  # A multiple of the difference between two passes in training mode.
_UNROLL_HINT = (
    "Its input is (rows, ticks, observation_size), which needs batch_first=True, and no tick may "
    "depend on a later one"
)
_TRAINING_HINT = (
    "This occurs in training mode, which may add noise but must compute the same function. In an "
    "unroll, batch normalization mixes ticks: use LayerNorm"
)


@configure_torch(threads=1)
def check_module(architecture: Architecture, config: TrainConfig) -> Architecture:
    """Check the module, and return `architecture` with the files that it imports added."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(1)  # A stored module is built with a different seed.
        backbone = Backbone(architecture)
        max_lengths = _get_max_lengths(config) if backbone.memory_size else {0: _SHORT_LENGTH}
        tick_count = max(_SHORT_LENGTH, *map(sum, max_lengths.items()))
        games = _play_games(config, architecture.observation, tick_count)
        _check_gradients(backbone, games[:, :_EXHAUSTIVE_LENGTH])
        with torch.no_grad():
            features = _check_forward(backbone.eval(), games)
        _check_logits(backbone, features)
        _check_unroll(backbone, games, features, max_lengths)
        with torch.no_grad():
            games = games[:, :_EXHAUSTIVE_LENGTH]
            features, _ = backbone.eval().unroll_forward(games, backbone.new_memory(_NUM_ROWS))
    assert architecture.source and backbone.scope
    source = architecture.source.add_imports(backbone.scope).convert_newlines(b"\n")
    architecture = architecture.replace_settings(source=source)
    _check_stored_copy(backbone, architecture, games, features)
    return architecture


def _get_max_lengths(config: TrainConfig) -> dict[int, int]:
    """Map each start tick to check to the maximum sequence length that the run will unroll.

    Supervised sequences start at tick 0. PPO's also resume from a memory, early or late in a game.
    """
    max_cycles = max(rules.max_cycles for rules in config.table_rules)
    ppo_length = min(config.ppo.n_steps, max_cycles) * config.is_ppo
    supervised_length = min(config.supervised.ticks, max_cycles) * config.has_supervised_stage
    start_ticks = (_SHORT_LENGTH, _SHORT_LENGTH + _EXHAUSTIVE_LENGTH) if config.is_ppo else ()
    return {0: max(ppo_length, supervised_length)} | dict.fromkeys(start_ticks, ppo_length)


def _play_games(config: TrainConfig, spec: ObservationSpec, num_ticks: int) -> Tensor:
    """Return (rows, ticks, observation_size) observations including slaps, burns and pick-ups."""
    tables = SeatedTables(_NUM_ROWS, config.table_rules, opponents="odds", observation=spec)
    steps = [tables.reset(0)]
    for slaps in np.random.default_rng(0).random((num_ticks - 1, _NUM_ROWS)) < 0.1:
        steps.append(tables.step(slaps))
    return torch.from_numpy(np.stack([step.observations for step in steps], axis=1))


def _check_gradients(backbone: Backbone, games: Tensor) -> None:
    """Check the gradients, and take one optimizer step so that no weights remain all zero."""
    unregistered = _find_unregistered_tensors(backbone.module)
    if names := [
        name for name, tensor in unregistered.items() if tensor.requires_grad and tensor.is_leaf
    ]:
        raise InputError(
            f"{backbone.label}: {names[0]} is not registered, so it would be neither trained nor "
            "saved. Use nn.Parameter, nn.ParameterList or nn.ModuleList"
        )
    outputs = backbone.train().unroll(games.clone(), backbone.new_memory(_NUM_ROWS))
    if not outputs.requires_grad:
        return
    try:
        outputs.backward(torch.randn_like(outputs) * outputs.isfinite())  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        hint = ". If forward changes its memory in place, define an unroll that does not"
        cause = str(error).partition(":")[0] + hint * ("inplace" in str(error))
        raise InputError(f"{backbone.label} has no gradient: {cause}") from None
    for name, weight in backbone.module.named_parameters():
        if weight.grad is not None and (weight.grad.is_sparse or not weight.grad.isfinite().all()):
            defect = "sparse" if weight.grad.is_sparse else "NaN or infinite"
            raise InputError(f"{backbone.label}: the gradient of {name} is {defect}")
    torch.optim.Adam(backbone.parameters(), lr=1e-3, eps=1e-3).step()
    for _ in range(_WARMUP_PASSES):
        backbone.unroll(games[:, :2].clone(), backbone.new_memory(_NUM_ROWS))


def _check_forward(backbone: Backbone, games: Tensor) -> Tensor:
    """Check that `forward` is deterministic and row-independent. Return all ticks' features."""
    features, _ = backbone.unroll_forward(games, backbone.new_memory(_NUM_ROWS))
    prefix = games[:, :_SHORT_LENGTH]
    repeated_features, _ = backbone.unroll_forward(prefix, backbone.new_memory(_NUM_ROWS))
    if _has_mismatch(backbone, repeated_features, features[:, :_SHORT_LENGTH]):
        raise InputError(
            f"{backbone.label} returned different features for the same games. It must keep "
            "all its state in memory, and draw no random numbers unless self.training is true"
        )
    single_row_features, _ = backbone.unroll_forward(games[-1:], backbone.new_memory(1))
    if _has_mismatch(backbone, single_row_features, features[-1:]):
        raise InputError(
            f"{backbone.label} returned different features for a row alone and in a batch. "
            "Rows are independent games: check batch_first, and the axes that it operates on"
        )
    return features


def _check_logits(backbone: Backbone, features: Tensor) -> None:
    if backbone.predicts_next_card and is_distribution(backbone.next_card_logits(features).numpy()):
        raise InputError(f"{backbone.label}: its next-card outputs sum to 1; expected logits")


def _check_unroll(
    backbone: Backbone, games: Tensor, features: Tensor, max_lengths: dict[int, int]
) -> None:
    """Compare `unroll` with `forward` at each start and length, in both modes."""
    for start_tick, max_length in max_lengths.items():
        memory = backbone.eval().new_memory(_NUM_ROWS)
        with torch.no_grad():
            memory = (
                backbone.unroll_forward(games[:, :start_tick], memory)[1] if start_tick else memory
            )
        origin = "from a non-initial memory" if start_tick else "from the start of a game"
        sequences, expected = (
            tensor[:, start_tick : start_tick + max_length] for tensor in (games, features)
        )
        for is_training in (False, True):
            _set_mode(backbone, is_training)
            with _WithoutDropout() if is_training else torch.no_grad():
                mismatch = _find_mismatch(backbone, sequences, memory, expected)
            if mismatch:
                raise InputError(
                    f"{backbone.label}: unroll disagrees with forward {origin}, {mismatch}. "
                    + (_TRAINING_HINT if is_training else _UNROLL_HINT)
                )


def _set_mode(backbone: Backbone, is_training: bool) -> None:
    """Set training or evaluation mode.

    If the module has no `unroll`, batch statistics only add noise, so batch normalization layers
    use their running statistics.
    """
    backbone.train(is_training)
    if not hasattr(backbone.module, "unroll"):
        for layer in backbone.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.eval()


def _find_mismatch(
    backbone: Backbone, sequences: Tensor, memory: Tensor, expected: Tensor
) -> str | None:
    """Describe the first batch shape for which `unroll` does not give `expected`."""

    def unroll(num_rows: int, length: int) -> Tensor:
        return backbone.unroll(
            sequences[:num_rows, :length].clone(), memory[:num_rows].clone()
        ).detach()

    max_length = sequences.shape[1]
    difference = unroll(_NUM_ROWS, max_length) - unroll(_NUM_ROWS, max_length)
    noise = difference.nan_to_num().abs().max().item()
    lengths = _list_lengths(max_length) if hasattr(backbone.module, "unroll") else [max_length]
    for num_rows, length in [*((_NUM_ROWS, length) for length in lengths), (1, max_length)]:
        if _has_mismatch(
            backbone,
            unroll(num_rows, length),
            expected[:num_rows, :length],
            noise * backbone.training,
        ):
            return f"for {num_rows} rows of {length} ticks"
    return None


def _list_lengths(max_length: int) -> list[int]:
    near_powers = [
        2**power + offset for power in range(max_length.bit_length()) for offset in (0, 1)
    ]
    lengths = {*range(1, _EXHAUSTIVE_LENGTH), *near_powers, max_length}
    return sorted(length for length in lengths if length <= max_length)


class _WithoutDropout(TorchFunctionMode):
    """Disables dropout, whose noise would hide any other difference in training mode."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "dropout" in getattr(func, "__name__", "") and args:
            return args[0]
        kwargs = {
            key: 0.0 if key == "dropout_p" else value for key, value in (kwargs or {}).items()
        }
        return func(*args, **kwargs)


def _check_stored_copy(
    backbone: Backbone, architecture: Architecture, games: Tensor, features: Tensor
) -> None:
    try:
        reloaded_backbone = _save_and_reload(backbone, architecture)
        with enable_inference(is_small_network=True):
            reloaded_features, _ = reloaded_backbone.unroll_forward(
                games, reloaded_backbone.new_memory(_NUM_ROWS)
            )
    except (ErsError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"{backbone.label} would not load from its run directory, which stores only its "
            f"tensors and the adjacent Python files that it imports: {error}"
        ) from None
    if _has_mismatch(backbone, reloaded_features, features):
        original_tensors, reloaded_tensors = (
            _find_unregistered_tensors(backbone.module),
            _find_unregistered_tensors(reloaded_backbone.module),
        )
        unsaved_names = [
            name
            for name in original_tensors
            if name in reloaded_tensors
            and not torch.equal(original_tensors[name], reloaded_tensors[name])
        ]
        raise InputError(
            f"{backbone.label} would be saved as a different network, since "
            f"{', '.join(unsaved_names) or 'a randomly initialized value'} is not saved with it. "
            "Use nn.Parameter, or register_buffer"
        )


def _save_and_reload(backbone: Backbone, architecture: Architecture) -> Backbone:
    weights = {
        f"body.{name}": to_storable(tensor).numpy()
        for name, tensor in backbone.state_dict().items()
    }
    weights["layers.0.weight"] = np.zeros((2, backbone.width), np.float32)
    weights["layers.0.bias"] = np.zeros(2, np.float32)
    with tempfile.TemporaryDirectory() as directory:
        save_policy(NetworkPolicy(architecture, weights), Path(directory, POLICY_FILE))
        network = read_policy(Path(directory, POLICY_FILE), trust=True).network
    reloaded_backbone: Backbone = network.body  # type: ignore[attr-defined]
    return reloaded_backbone


def _has_mismatch(backbone: Backbone, actual: Tensor, expected: Tensor, noise: float = 0) -> bool:
    is_half_precision = any(
        tensor.dtype in (torch.float16, torch.bfloat16) for tensor in backbone.parameters()
    )
    scale = max(backbone.features(expected).abs().max().item(), 1e-3)
    tolerance = scale * (_HALF_PRECISION_TOLERANCE if is_half_precision else _TOLERANCE)
    return not torch.allclose(
        actual, expected, rtol=_TOLERANCE, atol=tolerance + _NOISE_MARGIN * noise
    )


def _find_unregistered_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return the tensors that `module` references but its `state_dict` omits."""
    saved_ids = set(map(id, module.state_dict(keep_vars=True).values()))
    return {
        name: tensor
        for name, tensor in _iter_tensors(module, "self", set())
        if id(tensor) not in saved_ids
    }


def _iter_tensors(
    container: object, name: str, visited_ids: set[int]
) -> Iterator[tuple[str, Tensor]]:
    if isinstance(container, Tensor):
        yield name, container
    elif (
        isinstance(container, nn.Module | Mapping | list | tuple)
        and id(container) not in visited_ids
    ):
        visited_ids.add(id(container))
        members = vars(container) if isinstance(container, nn.Module) else container
        for key, member in members.items() if isinstance(members, Mapping) else enumerate(members):
            yield from _iter_tensors(
                member, name if key in _TORCH_INTERNAL_ATTRIBUTES else f"{name}.{key}", visited_ids
            )
