"""Results from external sources, which the files in facts/ cite."""

import math

import numpy as np
import pytest

import ers_agents
import ers_env
from ers_agents.environments.opponents import load_pools
from ers_agents.evaluation.matches.schedule import Schedule, make_games, play_schedules
from helpers import load_facts

BEGGAR, SMALL_GAMES = load_facts("beggar"), load_facts("small_games")


def play_beggar(stacks, **overrides):
    """Return the stack sizes at each tick on which a pile was taken, and the last step."""
    tables, piles = ers_env.Tables(1, "beggar", **overrides), {}
    step = tables.reset(0, {"stacks": stacks})
    while not (step.terminated or step.truncated):
        step = tables.step([[0, 0]])
        if step.infos["took"].any():
            piles[tables.games["ticks"].item()] = step.infos["cards"].tolist()
    return piles, step


@pytest.mark.parametrize("record", BEGGAR["records"], ids=lambda record: record["finder"])
def test_beggar_my_neighbour_records_are_reproduced(record):
    piles, step = play_beggar(record["stacks"])
    assert (max(piles), len(piles)) == (record["flips"], record["piles"])
    assert step.infos["won"][0, record["winner"]]


def test_endless_deal_cycles_until_truncated():
    endless = BEGGAR["endless"]
    piles, step = play_beggar(endless["stacks"], max_cycles=5000)
    assert step.truncated
    assert not step.infos["won"].any()
    cycle = [tick for tick in piles if 1000 <= tick < 1000 + endless["cycle_flips"]]
    assert len(cycle) == endless["cycle_piles"]
    assert all(piles[tick] == piles[tick + endless["cycle_flips"]] for tick in cycle)


@pytest.mark.parametrize("case", SMALL_GAMES["cases"], ids=lambda case: case["name"])
def test_small_games_have_expected_outcomes(case):
    env = ers_env.parallel_env(**SMALL_GAMES["rules"], **case["overrides"])
    env.reset(seed=0, options={"stacks": case["stacks"]})
    for flip in range(1, case["flips"] + 1):
        for slap_type in ("risk", "reflex"):
            slapping_seats = case["slaps"].get(str(flip), {}).get(slap_type, [])
            *_, infos = env.step(
                {name: seat in slapping_seats for seat, name in enumerate(env.agents)}
            )
    seats = list(infos.values())
    assert case["expect"] == {
        "cards": [info["cards"] for info in seats],
        "out": [seat for seat, info in enumerate(seats) if info["out"]],
        "winner": next((seat for seat, info in enumerate(seats) if info["won"]), None),
    }


def play_games(rules, policies, num_games):
    schedule = Schedule(
        rules, load_pools(policies, rules.seats), make_games(np.arange(num_games)), 0
    )
    return play_schedules([schedule])[0].outcomes


@pytest.mark.parametrize(
    "match", load_facts("win_rates")["matches"], ids=lambda match: "-".join(match["seats"])
)
def test_win_rates_and_lengths_agree_within_sampling_error(match):
    rules = ers_env.make_rules(match["rules"], **match["overrides"])
    outcomes = play_games(rules, match["seats"], 10_000)
    wins, reference_wins = (outcomes["winner"] == 0).sum(), match["wins_seat0"]
    pooled = (wins + reference_wins) / (len(outcomes) + match["games"])
    # At 3.5 standard errors, the 64 checks have a total false positive rate of 3%.
    margin = 3.5 * math.sqrt(1 / len(outcomes) + 1 / match["games"])
    difference = abs(wins / len(outcomes) - reference_wins / match["games"])
    assert difference <= margin * math.sqrt(pooled * (1 - pooled))
    assert abs(outcomes["flips"].mean() - match["mean_flips"]) <= margin * outcomes["flips"].std()


@pytest.mark.parametrize(
    ("policy", "preset", "players"),
    [
        ("odds", "standard", 2),
        ("sloppy", "standard", 3),
        ("odds", "paper", 5),
        ("pile", "paper", 8),
    ],
)
def test_identical_policies_have_uniform_win_rate_in_each_seat(policy, preset, players):
    winners = play_games(ers_env.make_rules(preset, players=players), policy, 8000)["winner"]
    uniform_rate = 1 / players
    margin = 3.5 * math.sqrt(uniform_rate * (1 - uniform_rate) / len(winners))
    assert np.bincount(winners) / len(winners) == pytest.approx(
        [uniform_rate] * players, abs=margin
    )


def test_landing_times_are_log_normal_and_risk_slap_wins_95_percent():
    tables = ers_env.Tables(40_000)
    tables.reset(0)
    tables.step(np.tile([1, 0], (tables.num_tables, 1)))
    risk, reflex = tables.step(np.tile([0, 1], (tables.num_tables, 1))).infos["slap_ms"].T
    assert [risk.mean(), risk.std(), reflex.mean(), reflex.std()] == pytest.approx(
        [250, 80, 450, 100], rel=0.025
    )
    assert np.median(reflex) == pytest.approx(450**2 / math.hypot(450, 100), abs=2)
    assert (risk < reflex).mean() == pytest.approx(0.945, abs=0.01)


def test_shuffled_pile_order_is_uniform():
    tables = ers_env.Tables(12_000)
    tables.reset(0, {"stacks": ["7S 7H 3", "2S 4"]})
    for tick in range(6):
        tables.step(np.tile([tick == 5, 0], (tables.num_tables, 1)))
    _, counts = np.unique(tables.games["face"][:, [0, 1, 3]], axis=0, return_counts=True)
    assert counts == pytest.approx([2000] * 6, abs=150)


@pytest.mark.parametrize(
    ("name", "probability"), [("random:p=0.3", 0.3), ("sloppy:false=0.1", 0.1)]
)
def test_stochastic_baselines_slap_at_configured_rates(name, probability):
    tables = ers_env.Tables(20_000, "reflex")
    tables.reset(0)
    assert ers_agents.load(name)(tables.views().ravel()).mean() == pytest.approx(
        probability, abs=0.01
    )
    slaps = ers_agents.evaluate("sloppy:miss=0.25", games=1000).slaps
    assert (slaps.reflex_recall, slaps.risk_tried) == (pytest.approx(0.75, abs=0.015), 0)
