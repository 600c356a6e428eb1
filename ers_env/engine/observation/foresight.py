"""Foresight: the outcomes of the next piles in `NUM_FORKS` forks, for `WAIT` and for `SLAP`.

After the first action, every seat makes reflex slaps only. A seat whose first action is `WAIT`
still slaps a slappable pile on show.
"""

from ers_env.engine.belief.sampling import allocate_hidden_cards, list_hidden_cards
from ers_env.engine.belief.state import BeliefState
from ers_env.engine.bit_masks import has_bit
from ers_env.engine.cards import AVERAGE_WORTH
from ers_env.engine.game.fork import advance_fork, allocate_game, copy_game, fork_game
from ers_env.engine.jit.compiler import count_bits, device_function, inline_function
from ers_env.engine.records import (
    ACTIONS,
    BY_SLAP,
    NEXT_PILES,
    NO_SEAT,
    PILE_OUTCOMES,
    SLAP,
    TO_OBSERVER,
    TO_RIVAL,
    TO_SLAP,
    WAIT,
    Game,
    RuleRow,
    View,
)
from ers_env.engine.stacks import sum_worth

NUM_FORKS = 8
_SEED = 0  # Constant, so foresight is independent of the real game's random draws.
_NUM_ACTIONS, _NUM_OUTCOMES = len(ACTIONS), len(PILE_OUTCOMES)


@device_function
def fill_foresight(
    view: View, game: Game, rules: RuleRow, belief_state: BeliefState, seat_index: int
) -> None:
    clear_foresight(view)
    view.foreseen = True
    if game.over or not has_bit(seat_index, game.active_mask):
        return
    hidden_cards, wait_fork, slap_fork = allocate_hidden_cards(), allocate_game(), allocate_game()
    list_hidden_cards(hidden_cards, belief_state, game)
    for fork_index in range(NUM_FORKS):
        fork_game(wait_fork, game, rules, belief_state, hidden_cards, seat_index, _SEED, fork_index)
        copy_game(slap_fork, wait_fork)
        initial_worth = _sum_stack_worth(wait_fork, rules, seat_index)
        _run_rollout(view, wait_fork, rules, seat_index, WAIT, initial_worth)
        _run_rollout(view, slap_fork, rules, seat_index, SLAP, initial_worth)


@inline_function
def clear_foresight(view: View) -> None:
    view.foreseen = False
    for action in range(_NUM_ACTIONS):
        view.pile_ticks[action] = 0
        for pile_index in range(NEXT_PILES):
            view.gain[action, pile_index] = 0
        for outcome in range(_NUM_OUTCOMES):
            view.pile_fate[action, outcome] = 0


@device_function
def _run_rollout(
    view: View, fork: Game, rules: RuleRow, seat_index: int, action: int, initial_worth: int
) -> None:
    """Add one rollout to the means in `view`. `initial_worth` is the seat's worth before it."""
    start_tick, slap_race_noise = fork.ticks, 0.0
    for pile_index in range(NEXT_PILES):
        if not fork.over:
            slapped_worth = _play_pile(fork, rules, (action << seat_index) * (pile_index == 0))
            slap_race_noise += slapped_worth * (
                (fork.taker == seat_index) - _compute_slap_fraction(fork, seat_index)
            )
        gain = _sum_stack_worth(fork, rules, seat_index) - slap_race_noise - initial_worth
        view.gain[action, pile_index] += gain / (AVERAGE_WORTH * NUM_FORKS)
        if pile_index == 0:
            view.pile_fate[action, _get_pile_outcome(fork, seat_index)] += 1 / NUM_FORKS
            view.pile_ticks[action] += (fork.ticks - start_tick) / NUM_FORKS


@inline_function
def _play_pile(fork: Game, rules: RuleRow, slap_mask: int) -> int:
    """Play until a pile is taken, with `slap_mask` on the first tick. Return any slapped worth."""
    while True:
        slapped_worth = advance_fork(
            fork, rules, None, slap_mask | (fork.active_mask * fork.slappable)
        )
        if fork.over | (fork.settled & (fork.taker != NO_SEAT)):
            return slapped_worth
        slap_mask = 0


@inline_function
def _compute_slap_fraction(fork: Game, seat_index: int) -> float:
    """Return the seat's fraction of a pile that is split equally among its slappers.

    Crediting only the earliest slap would let the variance of slap times dominate the gain.
    """
    return has_bit(seat_index, fork.slap_mask) / max(count_bits(fork.slap_mask), 1)


@inline_function
def _get_pile_outcome(fork: Game, seat_index: int) -> int:
    challenge_outcome = TO_OBSERVER if fork.taker == seat_index else TO_RIVAL
    return TO_SLAP if fork.taken_how == BY_SLAP else challenge_outcome


@inline_function
def _sum_stack_worth(fork: Game, rules: RuleRow, seat_index: int) -> int:
    return sum_worth(fork, rules.belief_worth, fork.head[seat_index], fork.stack_sizes[seat_index])
