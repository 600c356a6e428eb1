"""95% intervals for win rates. Games that share a deal are not independent; deals are."""

import math
from statistics import NormalDist

import numpy as np

from ers_agents.reports.tables import Interval
from ers_env.engine.jit.fields import Array

TAIL_QUANTILES = (0.025, 0.975)
NUM_RESAMPLES = 1000


def compute_t_quantile(degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit  # Imported lazily, to keep start-up fast.

    return float(stdtrit(degrees_of_freedom, max(TAIL_QUANTILES)))


def compute_win_rate_interval(win_fractions: Array) -> Interval:
    """Compute the Wilson interval from each deal's win fraction, at the effective sample size.

    The effective sample size is the number of independent games that would give the observed
    variance between deals.
    """
    num_deals, win_rate = len(win_fractions), float(np.mean(win_fractions))
    if num_deals < 2:
        return 0.0, 1.0
    variance = float(np.var(win_fractions, ddof=1)) / num_deals
    effective_size = win_rate * (1 - win_rate) / variance if np.ptp(win_fractions) else num_deals
    shrinkage = compute_t_quantile(num_deals - 1) ** 2 / effective_size
    centre = (win_rate + shrinkage / 2) / (1 + shrinkage)
    margin = math.sqrt(shrinkage * win_rate * (1 - win_rate) + shrinkage**2 / 4) / (1 + shrinkage)
    return max(0.0, min(win_rate, centre - margin)), min(1.0, max(win_rate, centre + margin))


def compute_percentile_interval(resampled: Array, num_deals: int) -> Interval:
    """Return the 95% interval of the bootstrap estimates in `resampled`.

    Uses Hesterberg's expanded percentiles, since resampling few deals underestimates the variance.
    """
    tail_probability = NormalDist().cdf(
        -compute_t_quantile(num_deals - 1) * math.sqrt(num_deals / (num_deals - 1))
    )
    low, high = np.quantile(resampled, (tail_probability, 1 - tail_probability))
    return float(low), float(high)
