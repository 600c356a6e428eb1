"""Factories for the batched environments. Optional dependencies are imported on first use."""

from typing import TYPE_CHECKING, Unpack

from ers_agents.environments.multi_agent import ErsMultiAgentEnv
from ers_agents.environments.opponents import Learners, Opponents
from ers_env.batch.config import EnvKeywords
from ers_env.errors import InputError, require_extra
from ers_env.rules import MixLike

if TYPE_CHECKING:
    from ers_agents.environments.sb3 import ErsVecEnv
    from ers_agents.environments.torchrl_env import ErsTorchRlEnv

make_multi_agent_env = ErsMultiAgentEnv


def make_sb3_env(
    num_envs: int = 1,
    rules: MixLike = "standard",
    *,
    learners: Learners = (0,),
    opponents: Opponents | None = None,
    seed: int | None = None,
    all_infos: bool = False,
    render_mode: str | None = None,
    **options: Unpack[EnvKeywords],
) -> "ErsVecEnv":
    """Make a Stable-Baselines3 `VecEnv`. Requires the `train` extra.

    Args:
        num_envs: Number of tables.
        learners: The seats that the caller acts for, in ascending order, or `"all"`.
        opponents: The policies for the other seats; `reflex` by default.
        seed: Random seed for the deals.
        all_infos: Populate every row's info on every step, which is slow. By default only the rows
            of finished games have an info.
        render_mode: `"ansi"` for text, `"rgb_array"` for an image, or `"human"` for a window.

    Returns:
        A `VecEnv` with a row for each learner of each table.
    """
    require_extra("train", "stable_baselines3")
    from ers_agents.environments.sb3 import ErsVecEnv

    return ErsVecEnv(num_envs, rules, learners, opponents, seed, all_infos, render_mode, **options)


def make_torchrl_env(
    num_envs: int = 1,
    rules: MixLike = "standard",
    *,
    learners: Learners = "all",
    opponents: Opponents | None = None,
    seed: int | None = None,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    **options: Unpack[EnvKeywords],
) -> "ErsTorchRlEnv":
    """Make a batched TorchRL environment. Requires the `torchrl` extra.

    Args:
        num_envs: Number of tables.
        learners: The seats that the caller acts for, in ascending order, or `"all"`.
        opponents: The policies for any other seats; `reflex` by default.
        seed: Random seed for the deals.
        max_episode_steps: Tick limit per game; applies if lower than the rules' `max_cycles`.
        render_mode: `"ansi"` for text, `"rgb_array"` for an image, or `"human"` for a window.

    Returns:
        An `EnvBase` batched over tables, with the learners in one group, `agents`.
    """
    require_extra("torchrl", "torchrl")
    if "autoreset_mode" in options:
        raise InputError("autoreset_mode must be omitted: TorchRL resets finished tables itself")
    from ers_agents.environments.torchrl_env import ErsTorchRlEnv

    env = ErsMultiAgentEnv(
        num_envs,
        rules,
        learners,
        opponents=opponents,
        autoreset_mode="disabled",
        max_episode_steps=max_episode_steps,
        render_mode=render_mode,
        **options,
    )
    return ErsTorchRlEnv(env, seed)
