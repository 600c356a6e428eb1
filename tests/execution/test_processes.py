"""Other processes, other threads, read-only installs, and the compiled-code cache."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import joblib
import numpy as np
import pytest
import threadpoolctl

import ers_agents
import ers_env
from ers_env.batch.launcher import NUM_CORES
from ers_env.engine.jit import cache
from ers_env.utils import memory_guard as memory
from helpers import ROOT, make_random_network, run_python

pytestmark = pytest.mark.slow

WORKERS_SCRIPT = """
import sys
import gymnasium, numpy as np, ers_agents, ers_env

def step_threaded_batch():
    tables = ers_agents.SeatedTables(2048, threads=2)
    tables.reset(0)
    return tables.step(np.ones(2048, bool)).observations.sum()

def make_env():
    assert step_threaded_batch() > 0
    return gymnasium.make("ers_env:ERS-v0", opponents=sys.argv[2])

if __name__ == "__main__":
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    step_threaded_batch()  # The parent's thread pool is running when it forks.
    async_envs = gymnasium.vector.AsyncVectorEnv([make_env] * 2, context=sys.argv[1])
    sync_envs = gymnasium.vector.SyncVectorEnv([make_env] * 2)
    async_envs.reset(seed=0), sync_envs.reset(seed=0)
    subprocesses, dummy = SubprocVecEnv([make_env], sys.argv[1]), DummyVecEnv([make_env])
    for venv in (subprocesses, dummy):
        venv.seed(0), venv.reset()
    for _ in range(200):
        np.testing.assert_equal(async_envs.step([1, 0])[:4], sync_envs.step([1, 0])[:4])
        np.testing.assert_equal(subprocesses.step([1])[:3], dummy.step([1])[:3])
    async_envs.close(), subprocesses.close()
    print("equal")
"""

# Uses the fastest-compiling kernel that calls functions in other files.
ENCODE_SCRIPT = """
import numpy, ers_env
from ers_env.engine.records import VIEW
spec = ers_env.make_spec(None, ers_env.Rules())
print(ers_env.__file__, spec.encode(numpy.ones(1, VIEW))[0, spec.slices["pile_size"]])
"""


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_subprocess_vector_envs_match_in_process_envs(start_method, tmp_path):
    (tmp_path / "workers.py").write_text(WORKERS_SCRIPT)
    opponent = f"{ROOT}/examples/my_policy.py:Opportunist"
    assert run_python(tmp_path / "workers.py", start_method, opponent).stdout == "equal\n"


def test_threaded_batches_run_concurrently_in_python_threads():
    def compute_returns(threads):
        envs = gymnasium.make_vec("ERS-v0", 2048, threads=threads)
        envs.reset(seed=0)
        return sum(envs.step(np.ones(2048, bool))[1] for _ in range(200)).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_returns, [2] * 4)) == [compute_returns(1)] * 4


@pytest.mark.skipif(NUM_CORES < 2, reason="Requires two cores.")
@pytest.mark.parametrize(("thread_count", "expected"), [(1, 1), (2, 2)])
def test_step_uses_requested_thread_count(thread_count, expected):
    script = f"""
import numpy, psutil, ers_agents
def read_cpu_times():
    return {{t.id: t.user_time + t.system_time for t in psutil.Process().threads()}}
tables, actions = ers_agents.SeatedTables(2**15, threads={thread_count}), numpy.zeros(2**15, bool)
tables.reset(0), tables.step(actions)
before = read_cpu_times()
for _ in range(200):
    tables.step(actions)
used = [seconds - before.get(id, 0) for id, seconds in read_cpu_times().items()]
print(sum(seconds > 0.15 * sum(used) for seconds in used))
"""
    assert run_python("-c", script).stdout == f"{expected}\n"


def test_small_batch_starts_no_thread_pool_and_imports_no_optional_dependency():
    script = """
import sys, threading, gymnasium, ers_agents
envs = gymnasium.make_vec("ers_env:ERS-v0", 64, threads=2, opponents="zoo/champion")
envs.reset(), envs.step([0] * 64), ers_agents.evaluate("zoo/glimpse", games=2)
print({"torch", "pygame", "matplotlib", "distributed"} & set(sys.modules))
print(threading.active_count())
"""
    assert run_python("-c", script).stdout == "set()\n1\n"


def test_help_imports_no_engine():
    result = run_python("-X", "importtime", "-m", "ers_train", "--help")
    assert "tournament" in result.stdout
    assert "numpy" not in result.stderr


def test_callee_edit_or_corrupt_cache_triggers_recompilation(install):
    def run_script(script):
        return run_python("-c", script, cwd=install, env={"NUMBA_CACHE_DIR": ""})

    first, second = run_script(ENCODE_SCRIPT), run_script(ENCODE_SCRIPT)
    assert first.stdout == second.stdout == f"{install}/ers_env/__init__.py [0.2]\n"
    assert ("compiling" in first.stderr, "compiling" in second.stderr) == (True, False)
    for index_file in install.rglob("*.nbi"):
        index_file.write_bytes(b"")
    recompiled = run_script(ENCODE_SCRIPT)
    assert (recompiled.stdout, recompiled.stderr.count("\n")) == (first.stdout, 1)
    assert "was damaged; compiling it again" in recompiled.stderr
    assert not run_script(ENCODE_SCRIPT).stderr
    encoder = install / "ers_env/engine/observation/encoder.py"
    encoder.write_text(encoder.read_text().replace("HALF_SCALE = 8", "HALF_SCALE = 2"))
    assert run_script(ENCODE_SCRIPT).stdout.endswith(" [0.5]\n")


def test_kernel_recompiles_after_edit_to_external_dependency(tmp_path, monkeypatch):
    """Models the step kernel, which calls the baselines in another package."""
    loop = "from ers_env.engine.jit.compiler import kernel\nrun = kernel(lambda: rule(), rule)"
    rule = (
        "from ers_env.engine.jit.compiler import inline_function\n"
        "rule = inline_function(lambda: {})"
    )
    for name, text in (("loop", loop), ("rule", "")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "code.py").write_text(text)
    results = []
    for return_value in (1, 1, 2):
        (tmp_path / "rule/code.py").write_text(rule.format(return_value))
        cache.hash_sources.cache_clear()  # As in a new process.
        namespace = {"__name__": __name__}
        for file in (tmp_path / "rule/code.py", tmp_path / "loop/code.py"):
            exec(compile(file.read_text(), file, "exec"), namespace)
        results.append((namespace["run"](), bool(namespace["run"].stats.cache_hits)))
    assert results == [(1, False), (1, True), (2, False)]


def test_read_only_installation_runs_without_cache(install):
    """Regular files at both cache directory paths prevent writes, even by a superuser."""
    for directory in [path for path in install.rglob("*") if path.is_dir()]:
        (directory / "__pycache__").touch()
    (install / "home").touch()
    cache_variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(install / "home"))
    result = run_python(
        "-c", ENCODE_SCRIPT, cwd=install, env=cache_variables | {"NUMBA_CACHE_DIR": ""}
    )
    assert result.stdout == f"{install}/ers_env/__init__.py [0.2]\n"
    assert not list(install.rglob("*.nbi"))


def test_wheel_contains_required_files(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    result = run_python("-c", "import ers_train; print(ers_train.__file__)", cwd=tmp_path, env=env)
    assert result.stdout.startswith(f"{tmp_path}{os.sep}site")
    assert "zoo/champion" in run_python("-m", "ers_train", "list", cwd=tmp_path, env=env).stdout
    assert (tmp_path / "site/ers_agents/reports/templates/report.html").exists()


def test_environment_creation_does_not_import_evaluation_or_training():
    script = "import sys, gymnasium; gymnasium.make('ers_env:ERS-v0').reset(); print(*sys.modules)"
    modules = run_python("-c", script).stdout.split()
    assert "ers_agents.environments.single" in modules
    assert not [name for name in modules if name.startswith(("ers_agents.evaluation", "ers_train"))]


def test_batches_step_in_workers_with_read_only_arrays():
    def run_steps(env, shape):
        return [env.step(np.ones(shape, int))[0].sum() for _ in range(5)]

    for env, shape in [
        (ers_env.Tables(4096), (4096, 2)),
        (gymnasium.make_vec("ERS-v0", 64, opponents={"zoo/glimpse": 1, "odds": 1}), 64),
        (gymnasium.make("ERS-v0"), ()),
    ]:
        env.reset(seed=0)
        worker_results = joblib.Parallel(2, max_nbytes=0)(
            joblib.delayed(run_steps)(env, shape) for _ in range(2)
        )
        assert worker_results == [run_steps(env, shape)] * 2


FORK_AFTER_TORCH_SCRIPT = """
import os, signal, sys, numpy, torch
if sys.argv[1] == "before":
    import ers_agents
torch.set_num_threads(2)
torch.ones(10**6).exp().sum()
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(100)
import ers_agents
tables = ers_agents.SeatedTables(2048, threads=2)
tables.reset(0)
print(tables.step(numpy.ones(2048, bool)).observations[:, 0].sum())
"""


@pytest.mark.parametrize("import_order", ["before", "after"])
def test_child_forked_after_torch_threading_steps_on_two_threads(import_order):
    result = run_python("-c", FORK_AFTER_TORCH_SCRIPT, import_order, env={"OMP_NUM_THREADS": "2"})
    assert result.stdout == "2048.0\n"


def test_networks_use_one_blas_thread_and_restore_limit(monkeypatch):
    def get_blas_thread_count():
        pools = threadpoolctl.threadpool_info()
        return min(pool["num_threads"] for pool in pools if pool["user_api"] == "blas")

    policy, observed_counts = make_random_network("lstm"), set()

    def record_thread_count(*arguments):
        observed_counts.add(get_blas_thread_count())

    monkeypatch.setattr("ers_agents.policies.networks.inference.apply_gates", record_thread_count)
    with threadpoolctl.threadpool_limits(2, "blas"):
        original_count = get_blas_thread_count()
        ers_agents.evaluate(policy, games=64, max_cycles=4)
        assert (observed_counts, get_blas_thread_count()) == ({1}, original_count)


def test_disabled_jit_reports_one_line_error():
    result = run_python(
        "-m", "ers_train", "eval", "odds", env={"NUMBA_DISABLE_JIT": "1"}, check=False
    )
    assert result.stderr.startswith("error: ers-env cannot run with NUMBA_DISABLE_JIT")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("controller", ["", "memory"])
def test_memory_guard_respects_cgroup_limit(controller, tmp_path, monkeypatch):
    limit_file, usage_file, cache_key = memory._CGROUP_FILES[controller]
    (group := tmp_path / controller / "job").mkdir(parents=True)
    contents = {limit_file: 2**30, usage_file: 2**29, "memory.stat": f"{cache_key} {2**28}"}
    for name, text in contents.items():
        (group / name).write_text(f"{text}\n")
    (tmp_path / "membership").write_text(f"3:cpu:/\n0:{controller}:/job/step\n")
    monkeypatch.setattr(memory, "_PROC_CGROUP_FILE", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    with pytest.raises(ers_env.InputError, match=r"only 0\.8 GiB is free"):
        ers_env.Tables(10**6)


def test_mypy_detects_misspelled_record_field(tmp_path):
    source = "from ers_env.engine.records import Game\ndef set_flipper(game: Game) -> None:\n"
    (tmp_path / "typo.py").write_text(source + "    game.flipper = 1\n    game.flpper = 1\n")
    files = tmp_path / "typo.py", "ers_env/engine/records.py", "ers_env/engine/jit/fields.py"
    isolation_flags = "--config-file=", "--follow-imports=skip", f"--cache-dir={tmp_path}"
    stdout = run_python("-m", "mypy", *isolation_flags, *files, cwd=ROOT, check=False).stdout
    assert 'typo.py:4: error: "Game" has no attribute "flpper"' in stdout
    assert "Found 1 error" in stdout


def test_version_flag_prints_package_version(ers):
    assert ers("--version").out == f"ers-env {importlib.metadata.version('ers-env')}\n"


def test_failed_cache_write_does_not_map_key_to_stale_code(tmp_path, monkeypatch):
    files = cache._KeyedCacheFile(str(tmp_path), "kernel", source_stamp=0)
    files.save("one processor", "first code")
    assert files.load("one processor") == "first code"
    files.flush()
    monkeypatch.setattr(files, "_save_data", lambda *_: None)
    files.save("another processor", "other code")
    assert files.load("another processor") is None
