"""The SOAP optimizer (Vyas et al., 2024, arXiv 2409.11321).

It runs Adam in the eigenbasis of each weight matrix's gradient covariances. A step costs a little
more than Adam's, and a small network learns next-card prediction from several times fewer games.
docs/training.md lists the hyperparameters.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

_BETA1, _BETA2, _EPSILON = 0.9, 0.99, 1e-8
_WARMUP_STEPS = 20
_PRECONDITION_INTERVAL = 10
_MAX_PRECONDITIONED_SIZE = 1024  # A longer axis keeps the identity basis.
_SIDES = ("left", "right")  # The state's key for each axis of a matrix.
type State = dict[str, Tensor]


class Soap(torch.optim.Optimizer):
    """SOAP for matrix parameters, and plain Adam for all other parameters."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    _update_weight(weight, _to_real_view(weight.grad), self.state[weight], group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Keep the state in float32; torch would cast it to each weight's dtype."""
        weights = self.param_groups[0]["params"]
        for weight_index, state in state_dict["state"].items():
            weight = weights[weight_index]
            for name, tensor in state.items():
                self.state[weight][name] = _to_real_view(tensor).to(weight.device)


def _to_real_view(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _update_weight(weight: Tensor, gradient: Tensor, state: State, group: dict[str, Any]) -> None:
    gradient = gradient.float()
    if not state:
        is_matrix = weight.ndim == gradient.ndim == len(_SIDES)
        _initialize_state(state, gradient, is_matrix)
        if is_matrix:  # A gradient is never projected onto a basis that was computed from it.
            return
    step = int(state["step"].add_(1))
    learning_rate = group["lr"] * min(1, step / _WARMUP_STEPS)
    _to_real_view(weight).sub_(_compute_direction(gradient, state, step), alpha=learning_rate)
    for axis, side in enumerate(_SIDES):
        if side in state:
            rows = gradient.movedim(axis, 0)
            state[f"{side}_covariance"].addmm_(rows, rows.T, beta=_BETA2, alpha=1 - _BETA2)
            if step % _PRECONDITION_INTERVAL == 0:
                _update_basis(state, side, axis)


def _initialize_state(state: State, gradient: Tensor, is_matrix: bool) -> None:
    zeros = torch.zeros_like(gradient)
    # `mean` and `square` are Adam's first and second moments.
    state.update(step=zeros.new_zeros(()), mean=zeros, square=zeros.clone())
    for axis, side in enumerate(_SIDES if is_matrix else ()):
        if len(rows := gradient.movedim(axis, 0)) <= _MAX_PRECONDITIONED_SIZE:
            covariance = state[f"{side}_covariance"] = (1 - _BETA2) * rows @ rows.T
            # Use NumPy for `eigh`: a rank-deficient matrix needs float64, which MPS lacks.
            basis = np.linalg.eigh(covariance.numpy(force=True).astype(np.float64)).eigenvectors
            state[side] = torch.from_numpy(np.fliplr(basis).astype(np.float32)).to(gradient.device)


def _compute_direction(gradient: Tensor, state: State, step: int) -> Tensor:
    """Adam's bias-corrected update in the eigenbasis, projected back."""
    left_basis, right_basis = map(state.get, _SIDES)
    first_moment = _rotate_matrix(
        state["mean"].lerp_(gradient, 1 - _BETA1), left_basis, right_basis
    )
    second_moment = state["square"].lerp_(
        _rotate_matrix(gradient, left_basis, right_basis).square(), 1 - _BETA2
    )
    direction = first_moment / ((second_moment / (1 - _BETA2**step)).sqrt_() + _EPSILON)
    inverse_bases = (None if basis is None else basis.T for basis in (left_basis, right_basis))
    return _rotate_matrix(direction.div_(1 - _BETA1**step), *inverse_bases)


def _rotate_matrix(matrix: Tensor, left_basis: Tensor | None, right_basis: Tensor | None) -> Tensor:
    matrix = matrix if left_basis is None else left_basis.T @ matrix
    return matrix if right_basis is None else matrix @ right_basis


def _update_basis(state: State, side: str, axis: int) -> None:
    """Update the eigenbasis by one power iteration and QR, sorted by descending eigenvalue."""
    product = state[f"{side}_covariance"] @ state[side]
    order = (state[side] * product).sum(0).argsort(descending=True)
    state["square"] = state["square"].index_select(axis, order)
    state[side] = torch.linalg.qr(product[:, order].cpu()).Q.to(product.device)
