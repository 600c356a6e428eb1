"""Pattern notation, names and aliases, and the features derived from a pattern."""

import json

import numpy as np
import pytest

import ers_agents
from ers_agents.evaluation.loading import load_results
from ers_env import PATTERNS, InputError, Pattern, Tables, make_rules, parallel_env
from ers_train.play.instructions import describe_rules_for_player
from ers_train.play.replay import read_replay
from ers_train.runs.run_directory import RunDirectory
from helpers import ROOT, make_config

SIXTY_NINE = {"name": "sixty_nine", "ranks": ["6 9", "9 6"]}


def is_slappable(pattern, cards):
    """Return whether `cards`, oldest first, form a slappable pile under `pattern`."""
    tables = Tables(1, "reflex", patterns=[pattern], challenges=False)
    cards = [*cards.split(), "2", "2"]
    tables.reset(options={"stacks": [" ".join(cards[0::2]), " ".join(cards[1::2])]})
    for _ in cards[3:]:
        tables.step([[0, 0]])
    return tables.views()["slappable"].all()


@pytest.mark.parametrize(
    ("fields", "matching_piles", "non_matching_piles"),
    [
        ({"ranks": "K ? Q"}, ["K 4 Q", "3 K * Q"], ["Q 4 K", "K Q"]),
        ({"ranks": "? ? x"}, ["2 3 4"], ["3 4"]),
        ({"ranks": "x x+1"}, ["4 5", "A 2"], ["K A", "5 4", "K *"]),
        ({"ranks": "X  x + 1", "wrap": True}, ["K A", "4 5"], ["* A", "* 2"]),
        ({"ranks": "x 10-x"}, ["A 9", "5 5"], ["T T", "J A", "K T"]),
        ({"ranks": "x !x x"}, ["* 2 *"], ["7 7 7"]),
        ({"ranks": 10}, ["T"], ["A"]),
        ({"ranks": "jack|q !Ace"}, ["J 2", "Q *"], ["J A", "K 2"]),
        ({"suits": "x ? x"}, ["2H * 9H"], ["2H 3H 9D", "* 3H *"]),
        ({"suits": ["red black", "S S"]}, ["2D 3C", "2S 3S"], ["2C 3D", "* 3S"]),
    ],
)
def test_notation_matches_only_expected_piles(fields, matching_piles, non_matching_piles):
    assert [
        pile
        for pile in matching_piles + non_matching_piles
        if is_slappable({"name": "custom", **fields}, pile)
    ] == matching_piles


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"ranks": "x y x"}, "custom: 'y' is not a token"),
        ({"ranks": "x 11"}, "'11' is not a token"),
        ({"ranks": "K, Q"}, "'K,' is not a token"),
        ({"ranks": "x x*2"}, r"'x\*2' is not a token"),
        ({"ranks": "__import__('os')"}, "__import__.* is not a token"),
        ({"suits": "x x+1"}, r"'x\+1' is not a token: expected a suit"),
        ({"suits": "K"}, "'K' is not a token"),
        ({"ranks": "2 3 4 5 6"}, "'6' in '2 3 4 5 6' exceeds the sequence length limit"),
        ({"ranks": "x x+13"}, "no cards match"),
        ({"ranks": "K !x"}, "'!x' in 'K !x' requires an x"),
        ({"ranks": " "}, "is empty"),
        ({"ranks": [["K", "Q"]]}, "should be a valid string"),
        ({"ranks": ["x", "?", "x"]}, r"write one sequence as 'x \? x'"),
        ({"ranks": [6, 9]}, r"ambiguous pattern: .* as '6 9', .* as '6\|9'"),
        ({"suits": ["H", "red"]}, "ambiguous pattern"),
        ({"ranks": "!x+1 ?"}, r"'!x\+1' in '!x\+1 \?' requires an x"),
        ({"ranks": "!X|K Q"}, "requires an x"),
        ({"ranks": "x|K !x"}, "requires an x"),
        ({"ranks": "K 10-x"}, "requires an x"),
        ({}, "exactly one of ranks, suits or cards"),
        ({"ranks": "Q", "suits": "S"}, "exactly one of ranks, suits or cards"),
        ({"suits": "x x", "wrap": True}, "wrap would be ignored"),
        ({"rank": "x x"}, "did you mean 'ranks'"),
    ],
)
def test_invalid_pattern_error_names_token(fields, message):
    with pytest.raises(InputError, match=message):
        make_rules(patterns=[{"name": "custom", **fields}])


def test_builtin_patterns_pass_custom_pattern_validation():
    for name, pattern in PATTERNS.items():
        if not pattern.reach.bottom_cards:
            custom_pattern = Pattern.parse(pattern.model_dump(exclude={"description"}))
            assert make_rules(patterns=[custom_pattern]).patterns == (name,)


def test_custom_patterns_may_override_builtins_but_are_unique_and_limited():
    custom = {"name": "bottom_pair", "ranks": "2 2"}
    assert is_slappable(custom, "2 2")
    with pytest.raises(InputError, match="two different patterns are named 'double'"):
        make_rules(patterns=["double", custom | {"name": "Double"}])
    with pytest.raises(InputError, match="at most 64 patterns"):
        make_rules(patterns=[custom | {"name": index} for index in range(65)])


def test_aliases_resolve_and_ambiguous_names_raise():
    names = "Doubles, pairs, sandwiches, 10s, marriages, triple suit, Hoagies, tens over any card"
    assert make_rules(patterns=names).patterns == (
        "double", "sandwich", "marriage", "tens", "suit_run", "hoagie", "tens_over_any",
    )  # fmt: skip
    for name, suggestion in [
        ("run", "four_in_a_row"),
        ("Runs", "staircase"),
        ("flushes", "suit_run"),
    ]:
        with pytest.raises(InputError, match=f"did you mean.* '{suggestion}'"):
            make_rules(patterns=[name])


def test_custom_pattern_determines_observation_hints_and_text():
    rules = make_rules(patterns=[SIXTY_NINE, {"name": "flush", "suits": "x x x x"}])
    env = parallel_env(rules, observation={"hints": True}, render_mode="ansi")
    assert (env.observation_spec.depth, env.observation_spec.suits) == (4, True)
    env.reset(options={"stacks": ["6H 2", "9S 3"]})
    observations = [
        env.step({"player_0": 0, "player_1": slap})[0]["player_0"] for slap in (0, 0, 0, 1)
    ]
    hints = np.array(observations)[1:3, env.observation_spec.slices["hints"]]
    assert hints == pytest.approx(np.array([[0, 4 / 52], [1, 0]]))
    assert "takes 2 cards with a slap: sixty nine" in env.render()
    assert "sixty nine: ranks 6 9 or 9 6" in "".join(describe_rules_for_player(rules))
    assert ers_agents.load("zoo/champion").unseen_patterns(rules) == ("flush",)


def test_results_and_replays_store_complete_rules(ers, tmp_path):
    settings = ["--rules", ROOT / "configs/rules/classic_slapjack.yaml"]
    settings += ["--set", f"patterns=[jack, {json.dumps(SIXTY_NINE)}]"]
    ers("eval", "odds", *settings, "--games", 20, "--save", "result.json")
    output = ers("watch", "sloppy", "odds", *settings, "--text", "--save", "game.jsonl").out
    assert "and pays odds 1 card" in output
    assert ers("watch", "game.jsonl", "--text").out == output
    (result,) = load_results(tmp_path / "result.json")
    assert (
        result.rules.to_settings()
        == read_replay(tmp_path / "game.jsonl").header.rules.to_settings()
    )
    assert ers_agents.evaluate("odds", games=20, rules=result.rules).wins == result.wins
    assert (result.rules.false_slap, result.rules.patterns[1].ranks) == (
        "pays_flipper",
        ("6 9", "9 6"),
    )


@pytest.mark.slow
def test_ers_train_learns_custom_pattern(ers, tmp_path):
    (tmp_path / "custom.yaml").write_text(f"preset: reflex\npatterns: [{json.dumps(SIXTY_NINE)}]")
    ers("train", "--out", "run", "--set", "rules=custom.yaml", "--set", "steps=5e5", "--games", 200)
    result, *_ = load_results(tmp_path / "run/results.json")
    assert min(result.slaps.reflex_precision, result.slaps.reflex_recall) > 0.9
    assert (
        RunDirectory(tmp_path / "run").read_config().rules.patterns
        == make_config("rules=custom.yaml").rules.patterns
    )


@pytest.mark.parametrize("card_spec", ["QS", " q s", "Queen of Spades", ["qs"]])
def test_exact_card_pattern_matches_only_that_card(card_spec):
    rules = make_rules(patterns={"name": "lady", "cards": card_spec})
    assert str(rules.patterns[0]) == "lady (cards QS)"
    tables = Tables(1, rules, challenges=False, observation={"beliefs": True})
    tables.reset(0, {"stacks": ["QH KS", "QS QD"]})
    assert tables.observation_spec.suits
    view = tables.views(beliefs=True)[0, 0]
    assert (view["hits"], view["slap_odds"]) == (1, 1 / 4)
    slappable = [tables.step([[0, 0]]) and tables.slappable().item() for _ in range(7)]
    assert slappable[::2] == [False, True, False, False]


@pytest.mark.parametrize("card_spec", ["Q", "QS JD", "red queen", "joker of spades", ""])
def test_invalid_exact_card_is_rejected(card_spec):
    with pytest.raises(InputError, match="is not an exact card"):
        make_rules(patterns={"name": "lady", "cards": card_spec})
