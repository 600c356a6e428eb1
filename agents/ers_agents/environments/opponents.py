"""Seat assignment: parses the learner seats and loads the opponents.

`pools` (as in `load_pools`) has one `PolicyWeights` per seat, from which the seat's policy is
sampled at each deal. `policy_pool` is the list of distinct policies of all seats, without weights.
"""

import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ers_agents.policies.assignment.compilation import build_descriptors
from ers_agents.policies.loading.registry import PolicyLike, load
from ers_agents.policies.policy import Policy
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import MAX_SEATS
from ers_env.errors import InputError, validate_integer
from ers_env.rules import Rules
from ers_env.utils.settings import is_sequence, normalize_name

type PolicyWeightsLike = PolicyLike | Mapping[Any, float]
type Opponents = PolicyWeightsLike | Sequence[PolicyWeightsLike]
type PolicyWeights = dict[Policy, float]
type Learners = Literal["all"] | Sequence[int]


def parse_learner_seats(learners: Learners, rules_mix: Sequence[Rules]) -> list[int]:
    seat_counts = [rules.seats for rules in rules_mix]
    if isinstance(learners, str) and normalize_name(learners) == "all":
        return list(range(max(seat_counts)))
    if not ((is_sequence(learners) or isinstance(learners, np.ndarray)) and len(learners)):
        raise InputError(
            f"learners must be 'all' or a list of seats, such as [0, 1], got {learners!r}"
        )
    seat_indices = [
        validate_integer("learner seat", seat_index, 0, max(seat_counts) - 1)
        for seat_index in learners
    ]
    if seat_indices != sorted(set(seat_indices)):
        raise InputError(f"learners must be unique and in ascending order, got {seat_indices}")
    if seat_indices[0] >= min(seat_counts):
        raise InputError(
            f"learners must include a seat of the smallest table ({min(seat_counts)} seats), "
            f"got {seat_indices}"
        )
    return seat_indices


def load_pools(opponents: Opponents, num_seats: int) -> list[PolicyWeights]:
    """Return the loaded candidate policies and their weights for each of `num_seats` seats."""
    if not is_sequence(opponents):
        return [_load_policy_weights(opponents)] * num_seats  # type: ignore[arg-type]
    if len(opponents) != num_seats:
        raise InputError(
            f"opponents must have one item for each of {num_seats} seats, got {len(opponents)}; "
            "to sample from a pool, pass weights, as in {'reflex': 2, 'odds': 1}"
        )
    return [_load_policy_weights(seat_opponents) for seat_opponents in opponents]


def _load_policy_weights(seat_opponents: PolicyWeightsLike) -> PolicyWeights:
    if not isinstance(seat_opponents, Mapping):
        return {load(seat_opponents): 1.0}
    for policy_like, weight in seat_opponents.items():
        if not (isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf):
            raise InputError(
                f"weight of {policy_like} must be a finite number >= 0, got {weight!r}"
            )
    if not any(seat_opponents.values()):
        raise InputError(
            f"opponents must have at least one weight > 0, got {list(seat_opponents.values())}"
        )
    return {load(policy_like): float(weight) for policy_like, weight in seat_opponents.items()}


def describe_pools(weights_per_seat: Sequence[PolicyWeights]) -> str:
    """Return a label: `odds` (all seats), `odds, reflex` (per seat), `odds | reflex` (sampled)."""
    seat_labels = [
        " | ".join(policy.name for policy in policy_weights) for policy_weights in weights_per_seat
    ]
    return seat_labels[0] if len(set(seat_labels)) == 1 else ", ".join(seat_labels)


def add_to_policy_pool(
    policy_pool: list[Policy], weights_by_seat: Mapping[int, PolicyWeights]
) -> Array:
    """Append the new policies in `weights_by_seat` to `policy_pool` in place.

    Return a descriptor for each policy in `policy_pool`, with its cumulative sampling probability
    for each seat. The keys of `weights_by_seat` are seat indices.
    """
    policy_pool[:] = dict.fromkeys(itertools.chain(policy_pool, *weights_by_seat.values()))
    descriptors, weight_matrix = (
        build_descriptors(policy_pool),
        np.zeros((len(policy_pool), MAX_SEATS)),
    )
    for policy_index, policy in enumerate(policy_pool):
        for seat_index, policy_weights in weights_by_seat.items():
            weight_matrix[policy_index, seat_index] = policy_weights.get(policy, 0)
    cumulative_weights = weight_matrix.cumsum(axis=0)
    seat_totals = cumulative_weights[-1:]
    descriptors["cumulative_probability"] = np.divide(
        cumulative_weights, seat_totals, np.ones_like(cumulative_weights), where=seat_totals > 0
    )
    return descriptors
