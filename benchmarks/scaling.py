"""Throughput at batch sizes and settings that the engine was not tuned for."""

import gymnasium
import loops
import numpy as np
from harness import DOCS, format_markdown_table, format_rate, measure_median_rates, write_section

import ers_agents
import ers_env
from ers_agents.policies.networks.policy import NetworkPolicy


def make_wide_network(width):
    architecture = ers_agents.load("zoo/champion").architecture
    rng, weights, num_inputs = np.random.default_rng(0), {}, architecture.observation.size
    for layer_index, num_outputs in enumerate([width, width, 2]):
        shape = num_outputs, num_inputs
        weights[f"layers.{layer_index}.weight"] = rng.standard_normal(shape, np.float32)
        weights[f"layers.{layer_index}.bias"] = np.zeros(num_outputs, np.float32)
        num_inputs = num_outputs
    return NetworkPolicy(architecture, weights)


TABLE_COUNTS = (1, 16, 256, 1024, 4096, 65_536)
SETTINGS = {
    "2 seats": {},
    "5 seats": {"players": 5},
    "8 seats": {"players": 8},
    "house": {"rules": "house"},
    "`memory_12`": {"rules": "memory_12"},
    "`memory_52`": {"rules": "memory_52"},
    "recall, against counter_odds": {"observation": {"recall": True}, "opponents": "counter_odds"},
    "beliefs": {"observation": {"beliefs": True}},
    "against `expert`": {"opponents": "expert"},
    "a pool of five baselines": {
        "opponents": dict.fromkeys(["reflex", "odds", "pile", "sloppy", "last_attempt"], 1)
    },
    "the same with `expert` as one of the five": {
        "opponents": dict.fromkeys(["reflex", "odds", "pile", "sloppy", "expert"], 1)
    },
    "a pool of odds and an MLP": {"opponents": {"odds": 1, "zoo/starter": 1}},
    "against an MLP": {"opponents": "zoo/starter"},
    "against a deeper MLP, `zoo/champion`": {"opponents": "zoo/champion"},
    "the same on `house`": {"opponents": "zoo/champion", "rules": "house"},
    "8 seats, 7 of them `zoo/champion`": {"opponents": "zoo/champion", "players": 8},
    "a league of 32 `zoo/champion` copies": {
        "opponents": {ers_agents.load("zoo/champion"): 1 for _ in range(32)}
    },
    "against `zoo/master`": {"opponents": "zoo/master"},
    "against an MLP with two layers of 512 units": {"opponents": make_wide_network(512)},
    "against an LSTM, `zoo/glimpse`": {"opponents": "zoo/glimpse"},
    "against `examples/my_policy.py`": {
        "opponents": f"{DOCS.parent}/examples/my_policy.py:Opportunist"
    },
}


def make_vector_case(num_tables, name="ERS-v0", **options):
    return loops.make_batch_case(gymnasium.make_vec(name, num_tables, **options))


def make_snapshot_case(num_tables):
    tables = ers_agents.SeatedTables(num_tables)
    tables.reset(0)
    return lambda: tables.restore(tables.snapshot()) or num_tables


def make_render_case(players):
    env = ers_env.parallel_env(players=players, render_mode="rgb_array")
    env.reset(seed=0)

    def run_case():
        env.step({agent: env.action_space(agent).sample() for agent in env.agents})
        if not env.agents:
            env.reset()
        env.render()
        return 1

    return run_case


def report_scaling(write):
    columns = {
        "Vector": make_vector_case,
        "`threads=2`": lambda num_tables: make_vector_case(num_tables, threads=2),
        "SB3 VecEnv": lambda num_tables: loops.make_batch_case(ers_agents.make_sb3_env(num_tables)),
        "With beliefs": lambda num_tables: make_vector_case(
            num_tables, observation={"beliefs": True}
        ),
        "CartPole vector": lambda num_tables: make_vector_case(num_tables, "CartPole-v1"),
        "Snapshot and restore": make_snapshot_case,
    }
    cases = {
        (num_tables, name): make_case(num_tables)
        for num_tables in TABLE_COUNTS
        for name, make_case in columns.items()
    }
    cases |= {name: make_vector_case(4096, **options) for name, options in SETTINGS.items()}
    cases |= {f"frames {seats}": make_render_case(seats) for seats in (2, 8)}
    rates = measure_median_rates(cases, rounds=5, seconds=0.15)
    size_rows = [
        [f"{num_tables:,}", *(format_rate(rates[num_tables, name]) for name in columns)]
        for num_tables in TABLE_COUNTS
    ]
    setting_rows = [
        [name, format_rate(rates[name]), f"{1e9 / rates[name]:.0f}"] for name in SETTINGS
    ]
    setting_header = ["Vector, 4,096 tables", "Ticks/s", "ns per tick"]
    text = (
        f"{format_markdown_table(['Tables', *columns], size_rows)}\n\n"
        f"{format_markdown_table(setting_header, setting_rows)}\n\n"
        f"`rgb_array` draws {rates['frames 2']:.0f} frames/s at two seats, "
        f"and {rates['frames 8']:.0f} at eight."
    )
    write_section("performance.md", "scaling", text, write)
