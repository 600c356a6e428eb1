"""95% intervals for scores, from a matrix with a row per run and a column per block.

A block is a set of deals, and every run plays the same blocks. A mean over runs therefore has two
sources of variance, the seeds and the deals, and a paired difference between two entries has less
variance than either score.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ers_agents.evaluation.intervals import compute_t_quantile
from ers_agents.reports.tables import Interval
from ers_env.engine.jit.fields import Array
from ers_env.utils.storage import StoredModel

REFERENCE_SCORE = 100


class Score(StoredModel):
    """An estimate with its 95% interval. `blocks` has the same estimate from each block alone."""

    score: float
    ci95: Interval
    blocks: list[list[float]]  # A row for each run.

    @property
    def matrix(self) -> Array:
        return np.array(self.blocks)


class _VarianceComponent(NamedTuple):
    """One component of an estimate's variance."""

    variance: float
    degrees_of_freedom: int


def compute_score(matrix: Array, terms: Sequence[Array] = ()) -> Score:
    """Return the mean of `matrix`, of shape (runs, blocks), with its 95% interval.

    `terms` are matrices that sum to `matrix` and have mutually independent runs.
    """
    matrix = np.round(matrix, 6)
    score, interval = estimate_sum(terms or [matrix])
    return Score(score=score, ci95=interval, blocks=matrix.tolist())


def compute_difference(first: Score, second: Score) -> tuple[float, Interval]:
    return estimate_sum([first.matrix, -second.matrix])


def compute_relative_blocks(candidate: Array, reference: Array) -> Array:
    """Return per-block values with the mean and variance of the ratio of the two means.

    This is the delta method. A plain ratio in each block would be biased.
    """
    ratio = candidate.mean() / reference.mean()
    blocks: Array = ratio + (candidate - ratio * reference) / reference.mean()
    return blocks


def estimate_sum(matrices: Sequence[Array]) -> tuple[float, Interval]:
    """Estimate the sum of the means of `matrices`, which share blocks and have independent runs."""
    block_estimates = np.sum([matrix.mean(axis=0) for matrix in matrices], axis=0)
    multi_run_matrices = [matrix for matrix in matrices if len(matrix) > 1]
    run_components = [_estimate_mean_variance(matrix.mean(axis=1)) for matrix in multi_run_matrices]
    # The noise of one run on one block is in both variances, and must be counted only once.
    block_component, residuals = (
        _estimate_mean_variance(block_estimates),
        list(map(_compute_residual, multi_run_matrices)),
    )
    deal_variance = block_component.variance - sum(component.variance for component in residuals)
    components = [
        *run_components,
        _VarianceComponent(max(deal_variance, 0), block_component.degrees_of_freedom),
    ]
    # With few runs, either variance can be underestimated, as when two runs tie, or can inflate
    # the degrees of freedom. So the margin is at least that of each variance source alone.
    mean = float(block_estimates.mean())
    margin = max(map(_compute_margin, (components, run_components, [block_component], residuals)))
    return mean, (mean - margin, mean + margin)


def _compute_margin(components: list[_VarianceComponent]) -> float:
    """Return the half-width of Student's interval, with Welch-Satterthwaite degrees of freedom."""
    if not (variance := sum(component.variance for component in components)):
        return 0.0
    degrees_of_freedom = 1 / sum(
        (component.variance / variance) ** 2 / component.degrees_of_freedom
        for component in components
    )
    return compute_t_quantile(degrees_of_freedom) * math.sqrt(variance)


def _estimate_mean_variance(values: Array) -> _VarianceComponent:
    return _VarianceComponent(float(values.var(ddof=1)) / len(values), len(values) - 1)


def _compute_residual(matrix: Array) -> _VarianceComponent:
    num_runs, num_blocks = matrix.shape
    residuals = matrix - matrix.mean(axis=0) - matrix.mean(axis=1, keepdims=True) + matrix.mean()
    degrees_of_freedom = (num_runs - 1) * (num_blocks - 1)
    return _VarianceComponent(
        float((residuals**2).sum() / (degrees_of_freedom * matrix.size)), degrees_of_freedom
    )
