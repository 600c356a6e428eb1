"""The information available to one seat, with seat indices relative to that seat."""

from collections.abc import Callable

from ers_env.engine.bit_masks import has_bit, make_full_mask
from ers_env.engine.cards import NO_CARD, get_rank, get_suit
from ers_env.engine.jit.compiler import count_bits, inline_function, make_stack_allocator
from ers_env.engine.records import (
    BOTTOM_CARDS,
    MAX_SEATS,
    NO_SEAT,
    OBSERVER,
    TOP_CARDS,
    VIEW,
    Game,
    RuleRow,
    View,
)
from ers_env.engine.rng import POLICY_STREAM, draw_bits, sample_uniform
from ers_env.engine.stacks import KNOWN, count_burned

allocate_view: Callable[[], View] = make_stack_allocator(VIEW)


@inline_function
def fill_view(
    view: View, game: Game, rules: RuleRow, seat_index: int, recall: bool, with_noise: bool
) -> None:
    """Fill `view`, except for beliefs and foresight. `with_noise` costs a random draw."""
    view.new_game = game.ticks == 0
    view.show_tick = game.show_tick
    view.committed = has_bit(seat_index, game.committed_mask)
    view.noise = (
        sample_uniform(draw_bits(game, POLICY_STREAM + seat_index, game.ticks)) if with_noise else 0
    )
    _fill_pile_fields(view, game, rules)
    _fill_seat_fields(view, game, rules.seats, seat_index)
    _fill_recall_fields(view, game, recall)


@inline_function
def _fill_pile_fields(view: View, game: Game, rules: RuleRow) -> None:
    for index in range(TOP_CARDS):
        view.ranks[index], view.suits[index] = get_rank(game.top[index]), get_suit(game.top[index])
    for index in range(BOTTOM_CARDS):
        view.bottom[index] = get_rank(game.bottom[index])
    view.face_up_ranks = game.face_up_ranks
    view.flipped = game.flipped
    view.burned = count_burned(game)
    view.last_rank, view.last_suit = get_rank(game.last_card), get_suit(game.last_card)
    view.slappable = game.slappable
    view.hits = count_bits(game.slappable_card_mask & rules.deck) * (not game.show_tick)
    view.deck, view.burn = rules.deck_size, rules.burn


@inline_function
def _fill_seat_fields(view: View, game: Game, num_seats: int, observer_index: int) -> None:
    view.cards[OBSERVER] = game.stack_sizes[observer_index]
    for relative_index in range(1, MAX_SEATS):
        seat_index = observer_index + relative_index
        view.cards[relative_index] = (
            game.stack_sizes[seat_index - num_seats * (seat_index >= num_seats)]
            if relative_index < num_seats
            else 0
        )
    view.rival_cards = _find_max_rival_stack_size(game, num_seats, observer_index)
    view.seats, view.dealt = num_seats, game.dealt
    view.flipper = _to_relative_index(game.flipper, observer_index, num_seats)
    view.challenger = _to_relative_index(game.challenger, observer_index, num_seats)
    view.attempts = game.attempts
    view.last_chance = game.last_chance
    view.out = _to_relative_mask(
        make_full_mask(num_seats) ^ game.active_mask, observer_index, num_seats
    )
    view.last_flipper = _to_relative_index(game.last_flipper, observer_index, num_seats)
    view.slapped = _to_relative_mask(game.slap_mask, observer_index, num_seats)
    view.burners = _to_relative_mask(game.burner_mask, observer_index, num_seats)
    view.taker = _to_relative_index(game.taker, observer_index, num_seats)
    view.taken_how = game.taken_how


@inline_function
def _find_max_rival_stack_size(game: Game, num_seats: int, observer_index: int) -> int:
    max_size: int = max(
        game.stack_sizes[0] * (observer_index != 0), game.stack_sizes[1] * (observer_index != 1)
    )
    if num_seats > 2:
        for seat_index in range(2, MAX_SEATS):
            max_size = max(max_size, game.stack_sizes[seat_index] * (seat_index != observer_index))
    return max_size


@inline_function
def _fill_recall_fields(view: View, game: Game, recall: bool) -> None:
    view.recalled, card = recall, NO_CARD
    if recall:  # Multiplying by a flag avoids a mispredicted branch.
        is_flip_pending = (not game.show_tick) & (game.winner == NO_SEAT)
        card = max(game.face[game.head[game.flipper]] * is_flip_pending - KNOWN, NO_CARD)
    view.next_rank, view.next_suit = get_rank(card), get_suit(card)
    view.next_slappable = (card != NO_CARD) & has_bit(card, game.slappable_card_mask)


@inline_function
def _to_relative_index(seat_index: int, observer_index: int, num_seats: int) -> int:
    """Return the number of seats from `observer_index` leftwards to `seat_index`."""
    if observer_index == 0:  # Kernels specialised for seat 0 omit the code below.
        return seat_index
    relative_index = seat_index - observer_index + num_seats * (seat_index < observer_index)
    return NO_SEAT if seat_index == NO_SEAT else relative_index


@inline_function
def _to_relative_mask(seat_mask: int, observer_index: int, num_seats: int) -> int:
    if observer_index == 0:
        return seat_mask
    return ((seat_mask | (seat_mask << num_seats)) >> observer_index) & make_full_mask(num_seats)
