"""Text descriptions of a policy's recorded decisions."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ers_agents.evaluation.analysis.decisions import Decisions
from ers_agents.evaluation.analysis.factors import (
    CHALLENGE,
    FACTORS,
    POSSIBLE_THRESHOLD,
    Factor,
    compute_importances,
    get_stack_size,
)
from ers_env.engine.cards import make_card
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import NO_SEAT
from ers_env.render.scene import find_matching_patterns
from ers_env.rules import Rules
from ers_env.utils.storage import StoredModel

_MIN_IMPORTANCE = 0.02  # The fraction of risk slap variance that a factor must explain.
_MERGE_TOLERANCE = 0.15  # Adjacent bands with closer risk slap rates are merged.
_MERGE_Z_SCORE = 3  # Adjacent bands whose rates differ by fewer standard errors are merged.
# The rate ratio and the z-score from which false slaps in one band count as deliberate.
_MIN_RATE_RATIO, _MIN_Z_SCORE = 2, 4


class Band(StoredModel):
    """One band of one factor: its numbers of flips, risk slaps (`bets`) and risk slaps won."""

    name: str
    flips: int
    bets: int
    won: int


def compute_bands(factor: Factor, decisions: Decisions) -> list[Band]:
    band_indices = factor.get_band_indices(decisions.flip_views)
    sums = [
        np.bincount(band_indices, weights, len(factor.bands))
        for weights in (None, decisions.risk_slaps, decisions.won)
    ]
    return [
        Band(name=name, flips=flips, bets=bets, won=won)
        for name, flips, bets, won in zip(factor.bands, *sums, strict=True)
        if flips
    ]


def describe_risk_slaps(decisions: Decisions) -> str:
    if not len(decisions.flip_views):
        return "These rules allow no risk slaps."
    if decisions.risk_slaps.all() or not decisions.risk_slaps.any():
        return (
            "It risk slaps on every flip." if decisions.risk_slaps.any() else "It never risk slaps."
        )
    importances = compute_importances(decisions.flip_views, decisions.risk_slaps)
    ranked_factors = sorted(FACTORS, key=lambda factor: -importances[factor.name])
    sentences = [f"It risk slaps on {format_percent(decisions.risk_slaps.mean())} of the flips."]
    sentences += [
        _describe_bands(factor, decisions)
        for factor in ranked_factors
        if importances[factor.name] >= _MIN_IMPORTANCE
    ]
    if irrelevant_labels := [
        factor.label for factor in FACTORS if importances[factor.name] < _MIN_IMPORTANCE
    ]:
        subject = "Given that, it" if len(sentences) > 1 else "It"
        sentences.append(
            f"{subject} depends little or not at all on {_join_words(irrelevant_labels, 'or')}."
        )
    return " ".join(sentences)


def _describe_bands(factor: Factor, decisions: Decisions) -> str:
    band_groups: list[list[Band]] = []
    for band in compute_bands(factor, decisions):
        if band_groups and _has_similar_rate(band, band_groups[-1]):
            band_groups[-1].append(band)
        else:
            band_groups.append([band])
    if len(band_groups) == 1:
        return f"{factor.label.capitalize()} also matters, but only jointly with other factors."
    parts = []
    for band_group in band_groups:
        condition = factor.describe([band.name for band in band_group])
        parts.append(f"{format_percent(_compute_risk_slap_rate(band_group))} {condition}")
    return f"By {factor.label}: {'; '.join(parts)}."


def _has_similar_rate(band: Band, band_group: Sequence[Band]) -> bool:
    """Return whether the two risk slap rates are within `_MERGE_TOLERANCE` or sampling error."""
    pooled_rate, num_flips = (
        _compute_risk_slap_rate([band, *band_group]),
        sum(member.flips for member in band_group),
    )
    noise_margin = _MERGE_Z_SCORE * math.sqrt(
        pooled_rate * (1 - pooled_rate) * (1 / band.flips + 1 / num_flips)
    )
    return abs(_compute_risk_slap_rate([band]) - _compute_risk_slap_rate(band_group)) < max(
        _MERGE_TOLERANCE, noise_margin
    )


def _compute_risk_slap_rate(bands: Sequence[Band]) -> float:
    return sum(band.bets for band in bands) / sum(band.flips for band in bands)


def describe_risk_outcomes(decisions: Decisions) -> str:
    probabilities = decisions.flip_views["slap_odds"]
    success_rate = decisions.won[decisions.risk_slaps].mean()
    return (
        f"{format_percent(success_rate)} of its risk slaps take the pile. The probability of a "
        f"slappable card is {format_percent(probabilities[decisions.risk_slaps].mean())} when it "
        f"risk slaps, and {format_percent(probabilities.mean())} over all flips."
    )


def describe_missed_slaps(decisions: Decisions, rules: Rules) -> str:
    slappable = decisions.show_views["slappable"]
    if rules.automatic_reflexes or not slappable.any():
        return "It never had to slap a pile by reflex."
    if decisions.reflex_slaps[slappable].all():
        return "It slaps every slappable pile that it has not risk slapped."
    pile_counts, miss_counts = Counter[str](), Counter[str]()
    views, slaps = decisions.show_views[slappable], decisions.reflex_slaps[slappable]
    for view, slapped in zip(views, slaps, strict=True):
        top = list(
            map(make_card, view["ranks"].tolist(), view["suits"].clip(0).tolist(), strict=True)
        )
        bottom = [make_card(rank, 0) for rank in view["bottom"].tolist()]
        if len(patterns := find_matching_patterns(rules, top, bottom, bool(view["burned"]))) == 1:
            pile_counts.update(patterns)
            miss_counts.update(() if slapped else patterns)
    pattern_names = sorted(pile_counts, key=lambda name: -miss_counts[name] / pile_counts[name])
    miss_rates = [
        f"{name} {format_percent(miss_counts[name] / pile_counts[name])}" for name in pattern_names
    ]
    text = f"It misses {format_percent(1 - slaps.mean())} of the slappable piles."
    return text + f" Where exactly one pattern matches, it misses: {', '.join(miss_rates)}." * bool(
        miss_rates
    )


def describe_false_slaps(decisions: Decisions, rules: Rules, uses_beliefs: bool) -> str:
    """Describe slaps that must fail: on unslappable piles, and on flips that no card can win."""
    flip_views = decisions.flip_views
    is_unwinnable = (
        flip_views["slap_odds"] < POSSIBLE_THRESHOLD if uses_beliefs else flip_views["hits"] == 0
    )
    show_views = decisions.show_views
    is_unslappable = ~show_views["slappable"]
    if not rules.slap_last_attempt:  # A slap that may never land does not always burn.
        is_unwinnable &= flip_views["attempts"] != 1
        is_unslappable &= (show_views["challenger"] == NO_SEAT) | (show_views["attempts"] > 0)
    sentences = [
        _describe_certain_failures(
            "slaps {} of the shown piles that are not slappable",
            show_views[is_unslappable],
            decisions.reflex_slaps[is_unslappable],
        ),
        _describe_certain_failures(
            "risk slaps on {} of the flips that it knows cannot win",
            flip_views[is_unwinnable],
            decisions.risk_slaps[is_unwinnable],
        ),
    ]
    return (
        " ".join(filter(None, sentences)) or "It never slaps when failure is known to be certain."
    )


def _describe_certain_failures(template: str, views: Array, slaps: Array) -> str | None:
    views, slaps = views[has_cards := get_stack_size(views) > 0], slaps[has_cards]
    if not slaps.any():
        return None
    text = f"It {template.format(format_percent(slaps.mean()))}."
    band_indices = CHALLENGE.get_band_indices(views)
    top_band_index = max(
        np.unique(band_indices),
        key=lambda band_index: _compute_z_score(slaps, band_indices == band_index),
    )
    in_band = band_indices == top_band_index
    if (
        _compute_z_score(slaps, in_band) < _MIN_Z_SCORE
        or slaps[in_band].mean() < _MIN_RATE_RATIO * slaps[~in_band].mean()
    ):
        return f"{text} That does not depend on the challenge, so it does not look deliberate."
    condition = CHALLENGE.describe([CHALLENGE.bands[top_band_index]])
    band_rate, other_rate = (format_percent(slaps[rows].mean()) for rows in (in_band, ~in_band))
    return (
        f"{text} That is {band_rate} {condition}, and {other_rate} otherwise, "
        "which looks deliberate."
    )


def _compute_z_score(slaps: Array, in_band: Array) -> float:
    """Return the z-score of the number of slaps in the rows selected by `in_band`."""
    variance = slaps.var() * in_band.sum() * (1 - in_band.mean())
    return (
        (slaps[in_band].sum() - slaps.mean() * in_band.sum()) / math.sqrt(variance)
        if variance
        else 0
    )


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage. Only exactly 0 and 1 give 0% and 100%."""
    if 0 < fraction < 0.001 or 0.999 < fraction < 1:
        return "under 0.1%" if fraction < 0.5 else "over 99.9%"
    return f"{fraction:.1%}" if 0 < fraction < 0.095 or 0.99 < fraction < 1 else f"{fraction:.0%}"


def _join_words(words: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
