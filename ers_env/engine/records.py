"""The fixed-size records that compiled code operates on.

Bit i of a seat mask represents seat i, and bit c of a card mask represents card c. Times are
integer microseconds.
"""

from typing import Annotated, Protocol

import numpy as np

from ers_env.engine.cards import NUM_RANKS
from ers_env.engine.jit.fields import (
    Array,
    Flag,
    Float32,
    Float64,
    Floats,
    Int8,
    Int16,
    Int32,
    Int64,
    Ints,
    UInt8,
    UInt16,
    make_dtype,
)
from ers_env.engine.patterns import PATTERN_TABLE, PatternTable

MAX_SEATS = 8
MAX_DECK = 54
MAX_CARDS = 2 * MAX_DECK
TOP_CARDS = 4
BOTTOM_CARDS = 3
NEXT_CARDS = 6  # Top cards of a stack whose expected worth the beliefs report individually.
NEXT_PILES = 2  # Piles that foresight simulates.
NUM_QUANTILES = 512
MICROSECONDS_PER_MS = 1000

WAIT, SLAP = ACTIONS = range(2)
NO_SEAT = -1
OBSERVER = 0  # The observer's seat index in a view.
PILE = MAX_SEATS  # The stack index of the pile, which is stored as an extra stack.
NUM_STACKS = MAX_SEATS + 1
NOT_TAKEN, BY_SLAP, BY_CHALLENGE, BY_DEFAULT = range(4)  # Values of `taken_how`.
SLAP_IN_NEVER, SLAP_IN_ONCE, SLAP_IN_ALWAYS = range(3)
TO_OBSERVER, TO_RIVAL, TO_SLAP = PILE_OUTCOMES = range(3)  # Pile outcomes in foresight.
REFLEX, RISK = SLAP_TYPES = range(2)


class RuleRow(Protocol):
    """One `Rules` object and the values derived from it."""

    players: Int8  # The number of seats that are dealt cards.
    seats: Int8
    decks: Int8
    deck_size: Int8
    bottom_cards: Int8  # The number of bottom cards that the patterns read.
    challenges: Flag
    risk_slaps: Flag
    automatic_reflexes: Flag
    burn: Int8  # The number of cards lost for a false slap.
    burn_face_up: Flag
    pays_flipper: Flag
    ten_stops_challenge: Flag
    shuffle_stack_after_slap: Flag
    shuffle_slapped_pile: Flag
    winner_leads: Flag
    challenger_leads: Flag
    slap_last_attempt: Flag
    short_payer_passes: Flag
    slap_in: Int8
    last_chance_cards: Int8
    tracks_worth: Flag  # Whether `Game.worth` is maintained.
    max_cycles: Int32  # The tick limit of a game.
    deck: Int64  # Bit c is set if the deck contains card c.
    last_attempt_card_mask: Int64  # Bit c is set if card c can be slapped on a last attempt.
    deck_order: Annotated[Ints, np.uint8, MAX_DECK]  # The cards of `deck`, as an array.
    card_worth: Annotated[Ints, np.int32, NUM_RANKS + 1]  # By rank.
    belief_worth: Annotated[Ints, np.int32, NUM_RANKS + 1]  # By rank, for any reward type.
    # By seat: the probability of slapping first with a risk slap, minus that with a reflex slap.
    risk_edge: Annotated[Floats, np.float32, MAX_SEATS]
    patterns: Annotated[PatternTable, PATTERN_TABLE]
    # Slap time quantiles, by seat and slap type.
    landing_times: Annotated[Array, np.int32, (MAX_SEATS, len(SLAP_TYPES), NUM_QUANTILES)]


class Game(Protocol):
    """The state of one game. Fields that most ticks access come first, to share cache lines."""

    key: Int64  # The RNG key.
    slappable_card_mask: Int64  # Bit c is set if flipping card c would make the pile slappable.
    ticks: Int32
    rules_index: UInt16
    active_mask: Int16  # Bit i is set if seat i is not out.
    has_cards_mask: Int16  # Bit i is set if the stack of seat i is not empty.
    had_cards_mask: Int16  # The value of `has_cards_mask` before the last flip.
    committed_mask: Int16  # Bit i is set if seat i is committed to a risk slap.
    timed_mask: Int16  # Bit i is set if the next slap of seat i uses `landed_at[i]`, not a sample.
    face_up_ranks: Int16  # Bit r is set if the pile has a face-up card of rank r.
    over: Flag  # The game has a winner or has reached `max_cycles`.
    finished: Flag  # `over` is set, or every learner is out.
    has_belief_state: Flag  # Whether beliefs are tracked for this game.
    winner: Int8
    show_tick: Flag
    slappable: Flag
    flipper: UInt8
    challenger: Int8
    attempts: Int8  # Attempts left in the challenge.
    last_chance: Int8  # Cards left to flip in the last chance.
    in_last_chance: Flag
    dealt: Int8  # The number of cards dealt.
    flipped: Int8  # The number of flipped cards in the pile.
    top: Annotated[Ints, np.uint8, TOP_CARDS]  # Cards, newest first.
    bottom: Annotated[Ints, np.uint8, BOTTOM_CARDS]  # Lowest first, excluding the card on show.
    # The outcome of the last card.
    settled: Flag  # Whether the last card was resolved on this tick.
    last_card: UInt8
    last_flipper: Int8
    slap_mask: Int16  # Bit i is set if seat i slapped.
    risk_mask: Int16  # Bit i is set if the slap of seat i was a risk slap.
    burner_mask: Int16  # Bit i is set if seat i lost cards for a false slap.
    payee: Int8  # The flipper if the other seats in `burner_mask` paid it, else `NO_SEAT`.
    taker: Int8  # The seat that collected the pile, or `NO_SEAT`.
    taken_how: Int8
    taken_cards: Int8
    burned_cards: Annotated[Ints, np.int8, MAX_SEATS]  # Valid for seats in `burner_mask`.
    # Each dealt card occupies one slot for the entire game. A stack is a linked list of slots.
    stack_sizes: Annotated[Ints, np.int8, NUM_STACKS]
    head: Annotated[Ints, np.uint8, NUM_STACKS]
    tail: Annotated[Ints, np.uint8, NUM_STACKS]
    landed_at: Annotated[Ints, np.int32, MAX_SEATS]  # Slap times, valid for seats in `slap_mask`.
    face: Annotated[Ints, np.uint8, MAX_CARDS]  # The card in each slot, plus the `KNOWN` flag.
    next_slot: Annotated[Ints, np.uint8, MAX_CARDS]
    # The most recently taken pile, for rendering and belief tracking.
    taken_top: Annotated[Ints, np.uint8, TOP_CARDS]
    taken_bottom: Annotated[Ints, np.uint8, BOTTOM_CARDS]
    taken_burns: Int8
    taken_head: UInt8  # The slot of the taken pile's lowest card.
    emptied_at: Annotated[Ints, np.int32, MAX_SEATS]  # The tick on which each stack last emptied.
    # The true worth of each stack, if `RuleRow.tracks_worth`.
    worth: Annotated[Ints, np.int32, NUM_STACKS]
    episode: Int64  # Games dealt at this table since it was seeded.


class View(Protocol):
    """The information available to one seat. Seat 0 is the observer. See docs/policies.md."""

    new_game: Flag
    show_tick: Flag
    committed: Flag
    slappable: Flag
    noise: Float32  # A uniform random draw in [0, 1).
    ranks: Annotated[Ints, np.int8, TOP_CARDS]
    suits: Annotated[Ints, np.int8, TOP_CARDS]
    bottom: Annotated[Ints, np.int8, BOTTOM_CARDS]
    face_up_ranks: Int16  # Bit r is set if the pile has a face-up card of rank r.
    flipped: Int16
    burned: Int16
    cards: Annotated[Ints, np.int16, MAX_SEATS]  # Stack sizes.
    rival_cards: Int16  # The largest rival stack size.
    dealt: Int16
    seats: Int8
    flipper: Int8
    challenger: Int8
    attempts: Int8
    last_chance: Int8
    out: Int16  # Bit i is set if seat i is out.
    last_rank: Int8
    last_suit: Int8
    last_flipper: Int8
    slapped: Int16  # Bit i is set if seat i slapped the last card.
    burners: Int16  # Bit i is set if seat i lost cards for a false slap on the last card.
    taker: Int8
    taken_how: Int8
    hits: Int16  # On a flip tick, the number of cards in one deck that would be slappable.
    deck: Int16  # The number of cards in one deck.
    burn: Int16

    # Recall: the next card, if it was shown before.
    recalled: Flag  # Whether the recall fields are filled.
    next_rank: Int8
    next_suit: Int8
    next_slappable: Flag

    # Beliefs.
    counted: Flag  # Whether the belief fields are filled.
    known: Int16  # The number of individually known cards.
    next_odds: Annotated[Floats, np.float32, NUM_RANKS + 1]  # Next rank probabilities.
    slap_odds: Float32  # The probability that the next card is slappable.
    next_worth: Float32
    pile_worth: Float32
    burn_worth: Float32
    stack_worth: Annotated[Floats, np.float32, MAX_SEATS]
    my_top_worth: Annotated[Floats, np.float32, NEXT_CARDS]
    rival_top_worth: Annotated[Floats, np.float32, NEXT_CARDS]
    risk_edge: Float32
    bet: Float32  # The expected gain of a risk slap, in worth.

    # Foresight, for each action.
    foreseen: Flag  # Whether the foresight fields are filled.
    gain: Annotated[Array, np.float32, (len(ACTIONS), NEXT_PILES)]
    # The probability of each outcome of the current pile.
    pile_fate: Annotated[Array, np.float32, (len(ACTIONS), len(PILE_OUTCOMES))]
    pile_ticks: Annotated[Floats, np.float32, len(ACTIONS)]


class Info(Protocol):
    """Per-step info. Users accumulate these fields, so they are 64-bit, as in Gymnasium."""

    cards: Int64
    out: Int64
    won: Int64
    took: Int64
    burned: Int64
    slap_ms: Float64


class EpisodeStats(Protocol):
    """The statistics of one observer's current episode."""

    episode_return: Float64
    episode_length: Int64
    rewarded_score: Int32  # The score at the last reward computation.


RULE_ROW, GAME, VIEW, INFO, EPISODE_STATS = map(
    make_dtype, (RuleRow, Game, View, Info, EpisodeStats)
)
GAME_BYTES = GAME.itemsize
