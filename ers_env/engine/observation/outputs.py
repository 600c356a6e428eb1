"""A seat's step outputs: its observation and info."""

import numpy as np

from ers_env.engine.belief.state import BeliefState
from ers_env.engine.bit_masks import has_bit
from ers_env.engine.jit.compiler import CompileTimeFlag, device_function, inline_function
from ers_env.engine.jit.fields import Array
from ers_env.engine.observation.beliefs import fill_beliefs
from ers_env.engine.observation.encoder import (
    encode_beliefs,
    encode_default_parts,
    encode_foresight,
    encode_optional_parts,
    write_padding,
)
from ers_env.engine.observation.foresight import fill_foresight
from ers_env.engine.observation.layout import Layout
from ers_env.engine.observation.view import allocate_view, fill_view
from ers_env.engine.records import MICROSECONDS_PER_MS, Game, Info, RuleRow

NO_SLAP = -1
# Indexed by whether the seat slapped: the factor and the offset applied to its landing time.
_TIME_FACTOR, _TIME_OFFSET = np.array([0.0, 1.0]), np.array([NO_SLAP, 0.0])


@inline_function
def write_observation(
    observation: Array, game: Game, rules: RuleRow, belief_state: BeliefState | None,
    foresight: CompileTimeFlag, layout: Layout, seat_index: int,
) -> None:  # fmt: skip
    """Write the complete observation of `seat_index`."""
    view = allocate_view()
    fill_view(view, game, rules, seat_index, False, False)
    encode_default_parts(observation, view, layout)
    if layout.has_optional_parts:
        _write_optional_parts(observation, game, rules, layout, seat_index)
    if belief_state is not None and layout.beliefs:
        _write_beliefs(observation, game, rules, belief_state, layout, seat_index)
    if belief_state is not None and foresight is not None and layout.gains:
        foresight_view = allocate_view()  # Passing `view` would force it out of registers.
        fill_foresight(foresight_view, game, rules, belief_state, seat_index)
        encode_foresight(observation, foresight_view, layout)


# Each function below fills a separate view, so the compiler eliminates the fields it does not read.


@device_function
def _write_optional_parts(
    observation: Array, game: Game, rules: RuleRow, layout: Layout, seat_index: int
) -> None:
    view = allocate_view()
    fill_view(view, game, rules, seat_index, layout.next_rank > 0, False)
    encode_optional_parts(observation, view, layout)


@device_function
def _write_beliefs(
    observation: Array,
    game: Game,
    rules: RuleRow,
    belief_state: BeliefState,
    layout: Layout,
    seat_index: int,
) -> None:
    view = allocate_view()
    fill_view(view, game, rules, seat_index, False, False)
    fill_beliefs(view, game, rules, belief_state, seat_index)
    encode_beliefs(observation, view, layout)


@inline_function
def write_info(info: Info, game: Game, seat_index: int) -> None:
    # Multiplying by a flag avoids a mispredicted branch.
    info.cards = game.stack_sizes[seat_index]
    info.out = not has_bit(seat_index, game.active_mask)
    info.won = game.winner == seat_index
    info.took = game.taken_cards * (game.settled & (game.taker == seat_index))
    has_burned = game.settled & has_bit(seat_index, game.burner_mask)
    info.burned = game.burned_cards[seat_index] * has_burned
    has_slapped = np.uint8(game.settled & has_bit(seat_index, game.slap_mask))
    landing_ms = game.landed_at[seat_index] / MICROSECONDS_PER_MS
    info.slap_ms = landing_ms * _TIME_FACTOR[has_slapped] + _TIME_OFFSET[has_slapped]


@inline_function
def write_absent_seat(info: Info, observation: Array) -> None:
    """Write zeros for an absent seat (`seat_index >= rules.seats`)."""
    write_padding(observation)
    info.cards = info.out = info.won = info.took = info.burned = 0
    info.slap_ms = 0
