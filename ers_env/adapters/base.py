"""Base classes of every environment. Assigning a setting either takes effect or raises.

Gymnasium's `set_attr` is a plain assignment, which would otherwise store the value with no effect.
"""

import functools
from typing import Any

from ers_env.batch.config import EnvKeywords
from ers_env.batch.forks import Positions
from ers_env.batch.tables import Batch, Tables
from ers_env.engine.jit.fields import Array
from ers_env.errors import InputError
from ers_env.render.renderer import Renderer

MUTABLE_SETTINGS = ("opponents", "max_cycles", "render_mode")


class _FixedSetting:
    """A read-only attribute for a keyword of the constructor."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, env: "BatchAdapter | None", _owner: type) -> Any:
        return self if env is None else env.tables.config.get_setting(self._name)

    def __set__(self, env: "BatchAdapter", value: object) -> None:
        raise InputError(
            f"cannot set {self._name} to {value!r:.60}: pass it to the constructor. "
            f"Only {', '.join(MUTABLE_SETTINGS)} can be set after construction"
        )


class BatchAdapter:
    """An environment that wraps one batch, `tables`."""

    tables: Batch[Any]
    rules: Any

    @property
    def learners(self) -> tuple[int, ...]:
        return self.tables.learners

    @property
    def opponents(self) -> Any:
        """The opponent pool. An assignment takes effect at each table's next deal."""
        return self.tables.policies.opponents

    @opponents.setter
    def opponents(self, opponents: Any) -> None:
        self.tables.set_opponents(opponents)

    @property
    def max_cycles(self) -> Any:
        return self.tables.config.get_setting("max_cycles")

    @max_cycles.setter
    def max_cycles(self, max_cycles: int) -> None:
        self.tables.set_max_cycles(max_cycles)

    @functools.cached_property
    def renderer(self) -> Renderer:
        return Renderer(None)

    @property
    def render_mode(self) -> str | None:
        return self.renderer.mode

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self.renderer.set_mode(mode)

    def render(self) -> Any:
        """Return the table as text or an image, or show it in a window, per `render_mode`."""
        return self.renderer.render(self.tables.scene(), self.tables.get_seat_names())

    def close(self) -> None:
        self.renderer.close()


for _name in {*EnvKeywords.__optional_keys__, "rules", "max_episode_steps"}:
    if _name not in MUTABLE_SETTINGS:
        setattr(BatchAdapter, _name, _FixedSetting(_name))


class SingleGameAdapter(BatchAdapter):
    """Base class of the PettingZoo parallel and AEC environments."""

    def views(self, recall: bool = False, beliefs: bool = False, foresight: bool = False) -> Array:
        """Return the information available to each seat, in the format that a `Policy` takes.

        Args:
            recall: Populate the recall fields, which are otherwise empty.
            beliefs: Populate the belief fields. Unless `count_cards` or the observation enables
                belief tracking, the first request must precede the first step after a reset.
            foresight: Populate the foresight fields, under the same condition as `beliefs`.

        Returns:
            A structured array of views, with one for each seat.
        """
        views: Array = self.tables.views(recall, beliefs, foresight)[0]
        return views

    def positions(self) -> Positions:
        """Return the `Positions`, one per seat, for a policy that sets `uses_forks`."""
        return self.tables.positions()

    def fork(self, count: int, *, seed: int | None = None, seat: int = 0) -> Tables:
        """Sample games consistent with one seat's information, as `Tables.fork` does.

        Args:
            count: The number of forks.
            seed: The seed for sampling the forks. If `None`, they differ on every call.
            seat: The index of the seat whose information the forks are consistent with.

        Returns:
            New `Tables`.
        """
        return self.tables.fork(0, count, seed=seed, seat=seat)

    def state(self) -> Array:
        """Return the concatenated observations of all seats, for a centralised critic."""
        return self.tables.state().ravel()
