"""Weight transfer between a model and a policy file."""

from typing import Any

import torch

from ers_agents.policies.networks.architecture import Architecture
from ers_agents.policies.networks.backbone import restore_tensor, to_storable
from ers_agents.policies.networks.inference import Weights
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_train.algorithms.dqn import ErsDQN


def export_policy(model: Any, architecture: Architecture) -> NetworkPolicy:
    """Return a frozen copy of the actor, in the policy file's layout."""
    weights = model.policy.get_actor_weights().items()
    arrays = {name: to_storable(weight).numpy() for name, weight in weights}
    return NetworkPolicy(architecture, arrays)


def load_actor_weights(model: Any, weights: Weights) -> None:
    """Overwrite the actor with the weights of a policy of the same shape."""
    with torch.no_grad():
        for name, weight in model.policy.get_actor_weights().items():
            weight.copy_(restore_tensor(torch.tensor(weights[name]), weight))
    if isinstance(model, ErsDQN):
        model.q_net_target.load_state_dict(model.q_net.state_dict())
