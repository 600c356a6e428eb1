import runpy

from helpers import ROOT


def test_observing_seat_wins_under_jit_and_scan():
    example = runpy.run_path(f"{ROOT}/examples/jax_rollout.py")
    observing_return, *other_returns = example["rewards"].sum(axis=0).mean(axis=0)
    assert observing_return > 1
    assert max(other_returns) < 0
    assert 0.5 < example["alive"].mean() < 1
