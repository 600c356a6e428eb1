"""`ers play`: a human player in seat 0, in real time, under the same rules as any agent."""

import contextlib
import math
import random
from collections.abc import Sequence
from typing import Any

import pygame

from ers_agents import SeatedTables
from ers_agents.policies.loading.registry import PolicyLike
from ers_env.errors import InputError
from ers_env.render.scene import Scene
from ers_env.render.table import GOLD, draw_hint, draw_notice, draw_table
from ers_env.render.window import Window
from ers_env.rules import MAX_MS, TIMINGS, Rules, Timing, make_rules
from ers_train.play.instructions import describe_rules_for_player
from ers_train.play.scorecard import HUMAN_SEAT, Scorecard

# The bots' reflex and risk times. `hard` is the speed that agents are trained at.
SPEEDS = {
    "easy": (Timing(mean=850, sd=150), Timing(mean=450, sd=120)),
    "normal": (Timing(mean=620, sd=120), Timing(mean=330, sd=100)),
    "hard": (Rules().reflex_ms, Rules().risk_ms),
}

# For each level, an opponent with human-like errors and its key in `SPEEDS`.
LEVELS = {
    "easy": ("last_attempt:miss=0.3,false=0.03", "easy"),
    "medium": ("counter_odds:miss=0.15,false=0.015,forget=0.7", "normal"),
    "hard": ("expert:miss=0.03,false=0.003,forget=0.15", "hard"),
}

_FLIP_DELAY_RANGE_MS = (450, 750)  # Randomized, so that the player cannot anticipate the flip.
_SHOW_DURATION_MS = 1100  # How long a card shows if no bot takes the pile with a slap.
_EVENT_PAUSE_MS = 1000


class _QuitError(Exception):
    """The player pressed Escape or closed the window."""


def apply_bot_speed(rules: Rules, speed: str | None) -> Rules:
    """Set the bots' timings. If `speed` is `None`, only default timings change, to `normal`."""
    timing_overrides: dict[str, Any] = {
        field: [rules.get_timings(field)[HUMAN_SEAT], *[timing] * (rules.seats - 1)]
        for field, timing in zip(TIMINGS, SPEEDS[speed or "normal"], strict=True)
        if speed or getattr(rules, field) == getattr(Rules(), field)
    }
    return make_rules(rules, **timing_overrides)


class LiveGame:
    def __init__(self, bots: Sequence[PolicyLike], rules: Rules, seed: int | None) -> None:
        if len(bots) >= rules.seats:
            raise InputError(f"{len(bots)} opponents do not fit a table of {rules.seats} seats")
        opponents = [*bots, *[bots[-1]] * (rules.seats - 1 - len(bots))]
        self.rules, self.tables = rules, SeatedTables(1, rules, opponents=opponents)
        self.tables.reset(seed)
        self.names = ["human", *self.tables.get_seat_names()[1:]]
        self.scorecard = Scorecard()
        self._simulate_no_reflex()  # Triggers JIT compilation before the first card.

    def play(self, window: Window) -> list[str]:
        """Show the rules, play until the game ends or the player quits, and return the summary."""
        self._window = window
        with contextlib.suppress(_QuitError):
            self._show_notice(
                "Egyptian Rat Screw",
                [*describe_rules_for_player(self.rules), "", "Press SPACE to start."],
            )
            while not self.tables.finished().item():
                self._play_card()
        title, lines = self._describe_outcome(), self.scorecard.format_summary()
        if self.tables.finished().item():
            with contextlib.suppress(_QuitError):
                self._show_notice(title, [*lines, "", "Press SPACE to close."])
        return [title, *lines]

    def _play_card(self) -> None:
        """Read the player's input before the flip or while the card shows, then resolve slaps."""
        scene = self.tables.scene()._replace(hands=(), take=None)
        has_risk_slap = False
        if scene.phase == "flip":
            has_risk_slap = self._read_risk_slap(scene)
            self.tables.step([has_risk_slap])
            scene = self.tables.scene()
        if scene.phase == "show":
            slap_ms = self._measure_reflex_ms(scene, has_risk_slap)
            self.tables.step([slap_ms is not None], [-1 if slap_ms is None else slap_ms])
        resolved_scene = self.tables.scene()
        self.scorecard.record_scene(resolved_scene)
        if resolved_scene.hands or resolved_scene.take or resolved_scene.landed:
            self._show_scene(_hide_next_card(resolved_scene))
            self._wait_until(self._window.get_time_ms() + _EVENT_PAUSE_MS)

    def _read_risk_slap(self, scene: Scene) -> bool:
        """Wait until the flip, and return whether the player pressed Space before it."""
        self._show_scene(scene)
        deadline_ms = self._window.get_time_ms() + random.uniform(*_FLIP_DELAY_RANGE_MS)
        if not self._wait_for_space(deadline_ms):
            return False
        self._show_scene(scene, "your hand is on its way")
        self._wait_until(deadline_ms)
        return True

    def _measure_reflex_ms(self, scene: Scene, has_risk_slap: bool) -> float | None:
        """Show the card, and return the player's slap latency in ms, or `None` for no slap.

        A bot's winning slap is drawn at its slap time. A later key press is still recorded, and
        loses; dropping it would bias the player's mean latency towards the fastest slaps.
        """
        simulated_scene = self._simulate_no_reflex()
        first_slap_ms = (
            simulated_scene.hands[0].ms
            if simulated_scene.take and simulated_scene.take.how == "slap"
            else None
        )
        self._show_scene(scene)
        show_time_ms = self._window.get_time_ms()
        if has_risk_slap:
            self._wait_until(show_time_ms + _SHOW_DURATION_MS / 2)
            return None
        is_space_pressed = self._wait_for_space(
            show_time_ms + min(first_slap_ms or _SHOW_DURATION_MS, _SHOW_DURATION_MS * 4)
        )
        if first_slap_ms and not is_space_pressed:
            self._show_scene(
                scene._replace(hands=simulated_scene.hands[:1], take=simulated_scene.take)
            )
            is_space_pressed = self._wait_for_space(
                self._window.get_time_ms() + _SHOW_DURATION_MS / 2
            )
        return min(self._window.get_time_ms() - show_time_ms, MAX_MS) if is_space_pressed else None

    def _simulate_no_reflex(self) -> Scene:
        """Return the next scene if the player does not slap, without advancing the game."""
        snapshot = self.tables.snapshot()
        self.tables.step([False])
        simulated_scene = self.tables.scene()
        self.tables.restore(snapshot)
        return simulated_scene

    def _show_scene(self, scene: Scene, hint: str | None = None) -> None:
        surface = draw_table(scene, self.names)
        pattern_names = ", ".join(pattern.name for pattern in self.rules.slap_patterns).replace(
            "_", " "
        )
        draw_hint(surface, hint or f"SPACE slaps: {pattern_names or 'nothing'}", GOLD)
        self._window.show(surface)

    def _show_notice(self, title: str, lines: list[str]) -> None:
        self._window.show(draw_notice(title, lines))
        self._wait_for_space(math.inf)

    def _wait_for_space(self, deadline_ms: float) -> bool:
        """Return whether Space is pressed before `deadline_ms`. Escape raises `_QuitError`."""
        while (key := self._window.wait_for_key(deadline_ms)) not in (None, pygame.K_SPACE):
            if key == pygame.K_ESCAPE:
                raise _QuitError
        return key is not None

    def _wait_until(self, deadline_ms: float) -> None:
        while self._wait_for_space(deadline_ms):
            pass

    def _describe_outcome(self) -> str:
        scene = self.tables.scene()
        if scene.winner is not None:
            return "You win." if scene.winner == HUMAN_SEAT else f"{self.names[scene.winner]} wins."
        return "You are out." if HUMAN_SEAT in scene.out else "The game ended with no winner."


def _hide_next_card(scene: Scene) -> Scene:
    """Hide the next card: with no flip tick, the step that resolves a card also flips the next."""
    if scene.phase != "show":
        return scene
    stack_sizes = [
        stack_size + (seat_index == scene.flipper)
        for seat_index, stack_size in enumerate(scene.cards)
    ]
    return scene._replace(
        phase="flip", pile=scene.pile[:-1], cards=tuple(stack_sizes), challenger=None, last_chance=0
    )
