"""The display window and its keyboard input."""

import os
import sys
import time
import weakref
from typing import ClassVar

import pygame

from ers_env.errors import NoDisplayError

_HEADLESS_DRIVERS = ("offscreen", "dummy")
_LINUX_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER")


class Window:
    """Open windows share pygame's single display, which closes with the last of them."""

    _open_windows: ClassVar[weakref.WeakSet[Window]] = weakref.WeakSet()

    def __init__(self, size: tuple[int, int]) -> None:
        self._size, self._clock = size, pygame.time.Clock()
        self._ensure_display()
        self._open_windows.add(self)

    def _ensure_display(self) -> pygame.Surface:
        """Return the display surface, reopening it if another library has closed it."""
        screen = pygame.display.get_surface()
        return screen if screen and screen.size == self._size else _open_display(self._size)

    def show(self, surface: pygame.Surface) -> None:
        self._ensure_display().blit(surface, (0, 0))
        pygame.display.flip()

    def show_at_frame_rate(self, surface: pygame.Surface, fps: int) -> None:
        self._clock.tick(fps)
        self.show(surface)
        pygame.event.pump()

    def get_time_ms(self) -> float:
        """Return the time of a monotonic clock in milliseconds."""
        return time.perf_counter() * 1000

    def wait_for_key(self, deadline: float) -> int | None:
        """Return the next key pressed before `deadline`. Closing the window returns Escape."""
        while True:
            while (event := pygame.event.poll()).type != pygame.NOEVENT:
                if event.type == pygame.KEYDOWN:
                    return int(event.key)
                if event.type == pygame.QUIT:
                    return pygame.K_ESCAPE
                if event.type == pygame.WINDOWEXPOSED:
                    pygame.display.flip()
            if self.get_time_ms() >= deadline:
                return None
            self.wait_poll_interval()

    def wait_poll_interval(self) -> None:
        time.sleep(0.001)

    def close(self) -> None:
        self._open_windows.discard(self)
        if not self._open_windows:
            pygame.display.quit()


def _open_display(size: tuple[int, int]) -> pygame.Surface:
    try:
        if sys.platform == "linux" and not any(map(os.getenv, _LINUX_DISPLAY_VARIABLES)):
            raise pygame.error("DISPLAY is not set")  # Wayland would print a second error.
        pygame.display.init()
        # Without a display, SDL silently selects a headless driver. Accept one only if requested.
        if pygame.display.get_driver() in _HEADLESS_DRIVERS and not os.getenv("SDL_VIDEODRIVER"):
            raise pygame.error("no video device")
        screen = pygame.display.set_mode(size)
    except pygame.error as error:
        pygame.display.quit()
        raise NoDisplayError(
            f"no display is available for a window ({error}). Run this on a desktop or "
            "over ssh -X; without one, use `ers watch --gif`, or render_mode='rgb_array' in Python"
        ) from None
    pygame.display.set_caption("Egyptian Rat Screw")
    return screen
