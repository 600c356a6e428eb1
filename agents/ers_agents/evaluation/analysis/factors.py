"""The factors that a risk slap may depend on, each divided into bands."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ers_env.engine.jit.fields import Array
from ers_env.engine.records import NO_SEAT, OBSERVER

CERTAIN_THRESHOLD = 0.999  # A higher probability is 1, up to rounding error.
POSSIBLE_THRESHOLD = 1e-6


class Factor(NamedTuple):
    name: str  # The key in `Explanation.bets_by`, which is stored.
    label: str  # The name in report text.
    bands: Sequence[str]  # Short names, for figures.
    get_band_indices: Callable[[Array], Array]  # Maps views to band indices.
    describe: Callable[[Sequence[str]], str]  # Describes a run of adjacent bands.


def get_pile_size(views: Array) -> Array:
    pile_size: Array = views["flipped"] + views["burned"]
    return pile_size


def get_stack_size(views: Array) -> Array:
    return views["cards"][:, OBSERVER]


def _get_challenge_bands(views: Array) -> Array:
    """Return indices into `_CHALLENGES`, where each entry adds a condition to the previous one."""
    is_active, is_challenger = views["challenger"] != NO_SEAT, views["challenger"] == OBSERVER
    band_indices: Array = np.sum(
        [is_active, is_challenger, is_challenger & (views["attempts"] == 1)], axis=0
    )
    return band_indices


def _format_range(bands: Sequence[str]) -> str:
    """Format the range covered by `bands`, such as `4-7`, `8` and `9+`."""
    low, high = re.findall(r"\d+", bands[0])[0], re.findall(r"\d+", bands[-1])[-1]
    return (
        f"{low} or more" if bands[-1].endswith("+") else low if low == high else f"{low} to {high}"
    )


def _make_card_count_factor(
    name: str, label: str, band_starts: Sequence[int], get_card_count: Callable[[Array], Array]
) -> Factor:
    band_names = [
        f"{start}" if stop == start + 1 else f"{start}-{stop - 1}"
        for start, stop in itertools.pairwise(band_starts)
    ]
    return Factor(
        name,
        label,
        [*band_names, f"{band_starts[-1]}+"],
        lambda views: np.digitize(get_card_count(views), band_starts[1:]),
        lambda bands: f"with {_format_range(bands)} cards",
    )


_CHALLENGES = {
    "none": "with no challenge",
    "a rival's": "in a rival's challenge",
    "its own": "early in its own challenge",
    "its own, last attempt": "on the last attempt of its own challenge",
}
CHALLENGE = Factor(
    "the challenge",
    "the challenge",
    list(_CHALLENGES),
    _get_challenge_bands,
    lambda bands: ", or ".join(_CHALLENGES[band] for band in bands),
)
FACTORS = (
    _make_card_count_factor("the pile's size", "the pile size", range(13), get_pile_size),
    Factor(
        "the true odds",
        "the slap probability",
        ["0%", "0-10%", "10-25%", "25-50%", "50-100%", "100%"],
        lambda views: np.digitize(
            views["slap_odds"], [POSSIBLE_THRESHOLD, 0.1, 0.25, 0.5, CERTAIN_THRESHOLD]
        ),
        lambda bands: f"at a probability of {_format_range(bands)}%",
    ),
    CHALLENGE,
    _make_card_count_factor(
        "its own stack", "its stack size", [0, 1, 3, 4, 8, 16, 26, 36], get_stack_size
    ),
)


def compute_importances(views: Array, risk_slaps: Array) -> dict[str, float]:
    """Return, for each factor, the fraction of the risk slaps' variance that only it explains."""
    indices_by_factor = {factor.name: factor.get_band_indices(views) for factor in FACTORS}
    full_residual = _compute_residual_variance(list(indices_by_factor.values()), risk_slaps)
    importances: dict[str, float] = {}
    for name in indices_by_factor:
        other_indices = [
            indices_by_factor[other_name] for other_name in indices_by_factor if other_name != name
        ]
        importances[name] = (
            _compute_residual_variance(other_indices, risk_slaps) - full_residual
        ) / risk_slaps.var()
    return importances


def _compute_residual_variance(bands: list[Array], risk_slaps: Array) -> float:
    """Return the variance within the cells of `bands`, corrected for the number of cells."""
    cell_indices = np.ravel_multi_index(bands, [indices.max() + 1 for indices in bands])
    flip_counts, slap_counts = np.bincount(cell_indices), np.bincount(cell_indices, risk_slaps)
    sum_of_squares = (slap_counts - slap_counts**2 / np.maximum(flip_counts, 1)).sum()
    return float(sum_of_squares / max(len(risk_slaps) - int(np.count_nonzero(flip_counts)), 1))
