"""Card transfers between the seats' stacks and the pile.

A stack is a linked list of slots from head to tail. The head of a seat's stack is its top card and
the head of the pile is its lowest card, so collecting the pile concatenates two lists.
"""

from collections.abc import Callable
from typing import Annotated, Protocol

import numpy as np

from ers_env.engine.cards import NO_CARD, get_rank
from ers_env.engine.jit.compiler import device_function, inline_function, make_stack_allocator
from ers_env.engine.jit.fields import Ints, make_dtype
from ers_env.engine.patterns import compute_slappable_cards
from ers_env.engine.records import (
    BOTTOM_CARDS,
    MAX_CARDS,
    PILE,
    TOP_CARDS,
    Game,
    RuleRow,
)
from ers_env.engine.rng import SHUFFLE_STREAM, draw_bits, hash_combine, sample_below

KNOWN = 64  # Flag bit in `Game.face`: set when the card is shown, cleared when it is shuffled.


class _SlotBuffer(Protocol):
    slots: Annotated[Ints, np.uint8, MAX_CARDS]


_allocate_slot_buffer: Callable[[], _SlotBuffer] = make_stack_allocator(make_dtype(_SlotBuffer))


@inline_function
def get_card(game: Game, slot_index: int) -> int:
    return game.face[slot_index] % KNOWN


@inline_function
def count_burned(game: Game) -> int:
    """Return the number of burned cards in the pile."""
    return game.stack_sizes[PILE] - game.flipped


@inline_function
def sum_worth(game: Game, worth_by_rank: Ints, slot_index: int, num_cards: int) -> int:
    """Return the true total worth of `num_cards` linked slots, starting at `slot_index`."""
    total_worth = 0
    for _ in range(num_cards):
        total_worth += worth_by_rank[get_rank(get_card(game, slot_index))]
        slot_index = game.next_slot[slot_index]
    return total_worth


@inline_function
def pop_top_card(game: Game, rules: RuleRow, seat_index: int, target_stack_index: int) -> int:
    """Unlink a seat's top card and return its slot. The caller links it to the target stack."""
    slot_index = game.head[seat_index]
    game.head[seat_index] = game.next_slot[slot_index]
    game.stack_sizes[seat_index] -= 1
    if not game.stack_sizes[seat_index]:
        game.has_cards_mask &= ~(1 << seat_index)
        game.emptied_at[seat_index] = game.ticks
    if rules.tracks_worth:
        worth = rules.card_worth[get_rank(get_card(game, slot_index))]
        game.worth[seat_index] -= worth
        game.worth[target_stack_index] += worth
    return slot_index


@inline_function
def append_chain(
    game: Game, stack_index: int, head_slot: int, tail_slot: int, num_cards: int
) -> None:
    """Append the linked slots from `head_slot` to `tail_slot` to a stack."""
    # An empty stack has no tail to link from; writing the link of `tail_slot` is harmless.
    is_empty = game.stack_sizes[stack_index] == 0
    old_head, old_tail = game.head[stack_index], game.tail[stack_index]
    game.next_slot[tail_slot if is_empty else old_tail] = head_slot
    game.head[stack_index] = head_slot if is_empty else old_head
    game.tail[stack_index] = tail_slot
    game.stack_sizes[stack_index] += num_cards


@inline_function
def mark_face_up(game: Game, slot_index: int) -> int:
    """Mark the pile's card in `slot_index` as face up and return the card."""
    card = get_card(game, slot_index)
    game.face[slot_index] = card + KNOWN
    game.face_up_ranks |= 1 << get_rank(card)
    return card


@inline_function
def flip_card(game: Game, rules: RuleRow) -> int:
    """Move the flipper's top card to the top of the pile and return it."""
    slot_index = pop_top_card(game, rules, game.flipper, PILE)
    append_chain(game, PILE, slot_index, slot_index, 1)
    game.flipped += 1
    for index in range(TOP_CARDS - 1, 0, -1):
        game.top[index] = game.top[index - 1]
    card = game.top[0] = mark_face_up(game, slot_index)
    return card


@inline_function
def burn_cards(game: Game, rules: RuleRow, seat_index: int) -> None:
    """Move a false slapper's cards one by one to the bottom of the pile."""
    num_cards = game.burned_cards[seat_index] = min(rules.burn, game.stack_sizes[seat_index])
    game.burner_mask |= (num_cards > 0) << seat_index
    for _ in range(num_cards):
        slot_index = pop_top_card(game, rules, seat_index, PILE)
        game.next_slot[slot_index] = game.head[PILE]
        game.head[PILE] = slot_index
        if rules.burn_face_up:
            mark_face_up(game, slot_index)
    game.stack_sizes[PILE] += num_cards


@device_function
def transfer_to_flipper(game: Game, rules: RuleRow, seat_index: int) -> None:
    """Move a false slapper's cards one by one, face down, under the flipper's stack."""
    num_cards = game.burned_cards[seat_index] = min(rules.burn, game.stack_sizes[seat_index])
    game.burner_mask |= (num_cards > 0) << seat_index
    for _ in range(num_cards):
        slot_index = pop_top_card(game, rules, seat_index, game.flipper)
        append_chain(game, game.flipper, slot_index, slot_index, 1)
        game.has_cards_mask |= 1 << game.flipper
    game.payee = game.flipper


@device_function
def shuffle_stack(game: Game, stack_index: int) -> None:
    """Shuffle the cards among a stack's slots (inside-out Fisher-Yates) and clear `KNOWN`."""
    slots, key = _allocate_slot_buffer().slots, draw_bits(game, SHUFFLE_STREAM, game.ticks)
    slot_index = game.head[stack_index]
    for index in range(game.stack_sizes[stack_index]):
        slots[index] = slot_index
        card = get_card(game, slot_index)
        swap_slot_index = slots[sample_below(hash_combine(key, index), index + 1)]
        game.face[slot_index] = game.face[swap_slot_index]
        game.face[swap_slot_index] = card
        slot_index = game.next_slot[slot_index]


@device_function
def collect_pile(game: Game, rules: RuleRow, seat_index: int, taken_how: int) -> None:
    """Append the pile to the stack of `seat_index`. This ends any challenge."""
    game.taker, game.taken_how = seat_index, taken_how
    game.taken_cards, game.taken_burns = game.stack_sizes[PILE], count_burned(game)
    game.taken_head = game.head[PILE]
    append_chain(game, seat_index, game.head[PILE], game.tail[PILE], game.stack_sizes[PILE])
    game.has_cards_mask |= 1 << seat_index
    if rules.tracks_worth:
        game.worth[seat_index] += game.worth[PILE]
        game.worth[PILE] = 0
    game.stack_sizes[PILE] = game.flipped = game.face_up_ranks = 0
    for index in range(TOP_CARDS):
        game.taken_top[index], game.top[index] = game.top[index], NO_CARD
    for index in range(BOTTOM_CARDS):
        game.taken_bottom[index], game.bottom[index] = game.bottom[index], NO_CARD


@inline_function
def update_slappable_cards(game: Game, rules: RuleRow) -> None:
    """Update `game.bottom` and `game.slappable_card_mask`."""
    if rules.burn_face_up:
        slot_index = game.head[PILE]
        for index in range(min(rules.bottom_cards, game.stack_sizes[PILE])):
            game.bottom[index] = get_card(game, slot_index)
            slot_index = game.next_slot[slot_index]
    elif rules.bottom_cards:
        game.bottom[0] |= game.top[0] * (game.flipped == 1)
    card_mask = compute_slappable_cards(
        rules.patterns, game.top, game.bottom, count_burned(game) > 0
    )
    if not rules.slap_last_attempt and game.attempts == 1:
        card_mask &= rules.last_attempt_card_mask
    game.slappable_card_mask = card_mask
