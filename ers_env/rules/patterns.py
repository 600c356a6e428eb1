"""The built-in slap patterns, and custom patterns in the same notation."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pydantic
from pydantic import Field

from ers_env.engine.jit.fields import Array
from ers_env.engine.patterns import PATTERN_TABLE
from ers_env.engine.records import BOTTOM_CARDS
from ers_env.errors import InputError, make_unknown_name_error
from ers_env.rules.card_names import parse_card
from ers_env.rules.notation import (
    RANK_ALPHABET,
    SUIT_ALPHABET,
    check_ambiguity,
    compute_completing_cards,
    parse_exact_card,
    parse_tokens,
)
from ers_env.utils.settings import Settings, is_sequence, normalize_name
from ers_env.utils.storage import is_legacy_validation

MAX_PATTERNS = 64
_Sequences = Annotated[tuple[str, ...], Field(max_length=64, exclude_if=lambda value: not value)]


class Reach(NamedTuple):
    """The part of the pile that is required to evaluate a pattern."""

    depth: int
    bottom_cards: int = 0
    suits: bool = False


class Pattern(Settings):
    """A custom slap pattern. A mapping with these keys is also accepted.

    Attributes:
        name: The name shown in results and figures.
        ranks: Sequences of ranks, such as `"x ? x"`. Any one on top makes the pile slappable.
        suits: Alternatively, sequences of suits.
        cards: Alternatively, exact cards, such as `"QS"`, any of which is slappable on top.
        wrap: Whether sums such as `x+1` wrap from the king to the ace.
        description: A short description that `ers play` shows.
    """

    name: Annotated[str, Field(min_length=1, max_length=40)]
    ranks: _Sequences = ()
    suits: _Sequences = ()
    cards: _Sequences = ()
    wrap: bool = Field(False, exclude_if=lambda wrap: not wrap)
    description: str = Field("", max_length=100, exclude_if=lambda text: not text)

    @property
    def reach(self) -> Reach:
        depth = max(map(len, map(parse_tokens, self.ranks or self.suits or self.cards)))
        return Reach(depth, suits=not self.ranks)

    @property
    def notation(self) -> str:
        (field,) = self._notation_fields
        return f"{field} {' or '.join(getattr(self, field))}{', wrapping' * self.wrap}"

    @property
    def _notation_fields(self) -> list[str]:
        return [field for field in ("ranks", "suits", "cards") if getattr(self, field)]

    def add_to(self, table: Any) -> None:
        """Add this pattern to `table`, a `PatternTable` record."""
        for sequence in self.ranks:
            table["by_ranks"] |= compute_completing_cards(sequence, RANK_ALPHABET, self.wrap)
        for sequence in self.suits:
            table["by_suits"] |= compute_completing_cards(sequence, SUIT_ALPHABET, self.wrap)
        for card in self.cards:
            table["by_suits"] |= 1 << parse_card(card)
        table["reads_suits"] |= not self.ranks

    def __str__(self) -> str:
        return f"{self.name} ({self.notation})"

    @pydantic.field_validator("name", mode="before")
    @classmethod
    def _parse_name(cls, value: Any) -> Any:
        return normalize_name(value) if type(value) in (str, int) else value

    @pydantic.field_validator("ranks", "suits", mode="before")
    @classmethod
    def _parse_sequences(cls, value: Any) -> Any:
        items = value if is_sequence(value) else [value]
        if not all(isinstance(item, str | int) for item in items):
            return list(items)  # Pydantic reports the type error.
        sequences = [" ".join(str(item).split()) for item in items]
        # An ambiguous pattern in stored data stays valid and keeps its original meaning.
        if not is_legacy_validation():
            check_ambiguity(sequences)
        return sequences

    @pydantic.field_validator("cards", mode="before")
    @classmethod
    def _parse_cards(cls, value: Any) -> list[str]:
        items = value if is_sequence(value) else [value]
        return [parse_exact_card(card) for text in items for card in re.split("[|,]", str(text))]

    @pydantic.model_validator(mode="after")
    def _check_notation(self) -> Self:
        if len(self._notation_fields) != 1:
            raise ValueError(
                "expected exactly one of ranks, suits or cards, as in ranks: 'x ? x', "
                f"got {self._notation_fields}"
            )
        if self.wrap and not self.ranks:
            raise ValueError("wrap would be ignored, since only ranks have an order")
        self.add_to(np.zeros(1, PATTERN_TABLE))
        return self


class _BottomPattern(Pattern):
    """A pattern on the pile's bottom cards, enabled by the `PatternTable` flag of the same name."""

    bottom_cards: int

    @property
    def reach(self) -> Reach:
        return Reach(2, self.bottom_cards)  # At depth 1 no other card is encoded.

    def add_to(self, table: Any) -> None:
        table[self.name] = True


def _make_builtin(name: str, description: str, **fields: Any) -> Pattern:
    """Build a built-in pattern without validation, for fast startup. A test validates them."""
    pattern_class = _BottomPattern if "bottom_cards" in fields else Pattern
    fields = {
        key: tuple(value.split(", ")) if isinstance(value, str) else value
        for key, value in fields.items()
    }
    return pattern_class.model_construct(name=name, description=description, **fields)


# fmt: off
PATTERNS = {pattern.name: pattern for pattern in [
    _make_builtin("double", "the top two cards have one rank (7 7)", ranks="x x"),
    _make_builtin("sandwich", "two of one rank have a card between them (7 2 7)",
                  ranks="x !x x"),
    _make_builtin("triple", "the top three have one rank (7 7 7)", ranks="x x x"),
    _make_builtin("top_bottom", "the top card has the rank of the bottom card", bottom_cards=1),
    _make_builtin("marriage", "the top two are a king and a queen", ranks="K Q, Q K"),
    _make_builtin("tens", "the top two add up to ten; an ace is 1 (7 3)", ranks="x 10-x"),
    _make_builtin("tens_over_letter", "two cards round a J, Q, K or A make ten",
                  ranks="x J|Q|K|A 10-x"),
    _make_builtin("four_in_a_row", "the top four run up or down (Q K A 2)", wrap=True,
                  ranks="x x+1 x+2 x+3, x x-1 x-2 x-3"),
    _make_builtin("three_any_order", "the top three are consecutive in any order (5 7 6)",
                  ranks="x x+1 x+2, x x+2 x+1, x x-1 x+1, x x+1 x-1, x x-2 x-1, x x-1 x-2"),
    _make_builtin("suit_run", "the top three have one suit", suits="x x x"),
    _make_builtin("colour_run", "the top four have one colour",
                  suits="red red red red, black black black black"),
    _make_builtin("joker", "the top card is a joker", ranks="*"),
    _make_builtin("jack", "the top card is a jack", ranks="J"),
    _make_builtin("bottom_pair", "after a burn, the lowest card matches the second or third lowest",
                  bottom_cards=BOTTOM_CARDS),
    _make_builtin("divorce", "a king and a queen have a card between them (K 4 Q)",
                  ranks="K ? Q, Q ? K"),
    _make_builtin("hoagie", "two of one rank have two cards between them (7 2 9 7)",
                  ranks="x ? ? x"),
    _make_builtin("staircase", "the top three run up or down (K A 2)", wrap=True,
                  ranks="x x+1 x+2, x x-1 x-2"),
    _make_builtin("tens_over_any", "two cards round any other make ten (7 5 3)", ranks="x ? 10-x"),
]}
# fmt: on

_ALIASES = {
    "pair": "double",
    "two_of_a_kind": "double",
    "three_of_a_kind": "triple",
    "triplet": "triple",
    "top_and_bottom": "top_bottom",
    "10": "tens",
    "10's": "tens",
    "ten": "tens",
    "tens_over_any_card": "tens_over_any",
    "4_in_a_row": "four_in_a_row",
    "triple_suit": "suit_run",
}
# These names vary between house rules, so they raise an error with suggestions.
_RUN_SUGGESTIONS = "'four_in_a_row' (Q K A 2), 'staircase' (4 5 6) or 'three_any_order' (5 4 6)"
_AMBIGUOUS_NAMES = dict.fromkeys(("run", "straight", "sequence"), _RUN_SUGGESTIONS) | {
    "flush": "'suit_run', which is three of a suit, or four: {name: flush, suits: 'x x x x'}",
    "four_of_a_kind": "{name: four_of_a_kind, ranks: 'x x x x'}",
}


def read_patterns(value: Any) -> tuple[str | Pattern, ...]:
    """Return built-in names in a fixed order, then custom patterns, which may reuse a name."""
    if value is None or normalize_name(value) in ("", "none"):
        return ()
    if isinstance(value, str | int | Mapping | Pattern) and value is not PATTERNS:
        value = value.split(",") if isinstance(value, str) else [value]
    if not isinstance(value, Iterable):
        raise InputError(f"expected a list of patterns, got {value!r}")
    patterns_by_name: dict[str, str | Pattern] = {}
    for pattern in map(_parse_pattern, value):
        if patterns_by_name.setdefault(name := resolve_pattern(pattern).name, pattern) != pattern:
            raise InputError(f"two different patterns are named {name!r}: rename one")
        if len(patterns_by_name) > MAX_PATTERNS:
            raise InputError(f"expected at most {MAX_PATTERNS} patterns")
    custom_patterns = [
        patterns_by_name[name]
        for name in sorted(patterns_by_name)
        if isinstance(patterns_by_name[name], Pattern)
    ]
    return *(name for name in PATTERNS if patterns_by_name.get(name) == name), *custom_patterns


def _parse_pattern(value: Any) -> str | Pattern:
    if not isinstance(value, Mapping | Pattern):
        return _resolve_builtin_name(value)
    pattern = Pattern.parse(value, value.get("name") if isinstance(value, Mapping) else None)
    builtin = PATTERNS.get(pattern.name)
    is_builtin = (
        builtin
        and build_pattern_table((builtin,)).tobytes() == build_pattern_table((pattern,)).tobytes()
    )
    return pattern.name if is_builtin and not pattern.description else pattern


def _resolve_builtin_name(value: object) -> str:
    name = normalize_name(value)
    for spelling in (name, name.removesuffix("s"), name.removesuffix("es")):
        if spelling in PATTERNS or spelling in _ALIASES:
            return _ALIASES.get(spelling, spelling)
        if spelling in _AMBIGUOUS_NAMES:
            raise InputError(
                f"unknown pattern {value!r}; did you mean {_AMBIGUOUS_NAMES[spelling]}?"
            )
    hint = "Define a custom pattern as {name: NAME, ranks: 'x ? x'}"
    raise InputError(f"{make_unknown_name_error('pattern', value, PATTERNS)}. {hint}")


def resolve_pattern(pattern: str | Pattern) -> Pattern:
    return PATTERNS[pattern] if isinstance(pattern, str) else pattern


def compute_reach(patterns: Iterable[Pattern]) -> Reach:
    """Return the minimum reach that covers all of `patterns`."""
    reaches = [Reach(1), *(pattern.reach for pattern in patterns)]
    return Reach(*map(max, zip(*reaches, strict=True)))


@functools.lru_cache(maxsize=256)
def build_pattern_table(patterns: tuple[Pattern, ...]) -> Array:
    """Return a cached one-row table. Copy it before modifying it."""
    table = np.zeros(1, PATTERN_TABLE)
    for pattern in patterns:
        pattern.add_to(table)
    return table
