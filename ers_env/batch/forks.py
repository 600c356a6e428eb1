"""Forks for policies, which must not access the true game state."""

from typing import Any, Self

import numpy as np

from ers_env.engine.jit.fields import Array
from ers_env.errors import validate_integer


class Positions:
    """The games that a policy acts in, as known to its seats: one per view.

    It holds only a fork of each game, so the true game state is not accessible through it. It
    supports the same slicing as the views.

    Attributes:
        seats: For each view, the index of its seat. Seat indices are relative to the observer in a
            view, but absolute in the arrays of a fork.
    """

    def __init__(self, forks: Any, tables: Array, seats: Array) -> None:
        """`forks` is a `Tables`, annotated as `Any` to avoid a circular import."""
        self.forks, self.tables, self.seats = forks, tables, seats

    def fork(self, row: int, count: int, *, seed: int = 0) -> Any:
        """Sample games consistent with the information of one view's seat.

        Args:
            row: The index of the view.
            count: The number of forks.
            seed: The seed for sampling the forks. The default is fixed for reproducibility.

        Returns:
            New `Tables`, as from `Tables.fork`.
        """
        row = validate_integer("row", row, 0, len(self) - 1)
        return self.forks.fork(self.tables[row], count, seed=seed, seat=self.seats[row])

    def __len__(self) -> int:
        return len(self.tables)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.forks, np.ravel(self.tables[rows]), np.ravel(self.seats[rows]))
