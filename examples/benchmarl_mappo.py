"""BenchMARL's MAPPO on the batched TorchRL environment, through a task class."""

import tempfile
from typing import override

import torch
from benchmarl.algorithms import MappoConfig
from benchmarl.environments import TaskClass
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.models import MlpConfig
from tensordict import TensorDict
from torchrl.data import Composite
from torchrl.envs import RewardScaling

import ers_agents


class ErsTask(TaskClass):
    """`config` holds the keyword arguments of `make_torchrl_env`."""

    @override
    def get_env_fun(self, num_envs, continuous_actions, seed, device):
        return lambda: ers_agents.make_torchrl_env(num_envs, seed=seed, **self.config)

    @override
    def get_env_transforms(self, env):
        return [RewardScaling(0, 30, in_keys=env.reward_keys)]

    @override
    def observation_spec(self, env):
        specs = env.full_observation_spec_unbatched.clone()
        del specs["state"], specs["agents", "mask"]
        return specs

    @override
    def state_spec(self, env):
        return Composite(state=env.full_observation_spec_unbatched["state"].clone())

    @override
    def action_spec(self, env):
        return env.full_action_spec_unbatched

    @override
    def group_map(self, env):
        return env.group_map

    @override
    def max_steps(self, env):
        return 1000  # The episode limit of BenchMARL's evaluations.

    @override
    def supports_discrete_actions(self):
        return True

    @override
    def supports_continuous_actions(self):
        return False

    @override
    def has_render(self, env):
        return False

    @override
    def info_spec(self, env):
        return None

    @override
    def action_mask_spec(self, env):
        return None

    @staticmethod
    @override
    def env_name():
        return "ers"


def make_experiment(task, output_directory, num_tables=1024, num_steps=32, num_iterations=60):
    config = ExperimentConfig.get_from_yaml()
    config.loggers, config.create_json, config.evaluation = [], False, False  # No network logging.
    config.save_folder = output_directory
    config.max_n_frames, config.max_n_iters = None, num_iterations
    config.on_policy_n_envs_per_worker = num_tables
    config.on_policy_collected_frames_per_batch = num_tables * num_steps
    config.on_policy_minibatch_size, config.on_policy_n_minibatch_iters = 2048, 1
    config.gamma, config.lr = 0.9, 3e-3
    mappo = MappoConfig.get_from_yaml()
    mappo.lmbda, mappo.entropy_coef = 0.7, 0.005
    model = MlpConfig(num_cells=[64], layer_class=torch.nn.Linear, activation_class=torch.nn.ReLU)
    return Experiment(task, mappo, model, seed=0, config=config)


def make_policy(experiment):
    def act(observations):
        inputs = torch.from_numpy(observations)[:, None].expand(-1, 2, -1)  # Seats share weights.
        agents = TensorDict({"observation": inputs}, inputs.shape[:-1])
        with torch.no_grad():
            outputs = experiment.policy(TensorDict({"agents": agents}, len(inputs)))
        return outputs["agents", "logits"][:, 0].argmax(-1)

    return ers_agents.ObservationPolicy(act, experiment.test_env.layout, name="MAPPO")


TASK = ErsTask("standard", {"reward": "worth", "observation": {"comparisons": True}})

if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as output_directory:
        experiment = make_experiment(TASK, output_directory)
        policy = make_policy(experiment)
        print("before:", ers_agents.evaluate(policy, "reflex", 1000))
        experiment.run()
        print("after:", ers_agents.evaluate(policy, "reflex"))
