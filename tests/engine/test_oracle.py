"""The engine, compared with the reference implementation on every tick."""

import functools
import itertools
import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ers_agents
from ers_env import PRESETS, InputError, Pattern, Tables, make_rules
from ers_env.rules import PATTERNS
from helpers import list_cards
from oracle import RANK_ORDER, Card, Oracle, find_matching_patterns

TAKEN_HOW_CODES = {None: 0, "slap": 1, "challenge": 2, "default": 3}
load_baseline = functools.cache(ers_agents.load)
timing = st.fixed_dictionaries(
    {"mean": st.sampled_from([200, 300]), "sd": st.sampled_from([0, 80])}
)


RANK_TOKENS = ["x", "x", "?", "!x", "x+1", "x-1", "x+2", "x-12", "10-x", "15-x", "K", "10", "*"]
RANK_TOKENS += ["J|Q|K|A", "!2|3", "x|x+1", "!x+1"]
SUIT_TOKENS = ["x", "x", "?", "!x", "S", "H|C", "red", "black", "!red"]


@st.composite
def draw_custom_pattern(draw, name):
    field, tokens = draw(st.sampled_from([("ranks", RANK_TOKENS), ("suits", SUIT_TOKENS)]))
    sequence = st.lists(st.sampled_from(tokens), min_size=1, max_size=4).map(" ".join)
    pattern = {"name": name, field: draw(st.lists(sequence, min_size=1, max_size=2))}
    pattern["wrap"] = field == "ranks" and draw(st.booleans())
    try:
        return [Pattern.parse(pattern)]
    except InputError as error:
        assert re.search("no cards match|requires an x|ambiguous pattern", str(error))
        return []


@st.composite
def draw_rules(draw):
    players, slap_in = draw(st.integers(2, 8)), draw(st.sampled_from(["never", "once", "always"]))
    spectators = 0 if slap_in == "never" else draw(st.integers(0, min(2, 8 - players)))
    flag_names = ("challenges", "risk_slaps", "burn_face_up", "shuffle_slapped_pile")
    flag_names += ("ten_stops_challenge", "shuffle_stack_after_slap", "slap_last_attempt")
    custom_patterns = [
        pattern
        for name in ["one", "two"][: draw(st.integers(0, 2))]
        for pattern in draw(draw_custom_pattern(name))
    ]
    custom_patterns += [{"name": "exact", "cards": ["QS", "7H", "2S"]}] * draw(st.booleans())
    fields = {name: draw(st.booleans()) for name in flag_names}
    allowed = [name for name in PATTERNS if name != "bottom_pair" or fields["burn_face_up"]]
    timings = timing | st.lists(
        timing, min_size=players + spectators, max_size=players + spectators
    )
    if fields["risk_slaps"] and draw(st.booleans()):
        fields["reflex_slaps"] = "automatic"
    if draw(st.booleans()):
        suits = draw(st.lists(st.sampled_from("SHCD"), min_size=1, unique=True))
        min_ranks = -(-players // len(suits))
        ranks = draw(st.lists(st.sampled_from(RANK_ORDER), min_size=min_ranks, unique=True))
        fields |= {"deck_ranks": ranks, "deck_suits": suits}
    return make_rules(
        players=players,
        spectators=spectators,
        slap_in=slap_in,
        decks=draw(st.integers(1, 2)),
        jokers=draw(st.integers(0, 2)),
        patterns=[*draw(st.sets(st.sampled_from(allowed))), *custom_patterns],
        false_slap=draw(st.sampled_from(["burns", "pays_flipper"])),
        burn=draw(st.sampled_from([0, 1, 2, 3, 10])),
        lead_after_slap=draw(st.sampled_from(["left", "winner"])),
        lead_after_challenge=draw(st.sampled_from(["left", "winner"])),
        short_payer=draw(st.sampled_from(["passes", "forfeits"])),
        last_chance_cards=0 if slap_in == "never" else draw(st.sampled_from([0, 1, 3, 10])),
        reflex_ms=draw(timings),
        risk_ms=draw(timings),
        max_cycles=draw(st.sampled_from([120, 61, 7, 1])),
        **fields,
    )


class EngineRandomDraws:
    """Passes the engine's random draws to the oracle, after asserting that they are possible."""

    def __init__(self, tables, step):
        self.game, self.rules, self.infos = tables.games[0], tables.config.mix[0], step.infos[0]

    def get_landing_time(self, seat, is_risk_slap):
        timing = self.rules.get_timings("risk_ms" if is_risk_slap else "reflex_ms")[seat]
        assert timing.sd or self.infos["slap_ms"][seat] == timing.mean
        return self.game["landed_at"][seat]

    def select_winner(self, tied_seats):
        assert self.game["taker"] in tied_seats
        return int(self.game["taker"])

    def shuffle_cards(self, names):
        game = self.game
        stack = list_cards(game, game["taker"])
        if game["show_tick"] and game["flipper"] == game["taker"]:  # Its top card is on the pile.
            stack.insert(0, list_cards(game, -1)[-1])
        assert sorted(stack[-len(names) :]) == sorted(names)
        return stack[-len(names) :]


def deal_game(tables, seed, stacks):
    rules = tables.config.mix[0]
    options = stacks and {"stacks": list(map(" ".join, stacks)), "first": seed % rules.players}
    step, game = tables.reset(seed, options), tables.games[0]
    dealt = [list_cards(game, seat) for seat in range(rules.players)]
    first = int(game["flipper"])
    if not rules.risk_slaps:
        dealt[first].insert(0, tables.scene().pile[0])
    oracle = Oracle(rules, dealt, first)
    if stacks:
        assert (dealt, first) == (stacks, options["first"])
    else:
        cards = [card.name for card in oracle.build_deck()] * rules.decks
        assert sorted(name for stack in dealt for name in stack) == sorted(cards)
        offsets = range(rules.players)
        stack_sizes = [len(dealt[(first + offset) % rules.players]) for offset in offsets]
        assert stack_sizes == [len(cards[offset :: rules.players]) for offset in offsets]
    return oracle, step, [*map(len, dealt), *[0] * rules.spectators]


def check_table(tables, oracle):
    game, scene = tables.games[0], tables.scene()
    for seat, stack in enumerate(oracle.stacks):
        assert list_cards(game, seat) == [card.name for card in stack]
    assert list_cards(game, -1) == [card.name for card in oracle.burns + oracle.flipped]
    assert sum(scene.cards) + len(scene.pile) + len(scene.burns) == oracle.dealt
    assert (scene.winner, set(scene.out), scene.tick) == (oracle.winner, oracle.out, oracle.ticks)


def build_expected_view(oracle, seat):
    rules, order = oracle.rules, [seat, *oracle.list_seats_after(seat)[:-1]]

    def pad_values(values, size, fill_value=0):
        return [*values, *[fill_value] * size][:size]

    def make_seat_mask(seats):
        return sum(1 << order.index(other) for other in seats)

    def get_relative_index(other):
        return -1 if other is None else order.index(other)

    def get_suit_index(card):
        return "SHCD".index(card.suit) if card and card.suit else -1

    face_up = (oracle.burns if rules.burn_face_up else []) + oracle.flipped
    num_bottom_cards = 3 if "bottom_pair" in rules.patterns else int("top_bottom" in rules.patterns)
    bottom = (face_up[:-1] if oracle.showing else face_up)[:num_bottom_cards]
    known_card, stack_sizes = (
        oracle.get_known_next_card(),
        [oracle.get_stack_sizes()[other] for other in order],
    )
    return {
        "new_game": oracle.ticks == 0,
        "show_tick": oracle.showing,
        "committed": seat in oracle.committed,
        "slappable": oracle.slappable,
        "ranks": pad_values([card.number for card in reversed(oracle.flipped)], 4),
        "suits": pad_values(map(get_suit_index, reversed(oracle.flipped)), 4, -1),
        "bottom": pad_values([card.number for card in bottom], 3),
        "face_up_ranks": sum({1 << card.number for card in face_up}),
        "flipped": len(oracle.flipped),
        "burned": len(oracle.burns),
        "cards": pad_values(stack_sizes, 8),
        "rival_cards": max(stack_sizes[1:]),
        "dealt": oracle.dealt,
        "seats": rules.seats,
        "flipper": get_relative_index(oracle.flipper),
        "challenger": get_relative_index(oracle.challenger),
        "attempts": oracle.attempts,
        "last_chance": oracle.last_chance,
        "out": make_seat_mask(oracle.out),
        "last_rank": oracle.last_card.number if oracle.last_card else 0,
        "last_suit": get_suit_index(oracle.last_card),
        "last_flipper": get_relative_index(oracle.last_flipper),
        "slapped": make_seat_mask(oracle.slapped),
        "burners": make_seat_mask(oracle.burned),
        "taker": get_relative_index(oracle.taker),
        "taken_how": TAKEN_HOW_CODES[oracle.taken_how],
        "hits": oracle.count_hits(),
        "deck": len(oracle.build_deck()),
        "burn": rules.burn,
        "next_rank": known_card.number if known_card else 0,
        "next_suit": get_suit_index(known_card),
        "next_slappable": bool(known_card) and oracle.is_slappable_with(known_card),
    }


def check_seat(tables, step, oracle, seat):
    views = tables.views(recall=True)[0, [seat]]
    names = views.dtype.names[: views.dtype.names.index("counted")]  # test_beliefs.py has the rest.
    view = {name: views[0][name].tolist() for name in names if name != "noise"}
    assert view == build_expected_view(oracle, seat) | {"recalled": True}
    assert (tables.observation_spec.encode(views) == step.observations[0, seat]).all()
    assert tables.observation_spec.space().contains(step.observations[0, seat])
    spec = tables.observation_spec
    ranks = [*view["ranks"][: spec.depth], *view["bottom"][: spec.bottom_cards], view["next_rank"]]
    equal = [rank == other != 0 for rank, other in itertools.combinations(ranks, 2)]
    assert step.observations[0, seat, spec.slices["comparisons"]].tolist() == equal
    facts = step.observations[0, seat, spec.slices["seats"]].reshape(8, -1)
    for offset, other in enumerate([seat, *oracle.list_seats_after(seat)[:-1]]):
        assert facts[offset].tolist() == [
            1, other in oracle.out, np.float32(len(oracle.stacks[other]) / oracle.dealt),
            other == oracle.flipper, other == oracle.challenger, other in oracle.slapped,
            other in oracle.burned, other == oracle.taker,
        ]  # fmt: skip
    assert not facts[len(oracle.seats) :].any()
    if oracle.rules.reflex_slaps == "automatic":
        nonzero = {
            name: step.observations[0, seat, part].nonzero()[0]
            for name, part in spec.slices.items()
        }
        assert (nonzero["last_rank"] + 1).tolist() == [view["last_rank"]] * bool(oracle.ticks)
        assert nonzero["last_flipper"].tolist() == [view["last_flipper"]] * bool(oracle.ticks)
        if spec.suits:
            assert nonzero["last_suit"].tolist() == [view["last_suit"]] * (view["last_suit"] >= 0)
    expected = oracle.compute_baseline_actions(seat, view["hits"])
    assert {name: bool(load_baseline(name)(views)[0]) for name in expected} == expected


def check_infos(tables, step, oracle, settled):
    for seat, info in enumerate(step.infos[0].tolist()):
        cards, out, won, took, burned, slap_ms = info
        assert (cards, out, won) == (
            oracle.get_stack_sizes()[seat],
            seat in oracle.out,
            seat == oracle.winner,
        )
        assert took == (oracle.taken_cards if settled and seat == oracle.taker else 0)
        assert burned == (oracle.burned.get(seat, 0) if settled else 0)
        assert slap_ms > 0 if settled and seat in oracle.slapped else slap_ms == -1
    assert step.terminated[0] == (oracle.winner is not None)
    assert step.truncated[0] == (oracle.over and oracle.winner is None)


def compute_seat_worth(oracle, seat, at_deal=False):
    """With `at_deal`, the worth before the card that `reset` flips if there are no flip ticks."""

    def get_unscaled_worth(rank):
        return {"J": 5, "Q": 3.2, "K": 2.2, "A": 1.8}.get(rank, 0.15)

    def sum_worth(cards):
        average = np.mean(list(map(get_unscaled_worth, oracle.rules.deck_ranks)))
        return sum(min(get_unscaled_worth(card.rank) / average, 13) for card in cards)

    pile_worth = sum_worth(oracle.burns + oracle.flipped)
    pile_part = pile_worth * (seat == oracle.flipper) if at_deal else pile_worth / len(oracle.seats)
    return (sum_worth(oracle.stacks[seat]) + pile_part) * (seat not in oracle.out) / oracle.dealt


def compare_with_oracle(rules, seed, stacks, reward, false_slap_rate):
    options = dict.fromkeys(["hints", "recall", "comparisons", "seats"], True)
    tables = Tables(1, rules, reward=reward, observation=options)
    oracle, step, dealt_sizes = deal_game(tables, seed, stacks)
    rng, seats = random.Random(seed), range(rules.seats)
    worths = [compute_seat_worth(oracle, seat, at_deal=True) for seat in seats]
    stack_sizes, rewarded_seats, total = dealt_sizes, set(), np.zeros(rules.seats)
    while True:
        check_table(tables, oracle)
        check_seat(tables, step, oracle, rng.choice(seats))
        if oracle.over:
            break
        actions = [rng.random() < (0.5 if oracle.slappable else false_slap_rate) for _ in seats]
        settled, patterns = oracle.showing or rules.reflex_slaps == "automatic", oracle.patterns
        step = tables.step([actions])
        oracle.run_tick([seat for seat in seats if actions[seat]], EngineRandomDraws(tables, step))
        check_infos(tables, step, oracle, settled)
        patterns = oracle.patterns if rules.reflex_slaps == "automatic" else patterns
        if settled:
            hands = tables.scene().hands
            payees = {hand.seat: hand.paid_to for hand in hands if hand.paid_to is not None}
            assert payees == oracle.paid
        if settled and oracle.taken_how == "slap":
            assert tables.scene().take.patterns == patterns
        due_seats = (set(seats) if oracle.winner is not None else oracle.out) - rewarded_seats
        loss = -1 / (rules.seats - 1)
        result = [(1 if seat == oracle.winner else loss) * (seat in due_seats) for seat in seats]
        change = (np.array(oracle.get_stack_sizes()) - stack_sizes) / oracle.dealt
        worths_before, worths = worths, [compute_seat_worth(oracle, seat) for seat in seats]
        expected = {"cards": change, "win": result, "worth": np.subtract(worths, worths_before)}
        assert step.rewards[0] == pytest.approx(expected[reward], abs=1e-5)
        stack_sizes, rewarded_seats, total = (
            oracle.get_stack_sizes(),
            rewarded_seats | due_seats,
            total + step.rewards[0],
        )
    assert tables.returns()[0] == pytest.approx(total)
    if oracle.winner is not None and reward != "worth":
        won = np.arange(rules.seats) == oracle.winner
        assert (step.infos[0]["won"] == won).all()
        assert stack_sizes[oracle.winner] == oracle.dealt
        by_cards = won - np.array(dealt_sizes) / oracle.dealt
        by_result = np.where(won, 1, -1 / (rules.seats - 1))
        assert total == pytest.approx(by_cards if reward == "cards" else by_result, abs=1e-5)
    return oracle


rewards, seeds = st.sampled_from(["cards", "win", "worth"]), st.integers(0, 2**63 - 1)
false_slap_rates = st.sampled_from([0.05, 0, 0.3, 0.8])
deterministic_settings = functools.partial(settings, deadline=None, derandomize=True, database=None)


@deterministic_settings(max_examples=60)
@given(draw_rules(), seeds, rewards, false_slap_rates)
def test_engine_matches_oracle_on_shuffled_deals(rules, seed, reward, false_slap_rate):
    compare_with_oracle(rules, seed, None, reward, false_slap_rate)


@deterministic_settings(max_examples=250)
@given(draw_rules(), seeds, rewards, false_slap_rates)
def test_engine_matches_oracle_on_tiny_fixed_deals(rules, seed, reward, false_slap_rate):
    rng = random.Random(seed)
    names = [rank + suit for rank in rng.sample(RANK_ORDER, rng.randint(2, 8)) for suit in "SH"] + [
        "*"
    ]
    stacks = [rng.choices(names, k=rng.randint(1, 3)) for _ in range(rules.players)]
    compare_with_oracle(rules, seed, stacks, reward, false_slap_rate)


@pytest.mark.parametrize("preset", PRESETS)
def test_engine_matches_oracle_on_full_game_of_each_preset(preset):
    assert compare_with_oracle(make_rules(preset), 5, None, "cards", 0.05).winner is not None


@pytest.mark.parametrize("pattern", PATTERNS)
def test_built_in_patterns_match_oracle_on_near_misses(pattern):
    assert check_near_misses(pattern, 80) > 5


@deterministic_settings(max_examples=100)
@given(draw_custom_pattern("mine"))
def test_custom_patterns_match_oracle_on_near_misses(patterns):
    for pattern in patterns:
        check_near_misses(pattern, 4)


def check_near_misses(pattern, num_deals):
    """Runs are rare in a shuffled deck, so these piles are random walks over adjacent ranks."""
    rules = make_rules(patterns=[pattern], challenges=False, risk_slaps=False, burn_face_up=True)
    tables, rng, match_count = Tables(1, rules), random.Random(0), 0
    for _ in range(num_deals):
        rank, direction, names = rng.randrange(13), rng.choice([1, -1]), []
        for _ in range(90):
            rank = (rank + rng.choice([*[direction] * 5, -direction, 0, 2, 6])) % 13
            names.append("*" if rng.random() < 0.06 else RANK_ORDER[rank] + rng.choice("SSSCHD"))
        tables.reset(0, {"stacks": [" ".join(names[0::2]), " ".join(names[1::2])]})
        for flip_index in range(30):
            scene, slappable = tables.scene(), tables.views()["slappable"].all()
            pile, burns = list(map(Card, scene.pile)), list(map(Card, scene.burns))
            assert slappable == bool(find_matching_patterns(rules, pile, burns)), scene
            match_count += slappable
            tables.step([[flip_index % 9 == 0 and not slappable, False]])
    return match_count
