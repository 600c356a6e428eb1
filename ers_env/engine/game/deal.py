"""Dealing a game."""

from typing import Annotated, Protocol

import numpy as np

from ers_env.engine.bit_masks import make_full_mask
from ers_env.engine.cards import NO_CARD
from ers_env.engine.jit.compiler import device_function, inline_function
from ers_env.engine.jit.fields import Int64, Ints, RecordArray, UInt8
from ers_env.engine.records import (
    BOTTOM_CARDS,
    MAX_CARDS,
    MAX_SEATS,
    NO_SEAT,
    NOT_TAKEN,
    NUM_STACKS,
    TOP_CARDS,
    Game,
    RuleRow,
)
from ers_env.engine.rng import DEAL_STREAM, RULES_STREAM, draw_bits, make_game_key, sample_below
from ers_env.engine.stacks import append_chain, sum_worth, update_slappable_cards


class DealConfig(Protocol):
    """The parameters that determine a batch's deals."""

    seed: Int64
    purpose: Int64  # `TRAINING`, `VALIDATION`, `EVALUATION` or `FORKING`.
    first_table_index: Int64  # The index of table 0 in the enclosing batch, if there is one.
    rotation: UInt8  # A shuffled deal is rotated this many seats to the left.
    num_fixed_cards: UInt8  # The number of cards in the fixed deal, or 0 to shuffle.
    fixed_first_seat_index: UInt8
    fixed_face: Annotated[Ints, np.uint8, MAX_CARDS]  # The card in each slot.
    fixed_owner: Annotated[Ints, np.uint8, MAX_CARDS]  # The seat index of each slot.


@device_function
def deal_game(
    game: Game, rule_rows: RecordArray[RuleRow], deal_config: DealConfig, table_index: int
) -> None:
    """Deal the next episode of table `table_index`."""
    game.key = make_game_key(
        deal_config.purpose,
        deal_config.seed,
        deal_config.first_table_index + table_index,
        game.episode,
    )
    game.episode += 1
    game.rules_index = sample_below(draw_bits(game, RULES_STREAM, 0), len(rule_rows))
    rules = rule_rows[game.rules_index]
    _clear_table(game, rules)
    if deal_config.num_fixed_cards:
        _deal_fixed(game, deal_config)
    else:
        _deal_shuffled(game, rules, deal_config.rotation)
    if rules.tracks_worth:
        compute_stack_worth(game, rules)
    update_slappable_cards(game, rules)


@inline_function
def _clear_table(game: Game, rules: RuleRow) -> None:
    game.active_mask = make_full_mask(rules.seats)
    game.has_cards_mask = make_full_mask(rules.players)
    game.winner = game.challenger = game.taker = game.last_flipper = NO_SEAT
    game.over = game.finished = game.has_belief_state = False
    game.show_tick = game.slappable = game.in_last_chance = game.settled = False
    game.ticks = game.attempts = game.last_chance = game.flipped = 0
    game.committed_mask = game.timed_mask = game.slap_mask = game.risk_mask = game.burner_mask = 0
    game.face_up_ranks, game.last_card = 0, NO_CARD
    game.taken_how = NOT_TAKEN
    for stack_index in range(NUM_STACKS):
        game.stack_sizes[stack_index] = game.worth[stack_index] = 0
    for seat_index in range(MAX_SEATS):
        game.emptied_at[seat_index] = 0
    for index in range(TOP_CARDS):
        game.top[index] = NO_CARD
    for index in range(BOTTOM_CARDS):
        game.bottom[index] = NO_CARD


@inline_function
def _deal_fixed(game: Game, deal_config: DealConfig) -> None:
    game.dealt, game.flipper = deal_config.num_fixed_cards, deal_config.fixed_first_seat_index
    for slot_index in range(game.dealt):
        game.face[slot_index] = deal_config.fixed_face[slot_index]
        append_chain(game, deal_config.fixed_owner[slot_index], slot_index, slot_index, 1)


@inline_function
def _deal_shuffled(game: Game, rules: RuleRow, rotation: int) -> None:
    deck_size = rules.deck_size
    game.dealt = deck_size * rules.decks
    first_seat_index = sample_below(draw_bits(game, DEAL_STREAM, game.dealt), rules.players)
    game.flipper = (first_seat_index + rotation) % rules.players
    for slot_index in range(game.dealt):
        deck_index = slot_index - deck_size * (slot_index >= deck_size)
        # Inside-out Fisher-Yates.
        swap_slot_index = sample_below(draw_bits(game, DEAL_STREAM, slot_index), slot_index + 1)
        game.face[slot_index] = game.face[swap_slot_index]
        game.face[swap_slot_index] = rules.deck_order[deck_index]
        # Cards are dealt round-robin. Beliefs also read a tail's link, so it must be in range.
        game.next_slot[slot_index] = min(slot_index + rules.players, game.dealt - 1)
    for head_slot in range(rules.players):
        num_cards = (game.dealt - head_slot - 1) // rules.players + 1
        seat_index = (game.flipper + head_slot) % rules.players
        append_chain(
            game, seat_index, head_slot, head_slot + (num_cards - 1) * rules.players, num_cards
        )


@inline_function
def compute_stack_worth(game: Game, rules: RuleRow) -> None:
    for stack_index in range(NUM_STACKS):
        game.worth[stack_index] = sum_worth(
            game, rules.card_worth, game.head[stack_index], game.stack_sizes[stack_index]
        )
