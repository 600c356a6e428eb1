"""Describing rules as a preset and the fields that differ from it."""

import functools
from collections.abc import Mapping
from typing import Any

from ers_env.rules.loading import make_rules
from ers_env.rules.model import Rules
from ers_env.rules.presets import PRESETS

_SWEPT_PLACEHOLDER = "*"
# Cached, since comparing each result's rules with every preset takes milliseconds.
_load_preset = functools.cache(make_rules)
_compare_rules = functools.lru_cache(maxsize=1024)(Rules.list_differences)


def find_preset(rules: Rules, use_set_fields: bool = True) -> str:
    """Return the nearest preset from which `rules` differ only in fields that the user set.

    Stored rules list every field, so for them only a non-default value indicates a set field.
    """
    is_stored = rules.model_fields_set >= _load_preset("standard").model_dump().keys()
    set_fields = rules.model_fields_set if use_set_fields and not is_stored else set()
    return _select_preset(rules, {}, set_fields)


def describe_rules(
    rules: Rules, preset: str | None = None, swept: Mapping[str, Any] | None = None
) -> str:
    """Return a label for `rules`, such as `house, burn=3`, that omits the keys of `swept`."""
    swept = {key.removeprefix("rules."): value for key, value in (swept or {}).items()}
    if "preset" in swept:
        return ", ".join(_list_differences(rules, swept["preset"], swept).values())
    preset = preset or _select_preset(rules, swept, set())
    return ", ".join([preset, *_list_differences(rules, preset, swept).values()])


def _select_preset(rules: Rules, swept: Mapping[str, Any], set_fields: set[str]) -> str:
    differences = {name: _list_differences(rules, name, swept).keys() for name in PRESETS}
    user_fields = set_fields | differences["standard"]
    candidates = [name for name, fields in differences.items() if fields <= user_fields]
    return min(candidates, key=lambda name: len(differences[name]))


def _list_differences(rules: Rules, preset: str, swept: Mapping[str, Any]) -> dict[str, str]:
    """Map each field that differs from `preset` to `field=value`, excluding `swept` keys."""
    preset_rules = _load_preset(preset)
    labels = {label.partition("=")[0]: label for label in _compare_rules(rules, preset_rules)}
    for field, *subkeys in (key.split(".") for key in swept):
        if labels.pop(field, None) and subkeys:
            preset_rules = make_rules(
                preset_rules, players=rules.players, spectators=rules.spectators
            )
            timings = _mask_timings(rules, field, subkeys)
            if timings != _mask_timings(preset_rules, field, subkeys):
                labels[field] = f"{field}=[{timings}]"
    return labels


def _mask_timings(rules: Rules, field: str, subkeys: list[str]) -> str:
    """Format each seat's timing, with a placeholder at `subkeys`, such as `["0", "mean"]`."""
    return ", ".join(
        "±".join(
            _SWEPT_PLACEHOLDER if {str(seat_index), name} >= set(subkeys) else f"{ms:g}"
            for name, ms in timing
        )
        for seat_index, timing in enumerate(rules.get_timings(field))
    )
