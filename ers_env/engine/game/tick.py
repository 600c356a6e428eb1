"""One tick of one game. The numbered steps are those of "One card" in docs/rules.md."""

from ers_env.engine.belief.state import BeliefState
from ers_env.engine.belief.tracking import (
    initialize_belief_state,
    update_after_flip,
    update_after_slaps,
)
from ers_env.engine.bit_masks import find_next_seat, has_bit, make_bit_mask, rotate_seat_mask
from ers_env.engine.cards import TEN, get_attempt_count, get_rank
from ers_env.engine.jit.compiler import (
    count_bits,
    device_function,
    find_lowest_bit,
    inline_function,
)
from ers_env.engine.records import (
    BY_CHALLENGE,
    BY_DEFAULT,
    BY_SLAP,
    MAX_SEATS,
    NO_SEAT,
    NOT_TAKEN,
    NUM_QUANTILES,
    PILE,
    REFLEX,
    RISK,
    SLAP_IN_NEVER,
    SLAP_IN_ONCE,
    Game,
    RuleRow,
)
from ers_env.engine.rng import SLAP_TIME_STREAM, draw_bits, sample_below
from ers_env.engine.stacks import (
    burn_cards,
    collect_pile,
    flip_card,
    shuffle_stack,
    transfer_to_flipper,
    update_slappable_cards,
)

_NUM_TIE_BREAKS = 2**24
_MAX_SORT_KEY = 2**63 - 1


@inline_function
def advance_game(
    game: Game, rules: RuleRow, belief_state: BeliefState | None, slap_mask: int
) -> None:
    """Advance a game that is not over. Bit i of `slap_mask` is set if seat i chose `SLAP`."""
    slap_mask &= game.active_mask
    game.ticks += 1
    game.settled = game.show_tick
    if game.show_tick:
        _resolve_and_track(game, rules, belief_state, slap_mask)
        should_flip = not rules.risk_slaps and game.winner == NO_SEAT
    elif rules.automatic_reflexes:
        _flip_and_resolve(game, rules, belief_state, slap_mask)
        should_flip = False
    else:
        game.committed_mask = slap_mask
        should_flip = True
    if should_flip:
        _flip_and_track(game, rules, belief_state)
    game.over = (game.winner != NO_SEAT) | (game.ticks >= rules.max_cycles)


@device_function
def start_game(
    game: Game, rules: RuleRow, belief_state: BeliefState | None, track_beliefs: bool
) -> None:
    """Start a dealt game. Without risk slaps there are no flip ticks, so flip the first card."""
    if not rules.risk_slaps:
        play_next_card(game, rules)
    if belief_state is not None and track_beliefs:
        initialize_belief_state(belief_state, game, rules)


@device_function
def _flip_and_resolve(
    game: Game, rules: RuleRow, belief_state: BeliefState | None, risk_mask: int
) -> None:
    """Run the flip tick and the show tick as one tick, for `automatic_reflexes`."""
    game.committed_mask, game.settled = risk_mask, True
    _flip_and_track(game, rules, belief_state)
    _resolve_and_track(game, rules, belief_state, game.active_mask * game.slappable)


@inline_function
def _resolve_and_track(
    game: Game, rules: RuleRow, belief_state: BeliefState | None, slap_mask: int
) -> None:
    _resolve_card(game, rules, slap_mask)
    if belief_state is not None and game.has_belief_state:
        update_after_slaps(belief_state, game, rules)


@inline_function
def _flip_and_track(game: Game, rules: RuleRow, belief_state: BeliefState | None) -> None:
    play_next_card(game, rules)
    if belief_state is not None and game.has_belief_state:
        update_after_flip(belief_state, game, rules)


@inline_function
def play_next_card(game: Game, rules: RuleRow) -> None:
    """Step 2: flip a card, test it against the patterns, and start or update a challenge."""
    game.had_cards_mask = game.has_cards_mask
    card = flip_card(game, rules)
    game.show_tick, game.last_card, game.last_flipper = True, card, game.flipper
    game.slappable = has_bit(card, game.slappable_card_mask)
    game.last_chance -= game.in_last_chance
    can_challenge = rules.challenges & (not game.in_last_chance)
    num_attempts = get_attempt_count(get_rank(card)) * can_challenge
    flipper_index = game.flipper
    challenger_index = game.challenger
    attempts_left = max(game.attempts - 1, 0)
    game.challenger = flipper_index if num_attempts else challenger_index
    game.attempts = num_attempts if num_attempts else attempts_left
    if rules.ten_stops_challenge and get_rank(card) == TEN:
        game.challenger, game.attempts = NO_SEAT, 0


@inline_function
def _resolve_card(game: Game, rules: RuleRow, slap_mask: int) -> None:
    """Steps 4 to 7: resolve the card on show."""
    flipper_index = game.flipper
    game.slap_mask, game.risk_mask = slap_mask | game.committed_mask, game.committed_mask
    if not rules.slap_last_attempt and game.challenger != NO_SEAT and not game.attempts:
        game.slap_mask = game.risk_mask = 0  # The challenger takes the pile before any slap.
    game.burner_mask, game.payee, game.taker, game.taken_how = 0, NO_SEAT, NO_SEAT, NOT_TAKEN
    if game.slap_mask:
        _resolve_slaps(game, rules)
    if game.taker == NO_SEAT:
        _advance_turn(game, rules)
    if game.has_cards_mask != game.active_mask or count_bits(game.has_cards_mask) == 1:
        _remove_empty_seats(game, rules)
        _check_game_end(game, rules, flipper_index)
    else:
        game.in_last_chance, game.last_chance = False, 0
    game.show_tick, game.slappable, game.committed_mask, game.timed_mask = False, False, 0, 0
    update_slappable_cards(game, rules)


@inline_function
def _resolve_slaps(game: Game, rules: RuleRow) -> None:
    """Step 4: the earliest slap takes a slappable pile; otherwise every slap is penalised."""
    pending_mask, min_sort_key = rotate_seat_mask(game.flipper, game.slap_mask), _MAX_SORT_KEY
    while pending_mask:
        seat_index = find_lowest_bit(pending_mask) % MAX_SEATS
        pending_mask &= pending_mask - 1
        min_sort_key = min(min_sort_key, sample_slap_order(game, rules, seat_index))
        if not game.slappable:
            _apply_penalty(game, rules, seat_index)
    if game.slappable:
        _apply_winning_slap(game, rules, min_sort_key % MAX_SEATS)


@inline_function
def sample_slap_order(game: Game, rules: RuleRow, seat_index: int) -> int:
    """Sample a slap's time. Return a sort key: time, then a random tie-break, then seat index.

    The key modulo `MAX_SEATS` is `seat_index`.
    """
    random_bits = draw_bits(game, SLAP_TIME_STREAM + seat_index, game.ticks)
    if not has_bit(seat_index, game.timed_mask):
        slap_type = RISK if has_bit(seat_index, game.risk_mask) else REFLEX
        quantile_index = sample_below(random_bits, NUM_QUANTILES)
        game.landed_at[seat_index] = rules.landing_times[seat_index, slap_type, quantile_index]
    tie_break = sample_below(random_bits >> 32, _NUM_TIE_BREAKS)
    sort_key = game.landed_at[seat_index] * _NUM_TIE_BREAKS + tie_break
    return sort_key * MAX_SEATS + seat_index


@inline_function
def _apply_penalty(game: Game, rules: RuleRow, seat_index: int) -> None:
    if has_bit(seat_index, game.has_cards_mask):
        if (
            rules.pays_flipper
            and seat_index != game.flipper
            and has_bit(game.flipper, game.active_mask)
        ):
            transfer_to_flipper(game, rules, seat_index)
        else:
            burn_cards(game, rules, seat_index)
    elif game.active_mask != 1 << seat_index:
        game.active_mask &= ~(1 << seat_index)
        if game.challenger == seat_index:
            game.challenger, game.attempts = NO_SEAT, 0


@inline_function
def _apply_winning_slap(game: Game, rules: RuleRow, winner_index: int) -> None:
    if rules.shuffle_slapped_pile and not rules.shuffle_stack_after_slap:
        shuffle_stack(game, PILE)
    _collect_and_lead(game, rules, winner_index, BY_SLAP)
    if rules.shuffle_stack_after_slap:
        shuffle_stack(game, winner_index)
    if not rules.winner_leads:
        game.flipper = find_next_seat(game.has_cards_mask, winner_index)


@inline_function
def _collect_and_lead(game: Game, rules: RuleRow, seat_index: int, taken_how: int) -> None:
    collect_pile(game, rules, seat_index, taken_how)
    game.flipper, game.challenger, game.attempts = seat_index, NO_SEAT, 0


@inline_function
def _advance_turn(game: Game, rules: RuleRow) -> None:
    """Step 5: select the next flipper. If no seat can flip, the pile is collected."""
    flipper_index, challenger_index = game.flipper, game.challenger
    candidate_mask = game.has_cards_mask & ~make_bit_mask(challenger_index)
    is_paying = (challenger_index != NO_SEAT) & (challenger_index != flipper_index)
    keeps_turn = is_paying & has_bit(flipper_index, candidate_mask)
    attempts_exhausted = is_paying & (game.attempts == 0)
    forfeits_challenge = is_paying & (not keeps_turn) & (not rules.short_payer_passes)
    if not (attempts_exhausted | forfeits_challenge | (candidate_mask == 0)):
        next_flipper_index = find_next_seat(candidate_mask, flipper_index)
        game.flipper = flipper_index if keeps_turn else next_flipper_index
    elif challenger_index != NO_SEAT:
        _collect_and_lead(game, rules, challenger_index, BY_CHALLENGE)
        if not rules.challenger_leads:
            game.flipper = find_next_seat(game.has_cards_mask, challenger_index)
    else:
        taker_index = (
            flipper_index
            if has_bit(flipper_index, game.active_mask)
            else find_next_seat(game.active_mask, flipper_index)
        )
        _collect_and_lead(game, rules, taker_index, BY_DEFAULT)


@inline_function
def _remove_empty_seats(game: Game, rules: RuleRow) -> None:
    """Step 6: eliminate seats without cards, according to `rules.slap_in`."""
    empty_mask = game.active_mask & ~game.has_cards_mask & ~make_bit_mask(game.challenger)
    if rules.slap_in == SLAP_IN_NEVER:
        game.active_mask &= ~empty_mask
    elif rules.slap_in == SLAP_IN_ONCE and game.slappable:
        game.active_mask &= ~(empty_mask & ~game.had_cards_mask)


@device_function
def _check_game_end(game: Game, rules: RuleRow, flipper_index: int) -> None:
    """Step 7: detect a win. In a last chance, `flipper_index` is the seat that held every card."""
    taker_index = game.taker
    if count_bits(game.active_mask) == 1:
        _set_winner(game, rules, find_lowest_bit(game.active_mask))
    elif game.in_last_chance and (
        taker_index == flipper_index or (taker_index == NO_SEAT and not game.last_chance)
    ):
        _set_winner(game, rules, flipper_index)
    elif taker_index != NO_SEAT:
        holds_every_card = game.stack_sizes[taker_index] == game.dealt
        game.in_last_chance = holds_every_card
        game.last_chance = rules.last_chance_cards if holds_every_card else 0
        if holds_every_card and not rules.last_chance_cards:
            _set_winner(game, rules, taker_index)


@inline_function
def _set_winner(game: Game, rules: RuleRow, seat_index: int) -> None:
    if game.stack_sizes[PILE]:
        _collect_and_lead(game, rules, seat_index, BY_DEFAULT)
    game.winner, game.in_last_chance, game.last_chance = seat_index, False, 0
