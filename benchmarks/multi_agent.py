"""Throughput of the multi-agent interfaces and their peers. `--write` updates the docs."""

import argparse
import itertools
import os
import sys
import tempfile
import time
from importlib.metadata import version
from typing import override

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import gymnasium
import loops
import numpy as np
import torch
from harness import DOCS, format_markdown_table, format_rate, measure_median_rates, write_section
from torchrl.envs import PettingZooWrapper, VmasEnv

import ers_agents
import ers_env

NUM_TABLES, SEAT_COUNTS = 4096, (2, 4)


def make_multi_agent_case(num_seats, **options):
    run_case = loops.make_batch_case(
        ers_agents.make_multi_agent_env(NUM_TABLES, players=num_seats, **options),
        (NUM_TABLES, num_seats),
    )
    return lambda: num_seats * run_case()


def make_torchrl_case(env):
    """Step `env` as a TorchRL collector does, including resets."""
    actions = itertools.cycle([env.full_action_spec.rand()[env.action_key] for _ in range(61)])
    tensordict = env.reset()

    def run_case():
        nonlocal tensordict
        for action in itertools.islice(actions, 20):
            _, tensordict = env.step_and_maybe_reset(tensordict.set(env.action_key, action))
        return 20 * action.numel()

    return run_case


def make_pettingzoo_wrapper(**options):
    env = ers_env.parallel_env(**options)
    return PettingZooWrapper(
        env,
        return_state=True,
        group_map={"agents": env.possible_agents},
        categorical_actions=True,
    )


def make_vmas_case(num_seats):
    options = {"continuous_actions": False, "n_agents": num_seats, "max_steps": 100}
    return make_torchrl_case(VmasEnv("navigation", num_envs=NUM_TABLES, **options))


def format_rate_with_ratio(rate, peer_rate):
    ratio = np.format_float_positional(rate / peer_rate, 3, fractional=False, unique=False)
    return f"{format_rate(rate)} ({ratio})"


def time_envs():
    factories = {
        "`make_multi_agent_env`": make_multi_agent_case,
        "The same on two threads": lambda num_seats: make_multi_agent_case(num_seats, threads=2),
        "`make_torchrl_env`": lambda num_seats: make_torchrl_case(
            ers_agents.make_torchrl_env(NUM_TABLES, players=num_seats)
        ),
        "VMAS `navigation`, through TorchRL": make_vmas_case,
        "One game through TorchRL's PettingZoo wrapper": lambda num_seats: make_torchrl_case(
            make_pettingzoo_wrapper(players=num_seats)
        ),
    }
    cases = {
        (name, num_seats): make_case(num_seats)
        for name, make_case in factories.items()
        for num_seats in SEAT_COUNTS
    }
    rates = measure_median_rates(
        cases | {"cartpole": loops.make_batch_case(gymnasium.make_vec("CartPole-v1", NUM_TABLES))}
    )
    rows = [
        [
            name,
            *(
                format_rate_with_ratio(rates[name, num_seats], rates["cartpole"])
                for num_seats in SEAT_COUNTS
            ),
        ]
        for name in factories
    ]
    header = ["Agent-steps/s (ratio to CartPole)", "2 seats", "4 seats"]
    return (
        f"{format_markdown_table(header, rows)}\n\n"
        f"CartPole's vector env made {format_rate(rates['cartpole'])} steps/s in the same run. "
        f"TorchRL {version('torchrl')}, VMAS {version('vmas')}."
    )


def time_mappo():
    sys.path.append(str(DOCS.parent / "examples"))
    from benchmarl_mappo import TASK, ErsTask, make_experiment

    global PettingZooTask  # BenchMARL pickles its task, so the class must be global.

    class PettingZooTask(ErsTask):
        @override
        def get_env_fun(self, *_, **__):
            return lambda: make_pettingzoo_wrapper(**self.config)

        @override
        def observation_spec(self, env):
            specs = env.full_observation_spec_unbatched.clone()
            del specs["state"], specs["agents", "info"]
            return specs

    def measure_rate(task, num_tables, num_steps, num_iterations):
        with tempfile.TemporaryDirectory() as directory:
            experiment = make_experiment(task, directory, num_tables, num_steps, num_iterations)
            start = time.perf_counter()
            experiment.run()
            return num_tables * num_steps * num_iterations / (time.perf_counter() - start)

    torch.set_num_threads(1)
    rows = []
    for num_seats in SEAT_COUNTS:
        config = TASK.config | {"players": num_seats}
        batched_rate = measure_rate(ErsTask("standard", config), NUM_TABLES, 32, 4)
        wrapper_rate = measure_rate(PettingZooTask("standard", config), 16, 256, 2)
        rows.append(
            [
                num_seats,
                format_rate(batched_rate),
                f"{wrapper_rate:,.0f}",
                f"{batched_rate / wrapper_rate:.0f}",
            ]
        )
    header = ["Seats", "Ticks/s through `make_torchrl_env`", "Through PettingZoo", "Ratio"]
    libraries = f"BenchMARL {version('benchmarl')}, TorchRL {version('torchrl')}"
    return f"{format_markdown_table(header, rows)}\n\n{libraries}."


if __name__ == "__main__":
    sections = {"envs": time_envs, "mappo": time_mappo}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=sections)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    write_section("performance.md", options.section, sections[options.section](), options.write)
