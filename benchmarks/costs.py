"""Wall time and peak memory of start-up and evaluation commands, each in a new process."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from harness import format_markdown_table, write_section

FIRST_STEP_SCRIPT = """
import gymnasium
env = gymnasium.make("ers_env:ERS-v0")
env.reset()
env.step(0)
"""

MILLION_TABLES_SCRIPT = """
import gymnasium, numpy
envs = gymnasium.make_vec("ers_env:ERS-v0", 1_000_000)
step = envs.reset()
for _ in range(20):
    step = envs.step(numpy.ones(1_000_000, int))
"""


def measure_command(*arguments, repeats=3, cold_cache=False):
    """Return the median seconds, which excludes one-time compilation, and the peak memory in MB."""
    seconds = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as directory:
            env = os.environ | ({"NUMBA_CACHE_DIR": directory} if cold_cache else {})
            start = time.perf_counter()
            command = [sys.executable, "-c", _PEAK_MEMORY_HOOK + _build_script(arguments)]
            process = subprocess.run(
                command, cwd=directory, env=env, capture_output=True, text=True, check=True
            )
            seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), int(process.stdout.splitlines()[-1]) / 1024


_PEAK_MEMORY_HOOK = """
import atexit
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""


def _build_script(arguments):
    if arguments[0] != "ers":
        return arguments[0]
    return f"import sys; sys.argv = {list(arguments)!r}; from ers_train.cli import main; main()"


def report_costs(write):
    tournament = ("ers", "tournament", "baselines")
    commands = {
        "`ers --help`": measure_command("ers", "--help", repeats=5),
        "Import to first step": measure_command(FIRST_STEP_SCRIPT, repeats=5),
        "Import to first step, cold cache": measure_command(FIRST_STEP_SCRIPT, cold=True),
        "Vector env, 1,000,000 tables, 20 steps": measure_command(MILLION_TABLES_SCRIPT),
        "`ers tournament baselines`: 210,000 games": measure_command(*tournament),
        "The same with `--games 20000`: 2,100,000 games": measure_command(
            *tournament, "--games", "20000"
        ),
        "`ers benchmark zoo/starter`": measure_command("ers", "benchmark", "zoo/starter"),
        "`ers benchmark zoo/counter`": measure_command("ers", "benchmark", "zoo/counter"),
        "`ers benchmark zoo/master`": measure_command("ers", "benchmark", "zoo/master"),
    }
    rows = [[name, f"{seconds:.2f}", f"{peak:,.0f}"] for name, (seconds, peak) in commands.items()]
    table = format_markdown_table(["Command", "Seconds", "Peak MB, main process"], rows)
    write_section("performance.md", "costs", table, write)
