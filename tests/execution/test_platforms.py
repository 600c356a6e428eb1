"""Small thread stacks, other default dtypes, deferred annotations, and no flock."""

import errno
import fcntl
import pickle
import subprocess
import sys

import cloudpickle
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import ers_agents
from ers_env import InputError
from ers_train.algorithms.soap import Soap
from ers_train.runs import run_lock
from helpers import make_trainer, run_python

pytestmark = pytest.mark.slow

SMALL_STACK_SCRIPT = """
import threading, numpy, ers_agents

def play_games():
    tables = ers_agents.SeatedTables(100, opponents="zoo/champion")
    tables.reset(0), tables.step(numpy.zeros(100, bool))
    ers_agents.load("zoo/champion")(tables.views()[:, 0])
    print(ers_agents.evaluate("zoo/champion", games=2).games)

play_games()
threading.stack_size(128 * 1024)
threading.Thread(target=play_games).start()
"""

DEFERRED_ANNOTATIONS_SOURCE = """
from dataclasses import dataclass
from typing import TYPE_CHECKING
import ers_agents
if TYPE_CHECKING:
    from numpy import ndarray

@dataclass
class CustomPolicy(ers_agents.Policy):
    last: ndarray | None = None

    def act(self, views: ndarray, memory: ndarray) -> ndarray:
        return views["slappable"]
"""

LEASE_HOLDER_SCRIPT = """
import errno, fcntl, pathlib, socket, sys, time
def raise_enosys(*_):
    raise OSError(errno.ENOSYS, "not implemented")
fcntl.flock, socket.gethostname = raise_enosys, lambda: "another-node"
from ers_train.runs import run_lock
run_lock._LEASE_SECONDS = 1
with run_lock.lock_directory(pathlib.Path(sys.argv[1])):
    print(flush=True)
    time.sleep(100)
"""


def test_compiled_networks_run_on_small_thread_stack():
    assert run_python("-c", SMALL_STACK_SCRIPT).stdout == "2\n2\n"


def test_policy_with_deferred_annotations_survives_pickling(tmp_path):
    (tmp_path / "custom.py").write_text(DEFERRED_ANNOTATIONS_SOURCE)
    policy = ers_agents.load(f"{tmp_path}/custom.py:CustomPolicy")
    unpickled = pickle.loads(cloudpickle.dumps(policy))
    assert ers_agents.evaluate(unpickled, games=4) == ers_agents.evaluate(policy, games=4)


def test_float64_default_dtype_does_not_change_results(tmp_path, disable_curve_plots):
    def compute_results(name):
        trainer = make_trainer(tmp_path / name, "network.module=gru", "steps=1024", "max_cycles=9")
        trainer.run()
        games = ers_agents.record("zoo/transformer", games=2, max_cycles=40)
        ers_agents.make_torchrl_env(2).check_env_specs()
        return trainer.directory.policy_file.read_bytes(), games.actions.tolist()

    expected = compute_results("float32")
    torch.set_default_dtype(torch.float64)
    try:
        assert compute_results("float64") == expected
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_soap_creates_no_float64_tensor():
    class DtypeRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            dtypes.add(getattr(result := function(*args, **kwargs or {}), "dtype", None))
            return result

    dtypes, weight = set(), torch.randn(4, 3, requires_grad=True)
    optimizer, weight.grad = Soap([weight], lr=0.1), torch.randn(4, 3)
    with DtypeRecorder():
        for _ in range(12):
            optimizer.step()
    assert torch.float32 in dtypes
    assert torch.float64 not in dtypes


def test_lock_without_flock_is_held_until_process_is_killed(tmp_path, monkeypatch):
    def raise_enosys(*_):
        raise OSError(errno.ENOSYS, "not implemented")

    monkeypatch.setattr(fcntl, "flock", raise_enosys)
    monkeypatch.setattr(run_lock, "_LEASE_SECONDS", 1)
    command = [sys.executable, "-c", LEASE_HOLDER_SCRIPT, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            with pytest.raises(InputError, match="another process"):
                run_lock.lock_directory(tmp_path)
        finally:
            job.kill()
    with run_lock.lock_directory(tmp_path):
        assert all(map(run_lock.is_temporary_file, tmp_path.iterdir()))
