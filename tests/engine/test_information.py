"""A seat's outputs contain all the information it is allowed, and no hidden information."""

import numpy as np
import pytest

import ers_agents
from ers_env import PRESETS, InputError, Tables, make_rules, make_spec
from ers_env.engine.observation.encoder import HALF_SCALE
from ers_env.engine.observation.layout import SeatFeatures
from ers_env.engine.records import PILE
from ers_env.engine.stacks import KNOWN
from ers_env.rules import PATTERNS
from helpers import list_slots


def sample_actions(tables, rng):
    slappable = tables.views()["slappable"]
    return rng.random(slappable.shape) < np.where(slappable, 0.5, 0.04)


def randomize_hidden_state(tables, rng, include_known):
    """Randomize the face-down cards, and invert the commitments of all seats except seat 0."""
    for game in tables.games:
        burned_slots = list_slots(game, PILE)[: game["stack_sizes"][PILE] - game["flipped"]]
        hidden_slots = [slot for seat in range(tables.seats) for slot in list_slots(game, seat)]
        for slot in hidden_slots + ([] if tables.config.mix[0].burn_face_up else burned_slots):
            if include_known or game["face"][slot] < KNOWN:
                game["face"][slot] = rng.integers(4, 56)
        game["committed_mask"] ^= game["active_mask"] & ~1


@pytest.mark.parametrize("recall", [False, True])
@pytest.mark.parametrize("preset", PRESETS)
def test_hidden_cards_do_not_affect_seat_outputs(preset, recall):
    tables = Tables(
        6,
        preset,
        players=3,
        autoreset=True,
        observation={
            "hints": True,
            "recall": recall,
            "depth": 4,
            "seats": True,
            "comparisons": True,
            "beliefs": recall,
        },
    )
    rng, empty_mask = np.random.default_rng(0), np.zeros(6, bool)

    def get_first_seat_outputs():
        step = tables.reset(mask=empty_mask)
        parts = tables.views(recall, beliefs=recall), step.observations, step.infos
        return repr([part[:, 0].tolist() for part in parts]), tables.scene()

    tables.reset(1)
    for _ in range(20):
        for _ in range(3):
            tables.step(sample_actions(tables, rng))
        snapshot, expected = tables.snapshot(), get_first_seat_outputs()
        randomize_hidden_state(tables, rng, include_known=not recall)
        assert (tables.games["face"] != snapshot.arrays["games"]["face"]).any()
        assert get_first_seat_outputs() == expected
        tables.restore(snapshot)


def test_recall_is_zero_unless_policy_declares_it():
    class Spy(ers_agents.Policy):
        def __init__(self, uses_recall):
            self.uses_recall, self.recalled = uses_recall, []

        def act(self, views, memory):
            self.recalled.append(views["next_rank"].any() or views["next_slappable"].any())
            return views["slappable"]

    declared, undeclared = Spy(True), Spy(False)
    ers_agents.evaluate(declared, undeclared, 10, rules="memory")
    assert any(declared.recalled)
    assert not any(undeclared.recalled)


class TwoSeatTracker:
    """Rebuilds recall for a two-seat game from one seat's default observations alone."""

    def __init__(self, spec, rules):
        self.slices, self.rules = spec.slices, rules
        self.stacks, self.pile, self.flipper = [[0] * 26, [0] * 26], [], 0

    def predict_next_rank(self, observation):
        parts = {name: observation[part] for name, part in self.slices.items()}
        if parts["show_tick"]:
            self.stacks[self.flipper].pop(0)
            self.pile.append(parts["top"][:14].argmax() + 1)
            return 0
        for seat in (self.flipper, 1 - self.flipper):
            if parts[("i_burned", "rival_burned")[seat]]:
                stack = self.stacks[seat]
                self.pile[:0], stack[:] = stack[: self.rules.burn][::-1], stack[self.rules.burn :]
        if parts["i_took"] or parts["rival_took"]:
            shuffled = parts["taken_by_slap"] and self.rules.shuffle_slapped_pile
            self.stacks[int(parts["rival_took"][0])] += (
                [0] * len(self.pile) if shuffled else self.pile
            )
            self.pile = []
        pile_size = len(self.pile)
        assert parts["pile_size"] == pytest.approx(pile_size / (pile_size + HALF_SCALE))
        self.flipper = 0 if parts["my_flip"] else 1
        return self.stacks[self.flipper][0]


@pytest.mark.parametrize("preset", ["standard", "memory"])
def test_default_observations_reproduce_recall(preset):
    tables, rng, recall_count = Tables(1, preset), np.random.default_rng(0), 0
    for seed in range(10):
        step = tables.reset(seed)
        tracker = TwoSeatTracker(tables.observation_spec, tables.config.mix[0])
        while not step.terminated:
            rank = tables.views(recall=True)["next_rank"][0, 0]
            assert tracker.predict_next_rank(step.observations[0, 0]) == rank
            recall_count += rank > 0
            step = tables.step(sample_actions(tables, rng))
    assert recall_count > 200


class MultiSeatTracker:
    """Rebuilds recall at any table from one seat's observations, given the `seats` option."""

    def __init__(self, spec, rules):
        self.slices, self.rules, self.stacks, self.pile = spec.slices, rules, None, []

    def predict_next_rank(self, observation):
        parts = {name: observation[part] for name, part in self.slices.items()}
        facts = SeatFeatures(*parts["seats"].reshape(8, -1).T)
        num_seats = int(facts.seated.sum())
        stack_sizes = np.rint(facts.share * 52 * self.rules.decks)
        if self.stacks is None:
            self.stacks = [[0] * int(stack_size) for stack_size in stack_sizes]
        elif parts["show_tick"]:
            self.stacks[self.flipper].pop(0)
            self.pile.append(parts["top"][:14].argmax() + 1)
        else:
            for seat in np.roll(range(num_seats), -self.flipper):
                self.apply_penalty(seat, facts) if facts.burned[seat] else None
            if facts.took.any():
                self.collect_pile(self.stacks[facts.took.argmax()], parts["taken_by_slap"])
        assert list(map(len, self.stacks)) == stack_sizes.tolist()
        self.flipper = facts.flips.argmax()
        return 0 if parts["show_tick"] else self.stacks[self.flipper][0]

    def apply_penalty(self, seat, facts):
        stack, burn = self.stacks[seat], self.rules.burn
        cards, stack[:] = stack[:burn], stack[burn:]
        if (
            self.rules.false_slap == "pays_flipper"
            and seat != self.flipper
            and not facts.out[self.flipper]
        ):
            self.stacks[self.flipper] += cards
        else:
            self.pile[:0] = cards[::-1]

    def collect_pile(self, stack, by_slap):
        stack += [0] * len(self.pile) if by_slap and self.rules.shuffle_slapped_pile else self.pile
        self.pile = []


@pytest.mark.parametrize("players", range(2, 9))
@pytest.mark.parametrize(
    "rules", [{}, {"preset": "memory"}, {"false_slap": "pays_flipper"}], ids=str
)
def test_seat_observations_reproduce_recall_for_any_player_count(rules, players):
    tables = Tables(1, rules, players=players, observation={"seats": True}, max_cycles=1200)
    rng, recall_count = np.random.default_rng(players), 0
    for observer in (0, players - 1):
        step = tables.reset(observer)
        tracker = MultiSeatTracker(tables.observation_spec, tables.config.mix[0])
        while not (step.terminated or step.truncated):
            rank = tables.views(recall=True)["next_rank"][0, observer]
            assert tracker.predict_next_rank(step.observations[0, observer]) == rank
            recall_count += rank > 0
            step = tables.step(sample_actions(tables, rng))
    assert recall_count > 10


@pytest.mark.parametrize("pattern", PATTERNS)
def test_default_observation_determines_every_enabled_pattern(pattern):
    """Piles with identical observations must agree on `slappable`."""
    tables = Tables(1000, "reflex", patterns=[pattern], burn_face_up=True, jokers=2)
    rng, slices = np.random.default_rng(0), tables.observation_spec.slices
    step, encodings, labels = tables.reset(0), [], []
    columns = np.r_[tuple(slices[name] for name in ("top", "bottom", "suits") if name in slices)]
    for _ in range(40):
        observations = step.observations[:, 0]
        features = np.c_[observations[:, columns], observations[:, slices["pile_burned"]]]
        encodings.append(np.packbits(features > 0, axis=1))
        labels.append(tables.views()["slappable"][:, 0])
        step = tables.step(sample_actions(tables, rng))
    encodings, labels = np.concatenate(encodings), np.concatenate(labels)
    assert labels.any()
    assert not set(map(bytes, encodings[labels])) & set(map(bytes, encodings[~labels]))


def test_observation_options_set_size_and_unseen_patterns():
    standard, house = make_rules(), make_rules("house")
    assert {Tables(1, players=seats).observation_spec.size for seats in range(2, 9)} == {80}
    assert not {"hints", "next_rank"} & make_spec(None, standard).slices.keys()
    glimpse = make_spec({"depth": 1}, standard)
    assert [name for name, part in glimpse.slices.items() if part.stop - part.start > 1] == ["top"]
    assert glimpse.unseen_patterns(standard) == standard.patterns
    assert make_spec(None, standard).unseen_patterns(house) == ("four_in_a_row",)
    assert make_spec({"depth": 1, "hints": True}, standard).unseen_patterns(house) == ()


def test_observation_has_expected_values():
    tables = Tables(1, players=3, observation={"hints": True, "recall": True})
    tables.reset(0, {"stacks": ["4 2 2 2 2 2", "Q 3 3 3", "9 5"]})
    for actions in [[0, 0, 0]] * 3 + [[1, 0, 0], [0, 1, 0]]:
        step = tables.step([actions])
    parts = {
        name: step.observations[0, 1, part] for name, part in tables.observation_spec.slices.items()
    }
    nonzero_indices = {
        name: np.flatnonzero(parts.pop(name)).tolist() for name in ("top", "bottom", "letters")
    }
    assert nonzero_indices == {"top": [8, 14 + 11, 28 + 3], "bottom": [3], "letters": [1]}
    assert {name: part.item() for name, part in parts.items() if part.any()} == pytest.approx({
        "show_tick": 1, "committed": 1, "my_challenge": 1, "attempts": 1 / 4, "last_attempt": 1,
        "pile_size": 5 / 13, "pile_burned": 2 / 10, "my_share": 3 / 12, "my_stack": 3 / 11,
        "rival_share": 3 / 12, "rivals_in": 2 / 7, "rival_burned": 1,
    })  # fmt: skip


@pytest.mark.parametrize("preset", PRESETS)
def test_unrevealed_cards_do_not_affect_beliefs(preset):
    """Two games differ only in their bottom cards, and are compared until those are revealed."""
    stacks = ["7 7 2 J 3 9 9 K Q 4 5 8 8 {}", "2 7 3 4 4 6 Q 5 T T 3 6 2 {}"]
    games = [Tables(20, preset, observation={"beliefs": True}) for _ in range(2)]
    for tables, bottom_cards in zip(games, (["J", "5"], ["5", "J"]), strict=True):
        tables.reset(0, {"stacks": list(map(str.format, stacks, bottom_cards, strict=True))})
    rng, is_identical = np.random.default_rng(0), np.ones(20, bool)
    for _ in range(40):
        is_identical &= [games[0].scene(index) == games[1].scene(index) for index in range(20)]
        first, second = (tables.views(beliefs=True)[is_identical] for tables in games)
        assert (first == second).all()
        if not any(tables.finished().all() for tables in games):
            actions = sample_actions(games[0], rng)
            games[0].step(actions), games[1].step(actions)


@pytest.mark.parametrize("name", ["counter", "zoo/counter"])
def test_recall_policy_rejects_views_without_recall(name):
    tables, policy = Tables(1), ers_agents.load(name)
    tables.reset(0)
    assert len(policy(tables.views(recall=True)[0])) == 2
    with pytest.raises(InputError, match=r"requires recall.*views\(recall=True\)"):
        policy(tables.views()[0])


@pytest.mark.parametrize("rules", ["house", "paper", "memory_12", [{}, {"players": 3}]])
@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_step_overwrites_every_observation_element(rules, depth):
    parts = dict.fromkeys(["hints", "recall", "comparisons", "seats", "beliefs"], depth % 2 == 0)
    tables, rng = Tables(9, rules, observation=parts | {"depth": depth}), np.random.default_rng(0)
    tables.reset(0)
    for _ in range(40):
        step = tables.allocate_outputs()
        step.observations[:] = np.nan
        tables.advance_unchecked(sample_actions(tables, rng).ravel(), step)
        views = tables.views(recall=True, beliefs=parts["beliefs"]).ravel()
        assert (step.observations == tables.observation_spec.encode(views)).all()
