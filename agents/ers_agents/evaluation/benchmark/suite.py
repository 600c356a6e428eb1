"""The definition of a benchmark suite: its tracks, matches and scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ers_agents.evaluation.benchmark.scores import Score
from ers_agents.policies.policy import Policy
from ers_env.errors import InputError, validate_integer
from ers_env.rules import Rules, make_rules
from ers_env.utils.settings import validate_choice
from ers_env.utils.storage import StoredModel

REFERENCE = "expert"  # The policy whose score is defined as 100.
NUM_BLOCKS = 20  # Per match.
GAMES_PER_BLOCK = 120  # An integer number of deals at 2, 4 and 6 seats.
_MIN_BLOCKS = 2  # A confidence interval needs at least two blocks.
MAX_CYCLES = 6000

# Opponents that no built-in config trains against. Each track includes one.
HELD_OUT = ("sloppy", "counter", "qual_jk")


class Track(NamedTuple):
    """A set of matches: each of `opponents` under each of `rules`."""

    changes: list[dict[str, object]]  # Overrides of the standard rules.
    opponents: tuple[str, ...]
    size: int | None = None  # The track's x value in charts, e.g. the deck size.

    @property
    def rules(self) -> list[Rules]:
        return [make_rules(overrides, max_cycles=MAX_CYCLES) for overrides in self.changes]


class Metric(NamedTuple):
    """A per-track score. If `compute` is `None`, the score is the relative win rate."""

    name: str = ""
    title: str = ""
    compute: Callable[[Policy, str, int], Score] | None = None  # Takes policy, track, num_blocks.
    floor: Mapping[str, float] = {}  # By track, the best score that lacks the tested ability.


class Match(NamedTuple):
    track: str
    opponent: str
    rules: Rules
    seed: int


class PartialBenchmark(StoredModel):
    """The subset of a suite that was played. Its score is not the official score."""

    tracks: tuple[str, ...]
    games: int  # The number of games per match.

    def __str__(self) -> str:
        return f"a partial benchmark of {', '.join(self.tracks)}, {self.games:,} games per match"


class Suite(NamedTuple):
    """A named set of tracks and metrics. An entry provides one policy for each track."""

    name: str
    all_tracks: dict[str, Track]
    first_seed: int  # Each match has the next seed, so that their errors are independent.
    note: str  # Explains the scores in reports.
    metrics: tuple[Metric, ...] = (Metric(),)
    axis_label: str = ""  # The meaning of a track's `size`, if the tracks are graded.
    floor_label: str = ""
    quick_look: PartialBenchmark | None = None  # The subset to play; `None` for the full suite.

    @property
    def tracks(self) -> dict[str, Track]:
        names = self.quick_look.tracks if self.quick_look else self.all_tracks
        return {name: self.all_tracks[name] for name in names}

    @property
    def blocks(self) -> int:
        return self.quick_look.games // GAMES_PER_BLOCK if self.quick_look else NUM_BLOCKS

    @property
    def scores(self) -> dict[str, tuple[Metric, str]]:
        """The metric and the track of each score, keyed by score name."""
        return {
            f"{metric.name}_{track.size}" if metric.name else name: (metric, name)
            for metric in self.metrics
            for name, track in self.tracks.items()
        }

    def list_matches(self) -> list[Match]:
        pairings = [
            (name, opponent, rules)
            for name, track in self.all_tracks.items()
            for rules in track.rules
            for opponent in track.opponents
        ]
        matches = [Match(*pairing, seed) for seed, pairing in enumerate(pairings, self.first_seed)]
        return [match for match in matches if match.track in self.tracks]

    def select_partial_benchmark(
        self, tracks: str | Sequence[str] | None, games: int | None
    ) -> Suite:
        """Restrict the suite to `tracks` and each match's first `games`, rounded up to blocks."""
        names = self.all_tracks if tracks is None else _parse_track_names(tracks)
        selected_tracks = {validate_choice("track", name, self.all_tracks) for name in names}
        num_blocks = NUM_BLOCKS
        if games is not None:
            games = validate_integer("games", games, 1, NUM_BLOCKS * GAMES_PER_BLOCK)
            num_blocks = max(-(-games // GAMES_PER_BLOCK), _MIN_BLOCKS)
        if (selected_tracks, num_blocks) == (set(self.all_tracks), NUM_BLOCKS):
            return self
        ordered_tracks = tuple(name for name in self.all_tracks if name in selected_tracks)
        return self._replace(
            quick_look=PartialBenchmark(tracks=ordered_tracks, games=num_blocks * GAMES_PER_BLOCK)
        )


def _parse_track_names(tracks: str | Sequence[str]) -> Sequence[str]:
    if not (names := tracks.replace(",", " ").split() if isinstance(tracks, str) else tracks):
        raise InputError(f"tracks must name at least one track, got {tracks!r}")
    return names
