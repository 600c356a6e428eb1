"""Pgx, jitted and vmapped with auto-reset as in its docs. Actions are sampled from the mask."""

import jax
import pgx
from pgx.experimental import auto_reset


def make_pgx_case(name, num_envs=4096):
    env = pgx.make(name)
    state = jax.jit(jax.vmap(env.init))(jax.random.split(jax.random.key(0), num_envs))
    keys = list(jax.random.split(jax.random.key(1), (64, num_envs)))
    action_noise = list(
        jax.random.bernoulli(jax.random.key(2), shape=(64, num_envs, env.num_actions))
    )

    @jax.jit
    def step_envs(state, noise, keys):
        action = (state.legal_action_mask * (1 + noise)).argmax(axis=1)
        return jax.vmap(auto_reset(env.step, env.init))(state, action, keys)

    def run_case():
        nonlocal state
        for noise, key in zip(action_noise, keys, strict=True):
            state = step_envs(state, noise, key)
        state.observation.block_until_ready()
        return len(keys) * num_envs

    return run_case
