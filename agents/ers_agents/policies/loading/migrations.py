"""Migrates run directories of an earlier format to the current one on read.

Format 1 differs from format 2 in these ways:

- Its config may omit `ppo.seeing` and `ppo.routine_share`, which then mean 0 and 1 (disabled).
- Its config may have `network.compare` for `observation.comparisons`, and `network.kind`.
- Its policy files have no provenance, so it is inferred from the config.
- It may hold a policy from part-way through PPO's first rollout, which has learned nothing.
"""

from pathlib import Path
from typing import Any

from ers_agents.policies.loading.run_status import CONFIG_FILE, Progress
from ers_agents.policies.provenance import Provenance
from ers_env.errors import add_error_context
from ers_env.rules import make_rules
from ers_env.utils.settings import normalize_keys, read_settings
from ers_env.utils.storage import enable_legacy_validation


def read_stored_settings(directory: Path, progress: Progress | None) -> dict[str, Any]:
    """Return the settings in the config.yaml of `directory`, in the current format."""
    settings = read_settings(directory / CONFIG_FILE)
    if not progress or progress.format > 1:
        return settings
    network, observation, ppo = (
        _get_section(settings, name) for name in ("network", "observation", "ppo")
    )
    network.pop("kind", None)
    if "compare" in network:
        observation.setdefault("comparisons", network.pop("compare"))
    if settings.get("algorithm") != "dqn":
        settings["ppo"] = {"seeing": 0, "routine_share": 1} | ppo
    return settings | {"network": network, "observation": observation}


def has_learned(directory: Path, progress: Progress) -> bool:
    """Return whether the run's policy file was saved after learning started."""
    if progress.format > 1 or not (directory / CONFIG_FILE).is_file():
        return progress.policy_steps > 0
    settings = read_stored_settings(directory, progress)
    first_rollout_steps = settings.get("tables", 1) * _get_section(settings, "ppo").get(
        "n_steps", 0
    )
    return bool(progress.policy_steps >= max(first_rollout_steps, 1))


def infer_provenance(directory: Path, progress: Progress) -> Provenance:
    """Infer provenance from the run's config, for a policy file that stores none."""
    if not (directory / CONFIG_FILE).is_file():
        return Provenance()
    settings = read_stored_settings(directory, progress)
    with enable_legacy_validation(), add_error_context(directory / CONFIG_FILE):
        base_rules = settings.get("rules", {})
        rules = [make_rules(base_rules, **overrides) for overrides in settings.get("mix") or [{}]]
    return Provenance(
        reward=settings.get("reward", "worth"),
        opponents=tuple(settings.get("opponents", ())) or None,
        start_from=settings.get("start_from"),
        unknown_start=bool(settings.get("start_from")),
        rules=tuple(dict.fromkeys(rules)),
        budget=settings.get("steps"),
    )


def _get_section(settings: dict[str, Any], name: str) -> dict[str, Any]:
    return normalize_keys(settings.get(name) or {})
