"""MAPPO in TorchRL: an actor shared by all seats, a centralized critic, and self-play only."""

import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.modules import ProbabilisticActor
from torchrl.objectives import ClipPPOLoss, ValueEstimators

import ers_agents

NUM_TABLES, NUM_STEPS, NUM_UPDATES, NUM_MINIBATCHES, REWARD_SCALE = 1024, 32, 120, 16, 10

torch.manual_seed(0)
torch.set_num_threads(1)
torch.distributions.Distribution.set_default_validate_args(False)
env = ers_agents.make_torchrl_env(
    NUM_TABLES, reward="worth", observation={"comparisons": True}, seed=0
)
num_seats, observation_size = len(env.group_map["agents"]), env.layout.size

actor_network = nn.Sequential(nn.Linear(observation_size, 64), nn.ReLU(), nn.Linear(64, 2))
actor_network[-1].bias.data[1] = -2  # Most slaps are false, so start with a low slap probability.
actor = ProbabilisticActor(
    TensorDictModule(actor_network, [("agents", "observation")], [("agents", "logits")]),
    in_keys=[("agents", "logits")],
    out_keys=[env.action_key],
    distribution_class=torch.distributions.Categorical,
    return_log_prob=True,
)
value_network = nn.Sequential(
    nn.Linear(num_seats * observation_size, 64),
    nn.ReLU(),
    nn.Linear(64, num_seats),
    nn.Unflatten(-1, (num_seats, 1)),
)
critic = TensorDictModule(value_network, ["state"], [("agents", "value")])

loss = ClipPPOLoss(
    actor,
    critic,
    entropy_coeff=0.02,
    normalize_advantage=True,
    normalize_advantage_exclude_dims=[-2],
)
names = "action", "reward", "value", "done", "terminated"
loss.set_keys(**{name: ("agents", name) for name in names})
loss.loss_mask_key = ("agents", "mask")  # Mask out eliminated seats.
loss.make_value_estimator(ValueEstimators.GAE, gamma=0.93, lmbda=0.7)
optimizer = torch.optim.Adam(loss.parameters(), 5e-3)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, NUM_UPDATES)

policy = ers_agents.ObservationPolicy(
    lambda observations: actor_network(torch.from_numpy(observations)).argmax(-1),
    env.layout,
    name="MAPPO",
)
print("before:", ers_agents.evaluate(policy, "reflex", 1000))
tensordict = env.reset()
for _ in range(NUM_UPDATES):
    with torch.no_grad():
        steps = []
        for _ in range(NUM_STEPS):
            transition, tensordict = env.step_and_maybe_reset(actor(tensordict))
            steps.append(transition)
        batch = torch.stack(steps, dim=1)
        next_agents = batch["next", "agents"]
        next_agents["reward"] *= REWARD_SCALE
        eliminated = ~next_agents["mask"].unsqueeze(-1) & ~next_agents["truncated"]
        next_agents["terminated"] |= eliminated  # The seat's episode ends before the game does.
        next_agents["done"] |= eliminated
        loss.value_estimator(batch, params=loss.critic_network_params)
    samples = batch.exclude("next").reshape(-1)
    for batch_indices in torch.randperm(len(samples)).chunk(NUM_MINIBATCHES):
        losses = loss(samples[batch_indices])
        optimizer.zero_grad()
        (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
        optimizer.step()
    schedule.step()
print("after:", ers_agents.evaluate(policy, "reflex"))
