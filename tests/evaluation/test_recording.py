"""Recording games as arrays."""

import tracemalloc

import numpy as np
import pytest

from ers_agents import Policy, SeatedTables, load, record, record_batches
from ers_env import InputError
from ers_train.algorithms.demonstrations import DemonstrationPolicy
from helpers import EveryFifthTick


@pytest.mark.parametrize("rules", ["standard", "memory_12", "reflex"])
def test_recorded_arrays_match_environment_outputs(rules):
    options = {"rules": rules, "max_cycles": 60, "reward": "worth"}
    games = record(EveryFifthTick(), "odds", 30, seed=3, **options)
    tables = SeatedTables(30, opponents="odds", **options)
    step, is_active = tables.reset(3), np.ones(30, bool)
    for tick in range(games.mask.shape[1]):
        views = tables.views(beliefs=True)[:, 0]
        assert (games.mask[:, tick] == is_active).all()
        assert (games.observations[:, tick] == step.observations * is_active[:, None]).all()
        assert (games.next_odds[:, tick] == views["next_odds"][:, 1:] * is_active[:, None]).all()
        assert (games.actions[:, tick] == is_active & ((tick % 5 == 4) | views["slappable"])).all()
        step = tables.step(games.actions[:, tick])
        landed = np.where(is_active & ~views["show_tick"], tables.views()["last_rank"][:, 0], 0)
        assert (games.next_rank[:, tick] == landed - 1).all()
        assert (games.rewards[:, tick] == step.rewards * is_active).all()
        ended = is_active & (step.terminated | step.truncated)
        assert (games.last_observations[ended] == step.observations[ended]).all()
        assert (games.terminated[ended] == step.terminated[ended]).all()
        assert (games.truncated[ended] == step.truncated[ended]).all()
        is_active &= ~ended
    assert not is_active.any()


def test_batches_concatenate_to_unbatched_recording():
    unbatched = record("random", {"odds": 1, "expert": 1}, 25, rules="memory_12", seed=1)
    batches = list(
        record_batches("random", {"odds": 1, "expert": 1}, 25, 10, rules="memory_12", seed=1)
    )
    assert [len(batch.mask) for batch in batches] == [10, 10, 5]
    for field in ("observations", "actions", "rewards", "next_rank", "next_odds"):
        joined = np.concatenate([getattr(batch, field)[batch.mask] for batch in batches])
        assert (joined == getattr(unbatched, field)[unbatched.mask]).all()


def test_batches_are_played_lazily():
    batches = record_batches("odds", games=10**8, batch_size=2, max_cycles=5)
    assert next(batches).observations.shape == (2, 5, 80)


def test_invalid_input_is_rejected_immediately(monkeypatch):
    with pytest.raises(InputError, match="batch_size"):
        record_batches("odds", batch_size=0)
    with pytest.raises(InputError, match="did you mean 'odds'"):
        record_batches("odsd")
    monkeypatch.setattr(
        "ers_agents.evaluation.recording.recorder.get_available_memory", lambda: 2**21
    )
    with pytest.raises(InputError, match="see record_batches"):
        record("reflex", games=200)


@pytest.mark.parametrize("name", ["expert", "sloppy", "zoo/master"])
@pytest.mark.parametrize("against", [{"odds": 1, "zoo/champion": 1}, EveryFifthTick()])
def test_compiled_and_python_policies_record_identical_games(name, against):
    options = {"rules": ["standard", "memory_12", "reflex"], "max_cycles": 150}
    compiled = record(name, against, 40, **options)
    interpreted = record(DemonstrationPolicy(load(name)), against, 40, **options)
    assert all(map(np.array_equal, compiled, interpreted, strict=True))
    assert compiled.terminated.any()
    assert compiled.truncated.any()


def test_recorded_policy_receives_only_requested_features():
    class BeliefProbePolicy(Policy):
        def act(self, views, memory):
            return views["counted"]

    assert not record(BeliefProbePolicy(), games=3, max_cycles=20).actions.any()


def test_short_games_have_bounded_peak_memory():
    record("reflex", games=1, max_cycles=2)  # Compiling allocates too.
    tracemalloc.start()
    games = record("reflex", games=5000, max_cycles=2)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 25 * games.observations.nbytes  # Mostly belief states.


def measure_peak_bytes(function):
    record("reflex", games=1, max_cycles=2)  # Compiling allocates too.
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_endless_game_does_not_pad_other_games():
    options = {"rules": "memory_12", "games": 2000}
    games, peak_bytes = measure_peak_bytes(lambda: record("expert", "odds", **options))
    assert peak_bytes < 2**30
    assert games.truncated.any()
    limited = record("expert", "odds", max_cycles=500, **options)
    assert all(map(np.array_equal, games, limited, strict=True))


def test_memory_guard_accounts_for_peak_usage(monkeypatch):
    _, peak_bytes = measure_peak_bytes(lambda: record("reflex", games=1500, max_cycles=128))
    monkeypatch.setattr(
        "ers_agents.evaluation.recording.recorder.get_available_memory",
        lambda: int(0.85 * peak_bytes),
    )
    with pytest.raises(InputError, match="see record_batches"):
        record("reflex", games=1500, max_cycles=128)
