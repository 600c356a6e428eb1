"""Benchmark entries: one policy, or one policy per track."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import Field

from ers_agents.evaluation.benchmark.divisions import (
    Division,
    get_division,
    get_least_restrictive_division,
)
from ers_agents.evaluation.benchmark.held_out import find_held_out
from ers_agents.evaluation.benchmark.suite import Suite
from ers_agents.evaluation.benchmark.suites import MAIN
from ers_agents.policies.baselines.strategies import BASELINES
from ers_agents.policies.fingerprint import compute_fingerprint
from ers_agents.policies.loading.registry import PolicyLike, load
from ers_agents.policies.policy import Policy
from ers_agents.policies.provenance import Provenance
from ers_agents.policies.traits import get_traits
from ers_env.errors import InputError
from ers_env.utils.settings import normalize_keys, validate_choice
from ers_env.utils.storage import StoredModel

type EntryLike = PolicyLike | Mapping[str, PolicyLike]


class PolicyRecord(StoredModel):
    """One policy of an entry. Unknown training details are `None`."""

    name: str
    sha256: str
    division: Division
    aids: list[str]  # Privileged features: views, hints, recall, beliefs, foresight, forks.
    learned: bool | None
    steps: int | None
    reward: str | None
    start_from: str | None
    met_held_out: list[str] | None  # The held-out opponents that the policy trained against.
    unfinished: bool = Field(False, exclude_if=lambda unfinished: not unfinished)
    teacher: str | None = Field(None, exclude_if=lambda teacher: teacher is None)

    @classmethod
    def from_policy(cls, policy: Policy) -> Self:
        provenance = policy.provenance or Provenance()
        traits = get_traits(policy)
        held_out = find_held_out(provenance.opponents or (), provenance.rules)
        are_opponents_known = traits.is_baseline or provenance.lists_every_opponent
        return cls(
            name=policy.name,
            sha256=compute_fingerprint(policy),
            division=get_division(policy),
            aids=list(traits.privileged_features),
            learned=bool(policy.provenance) if policy.provenance or traits.is_baseline else None,
            steps=provenance.steps,
            reward=provenance.reward,
            start_from=provenance.start_from,
            met_held_out=held_out if held_out or are_opponents_known else None,
            teacher=provenance.teacher,
            unfinished=provenance.is_unfinished,
        )

    def migrate_from_format_2(self) -> Self:
        """Return a copy with `learned` and `met_held_out` set to `None` where they are unknown.

        Format 2 stored an empty `met_held_out` when the training opponents were unknown.
        """
        is_baseline = self.name.partition(":")[0] in BASELINES
        are_opponents_known = (
            is_baseline or self.met_held_out or (self.reward and not self.start_from)
        )
        learned = self.learned if is_baseline or self.steps else None
        met_held_out = self.met_held_out if are_opponents_known else None
        return self.model_copy(update={"learned": learned, "met_held_out": met_held_out})


@dataclass(frozen=True)
class Entry:
    name: str
    policies: dict[str, Policy]  # Keyed by track name.
    suite: Suite = MAIN

    @property
    def division(self) -> Division:
        return get_least_restrictive_division(map(get_division, self.policies.values()))

    def build_records(self) -> dict[str, PolicyRecord]:
        records = {
            policy: PolicyRecord.from_policy(policy) for policy in set(self.policies.values())
        }
        return {track: records[policy] for track, policy in self.policies.items()}


def load_entry(
    entry: EntryLike | Entry, name: str | None = None, trust: bool = False, suite: Suite = MAIN
) -> Entry:
    if isinstance(entry, Entry):
        return entry
    if not isinstance(entry, Mapping):
        entry = dict.fromkeys(suite.tracks, entry)
    sources = {
        validate_choice("track", track, suite.all_tracks): source
        for track, source in normalize_keys(entry).items()
    }
    if missing_tracks := [track for track in suite.tracks if track not in sources]:
        raise InputError(
            f"entry must have a policy for every track, got none for {', '.join(missing_tracks)}"
        )
    policies_by_source = {
        source: load(source, trust) for source in {sources[track] for track in suite.tracks}
    }
    policies = {track: policies_by_source[sources[track]] for track in suite.tracks}
    policy_names = dict.fromkeys(policy.name for policy in policies.values())
    return Entry(name or " + ".join(policy_names), policies, suite)
