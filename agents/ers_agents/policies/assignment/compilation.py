"""Converts a policy pool to the records that compiled code reads."""

from collections.abc import Sequence

import numpy as np

from ers_agents.policies.assignment.mlp_seats import MLP_DESCRIPTOR, PackedNetworks
from ers_agents.policies.baselines.descriptor import COMPILED_MLP, IN_PYTHON, POLICY_DESCRIPTOR
from ers_agents.policies.baselines.policy import Baseline
from ers_agents.policies.networks.packing import concatenate_aligned
from ers_agents.policies.policy import Policy, is_belief_state_needed
from ers_agents.policies.traits import get_traits
from ers_env.engine.jit.fields import Array


def build_descriptors(policy_pool: Sequence[Policy]) -> Array:
    descriptors = np.zeros(len(policy_pool), POLICY_DESCRIPTOR)
    for policy_index, policy in enumerate(policy_pool):
        descriptors["kind"][policy_index] = COMPILED_MLP if get_traits(policy).packed else IN_PYTHON
        descriptors["uses_beliefs"][policy_index] = is_belief_state_needed(policy)
        if isinstance(policy, Baseline):
            descriptors[policy_index : policy_index + 1] = policy.descriptor
    return descriptors


def pack_networks(policy_pool: Sequence[Policy]) -> PackedNetworks:
    """Pack the compiled MLPs of `policy_pool`. `weights` is empty if there are none."""
    descriptors, weights = np.zeros(len(policy_pool), MLP_DESCRIPTOR), [np.zeros(0, np.float32)]
    for policy_index, policy in enumerate(policy_pool):
        if (packed_mlp := get_traits(policy).packed) and policy.spec:
            descriptors["shape"][policy_index] = packed_mlp.shape[0]
            descriptors["layout"][policy_index] = policy.spec.layout[0]
            descriptors["shape"]["offset"][policy_index] = sum(map(len, weights))
            weights.append(packed_mlp.weights)
    return PackedNetworks(
        descriptors,
        concatenate_aligned(weights),
        bool(descriptors["layout"]["gains"].any()) or None,
    )
