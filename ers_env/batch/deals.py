"""Fixed deals specified by the caller."""

import contextlib
import difflib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ers_env.engine.jit.fields import Array
from ers_env.engine.records import MAX_CARDS
from ers_env.errors import InputError, make_unknown_name_error, validate_integer
from ers_env.rules.card_names import parse_card
from ers_env.utils.settings import is_sequence, normalize_name

_RESET_OPTIONS = ("stacks", "first", "reset_mask")
_COMMON_INVALID_OPTIONS = ("deal", "deck", "hands", "cards", "first_player", "mask", "seed")


class Deal(NamedTuple):
    """Each player's cards, top card first, and the seat that flips first."""

    stacks: list[list[int]]
    first: int


def parse_fixed_deal(options: Mapping[str, Any] | None, num_players: int) -> Deal | None:
    """Return the deal in the `options` of `reset`, if any. Unrelated keys are ignored."""
    if not isinstance(options, Mapping | None):
        raise InputError(f"options must be a mapping, got {options!r}")
    for key in options or ():
        _reject_misspelled_option(key)
    if not options or "stacks" not in options:
        if options and "first" in options:
            raise InputError(
                "the option 'first' applies only to a fixed deal and requires 'stacks'"
            )
        return None
    stack_strings = options["stacks"]
    if not is_sequence(stack_strings) or not all(isinstance(text, str) for text in stack_strings):
        raise InputError(
            f"stacks must be a list of strings such as '7H 7S K', got {stack_strings!r}"
        )
    stacks = [list(map(parse_card, text.replace(",", " ").split())) for text in stack_strings]
    if len(stacks) != num_players:
        raise InputError(
            f"stacks must have {num_players} entries (one per player), got {len(stacks)}"
        )
    if not all(stacks) or sum(map(len, stacks)) > MAX_CARDS:
        raise InputError(
            f"stacks must have at least 1 card per player and at most {MAX_CARDS} in total, "
            f"got sizes {list(map(len, stacks))}"
        )
    return Deal(stacks, validate_integer("first", options.get("first", 0), 0, num_players - 1))


@contextlib.contextmanager
def apply_fixed_deal(setup: Array, deal: Deal | None) -> Iterator[None]:
    """Make `setup` use `deal` for every deal within the context. No-op if `deal` is `None`."""
    if deal is None:
        yield
        return
    (dealer,) = setup["dealer"]
    faces = [card for stack in deal.stacks for card in stack]
    owner_seats = [seat_index for seat_index, stack in enumerate(deal.stacks) for _ in stack]
    dealer["num_fixed_cards"], dealer["fixed_first_seat_index"] = len(faces), deal.first
    dealer["fixed_face"][: len(faces)], dealer["fixed_owner"][: len(faces)] = faces, owner_seats
    yield
    dealer["num_fixed_cards"] = 0


def _reject_misspelled_option(key: object) -> None:
    """Raise if `key` resembles a reset option: ignoring it would silently deal at random."""
    known_names = _RESET_OPTIONS + _COMMON_INVALID_OPTIONS
    close_matches = difflib.get_close_matches(normalize_name(key), known_names, 1, 0.8)
    if key not in _RESET_OPTIONS and close_matches:
        raise make_unknown_name_error("reset option", key, _RESET_OPTIONS)
