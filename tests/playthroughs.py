"""Writes the golden playthroughs: `make golden`.

A stored playthrough is never modified. A behaviour change requires a new environment version,
which has a separate directory.
"""

import sys
import zlib
from pathlib import Path

import ers_agents
import ers_env
from ers_env.utils.storage import ENVIRONMENT_VERSION

GOLDEN = Path(__file__).parent / "golden" / ENVIRONMENT_VERSION
_POLICY_NAMES = {"house": ["counter_odds", "sloppy", "always"], "paper": ["qual_all", "reflex"]}
_SEED = 7


def render_playthrough(preset):
    names = _POLICY_NAMES.get(preset, ["odds", "sloppy:miss=0.4,false=0.05"])
    policies = list(map(ers_agents.load, names))
    env = ers_env.parallel_env(preset, players=len(names), render_mode="ansi", max_cycles=400)
    env.reset(seed=_SEED)
    lines = [f"{preset}, seed {_SEED}: {' against '.join(names)}", env.render()]
    while env.agents:
        views = env.views(recall=True)
        actions = [policy(views[[seat]]).item() for seat, policy in enumerate(policies)]
        _, rewards, *_ = env.step(dict(zip(env.agents, actions, strict=True)))
        reward_text = " ".join(f"{reward:+.3f}" for reward in rewards.values())
        checksum = zlib.crc32(env.state().astype("<f4").tobytes())
        lines.append(env.render())
        lines.append(f"  after {actions}: rewards {reward_text}, observations {checksum:08x}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    GOLDEN.mkdir(parents=True, exist_ok=True)
    for preset in ers_env.PRESETS:
        path, text = GOLDEN / f"{preset}.txt", render_playthrough(preset)
        if path.exists() and path.read_text() != text:
            sys.exit(f"{path} would change; revert the change or increment ENVIRONMENT_VERSION")
        path.write_text(text)
