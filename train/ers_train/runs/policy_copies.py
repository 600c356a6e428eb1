"""Copies of the policies that a config names, stored so that a resumed run uses the same ones."""

import zlib
from collections.abc import Mapping
from pathlib import Path

from stable_baselines3.common.utils import set_random_seed

from ers_agents.policies.fingerprint import record_probe_actions
from ers_agents.policies.loading.policy_file import read_policy, save_policy
from ers_agents.policies.loading.registry import load
from ers_agents.policies.loading.run_status import RUN_FORMAT
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.planner.policy import Planner, PlannerOptions
from ers_agents.policies.policy import Policy
from ers_agents.policies.sb3_policy import Sb3Policy
from ers_agents.policies.user_code.source import Source
from ers_agents.policies.user_policy import UserPolicy, load_user_policy
from ers_env import ObservationSpec, Rules
from ers_env.errors import InputError
from ers_env.utils.storage import StoredModel, read_json, write_atomically

_INDEX_FILE = "index.json"


class _CopyRecord(StoredModel):
    """One policy's file name and load options."""

    name: str
    file: str
    sample: bool = False
    # For an SB3 zip.
    spec: ObservationSpec | None = None
    statistics: str | None = None
    # For a Python file: its path, the policy's name in it, and a checksum of its actions.
    origin: str = ""
    member: str = ""
    behaviour: int | None = None
    # For a planner: its options and rollout policies. `file` is empty for planners and baselines.
    planner: PlannerOptions | None = None
    players: list[_CopyRecord] | None = None


class _Index(StoredModel):
    format: int = RUN_FORMAT
    policies: dict[str, _CopyRecord]


def filter_storable(policies: Mapping[str, Policy]) -> dict[str, Policy]:
    """Return the policies that need a stored copy. Baselines are built in, so need none."""
    storable_classes = NetworkPolicy | Sb3Policy | UserPolicy | Planner
    return {
        name: policy for name, policy in policies.items() if isinstance(policy, storable_classes)
    }


def has_copies(directory: Path) -> bool:
    return (directory / _INDEX_FILE).exists()


def save_copies(policies: Mapping[str, Policy], directory: Path, rules: Rules) -> None:
    if storable_policies := filter_storable(policies):
        directory.mkdir(exist_ok=True)
        records = {
            name: _save_copy(policy, directory / str(policy_index), rules)
            for policy_index, (name, policy) in enumerate(storable_policies.items())
        }
        index_json = _Index(policies=records).model_dump_json(indent=1, exclude_none=True)
        write_atomically(directory / _INDEX_FILE, index_json.encode())


def _save_copy(policy: Policy, stem: Path, rules: Rules) -> _CopyRecord:
    def write_file(suffix: str, content: bytes) -> str:
        write_atomically(stem.with_suffix(suffix), content)
        return stem.name + suffix

    if isinstance(policy, NetworkPolicy):
        save_policy(policy, file := stem.with_suffix(".safetensors"))
        return _CopyRecord(name=policy.name, file=file.name, sample=policy.sample)
    if isinstance(policy, Sb3Policy):
        normalize = policy.normalize
        return _CopyRecord(
            name=policy.name,
            file=write_file(".zip", policy.path.read_bytes()),
            sample=policy.sample,
            spec=policy.spec,
            statistics=write_file(".pkl", normalize.read_bytes())
            if isinstance(normalize, Path)
            else None,
        )
    if isinstance(policy, Planner):
        players = [
            _save_copy(player, Path(f"{stem}-{player_index}"), rules)
            for player_index, player in enumerate(policy.players)
        ]
        return _CopyRecord(name=policy.name, file="", planner=policy.options, players=players)
    if not isinstance(policy, UserPolicy):
        return _CopyRecord(name=policy.name, file="")
    checksum = _compute_action_checksum(policy, rules)
    # A policy with a private RNG may act differently on each call.
    is_deterministic = checksum == _compute_action_checksum(policy, rules)
    return _CopyRecord(
        name=policy.name,
        file=write_file(".py", policy.source.code),
        origin=str(policy.source.path),
        member=policy.source.name,
        behaviour=checksum if is_deterministic else None,
    )


def load_copies(directory: Path, rules: Rules) -> dict[str, Policy]:
    """Load the copies, keyed by their config names. Runs the code in Python files and zips."""
    if not has_copies(directory):
        return {}
    records = read_json(directory / _INDEX_FILE, _Index, RUN_FORMAT).policies
    return {name: _load_named_copy(record, directory, rules) for name, record in records.items()}


def _load_named_copy(record: _CopyRecord, directory: Path, rules: Rules) -> Policy:
    policy = _load_copy(record, directory, rules)
    policy.name = record.name
    return policy


def _load_copy(record: _CopyRecord, directory: Path, rules: Rules) -> Policy:
    if record.planner and record.players:
        return Planner(
            record.planner,
            *(_load_named_copy(player, directory, rules) for player in record.players),
        )
    if not record.file:
        return load(record.name)
    file = directory / record.file
    if record.spec:
        statistics = directory / record.statistics if record.statistics else False
        return Sb3Policy(file, record.spec, record.sample, statistics)
    if not record.member:
        return read_policy(file, record.sample, trust=True)
    policy = load_user_policy(Source(Path(record.origin), record.member, file.read_bytes()))
    if record.behaviour is not None and record.behaviour != _compute_action_checksum(policy, rules):
        raise InputError(
            f"{record.name} takes different actions than at the run's start. Its source is stored, "
            "so a module or file that it reads has changed: restore that, or start a new run"
        )
    return policy


def _compute_action_checksum(policy: Policy, rules: Rules) -> int:
    """Hash the policy's actions in fixed games, to detect changes in files that are not copied."""
    set_random_seed(0)  # For policies that use a global RNG. Training reseeds afterwards.
    return zlib.crc32(record_probe_actions(policy, rules))
