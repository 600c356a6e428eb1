"""Custom decks, automatic reflexes, and the memory levels that combine them."""

from collections import deque

import gymnasium
import numpy as np
import pytest

import ers_agents
from ers_env import InputError, Tables, make_rules, make_spec
from ers_env.engine.cards import NUM_RANKS
from ers_train.play.replay import read_replay


@pytest.mark.parametrize(
    ("ranks", "suits"),
    [("2345TJ", "SH"), ("j 10 5 4 3 2", "h,s"), ([2, 3, 4, 5, 10, "J"], 2), ("234510J", "2")],
)
def test_equivalent_deck_specifications_are_normalized(ranks, suits):
    rules = make_rules(deck_ranks=ranks, deck_suits=suits)
    assert (rules.deck_ranks, rules.deck_suits, len(rules.deck)) == ("2345TJ", "SH", 12)


def test_deck_ranks_accepts_yaml_integer(tmp_path):
    (tmp_path / "deck.yaml").write_text("deck_ranks: 2345\ndeck_suits: 3\n")
    assert make_rules(tmp_path / "deck.yaml") == make_rules(deck_ranks="2345", deck_suits="SHC")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"deck_ranks": "23X"}, "'X' is not a rank"),
        ({"deck_ranks": "2T10"}, "duplicate rank T"),
        ({"deck_ranks": ""}, "at least one rank"),
        ({"deck_ranks": None}, "expected letters or digits"),
        ({"deck_suits": 5}, "number of suits"),
        ({"deck_suits": True}, "number of suits"),
        ({"deck_suits": "SX"}, "'X' is not a suit"),
        ({"deck_ranks": "23", "deck_suits": 1, "players": 3}, r"number of cards \(2\), got 3"),
        ({"reflex_slaps": "automatic", "risk_slaps": False}, "requires risk_slaps"),
    ],
)
def test_invalid_rules_raise_descriptive_error(fields, message):
    with pytest.raises(InputError, match=message):
        make_rules(**fields)


def test_deck_with_zero_worth_is_rejected():
    with pytest.raises(InputError, match="> 0 for at least one of the ranks J"):
        Tables(1, deck_ranks="J", reward="worth", card_worth={"jack": 0})


@pytest.mark.parametrize("num_cards", [12, 16, 26, 52])
def test_memory_levels_have_expected_deck_and_shared_layout(num_cards):
    env = gymnasium.make(f"ERS-Memory{num_cards}-v0", observation={"beliefs": True}).unwrapped
    env.reset(seed=0)
    (view, _), num_ranks = (
        env.tables.views(beliefs=True)[0],
        len(env.tables.config.mix[0].deck_ranks),
    )
    assert view["dealt"] == view["deck"] == num_cards
    assert view["stack_worth"].sum() == pytest.approx(num_cards, abs=0.01)
    assert sorted(view["next_odds"])[-num_ranks:] == pytest.approx([1 / num_ranks] * num_ranks)
    slices = make_spec(None, make_rules(f"memory_{num_cards}")).slices
    added_slices = {"last_rank": slice(80, 94), "last_flipper": slice(94, 102)}
    assert slices == make_spec(None, make_rules()).slices | added_slices


def infer_next_rank_probabilities(observations, slices, deck):
    """Yield next-card probabilities for a game without shuffles, from seat 0's observations."""
    unrevealed_counts = np.bincount([card // 4 - 1 for card in deck], minlength=NUM_RANKS)
    stacks, pile = [deque([None] * (len(deck) // 2)) for _ in range(2)], deque()
    for observation in observations:
        parts = {name: observation[part] for name, part in slices.items()}
        if parts["last_rank"].any():
            rank, flipper = parts["last_rank"].argmax(), parts["last_flipper"].argmax()
            unrevealed_counts[rank] -= stacks[flipper].popleft() is None
            pile.append(rank)
            for seat_index in (flipper, 1 - flipper):
                if parts[("i_burned", "rival_burned")[seat_index]]:
                    num_burned = min(2, len(stacks[seat_index]))
                    pile.extendleft([stacks[seat_index].popleft() for _ in range(num_burned)])
            for seat_index, name in enumerate(("i_took", "rival_took")):
                if parts[name]:
                    stacks[seat_index].extend(pile)
                    pile.clear()
        top = stacks[0 if parts["my_flip"] else 1][0]
        yield unrevealed_counts / unrevealed_counts.sum() if top is None else np.eye(NUM_RANKS)[top]


@pytest.mark.parametrize("level", ["memory_12", "memory_52"])
def test_observations_suffice_to_reconstruct_beliefs(level):
    games = ers_agents.record("random:p=0.05", "odds", 20, rules=level, max_cycles=150)
    rules = make_rules(level)
    for observations, expected, mask in zip(games.observations, games.next_odds, games.mask):  # noqa: B905
        actual = infer_next_rank_probabilities(
            observations[mask], make_spec(None, rules).slices, rules.deck
        )
        np.testing.assert_allclose(list(actual), expected[mask], atol=1e-5)


def test_automatic_reflexes_with_three_seats_enable_seat_features():
    assert make_spec(None, make_rules("memory_52", players=3)).seats
    assert not make_spec(None, make_rules("memory", players=3)).seats


def test_automatic_reflexes_match_chosen_reflex_statistics():
    chosen, automatic = (
        ers_agents.evaluate("expert", "odds", 20_000, reflex_slaps=reflex_mode)
        for reflex_mode in ("chosen", "automatic")
    )
    assert automatic.win_rate == pytest.approx(chosen.win_rate, abs=0.01)
    assert (
        automatic.mean_flips == automatic.mean_ticks == pytest.approx(chosen.mean_flips, rel=0.03)
    )
    assert dict(automatic.slaps) == pytest.approx(dict(chosen.slaps), rel=0.04)


def test_slap_ms_determines_automatic_reflex_winner():
    tables = Tables(2, "memory_12")
    tables.reset(0, {"stacks": ["2 3", "2 4"]})
    tables.step(np.zeros((2, 2), int))
    step = tables.step(np.zeros((2, 2), int), slap_ms=[[1, 2], [2, 1]])
    assert step.infos["took"].tolist() == [[2, 0], [0, 2]]


def test_replay_records_every_flipped_card(ers, tmp_path):
    ers("watch", "expert", "odds", "--rules", "memory_12", "--count", "--save", "game.jsonl")
    scenes = [frame.scene for frame in read_replay(tmp_path / "game.jsonl").frames]
    assert [scene.landed[0] for scene in scenes[1:]] == [scene.flipper for scene in scenes[:-1]]
    top_cards = [(scene.take.top if scene.take else scene.pile)[-1] for scene in scenes[1:]]
    assert [scene.landed[1] for scene in scenes[1:]] == top_cards
