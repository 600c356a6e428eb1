"""The configurable rules. docs/rules.md specifies the game."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field

from ers_env.engine.records import MAX_SEATS
from ers_env.rules.card_names import ALL_RANKS, ALL_SUITS
from ers_env.rules.deck import build_deck, read_ranks, read_suits
from ers_env.rules.patterns import Pattern, read_patterns, resolve_pattern
from ers_env.utils.settings import (
    Integer,
    Number,
    Settings,
    is_sequence,
    normalize_keys,
    normalize_name,
)

MAX_MS = 10_000
MAX_CYCLES = 2**31 - 1
TIMINGS = ("reflex_ms", "risk_ms")
_PLAYERS_FOR_TWO_DECKS = 6
STANDARD_PATTERNS = ("double", "sandwich", "top_bottom", "marriage")


class Timing(Settings):
    """The distribution of a slap's latency. A mapping with these keys is also accepted.

    Attributes:
        mean: In milliseconds.
        sd: The standard deviation of a log-normal distribution, or 0 for a constant.
    """

    mean: Annotated[Number, Field(gt=0, le=MAX_MS)]
    sd: Annotated[Number, Field(ge=0, le=MAX_MS)]


def _compute_default_decks(fields: dict[str, Any]) -> int:
    return 2 if fields["players"] >= _PLAYERS_FOR_TWO_DECKS else 1


def _make_omittable_field(default: Any) -> Any:
    """Return a field that is not serialized at `default`. Format 1 files may omit it."""
    return Field(default, exclude_if=lambda value: value == default)


class Rules(Settings):
    """One table's rules, as `make_rules` returns them. Each field of the rules is an attribute."""

    players: Annotated[Integer, Field(ge=2, le=MAX_SEATS)] = 2
    spectators: Annotated[Integer, Field(ge=0, le=MAX_SEATS - 2)] = 0
    decks: Annotated[Integer, Field(ge=1, le=2)] = Field(default_factory=_compute_default_decks)
    deck_ranks: Annotated[str, BeforeValidator(read_ranks)] = _make_omittable_field(ALL_RANKS)
    deck_suits: Annotated[str, BeforeValidator(read_suits)] = _make_omittable_field(ALL_SUITS)
    jokers: Annotated[Integer, Field(ge=0, le=2)] = 0
    patterns: tuple[str | Pattern, ...] = STANDARD_PATTERNS
    challenges: bool = True
    ten_stops_challenge: bool = _make_omittable_field(False)
    slap_last_attempt: bool = _make_omittable_field(True)
    risk_slaps: bool = True
    reflex_slaps: Literal["chosen", "automatic"] = _make_omittable_field("chosen")
    burn: Annotated[Integer, Field(ge=0, le=10)] = 2
    burn_face_up: bool = False
    false_slap: Literal["burns", "pays_flipper"] = _make_omittable_field("burns")
    shuffle_slapped_pile: bool = True
    shuffle_stack_after_slap: bool = _make_omittable_field(False)
    lead_after_slap: Literal["left", "winner"] = "left"
    lead_after_challenge: Literal["winner", "left"] = _make_omittable_field("winner")
    short_payer: Literal["passes", "forfeits"] = "passes"
    slap_in: Literal["never", "once", "always"] = "once"
    last_chance_cards: Annotated[Integer, Field(ge=0, le=10)] = 0
    reflex_ms: Timing | tuple[Timing, ...] = Timing(mean=450, sd=100)
    risk_ms: Timing | tuple[Timing, ...] = Timing(mean=250, sd=80)
    max_cycles: Annotated[Integer, Field(ge=1, le=MAX_CYCLES)] = 50_000

    @property
    def seats(self) -> int:
        return self.players + self.spectators

    @property
    def deck(self) -> tuple[int, ...]:
        """The cards of one deck, in order."""
        return build_deck(self.deck_ranks, self.deck_suits, self.jokers)

    @property
    def automatic_reflexes(self) -> bool:
        return self.reflex_slaps == "automatic"

    @property
    def slap_patterns(self) -> tuple[Pattern, ...]:
        """`patterns`, with each built-in name replaced by its definition."""
        return tuple(map(resolve_pattern, self.patterns))

    def get_timings(self, field: str) -> tuple[Timing, ...]:
        """Return each seat's timing for `field`, which is `reflex_ms` or `risk_ms`."""
        timing: Timing | tuple[Timing, ...] = getattr(self, field)
        return (timing,) * self.seats if isinstance(timing, Timing) else timing

    def to_settings(self) -> dict[str, Any]:
        """Serialize every field. A default `decks` becomes `auto`, so it follows `players`."""
        fields = dict(self) | self.model_dump(mode="json")
        return (
            fields | {"decks": "auto"} if self.decks == _compute_default_decks(fields) else fields
        )

    def list_differences(self, base: Rules) -> list[str]:
        """List the fields that differ from `base`, formatted as `burn=1`."""
        settings, base_settings = self.to_settings(), base.to_settings()
        changed_fields = [
            field for field in Rules.model_fields if settings[field] != base_settings[field]
        ]
        return [f"{field}={_format_value(getattr(self, field))}" for field in changed_fields]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _remove_auto_decks(cls, value: Any) -> Any:
        fields = normalize_keys(value) if isinstance(value, Mapping) else {}
        return fields if normalize_name(fields.pop("decks", None)) == "auto" else value

    @pydantic.field_validator("patterns", mode="before")
    @classmethod
    def _parse_patterns(cls, value: Any) -> tuple[str | Pattern, ...]:
        return read_patterns(value)

    @pydantic.field_serializer("patterns")
    def _serialize_patterns(self, patterns: tuple[str | Pattern, ...]) -> tuple[Any, ...]:
        return tuple(
            pattern if isinstance(pattern, str) else pattern.model_dump() for pattern in patterns
        )

    @pydantic.field_validator(*TIMINGS, mode="before")
    @classmethod
    def _parse_timings(cls, value: Any) -> Timing | tuple[Timing, ...]:
        if is_sequence(value):
            return tuple(
                Timing.parse(timing, f"seat {seat_index}")
                for seat_index, timing in enumerate(value)
            )
        return Timing.parse(value)

    @pydantic.model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.seats > MAX_SEATS:
            raise ValueError(f"players + spectators must be <= {MAX_SEATS}, got {self.seats}")
        for field in ("spectators", "last_chance_cards"):
            if getattr(self, field) and self.slap_in == "never":
                raise ValueError(f"{field} requires slap_in 'once' or 'always', got 'never'")
        num_cards = (len(self.deck_ranks) * len(self.deck_suits) + self.jokers) * self.decks
        if num_cards < self.players:
            raise ValueError(
                f"players must be <= the number of cards ({num_cards}), got {self.players}"
            )
        if self.automatic_reflexes and not self.risk_slaps:
            raise ValueError(
                "reflex_slaps=automatic requires risk_slaps=true; otherwise no action has an effect"
            )
        if "bottom_pair" in self.patterns and not self.burn_face_up:
            raise ValueError(
                "the pattern bottom_pair reads burned cards, so it requires burn_face_up=true"
            )
        for field in TIMINGS:
            if len(self.get_timings(field)) != self.seats:
                num_timings = len(self.get_timings(field))
                raise ValueError(
                    f"{field} must have {self.seats} timings (one per seat), got {num_timings}"
                )
        return self


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, Timing):
        return f"{value.mean:g}±{value.sd:g}"
    return str(value).lower() if isinstance(value, bool) else str(value)
