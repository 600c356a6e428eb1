"""Elo ratings from pairwise finishing order, with intervals bootstrapped over deals."""

import math

import numpy as np

from ers_agents.evaluation.intervals import NUM_RESAMPLES
from ers_agents.policies.networks.blas import SINGLE_BLAS_THREAD
from ers_env.engine.jit.fields import Array

ELO_PER_LOGIT = 400 / math.log(10)

# Half a win for each entrant, shared among its opponents, keeps the rating of a policy that never
# wins, or never loses, finite. Between two entrants this is Jeffreys's prior.
_PRIOR_WINS = 0.5
_MIN_PRIOR_WINS = 1e-6  # The fit requires a positive win count for every pair.


def count_pairwise_wins(
    lineups: Array, standings: Array, deal_indices: Array, num_entrants: int
) -> Array:
    """Return `wins[deal, i, j]`: how often `i` finished ahead of `j`. A tie counts as 0.5.

    Breaking a finishing order into all its pairs and fitting Bradley-Terry is a consistent
    estimate of Plackett-Luce strengths, and for two seats it is Bradley-Terry itself.
    """
    wins = np.zeros((deal_indices.max() + 1, num_entrants, num_entrants), np.float32)
    _, num_seats = lineups.shape
    for seat_index, other_index in np.argwhere(~np.eye(num_seats, dtype=bool)):
        pairwise_scores = (
            1 + np.sign(standings[:, seat_index] - standings[:, other_index])
        ).astype(np.float32) / 2
        np.add.at(
            wins, (deal_indices, lineups[:, seat_index], lineups[:, other_index]), pairwise_scores
        )
    wins[:, np.eye(num_entrants, dtype=bool)] = 0
    return wins


def fit_ratings(
    wins: Array,
    anchor_index: int,
    initial_ratings: Array | None = None,
    prior_wins: float = _PRIOR_WINS,
) -> Array:
    """Fit each entrant's rating, with the entrant at `anchor_index` fixed at 0."""
    import choix  # Imported lazily, to keep start-up fast.

    smoothed_wins = wins + prior_wins * ~np.eye(len(wins), dtype=bool) / (len(wins) - 1)
    initial_params = None if initial_ratings is None else initial_ratings / ELO_PER_LOGIT
    strengths = choix.ilsr_pairwise_dense(
        smoothed_wins, initial_params=initial_params, max_iter=10_000, tol=1e-6
    )
    ratings: Array = (strengths - strengths[anchor_index]) * ELO_PER_LOGIT
    return ratings


def bootstrap_ratings(wins: Array, anchor_index: int, ratings: Array, seed: int) -> Array:
    """Refit the ratings with random weights on the deals and the prior; one row per resample.

    This is the Bayesian bootstrap. The classical bootstrap would give a policy with no wins the
    same rating in every resample, and so an interval of zero width.
    """
    num_deals, rng = len(wins), np.random.default_rng(seed)
    resampled_ratings = []
    with SINGLE_BLAS_THREAD:
        for _ in range(NUM_RESAMPLES):
            weights = rng.standard_exponential(num_deals, np.float32)
            prior_wins = np.maximum(rng.gamma(_PRIOR_WINS), _MIN_PRIOR_WINS)
            resampled_ratings.append(
                fit_ratings(np.tensordot(weights, wins, 1), anchor_index, ratings, prior_wins)
            )
    return np.array(resampled_ratings)
