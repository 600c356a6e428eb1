"""The network description that a policy file stores with the weights."""

from typing import Literal

from pydantic import Field, JsonValue

from ers_agents.policies.user_code.source import Source
from ers_env.observation import ObservationSpec
from ers_env.utils.settings import Settings

BUILT_IN_MODULES = {
    name: f"ers_agents.policies.networks.modules.{name}:{name.title()}"
    for name in ("lstm", "gru", "lru", "transformer", "memoryless", "mnemonist")
}


class Architecture(Settings):
    kind: Literal["mlp", "lstm", "module"]
    scores: Literal["logits", "q_values"]
    observation: ObservationSpec
    # For kind="module": a built-in module name or a class name in `source`, and its keyword args.
    module: str | None = Field(None, exclude_if=lambda module: module is None)
    args: dict[str, JsonValue] = Field({}, exclude_if=lambda args: not args)
    source: Source | None = Field(None, exclude=True)
