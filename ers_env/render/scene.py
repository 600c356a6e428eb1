"""The public state of one game. Text, images and replays are all built from scenes."""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from ers_env.engine import records
from ers_env.engine.bit_masks import has_bit
from ers_env.engine.cards import ACE, get_rank
from ers_env.engine.jit.fields import Array, Ints
from ers_env.engine.patterns import PatternTable, compute_slappable_cards
from ers_env.engine.records import MICROSECONDS_PER_MS, NO_SEAT, PILE, Game
from ers_env.engine.stacks import KNOWN
from ers_env.rules import Rules
from ers_env.rules.card_names import format_card
from ers_env.rules.patterns import Pattern, build_pattern_table

FACE_DOWN = "?"

TakeReason = Literal["slap", "challenge", "default"]
_TAKE_REASONS: dict[int, TakeReason] = {
    records.BY_SLAP: "slap",
    records.BY_CHALLENGE: "challenge",
    records.BY_DEFAULT: "default",
}


class Hand(NamedTuple):
    """A slap that landed, and the cards that it cost."""

    seat: int
    kind: Literal["reflex", "risk"]
    ms: float  # The landing time in milliseconds.
    burned: int
    paid_to: int | None = None  # The seat that received the cards, or `None` for the pile.


class Take(NamedTuple):
    """A pile that was taken: its size, its top cards, and the patterns that it matched."""

    seat: int
    how: TakeReason
    size: int
    top: tuple[str, ...]
    patterns: tuple[str, ...]
    bottom: str | None = None  # The bottom card that patterns read, unless it is in `top`.


class Scene(NamedTuple):
    """One tick's public state. `hands` and `take` are what happened on that tick."""

    tick: int
    phase: Literal["flip", "show", "won", "truncated"]
    cards: tuple[int, ...]  # The size of each seat's stack.
    flipper: int
    pile: tuple[str, ...] = ()  # Flipped cards, in the order that they landed.
    burns: tuple[str, ...] = ()  # Burned cards, from the bottom of the pile upward.
    challenger: int | None = None
    attempts: int = 0  # Attempts left in the challenge.
    last_chance: int = 0  # Cards left in the last chance.
    out: tuple[int, ...] = ()  # The indices of the seats that are out.
    hands: tuple[Hand, ...] = ()  # Slaps, in the order that they landed.
    take: Take | None = None
    winner: int | None = None
    # The seat and the card of a flip that had no show tick, since reflexes are automatic.
    landed: tuple[int, str] | None = None


class BeliefSummary(NamedTuple):
    """A summary of the belief state on a flip tick."""

    ranks: tuple[float, ...]  # The next-card probability of each rank, from ace to joker.
    slapping: tuple[int, ...]  # The ranks with a card that would make the pile slappable.
    slappable: float  # The probability that the next card makes the pile slappable.
    bets: tuple[float, ...]  # Each seat's expected gain from a risk slap, in cards.


def build_belief_summary(game: Game, rules: Rules, views: Array) -> BeliefSummary:
    """Summarize `views`, which has one view per seat with beliefs populated."""
    first_view = views[0]
    slappable_ranks = {
        get_rank(card) for card in rules.deck if has_bit(card, game.slappable_card_mask)
    }
    return BeliefSummary(
        ranks=tuple(
            round(probability, 3) for probability in first_view["next_odds"][ACE:].tolist()
        ),
        slapping=tuple(sorted(slappable_ranks)),
        slappable=round(first_view["slap_odds"].item(), 3),
        bets=tuple(round(gain, 2) for gain in views["bet"][: first_view["seats"]].tolist()),
    )


def build_scene(game: Game, rules: Rules) -> Scene:
    pile = _format_pile(game)
    num_burned = len(pile) - game.flipped
    phase: Any = "show" if game.show_tick else "flip"
    if game.over:
        phase = "truncated" if game.winner == NO_SEAT else "won"
    has_landed = rules.automatic_reflexes and game.settled
    return Scene(
        tick=game.ticks,
        phase=phase,
        cards=tuple(game.stack_sizes[: rules.seats]),
        flipper=game.flipper,
        pile=pile[num_burned:],
        burns=pile[:num_burned] if rules.burn_face_up else (FACE_DOWN,) * num_burned,
        challenger=_decode_seat(game.challenger),
        attempts=game.attempts,
        last_chance=game.last_chance,
        out=_list_seats(~game.active_mask, rules),
        hands=_build_hands(game, rules) if game.settled else (),
        take=_build_take(game, rules) if game.settled else None,
        winner=_decode_seat(game.winner),
        landed=(game.last_flipper, format_card(game.last_card)) if has_landed else None,
    )


def _decode_seat(seat_index: int) -> int | None:
    return None if seat_index == NO_SEAT else seat_index


def _list_seats(seat_mask: int, rules: Rules) -> tuple[int, ...]:
    return tuple(seat_index for seat_index in range(rules.seats) if has_bit(seat_index, seat_mask))


def _format_pile(game: Game) -> tuple[str, ...]:
    faces, next_slots, slot_index = game.face, game.next_slot, game.head[PILE]
    cards = []
    for _ in range(game.stack_sizes[PILE]):
        cards.append(format_card(faces[slot_index] % KNOWN))
        slot_index = next_slots[slot_index]
    return tuple(cards)


def _build_hands(game: Game, rules: Rules) -> tuple[Hand, ...]:
    risk_seats, burner_seats = (
        _list_seats(game.risk_mask, rules),
        _list_seats(game.burner_mask, rules),
    )
    hands = [
        Hand(
            seat_index,
            "risk" if seat_index in risk_seats else "reflex",
            game.landed_at[seat_index] / MICROSECONDS_PER_MS,
            game.burned_cards[seat_index] if seat_index in burner_seats else 0,
            _decode_seat(game.payee)
            if seat_index in burner_seats and seat_index != game.payee
            else None,
        )
        for seat_index in _list_seats(game.slap_mask, rules)
    ]
    return tuple(sorted(hands, key=lambda hand: (hand.ms, hand.seat != game.taker)))


def _build_take(game: Game, rules: Rules) -> Take | None:
    if game.taker == NO_SEAT:
        return None
    top, bottom, has_burn = game.taken_top, game.taken_bottom, bool(game.taken_burns)
    reason = _TAKE_REASONS[game.taken_how]
    patterns = find_matching_patterns(rules, top, bottom, has_burn) if reason == "slap" else ()
    top_cards = tuple(format_card(card) for card in reversed(top) if card)
    num_cards = game.taken_cards
    num_face_up = num_cards if rules.burn_face_up else num_cards - game.taken_burns
    bottom_card = format_card(bottom[0]) if bottom[0] and num_face_up > len(top_cards) else None
    return Take(game.taker, reason, num_cards, top_cards, patterns, bottom_card)


def find_matching_patterns(
    rules: Rules, top: Ints, bottom: Ints, has_burn: bool
) -> tuple[str, ...]:
    """Return the names of the patterns matched by `top` (newest first) and `bottom` cards."""
    return tuple(
        pattern.name
        for pattern in rules.slap_patterns
        if has_bit(
            top[0], compute_slappable_cards(_get_pattern_table(pattern), top[1:], bottom, has_burn)
        )
    )


@functools.lru_cache(maxsize=256)
def _get_pattern_table(pattern: Pattern) -> PatternTable:
    table: PatternTable = build_pattern_table((pattern,)).view(np.recarray)[0]
    return table
