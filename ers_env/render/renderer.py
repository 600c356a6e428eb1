"""The render modes that every adapter shares. pygame is imported only to draw."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ers_env.engine.jit.fields import Array
from ers_env.errors import NoDisplayError, make_unknown_name_error, require_extra
from ers_env.render.scene import Scene
from ers_env.render.text import describe_scene

if TYPE_CHECKING:
    from ers_env.render.window import Window

RENDER_MODES = ("ansi", "rgb_array", "human")
RENDER_FPS = 4


def make_render_metadata() -> dict[str, Any]:
    return {"render_modes": list(RENDER_MODES), "render_fps": RENDER_FPS}


def warn_text_fallback(error: Exception) -> None:
    print(f"Showing text, since {error}", file=sys.stderr)


class Renderer:
    """Renders scenes as text, pixels or a window, according to `mode`."""

    def __init__(self, mode: str | None) -> None:
        self.set_mode(mode)
        self._window: Window | None = None
        self._is_headless = False

    def set_mode(self, mode: str | None) -> None:
        if mode is not None and mode not in RENDER_MODES:
            raise make_unknown_name_error("render_mode", mode, RENDER_MODES)
        if mode in ("rgb_array", "human"):
            require_extra("render", "pygame")
        self.mode = mode

    def render(self, scene: Scene, names: Sequence[str]) -> str | Array | None:
        if self.mode is None:
            return None
        if self.mode == "ansi":
            return describe_scene(scene, names)
        from ers_env.render import table

        surface = table.draw_table(scene, names)
        if self.mode == "rgb_array":
            return table.to_pixels(surface)
        if window := self._open_window(table.SIZE):
            window.show_at_frame_rate(surface, RENDER_FPS)
        else:
            print(describe_scene(scene, names))
        return None

    def _open_window(self, size: tuple[int, int]) -> "Window | None":
        """Return the window, opening it if needed. Without a display, warn once and return `None`.

        This does not raise, since environment checkers run the `human` mode on headless servers.
        """
        from ers_env.render.window import Window

        if not (self._window or self._is_headless):
            try:
                self._window = Window(size)
            except NoDisplayError as error:
                self._is_headless = True
                warn_text_fallback(error)
        return self._window

    def close(self) -> None:
        if self._window:
            self._window.close()
        self._window = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Renderer, (self.mode,)  # A copy opens a separate window.
