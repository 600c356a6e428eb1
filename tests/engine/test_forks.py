"""Forks preserve all public information and no hidden information."""

import collections

import gymnasium
import numpy as np
import pytest
from scipy.stats import chisquare

import ers_agents
import ers_env
from enumeration import TINY_RULES, iter_tiny_games
from ers_env import PRESETS, InputError, NotPlayingError, Tables
from ers_env.engine.records import PILE
from ers_env.engine.stacks import KNOWN
from helpers import list_slots, play_at_random, shuffle_hidden_state

MULTI_SEAT_RULES = [
    {"players": 8},
    {"players": 5, "preset": "house", "shuffle_slapped_pile": True, "spectators": 1},
    {"players": 3, "false_slap": "pays_flipper", "shuffle_stack_after_slap": True},
]


def make_midgame_tables(rules="standard", num_tables=8, num_ticks=101, **options):
    tables = Tables(num_tables, rules, count_cards=True, autoreset=True, **options)
    tables.reset(0)
    play_at_random(tables, num_ticks)
    return tables


def get_faces(forks):
    return forks.games["face"][:, : forks.games["dealt"][0]]


def collect_outputs(forks):
    """Return all outputs of `forks` over the next 20 ticks, as bytes."""
    outputs = [forks.views(True, True).tobytes(), forks.returns().tobytes()]
    for _ in range(20):
        if not forks.finished().all():
            outputs += [array.tobytes() for array in forks.step(forks.views()["slappable"])]
    return outputs


@pytest.mark.parametrize("rules", [*PRESETS, *MULTI_SEAT_RULES], ids=str)
def test_hidden_state_does_not_affect_forks(rules):
    tables, other = (make_midgame_tables(rules, reward="worth") for _ in range(2))
    shuffle_hidden_state(other)
    assert tables.games.tobytes() != other.games.tobytes()
    for table_index in range(tables.num_tables):
        forks, other_forks = (batch.fork(table_index, 5, seed=1) for batch in (tables, other))
        assert forks.games.tobytes() == other_forks.games.tobytes()
        assert collect_outputs(forks) == collect_outputs(other_forks)


@pytest.mark.parametrize("rules", [*PRESETS, *MULTI_SEAT_RULES], ids=str)
def test_fork_preserves_observations_and_cards(rules):
    tables = make_midgame_tables(rules, observation={"beliefs": True})
    for table_index, game in enumerate(tables.games):
        seat = table_index % tables.seats
        forks, true_faces = (
            tables.fork(table_index, 20, seed=0, seat=seat),
            game["face"][: game["dealt"]],
        )
        observations = forks.state().reshape(*forks.shape, -1)[:, seat]
        assert (observations == tables.state().reshape(*tables.shape, -1)[table_index, seat]).all()
        assert (get_faces(forks)[:, true_faces >= KNOWN] == true_faces[true_faces >= KNOWN]).all()
        assert (np.sort(get_faces(forks)) == np.sort(true_faces)).all()
        assert forks.scene(19) == tables.scene(table_index)
        assert (forks.ticks() == tables.ticks()[table_index]).all()
        assert (forks.alive() == tables.alive()[table_index]).all()


@pytest.mark.parametrize("rules", ["standard", *MULTI_SEAT_RULES], ids=str)
def test_next_card_distribution_matches_belief_state(rules):
    tables = make_midgame_tables(rules, num_tables=24, num_ticks=200)
    views, uncertain_count = tables.views(beliefs=True)[:, 0], 0
    for table_index in np.flatnonzero(views["next_odds"].any(axis=1)):
        forks = tables.fork(table_index, 4000, seed=0)
        expected = views["next_odds"][table_index]
        forks.step(np.zeros(forks.shape, int))
        ranks = forks.views()["last_rank"][:, 0]
        frequencies = np.bincount(ranks, minlength=len(expected)) / len(ranks)
        tolerance = 4.5 * np.sqrt(expected * (1 - expected) / len(ranks)) + 1e-3
        assert (abs(frequencies - expected) <= tolerance).all()
        uncertain_count += expected.max() < 1
    assert uncertain_count >= 3


@pytest.mark.parametrize("changes", TINY_RULES, ids=str)
def test_sampled_deals_match_enumeration_on_tiny_deck(changes):
    tables, p_values = Tables(1, changes, burn=1, count_cards=True), []
    for worlds in iter_tiny_games(tables, 4):
        expected = collections.Counter()
        for world, weight in worlds.worlds.items():
            expected[bytes(card for stack in world for card, _ in stack)] += weight
        stack_indices = *range(tables.seats), PILE
        slots = [slot for index in stack_indices for slot in list_slots(tables.games[0], index)]
        forks = tables.fork(0, 20 * len(expected), seed=len(p_values))
        sampled = collections.Counter(map(bytes, get_faces(forks)[:, slots] % KNOWN))
        assert sampled.keys() <= expected.keys()
        if len(expected) > 1:
            expected_counts = (
                np.array(list(expected.values())) * forks.num_tables / expected.total()
            )
            p_values.append(chisquare([sampled[deal] for deal in expected], expected_counts).pvalue)
    assert len(p_values) > 15
    assert min(p_values) > 1e-5


def test_hidden_burn_is_sampled_uniformly_from_candidates():
    """Seat 1 burns one of three unseen cards, and the pile with it is slapped and shuffled."""
    tables = Tables(1, burn=1, count_cards=True)
    tables.reset(0, {"stacks": ["7H 2H", "3H 7S 4H"]})
    for slaps in ([0, 0], [0, 1], [0, 0], [1, 0]):
        tables.step([slaps])
    forks = tables.fork(0, 9000, seed=0)
    deals = collections.Counter(map(bytes, get_faces(forks)))
    assert len(deals) == 3 * 2 * 6  # Positions of the 3 hidden cards, times pile orders.
    assert chisquare(list(deals.values())).pvalue > 1e-4


def test_forks_have_independent_random_draws_determined_by_seed():
    tables = Tables(1, count_cards=True)
    tables.reset(0, {"stacks": ["7H 2H", "7S 3H"]})
    for _ in range(3):
        tables.step([[0, 0]])
    times = [
        tables.fork(0, 50, seed=seed).step(np.ones((50, 2), int)).infos["slap_ms"].tolist()
        for seed in (1, 1, 2, None, None)
    ]
    assert times[0] == times[1]
    assert len({str(sample) for sample in times}) == 4
    assert len({first for first, _ in times[0]}) > 40


def test_fork_preserves_only_observer_risk_slap():
    tables = Tables(1, players=3)
    tables.reset(0)
    tables.fork(0, 1)  # On the first tick, this starts belief tracking.
    tables.step([[1, 0, 1]])
    committed = [tables.fork(0, 1, seat=seat).views()["committed"][0].tolist() for seat in range(3)]
    assert committed == [[1, 0, 0], [0, 0, 0], [0, 0, 1]]


def test_fork_rewards_start_at_fork_and_source_game_is_unchanged():
    tables = make_midgame_tables(reward="worth")
    before, forks = tables.games.tobytes(), tables.fork(0, 64, seed=0)
    start = forks.games["worth"][:, 0] + forks.games["worth"][:, PILE] / 2
    play_at_random(forks, 30)
    end = forks.games["worth"][:, 0] + forks.games["worth"][:, PILE] / 2
    all_active = forks.alive().all(axis=1)
    gained = (end - start) / forks.games["worth"].sum(axis=1)
    assert forks.returns()[all_active, 0] == pytest.approx(gained[all_active], abs=1e-4)
    assert tables.games.tobytes() == before


def test_forks_inherit_belief_state_only_before_first_step():
    tables = make_midgame_tables(num_ticks=60)
    table_index, expected = tables.ticks()[:, 0].argmax(), tables.views(beliefs=True)["next_odds"]
    tracked, untracked = tables.fork(table_index, 3), tables.fork(table_index, 3)
    assert (tracked.views(beliefs=True)["next_odds"] == expected[table_index]).all()
    for forks in (tracked, untracked):
        forks.step(np.zeros(forks.shape, int))
    assert tracked.fork(2, 1).scene() == tracked.scene(2)
    with pytest.raises(InputError, match="before the first step"):
        untracked.views(beliefs=True)
    untracked.reset()
    assert not untracked.views(beliefs=True)["known"].any()


def test_fork_uses_rules_of_source_table():
    tables = make_midgame_tables(["standard", {"players": 4, "burn": 1}], num_ticks=5)
    batches = [tables.fork(table_index, 2) for table_index in range(8)]
    shapes_and_burns = {(forks.shape, forks.rules_at(1).burn) for forks in batches}
    assert shapes_and_burns == {((2, 2), 2), ((2, 4), 1)}


@pytest.mark.parametrize("make_env", [ers_env.parallel_env, ers_env.env])
def test_pettingzoo_env_forks_current_game(make_env):
    env = make_env(players=3, count_cards=True)
    env.reset(0)
    env.step(dict.fromkeys(env.agents, 1) if make_env is ers_env.parallel_env else 1)
    forks = env.fork(4, seed=0, seat=2)
    assert forks.shape == (4, 3)
    assert (forks.views()["committed"] == [0, 0, make_env is ers_env.parallel_env]).all()


def test_gymnasium_env_forks_current_game():
    env = gymnasium.make("ers_env:ERS-v0", opponents="always", count_cards=True)
    envs = gymnasium.make_vec("ers_env:ERS-v0", 3, opponents="always", count_cards=True)
    for environment in (env, envs):
        environment.reset(seed=0)
    observation, observations = env.step(0)[0], envs.step(np.zeros(3, int))[0]
    assert (env.unwrapped.fork(4).state()[:, : len(observation)] == observation).all()
    assert (envs.unwrapped.fork(2, 4).state()[:, : len(observation)] == observations[2]).all()
    assert not env.unwrapped.fork(4).views()["committed"].any()


def test_fork_rejects_invalid_input():
    tables = Tables(2)
    with pytest.raises(NotPlayingError):
        tables.fork(0, 1)
    tables.reset(0)
    tables.step(np.zeros((2, 2), int))
    with pytest.raises(InputError, match="count_cards=True"):
        tables.fork(0, 1)
    with pytest.raises(InputError, match="count_cards must be True or False"):
        Tables(count_cards="false")
    tables.reset(0)
    for message, changes in [
        ("table", {"table": 2}), ("number of forks", {"count": 0}), ("seat", {"seat": 2}),
        ("seed", {"seed": -1}), ("memory", {"count": 10**12}),
    ]:  # fmt: skip
        with pytest.raises(InputError, match=message):
            tables.fork(**{"table": 0, "count": 1} | changes)


class PositionRecorder(ers_agents.Policy):
    uses_forks = True

    def __init__(self):
        self.recorded = []

    def act(self, views, memory, positions):
        for row, seat in enumerate(positions.seats):
            assert (positions.fork(row, 2).views()["cards"][:, seat] == views["cards"][row]).all()
        self.recorded.append(
            positions.forks.games.tobytes() + positions.forks.buffers.setup.tobytes()
        )
        return views["slappable"]


def test_policy_positions_exclude_hidden_state():
    policies = PositionRecorder(), PositionRecorder()
    for policy in policies:
        tables = ers_agents.SeatedTables(4, opponents=[policy, "odds"], learner=False)
        tables.reset(0)
        for _ in range(31):
            tables.step(np.zeros(4, int))
        if policy is policies[1]:
            shuffle_hidden_state(tables)
            tables.set_seed(1)
        tables.step(np.zeros(4, int))
    assert policies[0].recorded == policies[1].recorded
