"""Fitting a rule of up to three conditions to a policy's risk slaps."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ers_agents.evaluation.analysis.factors import CERTAIN_THRESHOLD, get_pile_size, get_stack_size
from ers_agents.policies.policy import Policy
from ers_env.engine.cards import ACE, LETTER_RANK_MASK
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import NO_SEAT, OBSERVER

_CONDITION_PENALTY = 0.01  # The F1 gain that each additional condition must provide.


class Condition(NamedTuple):
    description: str
    evaluate: Callable[[Array], Array]  # Maps views to booleans.


def _make_min_condition(
    description: str, get_value: Callable[[Array], Array], threshold: float
) -> Condition:
    return Condition(description, lambda views: get_value(views) >= threshold)


def _get_slap_probability(views: Array) -> Array:
    return views["slap_odds"]


def _get_hit_count(views: Array) -> Array:
    return views["hits"]


# Ties are resolved in favour of the earlier condition.
_CONDITIONS = [
    Condition(
        "your own challenge is on its last attempt",
        lambda views: (views["challenger"] == OBSERVER) & (views["attempts"] == 1),
    ),
    Condition("your own challenge stands", lambda views: views["challenger"] == OBSERVER),
    Condition("a rival's challenge stands", lambda views: views["challenger"] > OBSERVER),
    Condition("no rival's challenge stands", lambda views: views["challenger"] <= OBSERVER),
    Condition("no challenge stands", lambda views: views["challenger"] == NO_SEAT),
    Condition("you flip next", lambda views: views["flipper"] == OBSERVER),
    Condition("a rival flips next", lambda views: views["flipper"] != OBSERVER),
    *(
        _make_min_condition(f"the pile has {threshold} or more cards", get_pile_size, threshold)
        for threshold in range(1, 21)
    ),
    Condition(
        "the pile shows a J, Q, K or A", lambda views: views["face_up_ranks"] & LETTER_RANK_MASK > 0
    ),
    Condition(
        "the pile shows a J, Q or K",
        lambda views: views["face_up_ranks"] & LETTER_RANK_MASK & ~(1 << ACE) > 0,
    ),
    *(
        _make_min_condition(f"you hold {threshold} or more cards", get_stack_size, threshold)
        for threshold in (1, 3, 4, 6, 10, 20, 30)
    ),
    *(
        _make_min_condition(
            f"{threshold} or more of a deck's cards would be slappable", _get_hit_count, threshold
        )
        for threshold in (8, 12, 16)
    ),
    _make_min_condition(
        "you know that the next card will be slappable", _get_slap_probability, CERTAIN_THRESHOLD
    ),
    *(
        _make_min_condition(
            f"the slap probability is at least 1 in {n}", _get_slap_probability, 1 / n
        )
        for n in (2, 3, 4, 6, 10)
    ),
]


class HeuristicPolicy(Policy):
    """A policy with perfect reflexes that risk slaps when all conditions of any clause hold."""

    uses_beliefs = True

    def __init__(self, *clauses: tuple[Condition, ...]) -> None:
        self.clauses = [tuple(dict.fromkeys(clause)) for clause in clauses]
        self.num_conditions = sum(map(len, self.clauses))
        clause_texts = [
            " and ".join(condition.description for condition in clause) or "any card is flipped"
            for clause in self.clauses
        ]
        self.name = (
            f"risk slap when {', or when '.join(clause_texts)}"
            if clause_texts
            else "never risk slap"
        )

    def compute_risk_slaps(self, views: Array) -> Array:
        risk_slaps = np.zeros(len(views), np.bool_)
        for clause in self.clauses:
            risk_slaps |= np.all([condition.evaluate(views) for condition in clause], axis=0)
        return risk_slaps

    def act(self, views: Array, memory: Array) -> Array:
        return np.where(views["show_tick"], views["slappable"], self.compute_risk_slaps(views))


def fit_heuristic(views: Array, risk_slaps: Array) -> HeuristicPolicy:
    if not risk_slaps.any():
        return HeuristicPolicy()

    def score_rule(rule: HeuristicPolicy) -> float:
        predicted_slaps = rule.compute_risk_slaps(views)
        f1_score = _compute_f1(
            (predicted_slaps & risk_slaps).sum(), predicted_slaps.sum(), risk_slaps.sum()
        )
        return float(f1_score) - _CONDITION_PENALTY * rule.num_conditions

    return max(_iter_candidates(views, risk_slaps), key=score_rule)


def _compute_f1(num_common: Any, num_predicted: Any, num_actual: Any) -> Any:
    """Compute the F1 score from risk slap counts. Accuracy would favour never risk slapping."""
    return 2 * num_common / (num_predicted + num_actual)


def _iter_candidates(views: Array, risk_slaps: Array) -> Iterator[HeuristicPolicy]:
    """Yield the best rule of each form: A; A and B; A or B; A and B and C; A or (B and C)."""
    condition_matrix, flip_counts, slap_counts = _group_flips(views, risk_slaps)
    condition_indices = range(len(_CONDITIONS))

    def find_best_clause(
        in_scope: Array, is_covered: Array, use_pairs: bool
    ) -> tuple[float, tuple[Condition, ...]]:
        """Return the best F1 score and its clause, restricted to the groups set in `in_scope`.

        The rule also risk slaps on every group set in `is_covered`.
        """
        num_common, num_predicted = (
            (condition_matrix * (counts * in_scope)) @ condition_matrix.T + counts @ is_covered
            for counts in (slap_counts, flip_counts)
        )
        f1_scores = _compute_f1(num_common, num_predicted, slap_counts.sum()) * (
            1 if use_pairs else np.eye(len(condition_matrix))
        )
        index_pair = np.unravel_index(f1_scores.argmax(), f1_scores.shape)
        return f1_scores.max(), tuple(_CONDITIONS[index] for index in index_pair)

    yield HeuristicPolicy(())
    all_groups, no_groups = np.ones_like(flip_counts), np.zeros_like(flip_counts)
    for use_pairs in (False, True):
        yield HeuristicPolicy(find_best_clause(all_groups, no_groups, use_pairs)[1])
        disjunctions = [
            find_best_clause(
                1 - condition_matrix[first_index], condition_matrix[first_index], use_pairs
            )
            for first_index in condition_indices
        ]
        first_index = max(condition_indices, key=lambda index: disjunctions[index][0])
        yield HeuristicPolicy((_CONDITIONS[first_index],), disjunctions[first_index][1])
    conjunctions = [
        find_best_clause(condition_matrix[first_index], no_groups, use_pairs=True)
        for first_index in condition_indices
    ]
    first_index = max(condition_indices, key=lambda index: conjunctions[index][0])
    yield HeuristicPolicy((_CONDITIONS[first_index], *conjunctions[first_index][1]))


def _group_flips(views: Array, risk_slaps: Array) -> tuple[Array, Array, Array]:
    """Group flips by the conditions that hold.

    Returns the condition matrix, and the flip count and risk slap count of each group.
    """
    condition_matrix = np.array([condition.evaluate(views) for condition in _CONDITIONS])
    condition_masks = (1 << np.arange(len(condition_matrix))) @ condition_matrix
    _, first_indices, group_indices = np.unique(
        condition_masks, return_index=True, return_inverse=True
    )
    flip_counts, slap_counts = (
        np.bincount(group_indices).astype(float),
        np.bincount(group_indices, risk_slaps),
    )
    return condition_matrix[:, first_indices].astype(float), flip_counts, slap_counts
