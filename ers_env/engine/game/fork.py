"""Forks: copies of a game whose hidden cards are sampled from a seat's information."""

from collections.abc import Callable

from ers_env.engine.belief.sampling import HiddenCards, sample_hidden_cards
from ers_env.engine.belief.state import BeliefState
from ers_env.engine.bit_masks import make_bit_mask
from ers_env.engine.cards import get_rank
from ers_env.engine.game.deal import compute_stack_worth
from ers_env.engine.game.tick import advance_game
from ers_env.engine.jit.compiler import (
    copy_record,
    inline_function,
    macro_function,
    make_stack_allocator,
)
from ers_env.engine.records import BY_SLAP, GAME, GAME_BYTES, PILE, Game, RuleRow
from ers_env.engine.rng import FORKING, hash_combine, make_game_key
from ers_env.engine.stacks import sum_worth

allocate_game: Callable[[], Game] = make_stack_allocator(GAME)


@inline_function
def copy_game(target: Game, game: Game) -> None:
    copy_record(target, game, GAME_BYTES)


@inline_function
def fork_game(
    fork: Game, game: Game, rules: RuleRow, belief_state: BeliefState, hidden_cards: HiddenCards,
    seat_index: int, seed: int, fork_index: int,
) -> None:  # fmt: skip
    """Write fork `fork_index` of `seed` to `fork`. Call `list_hidden_cards` first."""
    copy_game(fork, game)
    fork.key, fork.episode = make_game_key(FORKING, seed, fork_index, _hash_public_state(game)), 0
    fork.committed_mask &= make_bit_mask(seat_index)
    fork.timed_mask = 0
    sample_hidden_cards(hidden_cards, belief_state, fork)
    if rules.tracks_worth:
        compute_stack_worth(fork, rules)


@inline_function
def _hash_public_state(game: Game) -> int:
    """Hash `ticks`, `last_card` and the flipper's stack size, to decorrelate keys across games."""
    return hash_combine(
        hash_combine(hash_combine(0, game.ticks), game.last_card), game.stack_sizes[game.flipper]
    )


@macro_function
def advance_fork(
    fork: Game, rules: RuleRow, belief_state: BeliefState | None, slap_mask: int
) -> int:
    """Advance one tick. Return the pile's worth if a slap takes it, else 0."""
    pile_worth = 0
    if fork.slappable | rules.automatic_reflexes:  # Sum first: a taken pile may be shuffled.
        pile_worth = sum_worth(fork, rules.belief_worth, fork.head[PILE], fork.stack_sizes[PILE])
    advance_game(fork, rules, belief_state, slap_mask)
    pile_worth += rules.belief_worth[get_rank(fork.last_card)] * rules.automatic_reflexes
    return pile_worth * (fork.settled & (fork.taken_how == BY_SLAP))
