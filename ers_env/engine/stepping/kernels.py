"""Kernels that produce views, observations and forks. Callers must validate all array shapes."""

from ers_env.engine.belief.sampling import allocate_hidden_cards, list_hidden_cards
from ers_env.engine.belief.state import BeliefState, copy_belief_state
from ers_env.engine.belief.tracking import initialize_belief_state
from ers_env.engine.game.fork import fork_game
from ers_env.engine.jit.compiler import count_bits, get_optional_row, inline_function, kernel
from ers_env.engine.jit.fields import Array, RecordArray
from ers_env.engine.observation.beliefs import fill_optional_beliefs
from ers_env.engine.observation.encoder import encode_view, is_encodable, write_padding
from ers_env.engine.observation.foresight import clear_foresight, fill_foresight
from ers_env.engine.observation.layout import Layout
from ers_env.engine.observation.view import fill_view
from ers_env.engine.records import MAX_SEATS, Game, View
from ers_env.engine.stepping.step import (
    BatchState,
    reset_episode_stats,
    update_progress,
    write_table_observations,
)


@kernel
def fill_views(
    state: BatchState, seat_ids: Array, recall: bool, beliefs: bool, views: RecordArray[View]
) -> None:
    """Fill `views`, skipping absent seats. A seat ID is `table_index * MAX_SEATS + seat_index`."""
    for view_index in range(len(views)):
        table_index, seat_index = divmod(seat_ids[view_index], MAX_SEATS)
        game = state.games[table_index]
        belief_state = get_optional_row(state.belief_states, table_index)
        rules = state.rule_rows[game.rules_index]
        if seat_index < rules.seats:
            fill_view(views[view_index], game, rules, seat_index, recall, True)
            fill_optional_beliefs(views[view_index], game, rules, belief_state, seat_index, beliefs)
            clear_foresight(views[view_index])


@kernel
def add_foresight(
    state: BatchState,
    belief_states: RecordArray[BeliefState],
    seat_ids: Array,
    views: RecordArray[View],
) -> None:
    """Add the foresight fields to `views`, which `fill_views` must have filled."""
    for view_index in range(len(views)):
        table_index, seat_index = divmod(seat_ids[view_index], MAX_SEATS)
        game = state.games[table_index]
        rules = state.rule_rows[game.rules_index]
        if seat_index < rules.seats:
            fill_foresight(views[view_index], game, rules, belief_states[table_index], seat_index)


@kernel
def initialize_belief_states(state: BatchState, belief_states: RecordArray[BeliefState]) -> None:
    """Start tracking beliefs for the games that are at their first tick."""
    for table_index in range(len(state.games)):
        game = state.games[table_index]
        if not (game.has_belief_state or game.ticks):
            initialize_belief_state(
                belief_states[table_index], game, state.rule_rows[game.rules_index]
            )


@kernel
def fill_forks(
    games: RecordArray[Game],
    belief_states: RecordArray[BeliefState],
    seat_ids: Array,
    forks: BatchState,
) -> None:
    """Divide the tables of `forks` equally among `seat_ids`. The caller acts for every seat."""
    setup = forks.setups[0]
    hidden_cards = allocate_hidden_cards()
    forks_per_seat = len(forks.games) // len(seat_ids)
    num_observers = count_bits(setup.observer_mask)
    for request_index in range(len(seat_ids)):
        table_index, seat_index = divmod(seat_ids[request_index], MAX_SEATS)
        game, belief_state = games[table_index], belief_states[table_index]
        # `forks` may hold only this game's rules.
        rules_index = min(game.rules_index, len(forks.rule_rows) - 1)
        rules = forks.rule_rows[rules_index]
        list_hidden_cards(hidden_cards, belief_state, game)
        for fork_index in range(forks_per_seat):
            target_index = request_index * forks_per_seat + fork_index
            fork = forks.games[target_index]
            fork_game(
                fork,
                game,
                rules,
                belief_state,
                hidden_cards,
                seat_index,
                setup.dealer.seed,
                fork_index,
            )
            fork.rules_index, fork.finished = rules_index, game.over
            fork.has_belief_state = _copy_optional_belief_state(
                forks.belief_states, target_index, belief_state
            )
            reset_episode_stats(fork, rules, setup, forks.episode_stats, target_index)
            for observer_index in range(num_observers):
                update_progress(
                    forks, fork, observer_index, target_index * num_observers + observer_index
                )


@inline_function
def _copy_optional_belief_state(
    belief_states: RecordArray[BeliefState] | None, table_index: int, belief_state: BeliefState
) -> bool:
    """Copy `belief_state` to row `table_index`. Return False if `belief_states` is None."""
    if belief_states is None:
        return False
    copy_belief_state(belief_states[table_index], belief_state)
    return True


@kernel
def broadcast_belief_state(
    source_states: RecordArray[BeliefState],
    belief_states: RecordArray[BeliefState],
    table_indices: Array,
) -> None:
    for table_index in table_indices:
        copy_belief_state(belief_states[table_index], source_states[0])


@kernel
def write_all_observations(state: BatchState, observations: Array) -> None:
    """Fill `observations`, a zeroed array of shape (num_tables, num_seats, observation_size)."""
    for table_index in range(len(state.games)):
        write_table_observations(state, table_index, observations[table_index])


@kernel
def encode_views(
    views: RecordArray[View], layouts: RecordArray[Layout], observations: Array
) -> int:
    """Return the number of views encoded. Encoding stops at the first invalid view."""
    for view_index in range(len(views)):
        if is_encodable(views[view_index]):
            encode_view(observations[view_index], views[view_index], layouts[0])
        elif views[view_index].seats:
            return view_index
        else:
            write_padding(observations[view_index])
    return len(views)
