"""The network of `zoo/mnemonist`: a learned memory whose predictions are matched to the pile."""

import math
from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ers_agents.policies.networks.modules.tape import Cards, Tape, TapeMemory, get_tape_shapes
from ers_env.engine.cards import NUM_RANKS, STANDARD_DECK_SIZE
from ers_env.engine.observation.encoder import HALF_SCALE
from ers_env.engine.observation.layout import STATE
from ers_env.observation import ObservationSpec

_NUM_EVENTS, _NUM_MOVES = 13, 4
# An observation starts with the table's state and the top card.
_PREFIX_SIZE = len(STATE) + NUM_RANKS
_TAPE_SHAPES = get_tape_shapes(_NUM_MOVES)
_TAPE_SIZES = [math.prod(shape) for shape in _TAPE_SHAPES]
_CARDS_PER_CHUNK = 48  # Larger chunks spend more time on masked entries.


class Mnemonist(nn.Module):
    """The memory holds the last observation, then the tape, which advances on each flip tick."""

    memory_size = _PREFIX_SIZE + sum(_TAPE_SIZES)
    guesses_next_card = True

    def __init__(self, spec: ObservationSpec) -> None:
        super().__init__()
        if spec.last_card:
            raise ValueError("mnemonist requires show ticks, which automatic reflexes remove")
        self.tape = TapeMemory(_NUM_EVENTS, _NUM_MOVES)
        num_visible_cards = spec.depth + spec.bottom_cards
        self.pile = slice(len(STATE), len(STATE) + num_visible_cards * NUM_RANKS)
        # `matches` scores a rank by the visible cards of that rank; `follows`, by the top card.
        self.matches = nn.Linear(num_visible_cards, 1)
        self.follows = nn.Linear(NUM_RANKS, NUM_RANKS)

    def forward(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Run one tick. `memory` is updated in place, since only flip ticks change the tape."""
        (row_indices,) = torch.where(observations[:, STATE.show_tick] == 0)
        logits = observations.new_zeros(len(observations), NUM_RANKS)
        if len(row_indices):
            previous_observation, tape = _unpack_memory(memory.index_select(0, row_indices))
            cards = _extract_cards(previous_observation[:, None], observations[row_indices, None])
            prediction, tape = self.tape(cards, tape)
            logits[row_indices] = prediction.squeeze(1)
            for stored_part, part in zip(_unpack_memory(memory)[1], tape, strict=True):
                stored_part.index_copy_(0, row_indices, part)
        memory[:, :_PREFIX_SIZE] = observations[:, :_PREFIX_SIZE]
        return self._compute_features(observations, logits), memory

    def unroll(self, observations: Tensor, memory: Tensor) -> Tensor:
        previous_observation, tape = _unpack_memory(memory)
        is_flip_tick = observations[..., STATE.show_tick] == 0
        previous_observations = torch.cat(
            [previous_observation[:, None], observations[:, :-1, :_PREFIX_SIZE]], 1
        )
        max_flip_count = max(1, int(is_flip_tick.sum(1).max()))
        tick_indices = (~is_flip_tick).int().argsort(dim=1, stable=True)[:, :max_flip_count]
        predictions = []
        for chunk_tick_indices in torch.split(tick_indices[..., None], _CARDS_PER_CHUNK, 1):
            cards = _extract_cards(
                previous_observations.take_along_dim(chunk_tick_indices, 1),
                observations.take_along_dim(chunk_tick_indices, 1),
            )
            prediction, tape = self.tape(cards, tape)
            predictions.append(prediction)
        card_indices = (is_flip_tick.cumsum(1) - 1).clamp(min=0)[..., None]
        logits = torch.cat(predictions, 1).take_along_dim(card_indices, 1) * is_flip_tick[..., None]
        return self._compute_features(observations, logits)

    def _compute_features(self, observations: Tensor, logits: Tensor) -> Tensor:
        """Concatenate `observations`, features of the next-rank prediction, and `logits`.

        Only the next-card loss trains the memory, since reward gradients are too noisy.
        """
        probabilities = logits.detach().softmax(-1) * (1 - observations[..., [STATE.show_tick]])
        pile = torch.unflatten(observations[..., self.pile], -1, (-1, NUM_RANKS))
        match_probabilities = (pile * probabilities[..., None, :]).sum(-1)
        rank_scores = 4 * self.matches(pile.mT).squeeze(-1) + self.follows(pile[..., 0, :]) - 2
        expected_score = (probabilities * rank_scores.sigmoid()).sum(-1, keepdim=True)
        return torch.cat(
            [observations, 2 * probabilities, 4 * match_probabilities, 4 * expected_score, logits],
            -1,
        )


def _unpack_memory(memory: Tensor) -> tuple[Tensor, Tape]:
    previous_observation, *parts = torch.split(memory, [_PREFIX_SIZE, *_TAPE_SIZES], 1)
    return previous_observation, Tape(
        *(part.view(-1, *shape) for part, shape in zip(parts, _TAPE_SHAPES, strict=True))
    )


def _extract_cards(previous_observation: Tensor, current_observation: Tensor) -> Cards:
    """Build `Cards` from each show tick and the next flip tick.

    The first flip tick of a game has no preceding card.
    """
    ranks = pad(previous_observation[..., len(STATE) :], (1, 0)).argmax(-1).float()
    old_state, new_state = (
        _to_namespace(_build_perspectives(observation[..., : len(STATE)]))
        for observation in (previous_observation, current_observation)
    )
    pile_count, burned_count = (
        HALF_SCALE * size / (1 - size) for size in (old_state.pile_size, old_state.pile_burned)
    )
    moves = [
        old_state.my_flip,
        new_state.i_burned,
        old_state.show_tick - old_state.my_flip,
        new_state.rival_burned,
    ]
    flags = [
        old_state.my_flip,
        new_state.i_burned,
        new_state.rival_burned,
        new_state.i_took,
        new_state.rival_took,
    ]
    flags += [
        new_state.taken_by_slap,
        new_state.i_took * new_state.taken_by_slap,
        new_state.my_flip,
    ]
    fractions = (
        new_state.my_share - 0.5,
        new_state.my_share - old_state.my_share,
        new_state.rival_share - old_state.rival_share,
    )
    counts = [
        *(STANDARD_DECK_SIZE * fraction for fraction in fractions),
        pile_count - burned_count,
        burned_count,
    ]
    events = torch.stack([*flags, *(count / HALF_SCALE for count in counts)], -1)
    return Cards(ranks, current_observation[..., STATE.my_flip], events, torch.stack(moves, -1))


def _to_namespace(state: Tensor) -> SimpleNamespace:
    return SimpleNamespace(**dict(zip(STATE._fields, state.unbind(-1), strict=True)))


def _build_perspectives(state: Tensor) -> Tensor:
    """Stack the table state from the observer's and the rival's perspectives."""
    observer_columns = [STATE.my_share, STATE.i_burned, STATE.i_took]
    rival_columns = [STATE.rival_share, STATE.rival_burned, STATE.rival_took]
    rival_state = state.clone()
    swapped = state[..., rival_columns + observer_columns]
    rival_state[..., observer_columns + rival_columns] = swapped
    rival_state[..., STATE.my_flip] = (1 - state[..., STATE.my_flip]) * state.any(-1)
    return torch.stack([state, rival_state], 1)
