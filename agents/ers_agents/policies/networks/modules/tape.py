"""A learned memory of the observed cards, which predicts the next rank.

Each shown card gets a tape entry: its rank and a short vector of marks. No rule about card
movement is hard-coded. Three learned maps compute the marks: `write` initializes them when the card
is shown, `stamp` updates every open entry when a learned gate closes it, and `drift` shifts closed
entries on each later flip and burn. Attention heads then weight each entry by its marks and sum the
weights per rank. A second set of heads is conditioned on the output of the first, and a small layer
converts all the rank counts to logits.

The two seats are symmetric, so each event is encoded from both perspectives. Marks are stored for
both, and the heads read those of the seat that flips next.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, logsigmoid, pad

from ers_env.engine.cards import ACE, JOKER, NUM_RANKS

WINDOW = 104  # A card at the bottom of a full stack reappears about this many flips later.
SIDES, MARKS, AGES, HEADS, LATE_HEADS, WIDTH = 2, 8, 3, 4, 2, 32
_ACCURACY_DECAY = 0.97  # Per-card decay of each head's running accuracy.
_MIN_EXPONENT = -30  # Lower bound on exponents, which avoids slow subnormal floats.
_EPSILON = 1e-4


class Tape(NamedTuple):
    """The memory, with one row per seat. Entries run along the last axis, oldest first."""

    ranks: Tensor
    open: Tensor  # From 1 when written, to 0 when stamped.
    marks: Tensor
    ages: Tensor  # Marks for the late heads, which drift from the start and are never stamped.
    totals: Tensor  # Cumulative moves in this game.
    predictions: Tensor  # Each head's latest rank probabilities.
    accuracy: Tensor  # Each head's running accuracy.


def get_tape_shapes(num_moves: int) -> list[tuple[int, ...]]:
    """Return the shape of each `Tape` field for one row."""
    marks = [(SIDES, count, WINDOW) for count in (MARKS, AGES)]
    return [(WINDOW,), (WINDOW,), *marks, (SIDES, num_moves), (NUM_RANKS, HEADS), (HEADS,)]


class Cards(NamedTuple):
    """A sequence of cards, with shape (rows, cards) or (rows, sides, cards, features)."""

    ranks: Tensor
    my_flip: Tensor  # Whether the first side flips after each card.
    events: Tensor  # The outcome of each card.
    moves: Tensor  # The events that make marks drift.


class Heads(nn.Module):
    """Each head weights an entry from 0 to 1 by the distance between its marks and the query."""

    def __init__(self, num_heads: int, num_marks: int) -> None:
        super().__init__()
        # `bend` weights the absolute offsets; `slope` weights the signed offsets.
        self.bend = nn.Parameter(-0.3 * torch.rand(num_heads, num_marks))
        self.slope = nn.Parameter(0.05 * torch.randn(num_heads, num_marks))
        self.bias = nn.Parameter(torch.zeros(num_heads, 1))
        self.sharpness = nn.Parameter(torch.zeros(num_heads, 1))

    def forward(self, offsets: Tensor, mask_bias: Tensor) -> Tensor:
        """Map `offsets` (rows, marks, cards, entries) to weights (rows, heads, cards, entries)."""
        row_count, _, card_count, entry_count = offsets.shape
        offsets, gain = offsets.flatten(2), (2 * self.sharpness).exp()
        slope, bend = (
            (parameter * gain).expand(row_count, -1, -1) for parameter in (self.slope, self.bend)
        )
        scores = torch.baddbmm(slope @ offsets, bend, offsets.abs()).view(
            row_count, -1, card_count, entry_count
        )
        return (
            (scores + (mask_bias + (self.bias * gain)[..., None]))
            .clamp(min=_MIN_EXPONENT)
            .sigmoid()
        )


class ExtendedTape(NamedTuple):
    """The tape's entries, followed by one entry per new card.

    After card `t`, entry `j` has the marks `marks[j] + drift[t] - open[t, j] * pending[t]`, so all
    cards can be read in parallel.
    """

    ranks: Tensor
    open: Tensor
    marks: Tensor
    pending: Tensor
    drift: Tensor
    ages: Tensor
    age_drift: Tensor


class TapeMemory(nn.Module):
    def __init__(self, num_events: int, num_moves: int) -> None:
        super().__init__()
        input_size, num_heads = num_events + num_moves, HEADS + LATE_HEADS
        self.gate, self.drift = (
            nn.Linear(num_events, 1),
            nn.Linear(num_moves, MARKS + AGES, bias=False),
        )
        self.write, self.stamp = nn.Linear(input_size, MARKS + AGES), nn.Linear(input_size, MARKS)
        # `ask` and `ask_again` are the query projections of `heads` and `late_heads`.
        self.ask, self.ask_again = (
            nn.Linear(input_size, MARKS),
            nn.Linear(input_size + HEADS * MARKS, AGES),
        )
        self.heads, self.late_heads = Heads(HEADS, MARKS), Heads(LATE_HEADS, AGES)
        context = nn.Linear(input_size + num_heads + HEADS * MARKS + HEADS, WIDTH)
        self.context = nn.Sequential(context, nn.ReLU(), nn.Linear(WIDTH, WIDTH + num_heads))
        # `of_rank` embeds the heads' counts and probabilities for one rank.
        self.of_rank, self.logit = nn.Linear(3 * num_heads, WIDTH), nn.Linear(WIDTH, 1)
        self.prior = nn.Parameter(torch.zeros(NUM_RANKS))
        with torch.no_grad():
            self.gate.bias.fill_(-1)  # Entries start by staying open for many cards.
            self.ask_again.weight.mul_(0.1)
            self.prior[JOKER - ACE] = -6

    def forward(self, cards: Cards, tape: Tape) -> tuple[Tensor, Tape]:
        """Return the next-rank logits after each card, and the tape after the last card."""
        totals = tape.totals[:, :, None] + cards.moves.cumsum(2)
        inputs = torch.cat([cards.events, (totals / 24).clamp(max=1.5)], -1)
        extended_tape = self._append_cards(cards, inputs, tape)
        query_inputs = _select_flipper_side(inputs, cards.my_flip, -2)
        counts, mean_offsets = self._read_entries(extended_tape, query_inputs, cards.my_flip)
        probabilities = (counts + _EPSILON) / (counts.sum(2, keepdim=True) + NUM_RANKS * _EPSILON)
        predictions = probabilities[..., :HEADS].detach()
        accuracy = _update_accuracy(tape, predictions, cards.ranks)
        context = torch.cat([query_inputs, (mean_offsets / 2).tanh(), 4 * accuracy], -1)
        logits = self._compute_logits(counts, probabilities, context)
        return logits, Tape._make(
            [
                *_get_latest_entries(extended_tape),
                totals[:, :, -1],
                predictions[:, -1],
                accuracy[:, -1],
            ]
        )

    def _append_cards(self, cards: Cards, inputs: Tensor, tape: Tape) -> ExtendedTape:
        drift, age_drift = (self.drift(cards.moves) / 8).cumsum(2).mT.split([MARKS, AGES], 2)
        marks, ages = self.write(inputs).mT.split([MARKS, AGES], 2)
        close_logits = 4 * self.gate(cards.events).mean(1).squeeze(-1)
        is_open, open_before = _compute_openness(close_logits, tape.open)
        stamps = (self.stamp(inputs).mT - drift) * close_logits.sigmoid()[:, None, None]
        # The total stamp from each card and all later cards.
        stamped = (stamps.flatten(1, 2) @ open_before).view_as(stamps)
        old_marks = tape.marks + tape.open[:, None, None] * stamped[..., :1]
        return ExtendedTape(
            ranks=torch.cat([tape.ranks, cards.ranks], -1),
            open=is_open,
            marks=torch.cat([old_marks, marks + stamped], -1),
            pending=pad(stamped[..., 1:], (0, 1)) + drift,
            drift=drift,
            ages=torch.cat([tape.ages, ages - age_drift], -1),
            age_drift=age_drift,
        )

    def _read_entries(
        self, extended_tape: ExtendedTape, query_inputs: Tensor, my_flip: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each head's count of each rank, and the mean offsets of the first heads."""
        ages = _compute_ages(my_flip.shape[1], my_flip.device)
        is_visible = (ages >= 0) & (ages < WINDOW) & (extended_tape.ranks[:, None] > 0)
        mask_bias = torch.where(is_visible, 0.0, -1 / _EPSILON)[:, None]
        ranks = _encode_ranks(extended_tape.ranks)
        query = self.ask(query_inputs).mT + _select_flipper_side(extended_tape.drift, my_flip, -1)
        pending = _select_flipper_side(extended_tape.pending, my_flip, -1)
        offsets = _compute_offsets(extended_tape.marks, query, my_flip)
        weights = self.heads(
            offsets.addcmul(extended_tape.open[:, None], -pending[..., None]), mask_bias
        )
        mean_offsets = _compute_mean_offsets(weights, extended_tape, query, pending, my_flip)
        query = self.ask_again(torch.cat([query_inputs, mean_offsets], -1)).mT
        query = query + _select_flipper_side(extended_tape.age_drift, my_flip, -1)
        late_weights = self.late_heads(
            _compute_offsets(extended_tape.ages, query, my_flip), mask_bias
        )
        counts = torch.cat(
            [
                _compute_weighted_sum(head_weights, ranks)
                for head_weights in (weights, late_weights)
            ],
            1,
        )
        return counts.permute(0, 2, 3, 1), mean_offsets

    def _compute_logits(self, counts: Tensor, probabilities: Tensor, context: Tensor) -> Tensor:
        """Return the next-rank logits, using the same layer weights for every rank."""
        context = self.context(torch.cat([context, (counts.sum(2) + 1e-3).log() / 2], -1))
        bias, head_weights = context[:, :, None].split([WIDTH, HEADS + LATE_HEADS], -1)
        log_probabilities = (probabilities + 0.003).log()
        features = self.of_rank(
            torch.cat([counts.clamp(max=5), 2 * probabilities, log_probabilities / 2 + 1], -1)
        )
        mlp_logits = 3 * self.logit((features + bias).relu()).squeeze(-1)
        logits: Tensor = mlp_logits + (log_probabilities * head_weights).sum(-1) + self.prior
        return logits


def _select_flipper_side(sides: Tensor, my_flip: Tensor, card_axis: int) -> Tensor:
    """Select, for each card, the side that flips next."""
    first_side, second_side = sides.unbind(1)
    return second_side.lerp(first_side, my_flip[:, None] if card_axis == -1 else my_flip[..., None])


def _compute_ages(num_cards: int, device: torch.device) -> Tensor:
    """Return the age of each entry, in cards, at each new card."""
    entry_indices = torch.arange(WINDOW + num_cards, device=device)
    return entry_indices[WINDOW:, None] - entry_indices


def _encode_ranks(ranks: Tensor) -> Tensor:
    return embedding(
        ranks.long(), torch.eye(ACE + NUM_RANKS, device=ranks.device)[:, ACE:].contiguous()
    )


def _compute_openness(close_logits: Tensor, was_open: Tensor) -> tuple[Tensor, Tensor]:
    """Return the openness of all entries after each card, and of new entries before each card."""
    log_open_after = logsigmoid(-close_logits).cumsum(1)
    log_open_before = pad(log_open_after, (1, -1))
    log_open_at_write = torch.cat([-was_open.clamp(min=1e-20).log(), log_open_before], 1)
    is_open = (
        (log_open_after[..., None] - log_open_at_write[:, None])
        .clamp(_MIN_EXPONENT, 0)
        .exp()
        .tril(WINDOW)
    )
    return is_open, (log_open_before[..., None] - log_open_before[:, None]).clamp(
        _MIN_EXPONENT, 0
    ).exp().tril()


def _compute_offsets(marks: Tensor, query: Tensor, my_flip: Tensor) -> Tensor:
    """Return the flipper's marks plus `query`. For many cards, a matrix product is fastest."""
    if my_flip.shape[1] == 1:
        return (_select_flipper_side(marks, my_flip, -1) + query)[:, :, None]
    sides = torch.stack([my_flip, 1 - my_flip], -1)[:, None].expand(*query.shape, SIDES)
    return torch.cat([sides, query[..., None]], -1) @ pad(
        marks.transpose(1, 2), (0, 0, 0, 1), value=1
    )


def _compute_weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    return (weights.flatten(1, 2) @ values).view(*weights.shape[:-1], -1)


def _compute_mean_offsets(
    weights: Tensor, extended_tape: ExtendedTape, query: Tensor, pending: Tensor, my_flip: Tensor
) -> Tensor:
    first_side, second_side = _compute_weighted_sum(
        weights, extended_tape.marks.flatten(1, 2).mT
    ).chunk(SIDES, -1)
    total_weight, open_weight = (
        weights.sum(-1, True),
        (weights * extended_tape.open[:, None]).sum(-1, True),
    )
    offsets = second_side.lerp(first_side, my_flip[:, None, :, None])
    offsets = offsets + total_weight * query.mT[:, None] - open_weight * pending.mT[:, None]
    return (offsets / (total_weight + _EPSILON)).transpose(1, 2).flatten(2)


def _update_accuracy(tape: Tape, predictions: Tensor, ranks: Tensor) -> Tensor:
    """Return a running mean of the probability that each head gave to the actual next card."""
    previous_predictions = torch.cat([tape.predictions[:, None], predictions[:, :-1]], 1)
    hit_probability = (previous_predictions * _encode_ranks(ranks)[..., None]).sum(2)
    decay = (
        _ACCURACY_DECAY ** _compute_ages(ranks.shape[1], ranks.device)[:, WINDOW - 1 :].clamp(min=0)
    ).tril(1)
    accuracy: Tensor = decay @ torch.cat(
        [tape.accuracy[:, None], (1 - _ACCURACY_DECAY) * hit_probability], 1
    )
    return accuracy


def _get_latest_entries(extended_tape: ExtendedTape) -> list[Tensor]:
    """Return the tape's entries after the last card."""
    is_open = extended_tape.open[:, -1]
    marks = extended_tape.marks.addcmul(extended_tape.drift[..., -1:], 1 - is_open[:, None, None])
    entries = (
        extended_tape.ranks,
        is_open,
        marks,
        extended_tape.ages + extended_tape.age_drift[..., -1:],
    )
    return [field[..., -WINDOW:] for field in entries]
