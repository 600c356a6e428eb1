"""The rule fields as typed keywords, for editor completion."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from ers_env.rules.model import Timing
from ers_env.rules.patterns import Pattern

type _Timing = Timing | Mapping[str, float]


class RuleKeywords(TypedDict, total=False):
    """Each keyword is documented in docs/house-rules.md."""

    preset: str
    players: int
    spectators: int
    decks: int | Literal["auto"]
    deck_ranks: str | Sequence[str | int]
    deck_suits: int | str | Sequence[str]
    jokers: int
    patterns: str | Sequence[str | Pattern | Mapping[str, Any]]
    challenges: bool
    ten_stops_challenge: bool
    slap_last_attempt: bool
    risk_slaps: bool
    reflex_slaps: Literal["chosen", "automatic"]
    burn: int
    burn_face_up: bool
    false_slap: Literal["burns", "pays_flipper"]
    shuffle_slapped_pile: bool
    shuffle_stack_after_slap: bool
    lead_after_slap: Literal["left", "winner"]
    lead_after_challenge: Literal["winner", "left"]
    short_payer: Literal["passes", "forfeits"]
    slap_in: Literal["never", "once", "always"]
    last_chance_cards: int
    reflex_ms: _Timing | Sequence[_Timing]
    risk_ms: _Timing | Sequence[_Timing]
    max_cycles: int
