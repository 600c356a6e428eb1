"""`ers watch`: a game in a window, as text, or written to a file."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from ers_env.errors import MissingExtraError, NoDisplayError, require_extra, validate_integer
from ers_env.render.renderer import warn_text_fallback
from ers_env.render.text import describe_beliefs, describe_scene
from ers_env.utils.storage import check_destination
from ers_train.play.replay import SUFFIX, Frame, Replay

GIF_TICKS, MAX_GIF_TICKS = 100, 1000


def check_outputs(gif: Path | None, save: Path | None, ticks: int | None, overwrite: bool) -> None:
    if gif:
        check_destination(gif, ".gif", overwrite=overwrite)
        validate_integer("--ticks", ticks or GIF_TICKS, 1, MAX_GIF_TICKS)
        require_extra("render", "pygame", "PIL")
    if save:
        check_destination(save, SUFFIX, overwrite=overwrite)


def slice_frames(replay: Replay, start: int, ticks: int | None) -> Sequence[Frame]:
    return replay.frames[validate_integer("--start", start, 0, len(replay.frames) - 1) :][:ticks]


def write_gif(
    replay: Replay, start: int, ticks: int | None, speed: float, path: Path, overwrite: bool
) -> None:
    from ers_train.play.viewer import save_gif

    frames = slice_frames(replay, start, ticks or GIF_TICKS)
    save_gif(frames, replay.header.names, speed, path, overwrite)
    print(f"Wrote ticks {start} to {frames[-1].scene.tick} to {path}", file=sys.stderr)


def show_frames(frames: Sequence[Frame], names: Sequence[str], speed: float) -> None:
    """Show `frames` in a window, or print them if no window can be opened."""
    try:
        require_extra("render", "pygame", "PIL")
        from ers_env.render.table import SIZE
        from ers_env.render.window import Window
        from ers_train.play.viewer import Viewer

        with contextlib.closing(Window(SIZE)) as window:
            Viewer(frames, names, speed).run(window)
    except (MissingExtraError, NoDisplayError) as error:
        warn_text_fallback(error)
        print_frames(frames, names)


def print_frames(frames: Sequence[Frame], names: Sequence[str]) -> None:
    for scene, probabilities, beliefs in frames:
        print(describe_scene(scene, names))
        if beliefs:
            print(describe_beliefs(beliefs, names))
        for name, probability in zip(names, probabilities, strict=False):
            if probability is not None:
                print(f"  {name} slaps with probability {probability:.0%}")
