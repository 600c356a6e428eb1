"""The record that maps each seat of a table to a policy."""

from typing import Annotated, Protocol

import numpy as np

from ers_env.engine.jit.compiler import inline_function
from ers_env.engine.jit.fields import Int16, Ints, make_dtype
from ers_env.engine.records import MAX_SEATS


class PolicyAssignment(Protocol):
    """The policies of one table. In each mask, bit i refers to seat i."""

    lineup: Annotated[Ints, np.uint16, MAX_SEATS]  # The pool index of each seat's policy.
    reflex_seat_mask: Int16  # Seats that slap every slappable pile on a show tick.
    flip_seat_mask: Int16  # Seats whose baseline strategy runs on flip ticks.
    show_seat_mask: Int16  # Seats whose baseline strategy runs on show ticks.
    python_seat_mask: Int16  # Seats whose policies are called from Python between ticks.
    mlp_seat_mask: Int16  # Seats that use a compiled MLP.
    action_mask: Int16  # Python and MLP seats that slap on the next tick.
    pinned_seat_mask: Int16  # Seats that keep their `lineup` entry at a deal, without sampling.


POLICY_ASSIGNMENT = make_dtype(PolicyAssignment)


@inline_function
def store_action(assignment: PolicyAssignment, seat_index: int, slaps: bool) -> None:
    assignment.action_mask = (assignment.action_mask & ~(1 << seat_index)) | (slaps << seat_index)
