"""Foresight: the simulated outcomes of the next piles after each action."""

import numpy as np
import pytest

from ers_env import SLAP, WAIT, InputError, Tables, make_spec
from ers_env.engine.cards import AVERAGE_WORTH, JACK, get_rank
from ers_env.engine.records import TO_OBSERVER, TO_RIVAL, TO_SLAP
from ers_env.rules.card_worth import compute_belief_worth
from helpers import play_at_random, shuffle_hidden_state

FIELDS = ["gain", "pile_fate", "pile_ticks"]


def make_known_table(*stacks, **rules):
    """Return a table on its first tick, with every card known to the belief state."""
    tables = Tables(1, count_cards=True, players=len(stacks), **rules)
    tables.reset(0, {"stacks": stacks})
    slot_beliefs = tables.buffers.belief_states["slot_beliefs"][0]
    num_dealt = tables.games["dealt"][0]
    slot_beliefs["group"], slot_beliefs["card"][:num_dealt] = 0, tables.games["face"][0, :num_dealt]
    slot_beliefs["worth_index"] = get_rank(slot_beliefs["card"])
    tables.buffers.belief_states["used_group_mask"] = 0
    return tables


def test_foresight_predicts_jack_exposed_by_burn():
    tables = make_known_table("JH 5H 6H 8H 9H", "2S 3S JS 4S 7S 10S")
    tables.step([[0, 0]])
    view = tables.views(foresight=True)[0, 1]
    worth = compute_belief_worth(tables.config.mix[0]) / AVERAGE_WORTH
    assert view["pile_fate"][WAIT, TO_RIVAL] == view["pile_fate"][SLAP, TO_SLAP] == 1
    assert not view["pile_fate"][:, TO_OBSERVER].any()
    # Waiting loses the two. Burning adds three cards, and the double of jacks is split evenly.
    assert view["gain"][WAIT, 0] == pytest.approx(-worth[2])
    assert view["gain"][SLAP, 0] == pytest.approx(-worth[2], abs=1e-5)
    assert view["pile_ticks"].tolist() == [3, 3]
    other = make_known_table("QH 5H 6H 8H 9H", "2S 3S JS 4S 7S 10S")
    other.step([[0, 0]])
    view = other.views(foresight=True)[0, 1]
    assert view["pile_fate"][SLAP, TO_OBSERVER] == 1
    assert view["gain"][SLAP, 0] == pytest.approx(worth[JACK + 1] + worth[5])


@pytest.mark.parametrize(
    "rules", [{}, {"shuffle_stack_after_slap": True}, {"reflex_slaps": "automatic"}], ids=str
)
def test_slapped_pile_is_split_between_active_seats(rules):
    tables = make_known_table("7H JH JD JC JS", "7S 2S 3S 4S 5S", "9S", slap_in="never", **rules)
    tables.games["active_mask"] = 0b011
    gains = tables.views(foresight=True)["gain"][0, :2, WAIT, 0]
    assert gains == pytest.approx([0, 0], abs=1e-5)  # Each seat flips a seven and expects one back.


@pytest.mark.parametrize("rules", ["standard", "reflex", "memory_16", {"players": 8}], ids=str)
def test_foresight_ignores_hidden_state_and_encodes_in_range(rules):
    tables = Tables(32, rules, count_cards=True, autoreset=True)
    tables.reset(0)
    play_at_random(tables, 61)
    views = tables.views(foresight=True)[:, 0]
    shuffle_hidden_state(tables)
    assert (tables.views(foresight=True)[:, 0][FIELDS] == views[FIELDS]).all()
    assert (views["gain"][:, WAIT] != views["gain"][:, SLAP]).any()
    assert set(np.unique(views["pile_fate"].sum(axis=-1))) <= {0, 1}
    spec = make_spec({"foresight": True}, tables.config.mix[0])
    assert 0 <= spec.encode(views).min() <= spec.encode(views).max() <= 1
    with pytest.raises(InputError, match=r"views\(foresight=True\)"):
        spec.encode(tables.views(beliefs=True))


def test_observation_equals_encoded_views():
    tables = Tables(16, observation={"foresight": True})
    tables.reset(0)
    play_at_random(tables, 20)
    observations = tables.step(np.zeros(tables.shape, int)).observations
    assert (observations == tables.observation_spec.encode(tables.views(foresight=True))).all()
    assert observations[..., tables.observation_spec.slices["losses"]].any()
