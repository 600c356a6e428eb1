"""Multi-agent PPO in plain torch. Every seat learns `standard` from self-play alone.

python examples/multi_agent_ppo.py [--independent] [--players 4]
"""

import argparse

import torch
from torch import nn

import ers_agents

parser = argparse.ArgumentParser()
parser.add_argument("--independent", action="store_true", help="train a separate network per seat")
parser.add_argument("--players", type=int, default=2)
parser.add_argument("--updates", type=int, default=250)
parser.add_argument("--num-envs", type=int, default=1024)
args = parser.parse_args()
NUM_ENVS, NUM_STEPS, NUM_MINIBATCHES = args.num_envs, 32, 16
GAMMA, GAE_LAMBDA, CLIP, ENT_COEF, REWARD_SCALE = 0.93, 0.7, 0.2, 0.02, 10

torch.manual_seed(0)
torch.set_num_threads(1)
envs = ers_agents.make_multi_agent_env(
    NUM_ENVS,
    players=args.players,
    reward="worth",
    observation={"comparisons": True},
)


def make_network():
    """Return an MLP with two outputs: the slap logit and the value."""
    layers = nn.Linear(envs.observation_spec.size, 128), nn.ReLU(), nn.Linear(128, 2)
    layers[-1].bias.data[0] = -2  # Most slaps are false, so start with a low slap probability.
    return nn.Sequential(*layers)


networks = nn.ModuleList(make_network() for _ in range(args.players if args.independent else 1))
optimizer = torch.optim.Adam(networks.parameters(), 5e-3)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, args.updates)


def run_networks(observations):
    """Map (..., seats, observation_size) to each seat's action distribution and value."""
    chunks = observations.chunk(len(networks), dim=-2)
    outputs = [network(chunk) for network, chunk in zip(networks, chunks, strict=True)]
    logits, values = torch.cat(outputs, -2).unbind(-1)
    return torch.distributions.Bernoulli(logits=logits, validate_args=False), values


@torch.no_grad()
def collect_rollout(observations, alive):
    """Return the samples of one rollout, and the final `observations` and `alive` mask."""
    steps = []
    for _ in range(NUM_STEPS):
        distribution, values = run_networks(observations)
        actions = distribution.sample()
        next_observations, rewards, _, truncated, infos = envs.step(actions.bool())
        next_observations, rewards, truncated, next_alive = map(
            torch.as_tensor, (next_observations, rewards, truncated, infos["alive"])
        )
        continues = next_alive | (truncated & torch.as_tensor(infos["out"] == 0))
        log_probs = distribution.log_prob(actions)
        steps.append((observations, actions, log_probs, alive, values, rewards, continues))
        observations, alive = next_observations, next_alive
    *samples, values, rewards, continues = map(torch.stack, zip(*steps, strict=True))
    next_values = torch.cat([values[1:], run_networks(observations)[1][None]])
    advantages = (REWARD_SCALE * rewards + GAMMA * continues * next_values - values) * samples[-1]
    for step in reversed(range(NUM_STEPS - 1)):
        advantages[step] += GAMMA * GAE_LAMBDA * continues[step] * advantages[step + 1]
    samples += [advantages / advantages.std(), advantages + values]
    return [tensor.flatten(end_dim=1) for tensor in samples], observations, alive


def update_networks(observations, actions, old_log_probs, alive, advantages, returns):
    distribution, values = run_networks(observations)
    ratio = (distribution.log_prob(actions) - old_log_probs).exp()
    surrogate = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
    losses = 0.5 * (values - returns) ** 2 - surrogate - ENT_COEF * distribution.entropy()
    optimizer.zero_grad()
    (losses * alive).mean().backward()  # Mask out eliminated seats.
    optimizer.step()


@torch.no_grad()
def compute_first_seat_actions(observations):
    return networks[0](torch.from_numpy(observations))[:, 0] > 0


policy = ers_agents.ObservationPolicy(compute_first_seat_actions, envs.observation_spec, name="PPO")
print("before:", ers_agents.evaluate(policy, "reflex", 1000, players=args.players))
observations, infos = envs.reset(seed=0)
observations, alive = torch.as_tensor(observations), torch.as_tensor(infos["alive"])
for _ in range(args.updates):
    samples, observations, alive = collect_rollout(observations, alive)
    for batch_indices in torch.randperm(NUM_ENVS * NUM_STEPS).chunk(NUM_MINIBATCHES):
        update_networks(*(tensor[batch_indices] for tensor in samples))
    schedule.step()
print("after:", ers_agents.evaluate(policy, "reflex", players=args.players))
