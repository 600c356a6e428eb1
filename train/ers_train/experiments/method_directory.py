"""The directory of a method: `TRACK/seed-N`, or just `TRACK` or `seed-N`."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ers_agents.evaluation.benchmark.suite import Suite
from ers_agents.evaluation.benchmark.suites import SUITES
from ers_env.errors import InputError
from ers_train.runs.run_directory import RunDirectory, list_seed_directories


def iter_method_runs(path: Path, suite: Suite) -> Iterator[tuple[str, Mapping[str, RunDirectory]]]:
    """Yield each seed's label, which may be empty, and its run directory for each track."""
    suite_names = [
        candidate.name
        for candidate in SUITES.values()
        if any((path / track).is_dir() for track in candidate.tracks)
    ]
    if suite_names and suite.name not in suite_names:
        raise InputError(
            f"{path} contains the tracks of {suite_names[0]}: add --suite {suite_names[0]}"
        )
    track_roots = {track: path / track if suite_names else path for track in suite.tracks}
    first_root = next(iter(track_roots.values()))
    for directory in list_seed_directories(first_root):
        seed_label = directory.path.name * (directory.path != first_root)
        yield (
            seed_label,
            {track: RunDirectory(root / seed_label) for track, root in track_roots.items()},
        )
