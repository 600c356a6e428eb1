"""Stores the memory of one policy's seats contiguously, so `act` receives it without a copy."""

import numpy as np

from ers_env.engine.jit.fields import Array

_NO_ROW = -1
_GROWTH_FACTOR = 1.25  # Spare capacity, since a pool policy's seat count changes constantly.


class SeatMemory:
    """Active seats occupy the first rows, so their memory is one slice of `rows`.

    When a seat is released, a later row moves into the free row. No other row is copied.
    """

    def __init__(self, memory_size: int, num_seat_ids: int) -> None:
        self.rows = np.zeros((0, memory_size), np.float32)
        self._row_by_seat, self._seat_ids = (
            np.full(num_seat_ids, _NO_ROW, np.int32),
            np.zeros(0, np.int64),
        )

    def __setstate__(self, state: dict[str, Array]) -> None:
        # Copy the arrays, since unpickled ones may be read-only.
        vars(self).update({name: np.array(value) for name, value in state.items()})

    def assign_rows(self, seat_ids: Array) -> Array:
        """Assign the first rows to `seat_ids`, and return the ids in row order."""
        if (
            len(seat_ids) == len(self._seat_ids)
            and (self._row_by_seat.take(seat_ids) != _NO_ROW).all()
        ):
            return self._seat_ids
        row_indices, seat_count = self._row_by_seat[seat_ids], len(seat_ids)
        if seat_count > len(self.rows):
            old_rows = self.rows
            self.rows = np.zeros((int(_GROWTH_FACTOR * seat_count), old_rows.shape[1]), np.float32)
            self.rows[: len(old_rows)] = old_rows
        needs_row = (row_indices == _NO_ROW) | (row_indices >= seat_count)
        if needs_row.any():
            free_row_indices = np.flatnonzero(
                np.bincount(row_indices[~needs_row], minlength=seat_count) == 0
            )
            is_new_seat = row_indices[needs_row] == _NO_ROW
            self.rows[free_row_indices[~is_new_seat]] = self.rows[
                row_indices[needs_row][~is_new_seat]
            ]
            self.rows[free_row_indices[is_new_seat]] = 0
            row_indices[needs_row] = free_row_indices
        self._row_by_seat[self._seat_ids] = _NO_ROW
        self._seat_ids = np.empty_like(seat_ids)
        self._row_by_seat[seat_ids], self._seat_ids[row_indices] = row_indices, seat_ids
        return self._seat_ids

    def copy_seat_memory(self, seat_id: int) -> Array:
        """Return a copy of the memory of `seat_id`, with shape (1, memory_size)."""
        row_index, (_, memory_size) = self._row_by_seat[seat_id], self.rows.shape
        return (
            np.zeros((1, memory_size), np.float32)
            if row_index == _NO_ROW
            else self.rows[[row_index]]
        )
