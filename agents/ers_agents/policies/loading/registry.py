"""Resolves policy names and paths to policies."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ers_agents.policies.baselines.policy import Baseline, format_options
from ers_agents.policies.baselines.strategies import BASELINES
from ers_agents.policies.loading.migrations import has_learned, infer_provenance
from ers_agents.policies.loading.policy_file import POLICY_FILE, read_policy
from ers_agents.policies.loading.run_status import CHECKPOINTS_DIRECTORY, Progress, read_progress
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.planner.policy import PLANNER, Planner, PlannerOptions
from ers_agents.policies.policy import Policy
from ers_agents.policies.provenance import Provenance
from ers_agents.policies.user_code.source import read_source, split_member
from ers_agents.policies.user_policy import load_user_policy
from ers_env.errors import (
    InputError,
    MissingExtraError,
    make_unknown_name_error,
    require_extra,
    validate_bool,
)
from ers_env.observation import ObservationOptions, make_spec
from ers_env.rules import make_rules
from ers_env.utils.settings import Settings, expand_path, normalize_keys, normalize_name

ZOO_DIRECTORY = Path(__file__).parents[2] / "zoo"

type PolicyLike = Policy | str | os.PathLike[str]


class _NetworkOptions(Settings):
    sample: bool = False


class _FileOptions(_NetworkOptions):
    trust: bool = False  # Whether the network's source code may be executed.


class _ZipOptions(ObservationOptions, _NetworkOptions):
    rules: str = "standard"  # The training rules, which determine the default observation.
    normalize: str | None = None  # The path of the VecNormalize statistics, or false.


def list_zoo_names() -> list[str]:
    return sorted(f"zoo/{file.parent.name}" for file in ZOO_DIRECTORY.glob(f"*/{POLICY_FILE}"))


def load(policy: PolicyLike, trust: bool = False) -> Policy:
    """Load a policy by name or path.

    Loading a zip or a Python file executes code. A run with a custom network executes code only if
    it is trusted.

    Args:
        policy: A baseline such as `"odds"`, `"planner"`, a zoo entry, a run directory, a policy
            file, a Stable-Baselines3 zip, or `"file.py:Name"`. Options follow a colon, as in
            `"pile:size=8"` or `"runs/mine:sample=true"`.
        trust: Execute the network code stored in a run directory, like `"runs/mine:trust=true"`.

    Returns:
        A `Policy`.
    """
    trust = validate_bool("trust", trust)
    if isinstance(policy, Policy):
        return policy
    if not isinstance(policy, str | os.PathLike):
        raise InputError(
            f"policy must be a name, a path or an ers_agents.Policy, got {policy!r:.60}; "
            "wrap a function of observations in ers_agents.ObservationPolicy"
        )
    text = os.fspath(policy).strip()
    name, options = split_options(text) if isinstance(policy, str) else (text, {})
    if isinstance(policy, str) and is_built_in(name):
        loaded_policy = _load_built_in(name, options, trust)
    else:
        loaded_policy = _load_stored(name, options, trust)
    if not isinstance(loaded_policy, Baseline):
        loaded_policy.name = (
            remove_trust_option(text) if options else text
        ) + _format_unfinished_suffix(loaded_policy)
    return loaded_policy


def _format_unfinished_suffix(policy: Policy) -> str:
    provenance = policy.provenance
    if not (provenance and provenance.is_unfinished):
        return ""
    return f" (unfinished: {provenance.steps:,} of {provenance.budget:,.0f} steps)"


def is_built_in(name: str) -> bool:
    return normalize_name(name) in (*BASELINES, PLANNER) or normalize_name(name) in list_zoo_names()


def _load_built_in(name: str, options: dict[str, Any], trust: bool) -> Policy:
    local_file = Path(name, POLICY_FILE)
    if local_file.exists() and not local_file.resolve().is_relative_to(ZOO_DIRECTORY.resolve()):
        raise InputError(
            f"{name} is both a built-in policy and a local run directory; "
            f"use ./{name}, or rename the directory"
        )
    if normalize_name(name) in BASELINES:
        return Baseline(normalize_name(name), options)
    if normalize_name(name) == PLANNER:
        planner_options = PlannerOptions.parse(options, PLANNER)
        policy, rival_name = load(planner_options.policy, trust), planner_options.against
        return Planner(
            planner_options, policy, policy if rival_name is None else load(rival_name, trust)
        )
    return _load_stored(str(get_zoo_directory(name)), options, trust=False)


def add_option(policy: str, option: str) -> str:
    """Return the name `policy` with `option`, a `key=value` string, appended."""
    _, options = split_options(policy)
    return f"{policy},{option}" if options else f"{policy}:{option}"


def remove_trust_option(policy: str) -> str:
    """Remove the `trust` option, which is a permission and not part of a policy's name."""
    name, options = split_options(policy)
    other_options = {key: value for key, value in options.items() if normalize_name(key) != "trust"}
    return (
        policy
        if other_options == options
        else ":".join(filter(None, [name, format_options(other_options)]))
    )


def is_trusted(policy: str) -> bool:
    """Return whether the name `policy` has the option `trust=true`."""
    options = normalize_keys(split_options(policy)[1])
    return _FileOptions.parse({"trust": options.get("trust", False)}, policy).trust


def expand_groups(names: Sequence[str]) -> list[str]:
    """Replace `baselines` and `zoo` by all of their policies."""
    groups = {
        "baselines": list(BASELINES),
        "zoo": _list_loadable_zoo_names() if "zoo" in names else [],
    }
    return [member for name in names for member in groups.get(name, [name])]


def _list_loadable_zoo_names() -> list[str]:
    names = list_zoo_names()
    for name in list_zoo_names():
        try:
            load(name)
        except MissingExtraError as error:
            print(f"{name} is skipped: {error}", file=sys.stderr)
            names.remove(name)
    return names


def get_zoo_directory(name: str) -> Path:
    return ZOO_DIRECTORY / normalize_name(name).removeprefix("zoo/")


def split_options(text: str) -> tuple[str, dict[str, Any]]:
    name, colon, options_text = text.partition(":")
    if colon and normalize_name(name) == PLANNER:
        return name.strip(), _parse_options(text, _split_planner_options(options_text))
    name, colon, options_text = text.rpartition(":")
    has_options = normalize_name(name) in BASELINES or (
        "=" in options_text and not Path(text).exists()
    )
    if not (colon and has_options):
        return text, {}
    return name.strip(), _parse_options(text, options_text.split(","))


def _split_planner_options(options_text: str) -> list[str]:
    """Split `options_text` at commas.

    An option that is not a `PlannerOptions` field stays with the preceding nested policy, if that
    policy has options, as in `against=sloppy:miss=0.1,false=0.2`.
    """
    options: list[str] = []
    for option in options_text.split(","):
        key, _, _ = option.partition("=")
        if (
            options
            and ":" in options[-1]
            and normalize_name(key) not in PlannerOptions.model_fields
        ):
            option = f"{options.pop()},{option}"
        options.append(option)
    return options


def _parse_options(text: str, option_strings: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for option in option_strings:
        key, equals, value = (part.strip() for part in option.partition("="))
        if not equals or key in options:
            raise InputError(
                f"{text}: expected unique options of the form key=value, got {option!r}"
            )
        options[key] = value
    return options


def _load_stored(name: str, options: dict[str, Any], trust: bool) -> Policy:
    file, member_name = split_member(name) or (None, None)
    path = expand_path(file or name)
    if name and (path.is_dir() or path.name == POLICY_FILE):
        return _load_run(path if path.is_dir() else path.parent, options, trust)
    if not name or not path.exists():
        if path.suffix or (len(path.parts) > 1 and not name.startswith("zoo/")):
            raise InputError(f"{path}: no such file or directory")
        raise make_unknown_name_error("policy", name, [*BASELINES, PLANNER, *list_zoo_names()])
    if file:
        if options or not member_name:
            raise InputError(f"expected {file}:Name, with the policy's name and no options")
        return load_user_policy(read_source(path, member_name))
    if path.suffix.lower() == ".zip":
        return _load_zip(path, _ZipOptions.parse(options, name))
    policy, directory = _load_file(path, options, trust), path.absolute().parent
    if directory.name == CHECKPOINTS_DIRECTORY and path.stem.isdecimal():
        provenance = _resolve_provenance(policy, directory.parent, read_progress(directory.parent))
        policy.provenance = provenance._replace(steps=int(path.stem))
    policy.provenance = policy.provenance._replace(budget=None)  # Only a run can be unfinished.
    return policy


def _load_file(path: Path, options: dict[str, Any], trust: bool) -> NetworkPolicy:
    file_options = _FileOptions.parse(options, path)
    return read_policy(path, file_options.sample, trust or file_options.trust)


def _load_run(directory: Path, options: dict[str, Any], trust: bool) -> Policy:
    if (progress := read_progress(directory)) and not has_learned(directory, progress):
        raise InputError(
            f"{directory} has no trained policy yet. If the run was stopped, "
            f"resume it with: ers train --resume --out {shlex.quote(str(directory))}"
        )
    if not directory.is_dir():
        raise InputError(f"{directory / POLICY_FILE}: no such file or directory")
    if not (directory / POLICY_FILE).exists():
        raise InputError(f"{directory} is not a run directory: it has no {POLICY_FILE}")
    policy = _load_file(directory / POLICY_FILE, options, trust)
    provenance = _resolve_provenance(policy, directory, progress)
    # Without run.json, the progress of the run is unknown.
    policy.provenance = (
        provenance._replace(steps=progress.steps) if progress else provenance._replace(budget=None)
    )
    return policy


def _resolve_provenance(
    policy: NetworkPolicy, directory: Path, progress: Progress | None
) -> Provenance:
    if progress and policy.provenance == Provenance():
        return infer_provenance(directory, progress)
    return policy.provenance


def _load_zip(path: Path, options: _ZipOptions) -> Policy:
    require_extra("train", "stable_baselines3")
    from ers_agents.policies.sb3_policy import Sb3Policy

    spec = make_spec(options, make_rules(options.rules))
    return Sb3Policy(path, spec, options.sample, _resolve_statistics_file(options.normalize))


def _resolve_statistics_file(normalize: str | None) -> Path | bool | None:
    if normalize is None or normalize_name(normalize) in ("false", "no", "off"):
        return None if normalize is None else False
    if not expand_path(normalize).is_file():
        raise InputError(f"normalize: {normalize}: no such file; VecNormalize.save writes it")
    return expand_path(normalize).absolute()
