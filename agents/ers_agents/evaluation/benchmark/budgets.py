"""Descriptions of training budgets, for reports."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from ers_agents.evaluation.benchmark.entries import PolicyRecord
from ers_env.render.text import format_count

_SAME_BUDGET_RATIO = 1.1  # Runs with the same budget end up to one rollout apart.


def is_same_budget(steps: Collection[int]) -> bool:
    return not steps or max(steps) <= _SAME_BUDGET_RATIO * min(steps)


def format_steps(steps: int) -> str:
    return f"{float(f'{steps:.3g}') / 1e6:,g}M" if steps >= 10**6 else f"{steps:,}"


def describe_steps(steps: Collection[int]) -> str:
    """Format a step count or range, such as `6,000 to 2M`. Returns "" if `steps` is empty."""
    bounds = (min(steps), max(steps)) if steps else ()
    return " to ".join(dict.fromkeys(map(format_steps, bounds)))


def describe_training(runs: Sequence[Mapping[str, PolicyRecord]]) -> str:
    """Describe how `runs` were trained. If they differ, list each variant with its run count."""
    steps = [policy.steps for run in runs for policy in run.values() if policy.steps]
    shared_budget = describe_steps(steps) if is_same_budget(steps) else None
    run_counts = Counter(_describe_run(run.values(), shared_budget) for run in runs)
    if len(run_counts) == 1:
        return next(iter(run_counts))
    return " | ".join(f"{format_count(count, 'run')}: {text}" for text, count in run_counts.items())


def _describe_run(policies: Iterable[PolicyRecord], budget: str | None) -> str:
    descriptions_by_hash = {policy.sha256: _describe_policy(policy, budget) for policy in policies}
    policy_counts = Counter(descriptions_by_hash.values())
    return "; ".join(
        f"{count} x {text}".removeprefix("1 x ") for text, count in policy_counts.items()
    )


def _describe_policy(policy: PolicyRecord, budget: str | None) -> str:
    if not policy.learned:
        return "unknown" if policy.learned is None else "scripted"
    steps_text = f"{budget or format_steps(policy.steps)} steps" if policy.steps else None
    reward_text = policy.reward and f"{policy.reward} reward"
    teacher_text = policy.teacher and f"teacher {policy.teacher}"
    start_text = policy.start_from and f"from {policy.start_from}"
    return ", ".join(filter(None, ["learned", steps_text, reward_text, start_text, teacher_text]))
