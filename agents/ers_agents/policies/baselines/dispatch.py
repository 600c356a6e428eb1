"""Dispatches to the strategy of a scripted baseline."""

from collections.abc import Callable, Sequence

from ers_agents.policies.baselines.descriptor import PolicyDescriptor
from ers_agents.policies.baselines.strategies import BASELINES, Parameters, Strategy, sloppy
from ers_env.engine.jit.compiler import inline_function, kernel
from ers_env.engine.jit.fields import Array, RecordArray
from ers_env.engine.records import View


def _build_dispatcher(
    strategies: Sequence[Strategy], first_index: int
) -> Callable[[int, View, Parameters], bool]:
    """Build a function that calls a strategy by index. Its `if` chain compiles to one jump."""
    strategy, *remaining_strategies = strategies
    if not remaining_strategies:
        return inline_function(lambda _index, view, params: strategy(view, params))
    dispatch_remaining = _build_dispatcher(remaining_strategies, first_index + 1)
    return inline_function(
        lambda index, view, params: (
            strategy(view, params)
            if index == first_index
            else dispatch_remaining(index, view, params)
        )
    )


_dispatch_strategy = _build_dispatcher([spec.strategy for spec in BASELINES.values()], 0)


@inline_function
def apply_strategy(view: View, descriptor: PolicyDescriptor) -> bool:
    if descriptor.has_reflex_errors and view.show_tick:
        return sloppy(view, descriptor.parameters)
    can_risk_slap = descriptor.risk_slaps & (view.flipped > 0) & (not view.show_tick)
    return (descriptor.every_tick | can_risk_slap) & _dispatch_strategy(
        descriptor.kind, view, descriptor.parameters
    )


@kernel
def compute_baseline_actions(
    views: RecordArray[View], descriptors: RecordArray[PolicyDescriptor], slaps: Array
) -> None:
    for index in range(len(views)):
        view, descriptor = views[index], descriptors[0]
        slaps[index] = (descriptor.reflexes & view.slappable) | apply_strategy(view, descriptor)
