"""Scoring of next-card predictions on the memory suite's fixed games."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ers_agents.evaluation.benchmark import suite
from ers_agents.evaluation.benchmark.scores import (
    REFERENCE_SCORE,
    Score,
    compute_relative_blocks,
    compute_score,
)
from ers_agents.evaluation.recording.recorder import Games, Recorder
from ers_agents.policies.loading.registry import load
from ers_agents.policies.networks.inference import Module
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.policy import Policy, is_belief_state_needed
from ers_agents.policies.user_code.errors import wrap_user_errors
from ers_agents.reports.tables import Interval
from ers_env.engine.cards import NUM_RANKS
from ers_env.engine.jit.fields import Array
from ers_env.engine.rng import EVALUATION
from ers_env.errors import InputError
from ers_env.observation import ObservationLike
from ers_env.rules import make_rules
from ers_env.utils.settings import validate_choice

# The number of predicted cards per game, by the deck size of each memory suite level.
PREDICTED_CARDS = {12: 48, 16: 64, 26: 80, 52: 128}
LEVELS = {f"memory_{cards}": cards for cards in PREDICTED_CARDS}
PREDICTION_MATCH = suite.REFERENCE, "counter_odds"  # The two policies in the fixed games.
PREDICTION_SEED = 3_100_000

type Predictor = Callable[[Array], Any]
_MIN_PROBABILITY = 1e-9  # Keeps the loss finite if the true card is predicted with 0.
_LEAK_THRESHOLD = 6  # The z-score above which predictions are rejected for using later ticks.
_SUM_TOLERANCE = 0.02  # The rounding error allowed in a sum of half-precision probabilities.
_TOLERANCE = 1e-3  # The rounding error allowed in one probability.


class GuessScore(NamedTuple):
    """The score of next-card predictions. It prints as one sentence.

    Attributes:
        level: Such as `"memory_12"`.
        score: The loss as a percentage, scaled so that `uniform_loss` is 0 and `count_loss` is 100.
        ci95: Its 95% interval.
        loss: The mean cross-entropy of the predictions, in nats.
        uniform_loss: The loss of a uniform distribution over the deck's ranks.
        count_loss: The loss of the belief state, which is the minimum in expectation.
    """

    level: str
    score: float
    ci95: Interval
    loss: float
    uniform_loss: float
    count_loss: float

    def __str__(self) -> str:
        low, high = self.ci95
        return f"The predictions score {self.score:.1f} ({low:.1f} to {high:.1f}) on {self.level}"


class _Losses(NamedTuple):
    """Cross-entropy losses and card counts, each summed per block of games."""

    predicted: Array
    uniform: Array
    belief_state: Array
    num_cards: Array

    def to_score(self) -> Score:
        fraction = compute_relative_blocks(
            self.uniform - self.predicted, self.uniform - self.belief_state
        )
        return compute_score(REFERENCE_SCORE * fraction[None])


def score_guesses(
    function: Predictor, level: str | int, *, observation: ObservationLike = None
) -> GuessScore:
    """Score a sequence model's next-card predictions, as `ers-memory-v1` does.

    Args:
        function: Takes a float32 NumPy array of observations in the shape (games, ticks, size), as
            `record` gives. Returns logits in the shape (games, ticks, 14), from the ace to the
            joker. It is rejected if it returns probabilities, or if its predictions use a later
            tick, from this call or an earlier one.
        level: `"memory_12"`, `"memory_16"`, `"memory_26"` or `"memory_52"`, or just the number.
        observation: The observation's options, if the model was not trained on the default ones.

    Returns:
        A `GuessScore`.
    """
    if not callable(function):
        raise InputError(f"function must be callable, got {function!r:.60}")
    level = validate_choice("level", f"memory_{level}" if str(level).isdecimal() else level, LEVELS)
    predict = functools.partial(_predict_causally, functools.partial(_require_logits, function))
    losses = _compute_losses(predict, level, observation, suite.NUM_BLOCKS)
    score = losses.to_score()
    mean_losses = (float(loss_sums.sum() / losses.num_cards.sum()) for loss_sums in losses[:-1])
    return GuessScore(level, score.score, score.ci95, *mean_losses)


def score_policy_predictions(policy: Policy, level: str, num_blocks: int) -> Score:
    """Score the predictor of `policy`, else its belief state, else a uniform distribution."""
    if predictor := _get_predictor(policy):
        predict = functools.partial(_predict_causally, predictor)
        return _compute_losses(predict, level, policy.spec, num_blocks).to_score()
    losses = _compute_losses(lambda games: games.next_odds, level, None, num_blocks)
    if not is_belief_state_needed(policy):
        losses = losses._replace(predicted=losses.uniform)
    return losses.to_score()


def _get_predictor(policy: Policy) -> Predictor | None:
    """Return the policy's predictor, or `None` if it has none trained with a next-card loss."""
    if isinstance(policy, NetworkPolicy) and isinstance(policy.network, Module):
        return None if policy.provenance.learned_to_guess is False else policy.network.guess_games
    return None


def _compute_losses(
    predict: Callable[[Games], Array], level: str, observation: ObservationLike, num_blocks: int
) -> _Losses:
    sums_by_block, leak_statistics, uniform_loss = [], [], np.log(len(make_rules(level).deck_ranks))
    for games in _iter_fixed_games(level, observation, num_blocks):
        num_cards, probabilities = games.mask.sum(), predict(games)
        loss, belief_loss = (
            _compute_loss(probabilities, games),
            _compute_loss(games.next_odds, games),
        )
        sums_by_block.append((loss, uniform_loss * num_cards, belief_loss, num_cards))
        leak_statistics.append(_measure_leak(probabilities, games))
    excess, variance = np.sum(leak_statistics, axis=0)
    total_cards = sum(block_sums[-1] for block_sums in sums_by_block)
    if excess > _LEAK_THRESHOLD * np.sqrt(variance) + _TOLERANCE * total_cards:
        raise InputError(
            "the predictions favour the card that lands by more than past ticks can explain, so "
            "they use later ticks. The function must not store or learn from its inputs"
        )
    return _Losses(*np.transpose(sums_by_block))


def _measure_leak(probabilities: Array, games: Games) -> tuple[float, float]:
    """Return the cards' log-likelihood minus its expectation, and that difference's variance.

    `games.next_odds` is the true distribution of each card given the past. So the difference has
    mean 0 for every predictor that has only the past, however it was called before.
    """
    true_probabilities = games.next_odds[games.mask].astype(float)
    log_probabilities = np.log(np.maximum(probabilities[games.mask], _MIN_PROBABILITY), dtype=float)
    centred = log_probabilities - (true_probabilities * log_probabilities).sum(
        axis=1, keepdims=True
    )
    excess = np.take_along_axis(centred, games.next_rank[games.mask, None], axis=1)
    return float(excess.sum()), float((true_probabilities * centred**2).sum())


def _iter_fixed_games(level: str, observation: ObservationLike, num_blocks: int) -> Iterator[Games]:
    (player, opponent), num_games = PREDICTION_MATCH, suite.GAMES_PER_BLOCK
    rules = make_rules(level, max_cycles=PREDICTED_CARDS[LEVELS[level]])
    recorder = Recorder(opponent, num_games, rules, observation=observation)
    seed = PREDICTION_SEED + LEVELS[level]
    recorder.tables.configure_dealer(purpose=EVALUATION)
    return (
        recorder.record_games(load(player), seed, block_index * num_games)
        for block_index in range(num_blocks)
    )


def _compute_loss(probabilities: Array, games: Games) -> float:
    target_probabilities = np.take_along_axis(
        probabilities[games.mask], games.next_rank[games.mask, None], axis=1
    )
    return float(-np.log(np.maximum(target_probabilities, _MIN_PROBABILITY), dtype=float).sum())


def _predict_causally(function: Predictor, games: Games) -> Array:
    """Return the predicted probabilities, after checking that `function` is causal.

    The check calls `function` again, with each game's observations after a random tick replaced
    by those of another game.
    """
    observations, mask = games.observations, games.mask
    probabilities = _compute_probabilities(function, observations, mask)
    cut_ticks = np.random.default_rng(int(mask.sum())).integers(mask.sum(axis=1))
    prefix_mask = np.arange(mask.shape[1]) <= cut_ticks[:, None]
    spliced_observations = np.where(
        prefix_mask[..., None], observations, np.roll(observations, 1, axis=0)
    )
    if _is_different(
        probabilities[prefix_mask],
        _compute_probabilities(function, spliced_observations, prefix_mask)[prefix_mask],
    ):
        if _is_different(
            probabilities[mask], _compute_probabilities(function, observations, mask)[mask]
        ):
            raise InputError(
                "the predictions differ for the same observations: disable dropout and noise, "
                "and keep no state between calls"
            )
        raise InputError(
            "a prediction changed when only later ticks changed, so the function is not causal. "
            "Check for a missing causal mask, a bidirectional layer, or a norm taken over ticks"
        )
    return probabilities


def _is_different(probabilities: Array, other_probabilities: Array) -> bool:
    return not np.allclose(probabilities, other_probabilities, rtol=0, atol=_TOLERANCE)


def _compute_probabilities(function: Predictor, observations: Array, mask: Array) -> Array:
    """Return the softmax of the function's logits. Logits outside `mask` are ignored."""
    with wrap_user_errors("the prediction function failed"):
        logits = _to_array(function(observations.copy()))
    if logits.shape != (*mask.shape, NUM_RANKS):
        raise InputError(f"logits must have shape {(*mask.shape, NUM_RANKS)}, got {logits.shape}")
    logits = np.where(mask[..., None], logits, 0)
    if not np.isfinite(max_logits := logits.max(axis=-1, keepdims=True)).all():
        raise InputError("logits must be finite, got NaN or infinity")
    weights = np.exp(logits - max_logits)
    probabilities: Array = weights / weights.sum(axis=-1, keepdims=True)
    return probabilities


def _to_array(outputs: Any) -> Array:
    is_tensor = hasattr(outputs, "detach")
    return np.asarray(outputs.detach().cpu().double() if is_tensor else outputs, float)


def _require_logits(function: Predictor, observations: Array) -> Array:
    outputs = _to_array(function(observations))
    if outputs.shape[:-1] == observations.shape[:-1] and is_distribution(outputs[:, :1]):
        raise InputError("expected logits, got probabilities; return their logarithms instead")
    return outputs


def is_distribution(outputs: Array) -> bool:
    """Return whether every vector along the last axis is a probability distribution."""
    return bool((outputs >= 0).all() and np.allclose(outputs.sum(axis=-1), 1, atol=_SUM_TOLERANCE))
