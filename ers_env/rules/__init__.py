"""Rule settings: their fields, presets and patterns, and the rows that the engine reads."""

from ers_env.rules.keywords import RuleKeywords
from ers_env.rules.loading import (
    RULE_KEYS,
    MixLike,
    RulesLike,
    make_mix,
    make_rules,
    read_rule_fields,
)
from ers_env.rules.model import MAX_CYCLES, MAX_MS, TIMINGS, Rules, Timing
from ers_env.rules.patterns import PATTERNS, Pattern
from ers_env.rules.presets import PRESETS

__all__ = [
    "MAX_CYCLES",
    "MAX_MS",
    "PATTERNS",
    "PRESETS",
    "RULE_KEYS",
    "TIMINGS",
    "MixLike",
    "Pattern",
    "RuleKeywords",
    "Rules",
    "RulesLike",
    "Timing",
    "make_mix",
    "make_rules",
    "read_rule_fields",
]
