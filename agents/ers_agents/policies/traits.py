"""A policy's inputs and execution mode, derived from its type and not from its declarations."""

from typing import NamedTuple

from ers_agents.policies.baselines.policy import Baseline
from ers_agents.policies.networks.mlp_kernel import PackedMlp
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.policy import ObservationPolicy, Policy
from ers_agents.policies.user_policy import UserPolicy
from ers_env.observation import ObservationSpec, PrivilegedFeatures

# Compared by name, since importing the class requires torch.
_SB3_POLICY_CLASS_NAME = "ers_agents.policies.sb3_policy.Sb3Policy"
# Ordered by how much of the belief state each one exposes.
_BELIEF_FEATURES = (*PrivilegedFeatures._fields, "forks")


class Traits(NamedTuple):
    # Extra inputs: "views", "hints", and the names in `_BELIEF_FEATURES`.
    privileged_features: tuple[str, ...]
    is_baseline: bool
    packed: PackedMlp | None  # The weights, if the policy is an MLP that compiled code can run.
    has_user_code: bool

    @property
    def is_compiled(self) -> bool:
        """Whether the policy runs in compiled code, and therefore without the GIL."""
        return self.is_baseline or self.packed is not None

    def has_no_more_information_than(self, other: Traits) -> bool:
        """Return whether this policy has at most the hidden-card information of `other`."""
        return self._information_level <= other._information_level

    @property
    def _information_level(self) -> int:
        return max(
            (
                level
                for level, feature in enumerate(_BELIEF_FEATURES)
                if feature in self.privileged_features
            ),
            default=-1,
        )


def get_traits(policy: Policy) -> Traits:
    if spec := _get_encoder_spec(policy):
        features = [
            feature for feature in ("hints", *PrivilegedFeatures._fields) if getattr(spec, feature)
        ]
    else:
        features = [
            "views",
            *(
                feature
                for feature in PrivilegedFeatures._fields
                if getattr(policy, f"uses_{feature}")
            ),
        ]
    features += ["forks"] * bool(policy.uses_forks)
    if type(policy) is not NetworkPolicy:
        is_baseline = isinstance(policy, Baseline)
        return Traits(tuple(features), is_baseline, None, has_user_code=not is_baseline)
    is_greedy_mlp = policy.architecture.kind == "mlp" and not policy.sample
    packed = policy.network.packed if is_greedy_mlp else None
    return Traits(tuple(features), False, packed, policy.architecture.source is not None)


def _get_encoder_spec(policy: Policy) -> ObservationSpec | None:
    """Return the spec of `policy` if only the built-in encoder reads its views, else None."""
    wrapped_policy = policy.inner if type(policy) is UserPolicy else policy
    # Views pass through the methods of `NetworkPolicy`, so none of them may be patched.
    is_patched = any(
        callable(getattr(NetworkPolicy, name, None)) for name in vars(policy) | vars(wrapped_policy)
    )
    policy_class = type(wrapped_policy)
    is_built_in = (
        policy_class is NetworkPolicy
        or f"{policy_class.__module__}.{policy_class.__name__}" == _SB3_POLICY_CLASS_NAME
    )
    uses_encoder = is_built_in or policy_class.act is ObservationPolicy.act
    return (
        wrapped_policy.spec
        if uses_encoder and not is_patched and type(wrapped_policy.spec) is ObservationSpec
        else None
    )
