"""Encodes a view as a float32 observation. docs/environment.md describes each feature."""

import numpy as np

from ers_env.engine.bit_masks import has_bit, make_bit_mask
from ers_env.engine.cards import (
    ACE,
    LETTERS,
    NO_RANK,
    NO_SUIT,
    NUM_RANKS,
    NUM_SUITS,
    RANK_BITS,
    RANK_MASK,
)
from ers_env.engine.jit.compiler import count_bits, inline_function, to_float_flag
from ers_env.engine.jit.fields import Array
from ers_env.engine.jit.simd import make_flag_writer, make_row_copier
from ers_env.engine.observation.layout import (
    BELIEF,
    DEFAULT_DEPTH,
    HINT,
    SEAT_FEATURE,
    STATE,
    Layout,
)
from ers_env.engine.records import (
    BOTTOM_CARDS,
    BY_SLAP,
    MAX_CARDS,
    MAX_SEATS,
    NEXT_CARDS,
    NEXT_PILES,
    OBSERVER,
    PILE_OUTCOMES,
    SLAP,
    TOP_CARDS,
    WAIT,
    View,
)

HALF_SCALE = 8  # The card count that is encoded as 0.5.
# The values of a card's worth, `view.bet` and `view.gain` that are normalized to 0.5.
_HALF_CARD_WORTH, _HALF_RISK_SLAP_VALUE, _HALF_GAIN = 2, 1, 4
_NUM_OUTCOMES = len(PILE_OUTCOMES)
_OBSERVER_MASK = 1 << OBSERVER  # Only the observer's bit is set.

# Lookup tables for the features that most observations include.
_COUNTS = np.arange(2**8, dtype=np.float32)
_NORMALIZED_COUNTS = _COUNTS / (_COUNTS + HALF_SCALE)
_ATTEMPT_FRACTIONS, _RIVAL_FRACTIONS = _COUNTS / len(LETTERS), _COUNTS / (MAX_SEATS - 1)
_ONE_HOT_RANKS = np.eye(NUM_RANKS + 1, NUM_RANKS, -ACE, np.float32)  # Row 0 is for `NO_RANK`.
_ONE_HOT_SUITS = np.eye(NUM_SUITS + 1, NUM_SUITS, NO_SUIT, np.float32)
_LETTER_FLAGS = np.float32(np.arange(2 ** len(LETTERS))[:, None] >> np.arange(len(LETTERS)) & 1)
_write_flags_depth_1, _write_flags_depth_2, _write_flags_depth_3 = (
    make_flag_writer(len(STATE) + num_cards * NUM_RANKS)
    for num_cards in range(1, DEFAULT_DEPTH + 1)
)
_copy_ranks, _copy_suits, _copy_letters = map(make_row_copier, (NUM_RANKS, NUM_SUITS, len(LETTERS)))


@inline_function
def is_encodable(view: View) -> bool:
    """Return whether every field of `view` is in range, which holds unless it was modified."""
    max_rank = max(np.uint8(view.next_rank), np.uint8(view.last_rank))
    max_suit = max(np.uint8(view.next_suit - NO_SUIT), np.uint8(view.last_suit - NO_SUIT))
    for index in range(TOP_CARDS):
        max_rank = max(max_rank, np.uint8(view.ranks[index]))
        max_suit = max(max_suit, np.uint8(view.suits[index] - NO_SUIT))
    for index in range(BOTTOM_CARDS):
        max_rank = max(max_rank, np.uint8(view.bottom[index]))
    max_stack_size = np.uint8(view.rival_cards)
    for seat_index in range(MAX_SEATS):
        max_stack_size = max(max_stack_size, np.uint8(view.cards[seat_index]))
    counts = (
        np.uint8(view.flipped + view.burned), np.uint8(view.burned), max_stack_size,
        np.uint8(view.dealt), np.uint8(view.hits), np.uint8(view.deck),
        np.uint8(view.attempts), np.uint8(view.last_chance), np.uint8(_count_active_rivals(view)),
    )  # fmt: skip
    in_range = max_rank <= NUM_RANKS and max_suit <= NUM_SUITS and max(counts) <= MAX_CARDS
    return bool(in_range and view.dealt > 0 and view.deck > 0)


@inline_function
def encode_view(observation: Array, view: View, layout: Layout) -> None:
    """Write every part of the encoding of `view` to `observation`."""
    encode_default_parts(observation, view, layout)
    encode_optional_parts(observation, view, layout)
    if layout.beliefs:
        encode_beliefs(observation, view, layout)
    if layout.gains:
        encode_foresight(observation, view, layout)


@inline_function
def write_padding(observation: Array) -> None:
    """Write the all-zero observation of an absent seat (`seat_index >= rules.seats`)."""
    for index in range(len(observation)):
        observation[index] = 0


@inline_function
def encode_default_parts(observation: Array, view: View, layout: Layout) -> None:
    """Encode the default parts. State flags and top cards are written together, from one mask."""
    flag_mask = _pack_turn_flags(view) | _pack_event_flags(view)
    for index in range(DEFAULT_DEPTH):
        flag_mask |= make_bit_mask(view.ranks[index] - ACE) << (len(STATE) + index * NUM_RANKS)
    if layout.depth >= DEFAULT_DEPTH:
        _write_flags_depth_3(observation, flag_mask)
    elif layout.depth > 1:
        _write_flags_depth_2(observation, flag_mask)
    else:
        _write_flags_depth_1(observation, flag_mask)
    _encode_counts(observation, view)
    if layout.bottom:
        _encode_rank(observation, layout.bottom, view.bottom[0])
    if layout.letters:
        letter_mask = 0
        for index in range(len(LETTERS)):
            letter_mask |= has_bit(LETTERS[index], view.face_up_ranks) << index
        _copy_letters(observation, layout.letters, _LETTER_FLAGS, letter_mask)


@inline_function
def encode_optional_parts(observation: Array, view: View, layout: Layout) -> None:
    """Encode the parts that are rarely enabled or that read many more fields of `view`."""
    _encode_deeper_cards(observation, view, layout)
    if layout.suits:
        _encode_suits(observation, view, layout)
    if layout.next_rank:
        _encode_recall(observation, view, layout)
    if layout.hints:
        observation[layout.hints + HINT.slappable] = to_float_flag(view.slappable)
        observation[layout.hints + HINT.odds] = _compute_ratio(view.hits, view.deck)
    if layout.comparisons:
        _encode_comparisons(observation, view, layout)
    if layout.seats:
        _encode_seats(observation, view, layout.seats)
    if layout.last_rank:
        _encode_last_card(observation, view, layout)


@inline_function
def encode_beliefs(observation: Array, view: View, layout: Layout) -> None:
    _encode_belief_scalars(observation[layout.beliefs :], view)
    _encode_stack_worth(observation, view, layout)
    next_rank_offset = layout.next_odds
    observer_offset = layout.my_top_worth
    rival_offset = layout.rival_top_worth
    for rank in range(NUM_RANKS):
        observation[next_rank_offset + rank] = view.next_odds[ACE + rank]
    for index in range(NEXT_CARDS):
        observation[observer_offset + index] = _normalize_value(
            view.my_top_worth[index], _HALF_CARD_WORTH
        )
    for index in range(NEXT_CARDS):
        observation[rival_offset + index] = _normalize_value(
            view.rival_top_worth[index], _HALF_CARD_WORTH
        )


@inline_function
def encode_foresight(observation: Array, view: View, layout: Layout) -> None:
    for pile_index in range(NEXT_PILES):
        wait_gain, slap_gain = view.gain[WAIT, pile_index], view.gain[SLAP, pile_index]
        for index, gain in enumerate((wait_gain, slap_gain, slap_gain - wait_gain)):
            offset = index * NEXT_PILES + pile_index
            observation[layout.gains + offset] = _normalize_value(max(gain, 0), _HALF_GAIN)
            observation[layout.losses + offset] = _normalize_value(max(-gain, 0), _HALF_GAIN)
    for action in (WAIT, SLAP):
        observation[layout.pile_ticks + action] = _normalize_value(
            view.pile_ticks[action], HALF_SCALE
        )
        for outcome in range(_NUM_OUTCOMES):
            offset = action * _NUM_OUTCOMES + outcome
            observation[layout.pile_fate + offset] = view.pile_fate[action, outcome]


@inline_function
def _encode_belief_scalars(belief_features: Array, view: View) -> None:
    belief_features[BELIEF.slap_odds] = view.slap_odds
    belief_features[BELIEF.bet] = (
        1 + _compute_ratio(view.bet, abs(view.bet) + _HALF_RISK_SLAP_VALUE)
    ) / 2
    belief_features[BELIEF.next_worth] = _normalize_value(view.next_worth, _HALF_CARD_WORTH)
    belief_features[BELIEF.pile_worth] = _normalize_value(view.pile_worth, HALF_SCALE)
    belief_features[BELIEF.burn_worth] = _normalize_value(view.burn_worth, _HALF_CARD_WORTH)
    belief_features[BELIEF.burn] = _normalize_value(view.burn, _HALF_CARD_WORTH)
    belief_features[BELIEF.risk_edge] = (1 + view.risk_edge) / 2
    belief_features[BELIEF.known] = _compute_ratio(view.known, view.dealt)


@inline_function
def _encode_stack_worth(observation: Array, view: View, layout: Layout) -> None:
    total_worth, max_rival_fraction = np.float32(view.pile_worth), np.float32(0)
    for index in range(MAX_SEATS):
        total_worth += np.float32(view.stack_worth[index])
    worth_fractions = observation[layout.stack_worth :]
    for index in range(MAX_SEATS):
        worth_fractions[index] = fraction = np.float32(view.stack_worth[index]) / total_worth
        max_rival_fraction = max(max_rival_fraction, fraction * to_float_flag(index != OBSERVER))
    observation[layout.beliefs + BELIEF.best_rival_worth] = max_rival_fraction


@inline_function
def _pack_turn_flags(view: View) -> int:
    return (
        view.show_tick << STATE.show_tick
        | view.committed << STATE.committed
        | (view.flipper == OBSERVER) << STATE.my_flip
        | (view.challenger == OBSERVER) << STATE.my_challenge
        | (view.challenger > OBSERVER) << STATE.rival_challenge
        | (view.attempts == 1) << STATE.last_attempt
        | has_bit(OBSERVER, view.out) << STATE.out
    )


@inline_function
def _pack_event_flags(view: View) -> int:
    return (
        has_bit(OBSERVER, view.burners) << STATE.i_burned
        | (view.burners > _OBSERVER_MASK) << STATE.rival_burned
        | (view.taker == OBSERVER) << STATE.i_took
        | (view.taker > OBSERVER) << STATE.rival_took
        | (view.taken_how == BY_SLAP) << STATE.taken_by_slap
    )


@inline_function
def _encode_counts(observation: Array, view: View) -> None:
    observation[STATE.attempts] = _ATTEMPT_FRACTIONS[np.uint8(view.attempts)]
    observation[STATE.pile_size] = _normalize_count(view.flipped + view.burned)
    observation[STATE.pile_burned] = _normalize_count(view.burned)
    observation[STATE.my_share] = _compute_ratio(view.cards[OBSERVER], view.dealt)
    observation[STATE.my_stack] = _normalize_count(view.cards[OBSERVER])
    observation[STATE.rival_share] = _compute_ratio(view.rival_cards, view.dealt)
    observation[STATE.rivals_in] = _RIVAL_FRACTIONS[np.uint8(_count_active_rivals(view))]
    observation[STATE.last_chance] = _normalize_count(view.last_chance)


@inline_function
def _count_active_rivals(view: View) -> int:
    num_rivals: int = view.seats - count_bits(view.out | _OBSERVER_MASK)
    return num_rivals


@inline_function
def _encode_suits(observation: Array, view: View, layout: Layout) -> None:
    for index in range(TOP_CARDS):
        if index < layout.depth:
            _encode_suit(observation, layout.suits + index * NUM_SUITS, view.suits[index])


@inline_function
def _encode_recall(observation: Array, view: View, layout: Layout) -> None:
    observation[layout.next_known] = to_float_flag(view.next_rank != NO_RANK)
    _encode_rank(observation, layout.next_rank, view.next_rank)
    if layout.next_suit:
        _encode_suit(observation, layout.next_suit, view.next_suit)


@inline_function
def _encode_last_card(observation: Array, view: View, layout: Layout) -> None:
    _encode_rank(observation, layout.last_rank, view.last_rank)
    if layout.last_suit:
        _encode_suit(observation, layout.last_suit, view.last_suit)
    for seat_index in range(MAX_SEATS):
        observation[layout.last_flipper + seat_index] = to_float_flag(
            view.last_flipper == seat_index
        )


@inline_function
def _encode_deeper_cards(observation: Array, view: View, layout: Layout) -> None:
    for index in range(DEFAULT_DEPTH, TOP_CARDS):
        if index < layout.depth:
            _encode_rank(observation, layout.top + index * NUM_RANKS, view.ranks[index])
    for index in range(1, BOTTOM_CARDS):
        if index < layout.bottom_cards:
            _encode_rank(observation, layout.bottom + index * NUM_RANKS, view.bottom[index])


@inline_function
def _encode_comparisons(observation: Array, view: View, layout: Layout) -> None:
    """For each pair of the top, bottom and recalled cards, encode whether the ranks are equal."""
    packed_ranks = view.next_rank  # Packing into one integer keeps the view in registers.
    for index in range(BOTTOM_CARDS - 1, -1, -1):
        packed_ranks = (
            (packed_ranks << RANK_BITS) | view.bottom[index]
            if index < layout.bottom_cards
            else packed_ranks
        )
    for index in range(TOP_CARDS - 1, -1, -1):
        packed_ranks = (
            (packed_ranks << RANK_BITS) | view.ranks[index]
            if index < layout.depth
            else packed_ranks
        )
    num_cards = layout.depth + layout.bottom_cards + (layout.next_rank > 0)
    pair_offset = layout.comparisons
    for num_others in range(num_cards - 1, 0, -1):
        rank, packed_ranks = packed_ranks & RANK_MASK, packed_ranks >> RANK_BITS
        for other_index in range(num_others):
            is_same_rank = rank == (packed_ranks >> (RANK_BITS * other_index)) & RANK_MASK
            observation[pair_offset] = to_float_flag(is_same_rank & (rank != NO_RANK))
            pair_offset += 1


@inline_function
def _encode_seats(observation: Array, view: View, start_offset: int) -> None:
    for seat_index in range(MAX_SEATS):
        offset, is_seated = start_offset + seat_index * len(SEAT_FEATURE), seat_index < view.seats
        observation[offset + SEAT_FEATURE.seated] = to_float_flag(is_seated)
        observation[offset + SEAT_FEATURE.out] = to_float_flag(has_bit(seat_index, view.out))
        observation[offset + SEAT_FEATURE.share] = _compute_ratio(
            view.cards[seat_index], view.dealt
        )
        observation[offset + SEAT_FEATURE.flips] = to_float_flag(view.flipper == seat_index)
        observation[offset + SEAT_FEATURE.challenges] = to_float_flag(view.challenger == seat_index)
        observation[offset + SEAT_FEATURE.slapped] = to_float_flag(
            has_bit(seat_index, view.slapped)
        )
        observation[offset + SEAT_FEATURE.burned] = to_float_flag(has_bit(seat_index, view.burners))
        observation[offset + SEAT_FEATURE.took] = to_float_flag(view.taker == seat_index)


@inline_function
def _encode_rank(observation: Array, start_offset: int, rank: int) -> None:
    _copy_ranks(observation, start_offset, _ONE_HOT_RANKS, rank)


@inline_function
def _encode_suit(observation: Array, start_offset: int, suit: int) -> None:
    _copy_suits(observation, start_offset, _ONE_HOT_SUITS, suit - NO_SUIT)


@inline_function
def _normalize_count(num_cards: int) -> np.float32:
    normalized: np.float32 = _NORMALIZED_COUNTS[np.uint8(num_cards)]
    return normalized


@inline_function
def _compute_ratio(numerator: float, denominator: float) -> np.float32:
    return np.float32(numerator) / np.float32(denominator)


@inline_function
def _normalize_value(value: float, midpoint: int) -> np.float32:
    """Map `value` >= 0 to [0, 1), with `midpoint` at 0.5, so small values get most of the range."""
    return np.float32(value) / (np.float32(value) + np.float32(midpoint))
