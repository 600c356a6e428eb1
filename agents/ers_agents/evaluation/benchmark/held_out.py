"""Detection of training opponents that behave like a held-out baseline under another name."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from ers_agents.evaluation.benchmark.suite import HELD_OUT
from ers_agents.policies.baselines.policy import Baseline
from ers_agents.policies.baselines.strategies import BASELINES
from ers_agents.policies.fingerprint import iter_probe_actions
from ers_agents.policies.loading.registry import split_options
from ers_agents.policies.policy import Policy
from ers_env.rules import Rules, make_rules
from ers_env.utils.settings import normalize_name

_PROBE_TICKS = 300  # Enough for played cards to reappear, which `counter` needs.
_MIN_OVERLAP = 0.9  # The Jaccard index of two policies' deviations from `reflex`.


def find_held_out(opponent_names: Iterable[str], mix: tuple[Rules, ...]) -> list[str]:
    """Return the held-out baselines that match `opponent_names` by name or by behaviour."""
    matches = {match for name in opponent_names for match in _match_name(name, mix)}
    return [name for name in HELD_OUT if name in matches]


@functools.cache
def _match_name(name: str, mix: tuple[Rules, ...]) -> list[str]:
    baseline_name = normalize_name(name.partition(":")[0])
    if baseline_name in HELD_OUT or baseline_name not in BASELINES or "=" not in name:
        return [baseline_name]
    baseline = Baseline(baseline_name, split_options(name)[1])
    if baseline_name == "reflex" and baseline.descriptor["has_reflex_errors"].item():
        return ["sloppy"]  # `sloppy` is held out for any parameter values.
    return find_imitated(baseline, mix)


def find_imitated(policy: Policy, mix: Sequence[Rules]) -> list[str]:
    """Return the held-out baselines that `policy` imitates under `mix` or the `memory` preset."""
    if policy.uses_forks:  # A search is too slow to probe.
        return []
    baselines = [Baseline(name, {}) for name in ("reflex", *HELD_OUT)]
    imitated = np.zeros(len(HELD_OUT), np.bool_)
    for rules in dict.fromkeys([*mix, make_rules("memory")]):
        probe_ticks = iter_probe_actions([*baselines, policy], rules, _PROBE_TICKS)
        uncommitted_actions = [
            tick_actions[:, ~views["committed"]] for views, tick_actions in probe_ticks
        ]
        reflex_actions, *held_out_actions, actions = np.hstack(uncommitted_actions)
        held_out_deviations, policy_deviations = (
            np.not_equal(held_out_actions, reflex_actions),
            actions != reflex_actions,
        )
        imitated |= (held_out_deviations & policy_deviations).sum(1) > _MIN_OVERLAP * (
            held_out_deviations | policy_deviations
        ).sum(1)
    return [name for name, is_imitated in zip(HELD_OUT, imitated, strict=True) if is_imitated]
