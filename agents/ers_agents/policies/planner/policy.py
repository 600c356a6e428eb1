"""The planner: a policy that searches ahead in forks of its game."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ers_agents.policies.assignment.compilation import build_descriptors, pack_networks
from ers_agents.policies.assignment.kernels import PolicyRecords
from ers_agents.policies.assignment.records import POLICY_ASSIGNMENT
from ers_agents.policies.planner.search import MIN_FORKS, SearchConfig, plan_actions
from ers_agents.policies.policy import Policy
from ers_agents.policies.traits import get_traits
from ers_env.batch.forks import Positions
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import MAX_SEATS
from ers_env.errors import InputError
from ers_env.utils.settings import Integer, Number, Settings

PLANNER = "planner"


class PlannerOptions(Settings):
    policy: str = "zoo/master"  # Gives the default action, and plays the planner's rollouts.
    against: str | None = None  # Plays the rivals in rollouts; defaults to `policy`.
    cards: Annotated[Integer, Field(ge=1, le=1000)] = 40  # The maximum rollout horizon.
    forks: Annotated[Integer, Field(ge=MIN_FORKS, le=100_000)] = 256  # The maximum per decision.
    # The gain, in standard errors, required to override the default action.
    margin: Annotated[Number, Field(ge=0, le=100)] = 0.5


class Planner(Policy):
    """Chooses actions by rollouts. It receives only forks, so it cannot read the true state."""

    uses_forks = True
    memory_size = 1  # Bit mask of the rivals expected to have risk slapped the next card.

    def __init__(self, options: PlannerOptions, policy: Policy, against: Policy) -> None:
        self.options, self.players = options, (policy, against)
        for player in self.players:
            if not get_traits(player).is_compiled:
                raise InputError(
                    f"{PLANNER}: {player.name} cannot play in rollouts; expected a baseline or "
                    "a greedy MLP with at most 4 layers of 512 units"
                )
        self._descriptors, self._networks = (
            build_descriptors(self.players),
            pack_networks(self.players),
        )
        # Searching against an opponent counts as training against it.
        if provenance := policy.provenance:
            opponents = tuple(dict.fromkeys([*(provenance.opponents or ()), against.name]))
            self.provenance = provenance._replace(opponents=provenance.opponents and opponents)

    def act(self, views: Array, memory: Array, positions: Positions) -> Array:  # type: ignore[override]
        if not len(views) == memory.size == len(positions):  # Kernels have no bounds checks.
            raise InputError(
                f"{self.name}: memory and positions must have one entry per view ({len(views)}), "
                f"got {memory.size} and {len(positions)}"
            )
        options, assignments = self.options, np.zeros(1, POLICY_ASSIGNMENT)
        policy_records = PolicyRecords(assignments, self._descriptors, self._networks)
        search = SearchConfig(policy_records, options.cards, options.forks, float(options.margin))
        forks, seat_ids = positions.forks, positions.tables * MAX_SEATS + positions.seats
        risk_slap_masks, slaps = memory.ravel().astype(np.int64), np.empty(len(views), np.bool_)
        plan_actions(
            search,
            forks.games,
            forks.buffers.belief_states,
            forks.config.rule_rows,
            seat_ids,
            risk_slap_masks,
            slaps,
        )
        memory[:] = risk_slap_masks[:, None]
        return slaps

    def serialize_identity(self) -> bytes:
        settings = self.options.model_dump_json(exclude={"policy", "against"}).encode()
        return b"\0".join(
            [
                settings,
                *(player.serialize_identity() or b"" for player in self.players),
            ]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Repack the weights on unpickling, since a copy would not be cache-line aligned."""
        return Planner, (self.options, *self.players), {"name": self.name}
