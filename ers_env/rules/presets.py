"""The named rules, each as the fields in which it differs from `standard`."""

from typing import Any

from ers_env.rules.model import STANDARD_PATTERNS

_MEMORY_LEVEL = {"shuffle_slapped_pile": False, "reflex_slaps": "automatic"}

PRESETS: dict[str, dict[str, Any]] = {
    "standard": {},
    "beginner": {"patterns": ("double", "sandwich"), "burn": 1},
    "reflex": {"risk_slaps": False},
    "memory": {"shuffle_slapped_pile": False},
    "memory_12": _MEMORY_LEVEL | {"deck_ranks": "2345JQ", "deck_suits": "SH"},
    "memory_16": _MEMORY_LEVEL | {"deck_ranks": "23456JQK", "deck_suits": "SH"},
    "memory_26": _MEMORY_LEVEL | {"deck_suits": "SH"},
    "memory_52": _MEMORY_LEVEL,
    "house": {
        "patterns": (*STANDARD_PATTERNS, "tens", "tens_over_letter", "four_in_a_row", "joker"),
        "jokers": 2,
        "burn": 1,
        "shuffle_slapped_pile": False,
        "lead_after_slap": "winner",
        "slap_in": "always",
        "last_chance_cards": 3,
    },
    "slapjack": {"patterns": ("jack",), "challenges": False, "burn": 1},
    "beggar": {"patterns": (), "risk_slaps": False, "slap_in": "never"},
    # Based on Diamond and Garcia, arXiv 2304.01007.
    "paper": {
        "patterns": (*STANDARD_PATTERNS, "tens", "three_any_order"),
        "burn": 1,
        "burn_face_up": True,
        "shuffle_slapped_pile": False,
        "lead_after_slap": "winner",
        "short_payer": "forfeits",
        "slap_in": "never",
        "reflex_ms": {"mean": 450, "sd": 0},
        "risk_ms": {"mean": 250, "sd": 0},
    },
}
