"""The optimizer of supervised learning."""

import pytest
import torch

from ers_agents.policies.networks.backbone import restore_tensor, to_storable
from ers_train.algorithms.soap import Soap


def run_optimizer(optimizer, loss, num_steps):
    for _ in range(num_steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    return loss().item()


def test_soap_beats_adam_on_rotated_ill_conditioned_quadratic():
    torch.manual_seed(0)
    rotation, target = torch.linalg.qr(torch.randn(8, 8)).Q, torch.randn(8, 8)
    transform = rotation * torch.logspace(0, -2, 8)

    def compute_final_error(optimizer_class):
        weight = torch.zeros(8, 8, requires_grad=True)
        optimizer = optimizer_class([weight], lr=0.03)
        run_optimizer(optimizer, lambda: ((weight - target) @ transform).square().sum(), 200)
        return (weight - target).square().mean()

    assert compute_final_error(Soap) < compute_final_error(torch.optim.Adam) / 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.complex64])
def test_restored_state_matches_uninterrupted_optimization(dtype):
    torch.manual_seed(0)
    weight = torch.randn(4, 3, dtype=dtype, requires_grad=True)
    optimizer = Soap([weight], lr=0.1)
    run_optimizer(optimizer, lambda: weight.abs().square().sum(), 12)
    copy = weight.detach().clone().requires_grad_()
    resumed, state = Soap([copy], lr=0.1), optimizer.state_dict()["state"][0]
    stored = {name: restore_tensor(to_storable(tensor), weight) for name, tensor in state.items()}
    resumed.load_state_dict(resumed.state_dict() | {"state": {0: stored}})
    run_optimizer(optimizer, lambda: weight.abs().square().sum(), 12)
    run_optimizer(resumed, lambda: copy.abs().square().sum(), 12)
    torch.testing.assert_close(copy, weight, atol=1e-4, rtol=1e-2)


def test_gradient_is_not_projected_onto_basis_computed_from_it():
    weight = torch.zeros(4, 2000, requires_grad=True)
    optimizer = Soap([weight], lr=0.1)
    run_optimizer(optimizer, lambda: (weight * torch.randn(4, 2000)).sum(), 1)
    state = optimizer.state[weight]
    assert not weight.any()
    assert ("left" in state, "right" in state) == (True, False)
    basis = state["left"].clone()
    run_optimizer(optimizer, lambda: (weight * torch.randn(4, 2000)).sum(), 9)
    assert torch.equal(state["left"], basis)
    run_optimizer(optimizer, lambda: (weight * torch.randn(4, 2000)).sum(), 1)
    assert not torch.equal(state["left"], basis)
