"""Numbered directories under runs/."""

from pathlib import Path

RUNS_DIRECTORY = Path("runs")


def create_numbered_directory(name: str) -> Path:
    """Create the next unused `runs/NAME-N`."""
    RUNS_DIRECTORY.mkdir(exist_ok=True)
    suffixes = [path.name.removeprefix(f"{name}-") for path in RUNS_DIRECTORY.iterdir()]
    run_index = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
    while True:
        run_index += 1
        try:
            (RUNS_DIRECTORY / f"{name}-{run_index}").mkdir()
        except FileExistsError:  # Another command started at the same moment.
            continue
        return RUNS_DIRECTORY / f"{name}-{run_index}"
