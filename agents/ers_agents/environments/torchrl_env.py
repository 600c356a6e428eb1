"""The multi-agent environment as a batched TorchRL environment, with one group, `agents`."""

from importlib.metadata import version
from typing import Any, override

import numpy as np
import torch
from packaging.version import Version
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase, step_mdp

from ers_agents.environments.multi_agent import ErsMultiAgentEnv
from ers_env.adapters.base import BatchAdapter
from ers_env.engine.stepping.step import Step
from ers_env.errors import InputError

GROUP = "agents"
_DONE_KEYS = ("done", "terminated", "truncated")
_HAS_STEP_COUNTER_BUG = Version(version("torchrl")) < Version("0.12")  # BenchMARL installs 0.11.


class ErsTorchRlEnv(BatchAdapter, EnvBase):  # type: ignore[misc]
    """Wraps a multi-agent env with autoreset disabled. The batch dimension is the table.

    The group has `observation`, `mask`, `action` and `reward`, and the root has `state`. Both have
    the same done flags: an eliminated learner stays in the group, with `mask` set to false.
    """

    def __init__(self, env: ErsMultiAgentEnv, seed: int | None) -> None:
        super().__init__(device="cpu", batch_size=[env.num_envs])
        self.multi_agent_env, self.tables, self.renderer = env, env.tables, env.renderer
        self.layout = env.observation_spec  # TorchRL reserves the name `observation_spec`.
        self.group_map = {GROUP: [f"player_{seat_index}" for seat_index in env.learners]}
        self._init_specs()
        self._set_seed(seed)

    def _init_specs(self) -> None:
        (num_tables, _), group_shape, observation_size = (
            self.tables.shape,
            self.tables.shape,
            self.layout.size,
        )

        def make_group_spec(specs: dict[str, Any], **root_specs: Any) -> Composite:
            group = Composite(specs, shape=group_shape)
            return Composite({GROUP: group, **root_specs}, shape=[num_tables]).to(self.device)

        def make_done_specs(*batch_shape: int) -> dict[str, Any]:
            return {
                name: Categorical(2, (*batch_shape, 1), dtype=torch.bool) for name in _DONE_KEYS
            }

        self.observation_spec = make_group_spec(
            {
                "observation": _make_unit_interval_spec(*group_shape, observation_size),
                "mask": Categorical(2, group_shape, dtype=torch.bool),
            },
            state=_make_unit_interval_spec(num_tables, self.tables.seats * observation_size),
        )
        self.action_spec = make_group_spec({"action": Categorical(2, group_shape)})
        self.reward_spec = make_group_spec(
            {"reward": Unbounded((*group_shape, 1), dtype=torch.float32)}
        )
        self.done_spec = make_group_spec(
            make_done_specs(*group_shape), **make_done_specs(num_tables)
        )

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self.tables.set_seed(seed)

    def _reset(self, tensordict: TensorDictBase | None = None, **options: Any) -> TensorDictBase:
        reset_mask = None if tensordict is None else tensordict.get("_reset", None)
        if reset_mask is not None:
            reset_mask = reset_mask.flatten().numpy(force=True)
        self._flat_step = self.tables.reset_rows(None, options, reset_mask)
        return self._to_tensordict(self._flat_step)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        if _HAS_STEP_COUNTER_BUG and "step_count" in tensordict:
            raise InputError(
                "before TorchRL 0.12, StepCounter does not end a group's episodes: upgrade "
                "TorchRL, or pass max_episode_steps to make_torchrl_env instead"
            )
        self._post_step_mdp_hooks(tensordict)
        step_mask = tensordict.get("_step", None)
        if (
            step_mask is not None
            and not (step_mask.flatten().cpu() | torch.as_tensor(self.tables.finished())).all()
        ):
            raise InputError("_step may exclude only finished tables: all others step together")
        actions = tensordict.get((GROUP, "action"))
        slaps = self.tables.validate_slaps(actions.cpu() if torch.is_tensor(actions) else actions)
        self._flat_step = flat_step = self.tables.allocate_outputs()
        self.tables.advance_unchecked(slaps, flat_step)
        return self._to_tensordict(flat_step, reward=torch.as_tensor(flat_step.rewards))

    @override
    def _post_step_mdp_hooks(self, *tensordicts: TensorDictBase) -> tuple[TensorDictBase, ...]:
        """Remove the group's `_neg_step`: TorchRL sets it in each group but clears only the root's.

        `_neg_step` marks the ended rows. Under a transform, the `_step` method receives a copy of
        the tensordict; only this hook receives the original.
        """
        for tensordict in tensordicts:
            tensordict.pop((GROUP, "_neg_step"), None)
        return tensordicts

    def step_and_maybe_reset(
        self, tensordict: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase]:
        """Step, then reset the ended tables. TorchRL's version encodes each observation twice."""
        stepped_tensordict = self.step(tensordict.to(self.device))
        terminated, truncated = np.zeros((2, self.tables.rows), np.bool_)
        flat_step = self.tables.reset_ended_tables(self._flat_step)._replace(
            terminated=terminated, truncated=truncated
        )
        next_tensordict = step_mdp(
            stepped_tensordict,
            reward_keys=self.reward_keys,
            done_keys=self.done_keys,
            action_keys=self.action_keys,
        )
        return stepped_tensordict, next_tensordict.update(self._to_tensordict(flat_step))

    def _to_tensordict(self, flat_step: Step, **columns: torch.Tensor) -> TensorDictBase:
        tables, (num_tables, num_learners) = self.tables, self.tables.shape
        terminated = torch.as_tensor(flat_step.terminated)
        truncated = torch.as_tensor(flat_step.truncated)
        columns |= zip(_DONE_KEYS, (terminated | truncated, terminated, truncated), strict=True)
        group_tensors = {
            name: column.view(num_tables, num_learners, 1) for name, column in columns.items()
        }
        observations = torch.as_tensor(flat_step.observations).view(num_tables, num_learners, -1)
        group_tensors["observation"] = observations
        group_tensors["mask"] = torch.as_tensor(tables.alive())
        root_done_flags = {name: group_tensors[name][:, 0].clone() for name in _DONE_KEYS}
        observes_all_seats = num_learners == tables.seats
        state = (
            observations.view(num_tables, -1).clone()
            if observes_all_seats
            else torch.as_tensor(tables.state())
        )
        group_tensordict = TensorDict(group_tensors, tables.shape, self.device)
        return TensorDict(
            {GROUP: group_tensordict, "state": state, **root_done_flags},
            self.batch_size,
            self.device,
        )

    def render(self) -> Any:
        return self.multi_agent_env.render()

    def close(self, **options: Any) -> None:
        super().close()
        EnvBase.close(self, **options)


def _make_unit_interval_spec(*shape: int) -> Bounded:
    """Create a spec bounded to [0, 1]. The bounds are broadcast, so they use no memory."""
    return Bounded(0, 1, shape[-1:], dtype=torch.float32).expand(shape)
