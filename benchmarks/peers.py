"""Other card-game environments. `make bench` installs them."""

import random

import loops
import pettingzoo
import pyspiel
import rlcard
from pgx_peer import make_pgx_case

LIBRARIES = ("pgx", "jax", "open_spiel", "rlcard")


def make_open_spiel_case(name):
    game = pyspiel.load_game(name)

    def run_case():
        step_count, state = 0, game.new_initial_state()
        while not state.is_terminal():
            if not state.is_chance_node():
                state.observation_tensor()
                step_count += 1
            state.apply_action(random.choice(state.legal_actions()))
        return step_count

    return run_case


def make_rlcard_case(name):
    env = rlcard.make(name)

    def run_case():
        step_count, (state, _) = 0, env.reset()
        while not env.is_over():
            state, _ = env.step(random.choice(list(state["legal_actions"])))
            step_count += 1
        return step_count

    return run_case


def make_cases():
    return {
        "Pgx Kuhn poker": make_pgx_case("kuhn_poker"),
        "Pgx Leduc": make_pgx_case("leduc_holdem"),
        "OpenSpiel Leduc": make_open_spiel_case("leduc_poker"),
        "RLCard Leduc": make_rlcard_case("leduc-holdem"),
        "PettingZoo rock-paper-scissors": loops.make_parallel_case(
            pettingzoo.make("parallel", "classic/rps-v2")
        ),
        "PettingZoo Leduc": loops.make_aec_case(pettingzoo.make("aec", "classic/leduc_holdem-v4")),
    }
