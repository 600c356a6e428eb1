"""Interleaved timing of benchmark cases, and output of the results to the docs.

A case is a function that runs a fixed amount of work and returns its step count.
"""

import argparse
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

DOCS = Path(__file__).parent.parent / "docs"


def measure_median_rates(cases, rounds=9, seconds=0.25):
    """Return each case's median steps/s. Cases are interleaved, so load affects them equally."""
    samples = {name: [] for name in cases}
    for case in cases.values():
        case()
    for _ in range(rounds):
        for name, case in cases.items():
            steps, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds:
                steps += case()
            samples[name].append(steps / elapsed)
    return {name: statistics.median(rates) for name, rates in samples.items()}


def format_rate(rate):
    if rate >= 1e6:
        return f"{rate / 1e6:.1f}M"
    return f"{rate / 1e3:.0f}k" if rate >= 1e4 else f"{rate / 1e3:.1f}k"


def format_markdown_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def describe_hardware(*libraries):
    cpuinfo_path = Path("/proc/cpuinfo")
    models = (
        re.findall(r"model name\s*: (.*)", cpuinfo_path.read_text())
        if cpuinfo_path.exists()
        else []
    )
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", *libraries))
    name = f"{models[0] if models else platform.machine()} ({get_host_cpu_name()})"
    return f"{name}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}."


def write_section(page, section, text, write):
    """Print `text` and, if `write` is true, insert it between the `section` markers of `page`."""
    print(text, end="\n\n", flush=True)
    if write:
        before, _, after = (DOCS / page).read_text().split(f"<!-- {section} -->")
        (DOCS / page).write_text(f"{before}<!-- {section} -->\n{text}\n<!-- {section} -->{after}")


def format_win_rate(result):
    low, high = result.ci95
    return f"{result.win_rate:.1%} ({low:.1%} to {high:.1%})"


def run_ers(*arguments):
    """Run `ers` with `arguments`, and return the elapsed seconds."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "ers_train", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def run_sections(sections, description):
    """Run the sections that the command line names.

    `sections` maps a section name, which is also its `<!-- name -->` marker in the docs, to a
    function. The function takes a temporary directory, and returns `(page, text)` or None.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="+", choices=sections)
    parser.add_argument("--write", action="store_true", help="write the results to the docs")
    options = parser.parse_args()
    for section in options.sections:
        with tempfile.TemporaryDirectory() as directory:
            if output := sections[section](Path(directory)):
                page, text = output
                write_section(page, section, text, options.write)
