"""The belief state, compared with an enumeration of tiny decks and with observed outcomes."""

import pickle

import numpy as np
import pytest

import ers_agents
import ers_env
from enumeration import TINY_RULES, iter_tiny_games
from ers_env import PRESETS, InputError, Tables, make_rules
from ers_env.engine.cards import AVERAGE_WORTH
from ers_env.engine.records import NEXT_CARDS
from ers_env.rules.card_worth import compute_belief_worth

BELIEFS = {"beliefs": True}
SUITS = {"patterns": ["double", "suit_run", "joker"], "jokers": 2}
APPROXIMATE_RULES = [
    {"players": 6},
    {"players": 8, "preset": "house", "shuffle_slapped_pile": True, "spectators": 0},
    {"false_slap": "pays_flipper", "shuffle_stack_after_slap": True, "burn": 10, **SUITS},
]


def assert_beliefs_match(worlds, tables, seat):
    view, scene, rules = tables.views(beliefs=True)[0, seat], tables.scene(), tables.config.mix[0]
    worths = compute_belief_worth(rules) / AVERAGE_WORTH
    slappable_mask, flipper = int(tables.games["slappable_card_mask"][0]), scene.flipper
    turn_order = np.roll(range(rules.seats), -flipper)
    rival = next((other for other in turn_order if other != seat and scene.cards[other]), None)

    def sum_worth(cards):
        return sum(worths[card // 4] for card in cards)

    def list_top_worths(stacks, owner):
        cards = [] if owner is None else stacks[owner]
        return [sum_worth(cards[index : index + 1]) for index in range(NEXT_CARDS)]

    def compute_stack_worths(stacks):
        return [*map(sum_worth, stacks[seat:-1] + stacks[:seat]), *[0] * (9 - len(stacks))]

    def compute_risk_value(stacks):
        hit = slappable_mask >> stacks[flipper][0] & 1
        return (
            hit * (view["pile_worth"] + sum_worth(stacks[flipper][:1])) * view["risk_edge"]
            - (1 - hit) * view["burn_worth"]
        )

    statistics = {
        "next_odds": lambda stacks: np.arange(15) == stacks[flipper][0] // 4,
        "slap_odds": lambda stacks: slappable_mask >> stacks[flipper][0] & 1,
        "next_worth": lambda stacks: sum_worth(stacks[flipper][:1]),
        "pile_worth": lambda stacks: sum_worth(stacks[-1]),
        "burn_worth": lambda stacks: sum_worth(stacks[seat][seat == flipper :][: rules.burn]),
        "stack_worth": compute_stack_worths,
        "my_top_worth": lambda stacks: list_top_worths(stacks, seat),
        "rival_top_worth": lambda stacks: list_top_worths(stacks, rival),
        "bet": compute_risk_value,
    }
    for field, statistic in statistics.items():
        assert view[field] == pytest.approx(worlds.compute_mean(statistic), abs=2e-4), field


@pytest.mark.parametrize("changes", TINY_RULES, ids=str)
def test_beliefs_equal_enumeration_on_tiny_deck(changes):
    tables, check_count = Tables(1, changes, burn=1, observation=BELIEFS), 0
    for worlds in iter_tiny_games(tables, 8):
        if tables.scene().phase == "flip":
            assert_beliefs_match(worlds, tables, seat=check_count % tables.seats)
            check_count += 1
    assert check_count > 30


def iter_view_pairs(rules, num_tables=256, num_ticks=600, **changes):
    """Yield the views of each flip tick and of the following tick."""
    tables = Tables(
        num_tables, rules, autoreset=True, max_cycles=1500, observation=BELIEFS, **changes
    )
    policy, step = ers_agents.load("odds"), tables.reset(0)
    after = tables.views(beliefs=True)
    for _ in range(num_ticks):
        assert 0 <= step.observations.min() <= step.observations.max() <= 1
        before, step = after, tables.step(policy(after.ravel()).reshape(after.shape))
        after = tables.views(beliefs=True)
        landed = after["show_tick"][:, 0] & ~before["show_tick"][:, 0]
        yield before[landed, 0], after[landed, 0]
    assert (tables.observation_spec.encode(after) == step.observations).all()


@pytest.mark.parametrize("rules", ["standard", *APPROXIMATE_RULES], ids=str)
def test_approximate_beliefs_are_calibrated(rules):
    before, after = map(np.concatenate, zip(*iter_view_pairs(rules), strict=True))
    assert before["next_odds"].sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert np.mean(before["next_odds"][range(len(after)), after["ranks"][:, 0]] == 0) < 1e-3
    bin_indices = np.minimum(10 * before["slap_odds"], 9).astype(int)
    for bin_index in np.flatnonzero(np.bincount(bin_indices) > 1000):
        predicted = before["slap_odds"][bin_indices == bin_index]
        observed = after["slappable"][bin_indices == bin_index]
        tolerance = 0.01 + 3 * observed.std() / len(observed) ** 0.5
        assert abs(predicted.mean() - observed.mean()) < tolerance


def test_beliefs_match_recall_and_do_not_affect_games():
    untracked, tracked = Tables(64, "memory"), Tables(64, "memory", observation=BELIEFS)
    untracked.reset(0), tracked.reset(0)
    for slaps in np.random.default_rng(0).random((300, 64, 2)) < 0.05:
        np.testing.assert_equal(untracked.step(slaps)[1:], tracked.step(slaps)[1:])
        views = tracked.views(recall=True, beliefs=True)
        known = views[views["next_rank"] > 0]
        assert (known["next_odds"][range(len(known)), known["next_rank"]] == 1).all()
        assert (known["slap_odds"] == known["next_slappable"]).all()
    assert tracked.views(beliefs=True)["known"].max() > 40
    assert not len(untracked.buffers.belief_states)


def test_snapshots_and_pickles_preserve_belief_state():
    tables = Tables(16, autoreset=True, observation=BELIEFS)
    slaps = np.random.default_rng(0).random((2, 150, 16, 2)) < 0.1

    def play_phase(batch, phase_index):
        return np.array([batch.step(actions).observations for actions in slaps[phase_index]])

    tables.reset(0)
    play_phase(tables, 0)
    snapshot = tables.snapshot()
    copy = pickle.loads(pickle.dumps(tables))
    expected = play_phase(tables, 1)
    tables.restore(snapshot)
    assert (play_phase(tables, 1) == expected).all()
    assert (play_phase(copy, 1) == expected).all()


def test_belief_tracking_starts_lazily_only_on_first_tick():
    env = ers_env.parallel_env()
    tracked = Tables(1, observation=BELIEFS)
    expert = ers_agents.load("expert")
    env.reset(seed=0), tracked.reset(0)
    untracked_snapshot = env.tables.snapshot()
    with pytest.raises(InputError, match=r"expert requires beliefs.*views\(beliefs=True\)"):
        expert(env.views())
    with pytest.raises(InputError, match="this observation requires beliefs"):
        tracked.observation_spec.encode(env.views())
    for _ in range(60):
        assert (env.views(beliefs=True) == tracked.views(beliefs=True)).all()
        actions = expert(env.views(beliefs=True))
        env.step(dict(zip(env.agents, actions, strict=True))), tracked.step([actions])
    env.tables.restore(untracked_snapshot)
    env.step(dict.fromkeys(env.agents, 0))
    with pytest.raises(InputError, match="belief tracking must start with the game"):
        env.views(beliefs=True)


def test_pool_tracks_beliefs_only_for_belief_policies_until_requested():
    pool, waits = {"expert": 1, "odds": 1}, np.zeros(32, int)
    partial, requested, tracked = (
        ers_agents.SeatedTables(32, opponents=pool, max_cycles=60, observation=observation)
        for observation in (None, None, BELIEFS)
    )
    partial.reset(0), requested.reset(0), tracked.reset(0)
    requested.views(beliefs=True)
    for _ in range(150):
        np.testing.assert_equal(partial.step(waits)[1:], tracked.step(waits)[1:])
        requested.step(waits)
    assert (requested.views(beliefs=True) == tracked.views(beliefs=True)).all()
    has_expert = [partial.lineup(index)[0].name == "expert" for index in range(32)]
    assert partial.games["has_belief_state"].tolist() == has_expert
    assert 0 < sum(has_expert) < 32


def test_beliefs_are_zero_unless_policy_declares_them():
    class Spy(ers_agents.Policy):
        def __init__(self, uses_beliefs):
            self.uses_beliefs, self.received_beliefs = uses_beliefs, []

        def act(self, views, memory):
            self.received_beliefs.append(views["next_odds"].any() or views["stack_worth"].any())
            return views["slappable"]

    declared, undeclared = Spy(True), Spy(False)
    ers_agents.evaluate(declared, undeclared, 4, max_cycles=50)
    assert all(declared.received_beliefs)
    assert not any(undeclared.received_beliefs)


@pytest.mark.parametrize(
    "rules",
    [*(name for name in PRESETS if make_rules(name).risk_slaps), *APPROXIMATE_RULES[::2]],
    ids=str,
)
def test_expert_beats_perfect_reflexes_under_any_rules(rules):
    result = ers_agents.evaluate("expert", "reflex", 240, rules=rules, max_cycles=10_000)
    assert result.ci95[0] > result.fair_share


def test_expert_makes_no_risk_slap_when_slower_than_reflex():
    assert not ers_agents.evaluate(
        "expert", games=20, risk_ms={"mean": 900, "sd": 0}
    ).slaps.risk_tried


def test_blocked_risk_slap_has_no_cost():
    risk_values = []
    for slap_last_attempt in (True, False):
        tables = Tables(1, patterns=[], slap_last_attempt=slap_last_attempt, observation=BELIEFS)
        tables.reset(0, {"stacks": ["J 2 3 4", "5 6 Q"]})
        for _ in range(2):
            tables.step([[0, 0]])
        risk_values.append(tables.views(beliefs=True)["bet"][0, 0])
    # Of the six cards, only the queen does not end the challenge.
    assert risk_values[1] == pytest.approx(risk_values[0] / 6)
    assert risk_values[0] < 0
