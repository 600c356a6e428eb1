"""Loading of rules from a preset name, a file, a mapping or `Rules`, with keyword overrides."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ers_env.errors import (
    InputError,
    UnknownKeywordError,
    add_error_context,
    make_unknown_name_error,
    validate_integer,
)
from ers_env.rules.keywords import RuleKeywords
from ers_env.rules.model import Rules
from ers_env.rules.presets import PRESETS
from ers_env.utils.settings import (
    YAML_SUFFIXES,
    expand_path,
    is_sequence,
    normalize_keys,
    normalize_name,
    read_settings,
    validate_choice,
)

RULE_KEYS = ("preset", *Rules.model_fields)
_MAX_MIX_SIZE = 1024

type RulesLike = Rules | str | os.PathLike[str] | Mapping[str, Any]
type MixLike = RulesLike | Sequence[RulesLike]


def make_rules(rules: RulesLike = "standard", /, **overrides: Unpack[RuleKeywords]) -> Rules:
    """Build and validate a table's rules.

    Args:
        rules: A preset's name, a YAML file, a mapping of fields, or `Rules`. A file or a mapping
            may name the `preset` that it starts from.
        **overrides: Any fields to change, such as `players=4` or `burn=1`.

    Returns:
        Immutable `Rules`.
    """
    if isinstance(rules, Rules) and not overrides:
        return rules
    for key in overrides:
        if normalize_name(key) not in RULE_KEYS:
            cause = make_unknown_name_error("key", key, RULE_KEYS)
            raise UnknownKeywordError(f"got an unexpected keyword argument {key!r}: {cause}")
    fields, changes = read_rule_fields(rules), normalize_keys(overrides)
    merged_rules = _build_from_preset(fields | changes)
    if "preset" in changes:
        _reject_masked_preset(fields, changes, merged_rules)
    return merged_rules


def make_mix(rules: MixLike, overrides: Mapping[str, Any]) -> tuple[Rules, ...]:
    """Return the rules that a batch's tables sample from."""
    mix: Sequence[Any] = rules if is_sequence(rules) else [rules]
    validate_integer("the number of rules in a mix", len(mix), 1, _MAX_MIX_SIZE)
    return tuple(make_rules(table_rules, **overrides) for table_rules in mix)


def read_rule_fields(rules: object) -> dict[str, Any]:
    """Return only the explicitly set fields, so that an unset `decks` follows `players`."""
    if isinstance(rules, Rules):
        return {field: getattr(rules, field) for field in rules.model_fields_set}
    if isinstance(rules, Mapping):
        return normalize_keys(rules)
    if not isinstance(rules, str | os.PathLike):
        raise InputError(f"rules must be a preset's name, a YAML path or Rules, got {rules!r}")
    path = expand_path(rules)
    if normalize_name(rules) in PRESETS or not (
        path.suffix.lower() in YAML_SUFFIXES or path.is_file()
    ):
        return {"preset": validate_choice("preset", rules, PRESETS)}
    fields = read_settings(path)
    with add_error_context(path):
        _build_from_preset(fields)
    return fields


def _build_from_preset(fields: Mapping[str, Any]) -> Rules:
    changes = {validate_choice("key", key, RULE_KEYS): value for key, value in fields.items()}
    preset = validate_choice("preset", changes.pop("preset", "standard"), PRESETS)
    return Rules.parse(PRESETS[preset] | changes)


def _reject_masked_preset(
    fields: dict[str, Any], changes: dict[str, Any], merged_rules: Rules
) -> None:
    """Raise if the `preset` in `changes` has no effect because `fields` overrides all of it."""
    preset_fields = PRESETS[normalize_name(changes["preset"])]
    is_masked = fields.keys() >= (preset_fields or Rules().model_dump()).keys()
    preset_rules = _build_from_preset(changes)
    if is_masked and any(
        getattr(preset_rules, key) != getattr(merged_rules, key) for key in preset_fields or fields
    ):
        raise InputError(
            f"preset {changes['preset']} would be ignored, as the rules already set its fields; "
            f"replace them entirely with rules={changes['preset']}"
        )
