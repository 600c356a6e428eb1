"""One timing loop per interface, shared by ers-env and its peers.

Actions are uniform random bits, sampled in advance. Timings include observations and resets.
"""

import itertools

import numpy as np

import ers_agents

_STEPS_PER_CALL = 500  # For unbatched environments.


def sample_actions(*shape):
    return np.random.default_rng(0).integers(2, size=shape)


def make_batch_case(envs, shape=None):
    """`envs` is a Gymnasium vector env, an SB3 VecEnv or, if `shape` is passed, `Tables`."""
    num_envs = shape[0] if shape else envs.num_envs
    actions = itertools.cycle(
        sample_actions(min(4099, 1 + 2**21 // num_envs), *(shape or [num_envs]))
    )
    envs.reset()

    def run_case():
        for _ in range(20):
            envs.step(next(actions))
        return 20 * num_envs

    return run_case


def make_single_case(env):
    actions = itertools.cycle(sample_actions(4099).tolist())
    env.reset()

    def run_case():
        for action in itertools.islice(actions, _STEPS_PER_CALL):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return _STEPS_PER_CALL

    return run_case


def make_parallel_case(env):
    names = env.possible_agents
    action_rows = sample_actions(4099, len(names)).tolist()
    actions = itertools.cycle([dict(zip(names, row, strict=True)) for row in action_rows])
    env.reset()

    def run_case():
        for action in itertools.islice(actions, _STEPS_PER_CALL):
            env.step(action)
            if not env.agents:
                env.reset()
        return _STEPS_PER_CALL

    return run_case


def make_aec_case(env, turns_per_step=1):
    """In ers-env one step is a tick, so `turns_per_step` is the number of seats."""
    actions = itertools.cycle(sample_actions(4099).tolist())

    def run_case():
        turn_count = 0
        env.reset()
        for _ in env.agent_iter():
            observation, _, terminated, truncated, _ = env.last()
            if terminated or truncated:
                env.step(None)
                continue
            action, turn_count = next(actions), turn_count + 1
            if type(observation) is dict:
                action = observation["action_mask"].nonzero()[0][-action]
            env.step(action)
        return turn_count / turns_per_step

    return run_case


def make_evaluator_case(policy, opponent, num_games, **rules):
    policy, seeds = ers_agents.load(policy), itertools.count()

    def run_case():
        result = ers_agents.evaluate(policy, opponent, num_games, seed=next(seeds), **rules)
        return result.mean_ticks * result.games

    return run_case
