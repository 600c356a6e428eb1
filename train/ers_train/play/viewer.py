"""Showing a replay in a window or as a GIF."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pygame
from PIL import Image

from ers_env.render.belief_panel import draw_beliefs
from ers_env.render.table import draw_hint, draw_table, to_pixels
from ers_env.render.window import Window
from ers_env.utils.storage import write_atomically
from ers_train.play.replay import Frame

_TICK_MS = 350
_MIN_FRAME_MS = 20  # Browsers lengthen shorter GIF frames.
_EVENT_DURATION_FACTOR = 3  # Duration multiplier for ticks with a slap or a take.
_MIN_SPEED, _MAX_SPEED = 1 / 8, 64
_KEY_HINT = "space: pause   left, right: step   up, down: speed   esc: quit"


def draw_frame(frame: Frame, names: Sequence[str]) -> pygame.Surface:
    surface = draw_table(frame.scene, names, frame.chances)
    if frame.odds:
        draw_beliefs(surface, frame.odds, frame.scene.out)
    return surface


def _compute_duration_ms(frame: Frame, speed: float) -> float:
    has_event = frame.scene.hands or frame.scene.take
    return _TICK_MS * (_EVENT_DURATION_FACTOR if has_event else 1) / speed


@dataclass
class Viewer:
    """Playback state: the current frame index, the speed, and whether it is paused."""

    frames: Sequence[Frame]
    names: Sequence[str]
    speed: float = 1
    index: int = 0
    paused: bool = False

    def run(self, window: Window) -> None:
        key = None
        while key not in (pygame.K_ESCAPE, pygame.K_q):
            frame = self.frames[self.index]
            surface = draw_frame(frame, self.names)
            draw_hint(
                surface, f"{'paused' if self.paused else f'speed {self.speed:g}'}   {_KEY_HINT}"
            )
            window.show(surface)
            is_idle = self.paused or frame is self.frames[-1]
            key = window.wait_for_key(
                math.inf
                if is_idle
                else window.get_time_ms() + _compute_duration_ms(frame, self.speed)
            )
            self._handle_key(key)

    def _handle_key(self, key: int | None) -> None:
        if key in (None, pygame.K_RIGHT, pygame.K_LEFT):
            index_delta = -1 if key == pygame.K_LEFT else 1
            self.index = min(max(self.index + index_delta, 0), len(self.frames) - 1)
            self.paused = key is not None
        elif key == pygame.K_SPACE:
            self.paused = not self.paused
        elif key in (pygame.K_UP, pygame.K_DOWN):
            self.speed = min(
                max(self.speed * (2 if key == pygame.K_UP else 0.5), _MIN_SPEED), _MAX_SPEED
            )


def save_gif(
    frames: Sequence[Frame], names: Sequence[str], speed: float, path: Path, overwrite: bool
) -> None:
    surfaces = [draw_frame(frame, names) for frame in frames]
    images = [Image.fromarray(to_pixels(surface)) for surface in surfaces]
    palette = _build_shared_palette(images)
    first_image, *remaining_images = (
        image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images
    )
    durations_ms = [max(_MIN_FRAME_MS, _compute_duration_ms(frame, speed)) for frame in frames]
    gif_buffer = io.BytesIO()
    first_image.save(
        gif_buffer,
        "GIF",
        save_all=True,
        append_images=remaining_images,
        duration=durations_ms,
        loop=0,
    )
    write_atomically(path, gif_buffer.getvalue(), overwrite)


def _build_shared_palette(images: Sequence[Image.Image]) -> Image.Image:
    """Build one palette for all `images`, so that each GIF frame stores only changed pixels."""
    width, height = (side // 4 for side in images[0].size)
    montage = Image.new("RGB", (width, height * len(images)))
    for row_index, image in enumerate(images):
        montage.paste(
            image.resize((width, height), Image.Resampling.NEAREST), (0, height * row_index)
        )
    return montage.quantize(255, Image.Quantize.MAXCOVERAGE)
