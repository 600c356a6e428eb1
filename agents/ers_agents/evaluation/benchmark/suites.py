"""The frozen benchmark suites. Any change to a suite's matches requires a new suite name."""

import json
from pathlib import Path

from ers_agents.evaluation.benchmark.prediction import LEVELS, score_policy_predictions
from ers_agents.evaluation.benchmark.suite import REFERENCE, Metric, Suite, Track
from ers_env.errors import make_unknown_name_error
from ers_env.utils.settings import normalize_name

_HANDICAP_LATENCIES: dict[str, object] = {
    "reflex_ms": [{"mean": 500, "sd": 100}, {"mean": 450, "sd": 100}],
    "risk_ms": [{"mean": 280, "sd": 80}, {"mean": 250, "sd": 80}],
}
_MAIN_TRACKS = {
    "seeing": Track([{"preset": "reflex"}], ("expert", "sloppy")),
    "betting": Track([{}], ("expert", "reflex", "odds", "last_attempt", "qual_jk")),
    "memory": Track([{"preset": "memory"}], ("expert", "counter_odds", "counter")),
    "crowd": Track([{"players": 4}, {"players": 6}], ("expert", "odds", "sloppy")),
    "handicap": Track([_HANDICAP_LATENCIES], ("expert", "reflex", "odds", "sloppy")),
    "house": Track([{"preset": "house"}], ("expert", "reflex", "odds", "qual_jk")),
}
MAIN = Suite(
    "ers-benchmark-v2",
    _MAIN_TRACKS,
    first_seed=2_000_001,
    note=f"A score is win rate as a percentage of {REFERENCE}'s, averaged over the tracks.",
)

# The best known memoryless policy for each level, and those policies' result on the memory suite.
FLOOR_DIRECTORY = Path(__file__).with_name("floor_policies")
FLOOR_RESULT = FLOOR_DIRECTORY / "benchmark.json"
_FLOOR_SCORES = json.loads(FLOOR_RESULT.read_bytes())["tracks"]
PLAY_FLOOR = {level: _FLOOR_SCORES[f"play_{size}"]["score"] for level, size in LEVELS.items()}
MEMORY = Suite(
    "ers-memory-v1",
    {
        level: Track([{"preset": level}], MAIN.tracks["memory"].opponents, size)
        for level, size in LEVELS.items()
    },
    first_seed=3_000_001,
    note=(
        "Guess scales the prediction loss from uniform (0) to the belief state's (100). "
        f"Play is win rate as a percentage of {REFERENCE}'s. The overall score is their mean. "
        "Play indicates memory only above its floor: memoryless policies reach "
        + ", ".join(f"{score:.0f} on {level}" for level, score in PLAY_FLOOR.items())
        + "."
    ),
    metrics=(
        Metric("guess", "Predicting the next card", score_policy_predictions),
        Metric("play", "Playing", floor=PLAY_FLOOR),
    ),
    axis_label="cards in the deck",
    floor_label="best with no memory",
)

SUITES = {"main": MAIN, "memory": MEMORY}


def get_suite(name: str) -> Suite:
    """Return the suite with the short or full name `name`."""
    suites = SUITES | {suite.name: suite for suite in SUITES.values()}
    for key, suite in suites.items():
        if normalize_name(key) == normalize_name(name):
            return suite
    raise make_unknown_name_error("suite", name, suites)
