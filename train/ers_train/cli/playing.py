"""`ers watch` and `ers play`."""

import contextlib
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ers_train.cli import options
from ers_train.cli.options import Assignments, RulesName, Seed


class Speed(StrEnum):
    EASY = "easy"
    NORMAL = "normal"
    HARD = "hard"


class Level(StrEnum):
    EASY = "easy"
    MEDIUM = "medium"
    HARD = "hard"


def watch_game(
    policies: Annotated[
        list[str], Argument(metavar="POLICY...", help="One for each seat, or one saved replay.")
    ],
    rules: RulesName = "standard",
    seed: Seed = 0,
    game: Annotated[int, Option(help="Zero-based game index in `ers eval` with this seed.")] = 0,
    assignments: Assignments = None,
    speed: Annotated[float, Option(min=0.125, max=64, help="Playback speed multiplier.")] = 1,
    start: Annotated[int, Option(help="The first tick to show.")] = 0,
    ticks: Annotated[int | None, Option(min=1, help="Tick count. [all; 100 in a GIF]")] = None,
    show_beliefs: Annotated[bool, Option("--count", help="Show next-card probabilities.")] = False,
    text: Annotated[bool, Option("--text", help="Print the game.")] = False,
    gif: Annotated[Path | None, Option(metavar="FILE.gif", help="Write a clip.")] = None,
    save: Annotated[Path | None, Option(metavar="FILE.jsonl", help="Write a replay.")] = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = False,
) -> None:
    """Show one game, in a window or as text."""
    from ers_agents import load
    from ers_env.errors import InputError
    from ers_train.play import replay, watch

    watch.check_outputs(gif, save, ticks, overwrite)
    tick_count = ticks or (watch.GIF_TICKS if gif and not text else None)
    if len(policies) == 1 and Path(policies[0]).suffix.lower() == replay.SUFFIX:
        if assignments or (rules, seed, game) != ("standard", 0, 0):
            raise InputError("--rules, --set, --seed and --game cannot be used with a replay")
        recording = replay.read_replay(Path(policies[0]))
        if show_beliefs and not any(frame.odds for frame in recording.frames):
            raise InputError("this replay has no belief states: record it again with --count")
    else:
        table_rules = options.read_rules(rules, assignments, len(policies))
        if show_beliefs and not table_rules.risk_slaps:
            raise InputError("--count requires risk_slaps: without it there are no flip ticks")
        last_tick = None if save or not tick_count else max(start, 0) + tick_count - 1
        players = [load(name, trust) for name in policies]
        recording = replay.record_game(players, table_rules, seed, game, last_tick, show_beliefs)
    frames = watch.slice_frames(recording, start, ticks)
    if save:
        replay.save_replay(recording, save, overwrite)
    if gif:
        watch.write_gif(recording, start, ticks, speed, gif, overwrite)
    if text:
        watch.print_frames(frames, recording.header.names)
    elif not (gif or save):
        watch.show_frames(frames, recording.header.names, speed)


def play_game(
    extra_bots: Annotated[
        list[str] | None, Argument(metavar="[POLICY]...", help="More bots.")
    ] = None,
    against: Annotated[
        list[str] | None, Option(metavar="POLICY...", help="The bots, in seat order. [reflex]")
    ] = None,
    level: Annotated[Level | None, Option(help="A human-like bot and its latency.")] = None,
    speed: Annotated[Speed | None, Option(help="The bots' slap latency. [normal]")] = None,
    rules: RulesName = "standard",
    seed: Annotated[int | None, Option(help="Seed of the deal. [random]")] = None,
    assignments: Assignments = None,
    trust: options.Trust = False,
) -> None:
    """Play in real time with the space bar."""
    from ers_agents import load
    from ers_env.errors import InputError, require_extra

    require_extra("render", "pygame")
    from ers_env.render.table import SIZE
    from ers_env.render.window import Window
    from ers_env.rules import TIMINGS
    from ers_train.play.live_game import LEVELS, LiveGame, apply_bot_speed

    requested_bots = [*(against or []), *(extra_bots or [])]
    if level and requested_bots:
        raise InputError("--level chooses the opponent, so it cannot be used with --against")
    changed_keys = {key for path in options.read_changes(assignments) for key in path}
    if (speed or level) and (timings := changed_keys.intersection(TIMINGS)):
        raise InputError(
            f"--speed and --level set the opponents' {min(timings)}, which conflicts with --set"
        )
    bot, level_speed = LEVELS[level] if level else ("reflex", None)
    bots = requested_bots or [bot]
    table_rules = options.read_rules(rules, assignments, len(bots) + 1)
    table_rules = apply_bot_speed(table_rules, speed or level_speed)
    game = LiveGame([load(name, trust) for name in bots], table_rules, seed)
    with contextlib.closing(Window(SIZE)) as window:
        summary = game.play(window)
    print("\n".join(summary))
