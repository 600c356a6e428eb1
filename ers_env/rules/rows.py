"""`Rules` in the form that compiled code reads."""

import functools
import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from ers_env.engine import records
from ers_env.engine.cards import JOKER, LETTERS, NO_CARD, TEN, make_card, make_rank_mask
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import MAX_DECK, MICROSECONDS_PER_MS, NUM_QUANTILES, RULE_ROW
from ers_env.rules import TIMINGS, Rules, Timing
from ers_env.rules.card_worth import CardWorth, compute_belief_worth, compute_rank_worth
from ers_env.rules.patterns import build_pattern_table, compute_reach

_SLAP_IN = {
    "never": records.SLAP_IN_NEVER,
    "once": records.SLAP_IN_ONCE,
    "always": records.SLAP_IN_ALWAYS,
}


def build_rule_rows(mix: Sequence[Rules], card_worth: CardWorth | None = None) -> Array:
    rows = np.zeros(len(mix), RULE_ROW)
    for row, rules in zip(rows, mix, strict=True):
        for field, value in _build_row_fields(rules).items():
            row[field] = value
        if card_worth:
            row["tracks_worth"] = True
            row["card_worth"] = compute_rank_worth(card_worth, rules.deck_ranks)
        for slap_type, timing_field in ((records.REFLEX, "reflex_ms"), (records.RISK, "risk_ms")):
            quantiles = list(map(_compute_quantiles, rules.get_timings(timing_field)))
            row["landing_times"][: rules.seats, slap_type] = quantiles
        row["risk_edge"][: rules.seats] = _compute_risk_edges(*map(rules.get_timings, TIMINGS))
    return rows


def _build_row_fields(rules: Rules) -> dict[str, Any]:
    copied_fields = {
        name: getattr(rules, name) for name in RULE_ROW.names or () if hasattr(rules, name)
    }
    deck = rules.deck
    joker_mask = ((1 << rules.jokers) - 1) << make_card(JOKER, 0)  # One bit per joker.
    return copied_fields | {
        "patterns": build_pattern_table(rules.slap_patterns)[0],
        "bottom_cards": compute_reach(rules.slap_patterns).bottom_cards,
        "pays_flipper": rules.false_slap == "pays_flipper",
        "winner_leads": rules.lead_after_slap == "winner",
        "challenger_leads": rules.lead_after_challenge == "winner",
        "last_attempt_card_mask": sum(
            map(make_rank_mask, (*LETTERS, *[TEN] * rules.ten_stops_challenge))
        ),
        "short_payer_passes": rules.short_payer == "passes",
        "slap_in": _SLAP_IN[rules.slap_in],
        "belief_worth": compute_belief_worth(rules),
        "deck": sum({1 << card for card in deck}) | joker_mask,
        "deck_size": len(deck),
        "deck_order": deck + (NO_CARD,) * (MAX_DECK - len(deck)),
    }


@functools.lru_cache(maxsize=256)
def _compute_quantiles(timing: Timing) -> Array:
    """Return equiprobable latencies in integer microseconds, for cross-machine determinism."""
    log_variance = 2 * math.log(math.hypot(timing.mean, timing.sd)) - 2 * math.log(timing.mean)
    normal_quantiles = np.array(
        [NormalDist().inv_cdf((index + 0.5) / NUM_QUANTILES) for index in range(NUM_QUANTILES)]
    )
    milliseconds = timing.mean * np.exp(
        math.sqrt(log_variance) * normal_quantiles - log_variance / 2
    )
    microseconds: Array = np.rint(milliseconds * MICROSECONDS_PER_MS)
    return microseconds


@functools.lru_cache(maxsize=256)
def _compute_risk_edges(
    reflex_timings: tuple[Timing, ...], risk_timings: tuple[Timing, ...]
) -> list[float]:
    """Return, per seat, P(risk slap beats all rival reflexes) minus P(reflex slap beats them)."""
    edges = []
    for seat_index, (reflex, risk) in enumerate(zip(reflex_timings, risk_timings, strict=True)):
        rival_timings = reflex_timings[:seat_index] + reflex_timings[seat_index + 1 :]
        edges.append(
            _compute_win_probability(risk, rival_timings)
            - _compute_win_probability(reflex, rival_timings)
        )
    return edges


@functools.lru_cache(maxsize=256)
def _compute_win_probability(timing: Timing, rivals: tuple[Timing, ...]) -> float:
    """Return the probability that `timing` beats all `rivals`. A tie counts as 0.5."""
    times, probabilities = _compute_quantiles(timing), np.ones(NUM_QUANTILES)
    for rival_times in map(_compute_quantiles, rivals):
        doubled_midrank = rival_times.searchsorted(times, "left") + rival_times.searchsorted(
            times, "right"
        )
        probabilities *= 1 - doubled_midrank / (2 * NUM_QUANTILES)
    return float(probabilities.mean())
