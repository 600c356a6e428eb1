"""Bit masks of seats: bit i represents seat i."""

from ers_env.engine.jit.compiler import find_lowest_bit, inline_function
from ers_env.engine.records import MAX_SEATS, NO_SEAT


@inline_function
def make_bit_mask(seat_index: int) -> int:
    """Return a mask with only bit `seat_index` set, or 0 for `NO_SEAT`."""
    return (1 << (seat_index + 1)) >> 1


@inline_function
def make_full_mask(num_bits: int) -> int:
    """Return a mask with the lowest `num_bits` bits set."""
    return (1 << num_bits) - 1


@inline_function
def has_bit(bit_index: int, mask: int) -> bool:
    return ((mask >> bit_index) & 1) == 1


@inline_function
def find_next_seat(seat_mask: int, start_index: int) -> int:
    """Return the first seat in `seat_mask` after `start_index`, or `NO_SEAT` if the mask is 0.

    The search wraps around, so `start_index` itself is tested last.
    """
    later_mask = seat_mask & (-2 << start_index)
    return find_lowest_bit(later_mask if later_mask else seat_mask) if seat_mask else NO_SEAT


@inline_function
def rotate_seat_mask(first_index: int, seat_mask: int) -> int:
    """Shift the bits below `first_index` up by `MAX_SEATS`, so that they are iterated last."""
    return (seat_mask & (-1 << first_index)) | (
        (seat_mask & make_full_mask(first_index)) << MAX_SEATS
    )
