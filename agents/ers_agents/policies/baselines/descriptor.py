"""The record that tells compiled code how to run one policy."""

from typing import Annotated, Protocol

import numpy as np

from ers_agents.policies.baselines.strategies import PARAMETERS, Parameters
from ers_env.engine.jit.fields import Flag, Floats, Int8, make_dtype
from ers_env.engine.records import MAX_SEATS

IN_PYTHON, COMPILED_MLP = -1, -2  # Values of `kind` for policies that are not baselines.


class PolicyDescriptor(Protocol):
    """Describes one policy of a batch to compiled code."""

    kind: Int8  # An index into `BASELINES`, or `IN_PYTHON` or `COMPILED_MLP`.
    reflexes: Flag  # Slaps every slappable pile on a show tick.
    has_reflex_errors: Flag  # The `miss` or `false` option is nonzero.
    risk_slaps: Flag  # The strategy decides whether to risk slap a non-empty pile.
    every_tick: Flag  # The strategy runs on every tick.
    uses_recall: Flag
    uses_beliefs: Flag
    uses_noise: Flag
    parameters: Annotated[Parameters, PARAMETERS]
    # Per seat, the probability of sampling this policy or an earlier one in the pool.
    cumulative_probability: Annotated[Floats, np.float64, MAX_SEATS]


POLICY_DESCRIPTOR = make_dtype(PolicyDescriptor)
