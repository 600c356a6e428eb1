"""Loads a validated config from a file, zoo name, run directory or mapping, with overrides."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ers_agents.policies.loading.migrations import read_stored_settings
from ers_agents.policies.loading.policy_file import POLICY_FILE, get_source_path
from ers_agents.policies.loading.registry import get_zoo_directory, list_zoo_names
from ers_agents.policies.loading.run_status import CONFIG_FILE, read_progress
from ers_agents.policies.user_code.source import split_member
from ers_env.errors import InputError, add_error_context
from ers_env.rules.patterns import read_patterns
from ers_env.utils.settings import expand_path, normalize_keys, read_settings
from ers_env.utils.storage import enable_legacy_validation
from ers_train.config.overrides import Changes, apply_changes
from ers_train.config.train_config import TrainConfig

type ConfigLike = str | os.PathLike[str] | Mapping[str, Any] | None


def load_config(source: ConfigLike = None, changes: Changes | None = None) -> TrainConfig:
    """Apply the defaults, then the settings in `source`, then `changes`. Runs no user code."""
    if isinstance(source, str | os.PathLike):
        source, settings = _read_source(expand_path(source))
    elif isinstance(source, Mapping | None):
        source, settings = None, normalize_keys(source or {})
    else:
        raise InputError(f"config must be a file, a zoo name or a mapping, got {source!r:.60}")
    label = " with ".join(str(part) for part in (source, changes and "--set") if part)
    with add_error_context(label or "the config"):
        return TrainConfig.parse(apply_changes(settings, changes or {}, TrainConfig.model_fields))


def _read_source(path: Path) -> tuple[Path, dict[str, Any]]:
    if not path.exists() and path.as_posix() in list_zoo_names():
        path = get_zoo_directory(path.as_posix())
    if not path.is_dir():
        return path, _resolve_paths(path.parent, read_settings(path))
    settings = read_stored_settings(path, progress := read_progress(path))
    settings = _resolve_run_settings(path, settings) if progress else _resolve_paths(path, settings)
    return path / CONFIG_FILE, settings


def _resolve_paths(directory: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Resolve rules and module paths against `directory`, if the files exist there."""
    if isinstance(rules := settings.get("rules"), str) and (directory / rules).is_file():
        settings["rules"] = directory / rules
    if (file := _get_module_file(settings)) and (directory / file).is_file():
        return _replace_module_file(directory / file, settings)
    return settings


def _resolve_run_settings(directory: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Use the run's stored module copy, and parse its patterns with their stored meaning."""
    with enable_legacy_validation(), add_error_context(directory / CONFIG_FILE):
        for rules in [settings.get("rules"), *(settings.get("mix") or ())]:
            if isinstance(rules, dict) and "patterns" in rules:
                rules["patterns"] = read_patterns(rules["patterns"])
    if _get_module_file(settings):
        return _replace_module_file(get_source_path(directory / POLICY_FILE), settings)
    return settings


def _get_module_file(settings: dict[str, Any]) -> str | None:
    network = settings.get("network")
    module = normalize_keys(network).get("module") if isinstance(network, Mapping) else None
    file, class_name = split_member(str(module).strip()) or (None, None)
    return class_name and file


def _replace_module_file(file: Path, settings: dict[str, Any]) -> dict[str, Any]:
    network = normalize_keys(settings["network"])
    _, _, class_name = network["module"].rpartition(":")
    return settings | {"network": network | {"module": f"{file}:{class_name}"}}
