"""Egyptian Rat Screw as a reinforcement-learning environment."""

from ers_env.adapters.aec import ErsEnv
from ers_env.adapters.parallel import ErsParallelEnv
from ers_env.adapters.registration import register_environments
from ers_env.batch.forks import Positions
from ers_env.batch.tables import Tables
from ers_env.engine.records import SLAP, WAIT
from ers_env.engine.stepping.step import Step
from ers_env.errors import ErsError, InputError, NotPlayingError
from ers_env.observation import ObservationSpec, make_spec
from ers_env.rules import PATTERNS, PRESETS, Pattern, Rules, Timing, make_rules

parallel_env = ErsParallelEnv
env = ErsEnv

register_environments()

__all__ = [
    "PATTERNS",
    "PRESETS",
    "SLAP",
    "WAIT",
    "ErsError",
    "InputError",
    "NotPlayingError",
    "ObservationSpec",
    "Pattern",
    "Positions",
    "Rules",
    "Step",
    "Tables",
    "Timing",
    "env",
    "make_rules",
    "make_spec",
    "parallel_env",
]
