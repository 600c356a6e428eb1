"""`--set key=value`, for rules and for training configs."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations
from typing import Any

from ers_env.errors import InputError
from ers_env.rules import RULE_KEYS, TIMINGS, Rules, RulesLike, make_rules, read_rule_fields
from ers_env.utils.settings import (
    is_sequence,
    normalize_keys,
    normalize_name,
    parse_yaml,
    validate_choice,
)

Changes = dict[tuple[str, ...], Any]
_MODULE_ARGS = ("network", "args")
_SECTIONS = {
    (name,)
    for name in (
        "card_worth",
        "dqn",
        "supervised",
        "pretraining",
        "league",
        "network",
        "observation",
        "ppo",
    )
}


def parse_assignments(assignments: Sequence[str]) -> Changes:
    """Map each dotted key's path to its value, parsed as YAML."""
    changes: Changes = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator or not key.strip():
            raise InputError(f"expected key=value, as in burn=1, got {assignment!r}")
        add_change(changes, key, parse_yaml(value, assignment))
    return changes


def parse_keyword_changes(settings: Mapping[str, Any]) -> Changes:
    """Convert keyword arguments to changes. A section's mapping changes only its own keys."""
    changes: Changes = {}
    pending_items = list(settings.items())
    for key, value in pending_items:
        is_section = parse_key_path(key) in (*_SECTIONS, _MODULE_ARGS)
        if is_section and isinstance(value, Mapping) and value:
            pending_items += [(f"{key}.{subkey}", subvalue) for subkey, subvalue in value.items()]
        else:
            add_change(changes, key, value)
    return changes


def add_change(changes: Changes, key: str, value: Any) -> None:
    for path, other_value in changes.items():
        change_pair = (
            (_normalize_rule_path(path), other_value),
            (_normalize_rule_path(parse_key_path(key)), value),
        )
        if any(
            _is_setting_path(*outer_change, inner_path)
            for outer_change, (inner_path, _) in permutations(change_pair)
        ):
            detail = f", also by {'.'.join(path)}" * (path != parse_key_path(key))
            raise InputError(f"{key} is set twice{detail}")
    changes[parse_key_path(key)] = value


def _normalize_rule_path(path: tuple[str, ...]) -> tuple[str, ...]:
    return ("rules", *path) if path[0] in RULE_KEYS else path


def _is_setting_path(path: tuple[str, ...], value: Any, inner_path: tuple[str, ...]) -> bool:
    """Whether setting `path` to `value` also sets `inner_path`."""
    if path == inner_path or path != inner_path[: len(path)]:
        return path == inner_path
    members = dict(enumerate(value)) if is_sequence(value) else value
    return isinstance(members, Mapping) and any(
        _is_setting_path((*path, normalize_name(key)), member, inner_path)
        for key, member in members.items()
    )


def _sort_by_specificity(changes: Changes) -> Changes:
    """Order changes so that per-seat and nested keys are applied after the general ones."""
    paths = sorted(changes, key=lambda path: (any(map(str.isdigit, path)), len(path)))
    return {path: changes[path] for path in paths}


def parse_key_path(key: str) -> tuple[str, ...]:
    """Split and normalize a dotted key. Keys under `network.args` keep their spelling."""
    parts = key.split(".")
    normalized = tuple(map(normalize_name, parts))
    return (
        (*_MODULE_ARGS, *map(str.strip, parts[2:]))
        if normalized[:2] == _MODULE_ARGS
        else normalized
    )


def get_rule_path(path: tuple[str, ...]) -> tuple[str, ...]:
    """Remove the optional `rules.` prefix from `path`."""
    return path[1:] if path[0] == "rules" and path[1:] else path


def apply_rule_changes(base: RulesLike, changes: Changes) -> Rules:
    """Apply top-level fields together, then timing subkeys such as `reflex_ms.0.mean`."""
    changes = _sort_by_specificity({get_rule_path(path): value for path, value in changes.items()})
    field_changes = {
        validate_choice("key", key, RULE_KEYS): value
        for (key, *subpath), value in changes.items()
        if not subpath
    }
    rules = make_rules(base, **field_changes)
    for (field, *subpath), value in changes.items():
        if subpath and field in set(RULE_KEYS) - set(TIMINGS):
            raise InputError(f"{field} has no subkeys: set the entire value, as in {field}=...")
        if subpath:
            rules = make_rules(rules, **{field: _update_timing(rules, field, subpath, value)})
    _check_masked_timings(changes, rules.seats)
    return rules


def _check_masked_timings(changes: Changes, seat_count: int) -> None:
    """Raise if per-seat changes override an all-seat timing change for every seat."""
    for field, *subpath in changes:
        if field in TIMINGS and not any(map(str.isdigit, subpath)):
            seat_paths = [(field, str(seat_index), *subpath) for seat_index in range(seat_count)]
            if all(path in changes or path[:2] in changes for path in seat_paths):
                name = ".".join([field, *subpath])
                raise InputError(f"{name} would be ignored, since it is also set for every seat")


def _update_timing(rules: Rules, field: str, subpath: list[str], value: Any) -> Any:
    timings = [
        timing.model_dump()
        for timing in rules.get_timings(validate_choice("timing", field, TIMINGS))
    ]
    seats = [str(seat_index) for seat_index in range(rules.seats)]
    if subpath[0].isdigit():
        seats = [validate_choice(f"seat in {field}", subpath.pop(0), seats)]
    for seat_index in map(int, seats):
        timings[seat_index] = timings[seat_index] | {".".join(subpath): value} if subpath else value
    return timings[0] if all(timing == timings[0] for timing in timings) else timings


def apply_changes(
    settings: dict[str, Any], changes: Changes, keys: Iterable[str]
) -> dict[str, Any]:
    """Return `settings` with `changes` applied and all rule fields moved under `rules`."""
    rule_changes: Changes = {}
    for path, value in _sort_by_specificity(changes).items():
        if path[0] in RULE_KEYS or get_rule_path(path) != path:
            rule_changes[get_rule_path(path)] = value
        elif path[0] == "opponents" and path[1:]:
            raise InputError(
                "opponents has no subkeys: set the entire value, "
                "as in 'opponents={reflex: 2, odds: 1}'"
            )
        else:
            settings = _set_nested(settings, path, value)
    for key in settings:
        validate_choice("key", key, [*keys, *RULE_KEYS])
    top_level_rules = {key: value for key, value in settings.items() if key in RULE_KEYS}
    if not (top_level_rules or rule_changes):
        return settings
    _check_masked_by_mix(rule_changes, settings.get("mix"))
    fields = read_rule_fields(settings.get("rules", {}))
    duplicates = sorted(fields.keys() & top_level_rules)
    if duplicates and isinstance(settings.get("rules"), Mapping):
        raise InputError(f"duplicate key {duplicates[0]!r}: it is also set under rules")
    rules = apply_rule_changes(fields | top_level_rules, rule_changes)
    return {key: settings[key] for key in settings if key not in top_level_rules} | {"rules": rules}


def _check_masked_by_mix(changes: Changes, mix: Any) -> None:
    entries = mix if is_sequence(mix) else []
    for field, *_ in changes if entries else ():
        if all(isinstance(entry, Mapping) and field in normalize_keys(entry) for entry in entries):
            raise InputError(f"{field} would be ignored, as every entry of mix sets it; try mix=[]")


def _set_nested(
    section: Any, path: Sequence[str], value: Any, parent_path: tuple[str, ...] = ()
) -> Any:
    if not path:
        return value
    (key, *subpath), normalize = path, dict if parent_path[:2] == _MODULE_ARGS else normalize_keys
    section = normalize(section) if isinstance(section, Mapping) else {}
    return section | {key: _set_nested(section.get(key), subpath, value, (*parent_path, key))}
