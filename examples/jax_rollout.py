"""A rollout under `jax.jit` and `lax.scan`. The games stay in NumPy, behind an ordered callback.

JAX cannot `vmap` such a callback, and does not need to: the environment is already batched.
"""

import jax
import jax.numpy as jnp
from jax.experimental import io_callback

import ers_agents

NUM_TABLES, NUM_SEATS, NUM_STEPS = 1024, 4, 500

envs = ers_agents.make_multi_agent_env(NUM_TABLES, players=NUM_SEATS, observation={"hints": True})
spec = envs.observation_spec
OUTPUT_SHAPES = (
    jax.ShapeDtypeStruct((NUM_TABLES, NUM_SEATS, spec.size), jnp.float32),  # Observations.
    jax.ShapeDtypeStruct((NUM_TABLES, NUM_SEATS), jnp.float32),  # Rewards.
    jax.ShapeDtypeStruct((NUM_TABLES, NUM_SEATS), jnp.bool_),  # Loss mask.
)


def step_games(actions):
    observations, rewards, _, _, infos = envs.step(actions)
    return observations, rewards, infos["alive"]


@jax.jit
def collect_rollout(weights, observations, key):
    def run_tick(observations, key):
        logits = jnp.einsum("tsn,sn->ts", observations, weights) - 8
        actions = jax.random.bernoulli(key, jax.nn.sigmoid(logits))
        observations, rewards, alive = io_callback(step_games, OUTPUT_SHAPES, actions, ordered=True)
        return observations, (rewards, alive)

    return jax.lax.scan(run_tick, observations, jax.random.split(key, NUM_STEPS))


# A linear policy for each seat. Only seat 0 uses the hint that the pile is slappable.
weights = jnp.zeros((NUM_SEATS, spec.size)).at[0, spec.slices["hints"].start].set(16)
observations, _ = envs.reset(seed=0)
observations, (rewards, alive) = collect_rollout(weights, observations, jax.random.key(0))
print("reward per seat:", rewards.sum(axis=0).mean(axis=0).round(2))
print("fraction of steps alive:", alive.mean(axis=(0, 1)).round(2))
