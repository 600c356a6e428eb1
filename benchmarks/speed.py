"""Throughput of every interface and its peers, in one run. `--write` updates the docs."""

import argparse
import os

for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[_name] = "1"  # Numba's thread pool is configured separately.
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import costs  # noqa: E402
import gymnasium  # noqa: E402
import loops  # noqa: E402
import scaling  # noqa: E402
from harness import (  # noqa: E402
    DOCS,
    describe_hardware,
    format_markdown_table,
    format_rate,
    measure_median_rates,
    write_section,
)
from matplotlib.figure import Figure  # noqa: E402

import ers_agents  # noqa: E402
import ers_env  # noqa: E402

VECTOR, CARTPOLE = "Gymnasium vector, 4,096 tables", "CartPole vector, 4,096"
PAIRS = [
    (VECTOR, CARTPOLE),
    (VECTOR, "Pgx Kuhn poker"),
    ("the same on two threads", VECTOR),
    ("SB3 VecEnv, 1,024 tables", VECTOR),
    ("PettingZoo parallel", "PettingZoo rock-paper-scissors"),
    ("PettingZoo AEC", "PettingZoo Leduc"),
    ("gymnasium.make", "CartPole, one game"),
    ("evaluator, odds against reflex", CARTPOLE),
    ("evaluator, expert against expert", "evaluator, odds against reflex"),
    ("evaluator, zoo/starter against reflex", CARTPOLE),
]


def make_ers_cases():
    return {
        VECTOR: loops.make_batch_case(gymnasium.make_vec("ERS-v0", 4096)),
        "the same on two threads": loops.make_batch_case(
            gymnasium.make_vec("ERS-v0", 4096, threads=2)
        ),
        "SB3 VecEnv, 1,024 tables": loops.make_batch_case(ers_agents.make_sb3_env(1024)),
        "PettingZoo parallel": loops.make_parallel_case(ers_env.parallel_env()),
        "PettingZoo AEC": loops.make_aec_case(ers_env.env(), turns_per_step=2),
        "gymnasium.make": loops.make_single_case(gymnasium.make("ERS-v0")),
        "evaluator, odds against reflex": loops.make_evaluator_case("odds", "reflex", 10_000),
        "evaluator, expert against expert": loops.make_evaluator_case("expert", "expert", 4000),
        "evaluator, zoo/starter against reflex": loops.make_evaluator_case(
            "zoo/starter", "reflex", 5000
        ),
    }


def report_interfaces(write, with_peers):
    peer_cases = {
        CARTPOLE: loops.make_batch_case(gymnasium.make_vec("CartPole-v1", 4096)),
        "CartPole, one game": loops.make_single_case(gymnasium.make("CartPole-v1")),
    }
    libraries = ["gymnasium", "pettingzoo"]
    if with_peers:
        import peers

        peer_cases, libraries = peer_cases | peers.make_cases(), [*libraries, *peers.LIBRARIES]
    rates = measure_median_rates(make_ers_cases() | peer_cases)
    rows = [_format_row(name, peer, rates) for name, peer in PAIRS if peer in rates]
    header = ["Interface", "Ticks/s", "Cards/s", "Reference", "Reference steps/s", "Ratio"]
    unpaired = [name for name in peer_cases if all(name not in pair for pair in PAIRS)]
    unpaired_rates = [f"{name} {format_rate(rates[name])}" for name in unpaired]
    note = f"Also timed, in steps/s: {', '.join(unpaired_rates)}.\n\n" if unpaired_rates else ""
    text = f"{format_markdown_table(header, rows)}\n\n{note}{describe_hardware(*libraries)}"
    write_section("performance.md", "interfaces", text, write)
    if write:
        _plot_rates(rates, peer_cases)


def _format_row(name, peer, rates):
    ratio, tick_rate = rates[name] / rates[peer], rates[name]
    return [
        name,
        format_rate(tick_rate),
        format_rate(tick_rate / 2),
        peer,
        format_rate(rates[peer]),
        f"{ratio:.2f}",
    ]


def _plot_rates(rates, peer_cases):
    names = sorted(rates, key=rates.get)
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    axes = figure.subplots()
    labels = [name.replace("the same", "Gymnasium vector") for name in names]
    colours = ["#aab3bf" if name in peer_cases else "#1f5fa8" for name in names]
    bars = axes.barh(labels, [rates[name] for name in names], color=colours, log=True)
    axes.bar_label(bars, [format_rate(rates[name]) for name in names], padding=3)
    axes.set(title="Steps/s: ers-env in blue, peers in grey", xlim=(2e3, 2e8))
    figure.savefig(DOCS / "images/speed.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--no-peers", action="store_true", help="compare with CartPole only")
    parser.add_argument("--only", choices=["interfaces", "scaling", "costs"])
    options = parser.parse_args()
    if options.only in (None, "interfaces"):
        report_interfaces(options.write, not options.no_peers)
    if options.only in (None, "scaling"):
        scaling.report_scaling(options.write)
    if options.only in (None, "costs"):
        costs.report_costs(options.write)
