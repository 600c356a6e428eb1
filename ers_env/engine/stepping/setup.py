"""The configuration shared by all tables of a batch."""

from typing import Annotated, Protocol

from ers_env.engine.game.deal import DealConfig
from ers_env.engine.jit.fields import Flag, Int8, Int16, make_dtype
from ers_env.engine.observation.layout import LAYOUT, Layout


class Setup(Protocol):
    dealer: Annotated[DealConfig, make_dtype(DealConfig)]
    reward: Int8  # An index into `REWARDS`.
    autoreset: Flag  # Whether stepping a finished table deals a new game.
    tracks_all_beliefs: Flag  # If false, track only games in which a policy uses beliefs.
    learner_mask: Int16  # Bit i is set if the caller acts for seat i.
    observer_mask: Int16  # Bit i is set if seat i has a row in the step's output arrays.
    layout: Annotated[Layout, LAYOUT]


SETUP = make_dtype(Setup)
