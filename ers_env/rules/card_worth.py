"""The worth of each card in the `worth` reward and in beliefs."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from ers_env.engine.cards import ACE, AVERAGE_WORTH, JOKER, LETTERS, NO_RANK
from ers_env.engine.jit.fields import Array
from ers_env.errors import InputError
from ers_env.rules.card_names import ALL_RANKS
from ers_env.rules.model import Rules
from ers_env.utils.settings import Number, Settings

_Worth = Annotated[Number, Field(ge=0, le=10**6)]


class CardWorth(Settings):
    """Relative worths. The defaults approximate each card's win rate gain in percentage points."""

    plain: Annotated[_Worth, Field(gt=0)] = 0.15
    jack: _Worth = 5.0
    queen: _Worth = 3.2
    king: _Worth = 2.2
    ace: _Worth = 1.8


type WorthLike = CardWorth | Mapping[str, float] | None
_EQUAL_WORTH = CardWorth(plain=1, jack=1, queen=1, king=1, ace=1)


def validate_card_worth(reward: str, card_worth: WorthLike) -> CardWorth | None:
    if reward != "worth":
        if card_worth is not None:
            raise InputError(
                f"card_worth would be ignored: it requires reward='worth', got {reward!r}"
            )
        return None
    return CardWorth.parse({} if card_worth is None else card_worth, "card_worth")


def compute_belief_worth(rules: Rules) -> Array:
    """Return the worth of each rank in beliefs. Without challenges, all ranks are equal."""
    worth = CardWorth() if rules.challenges else _EQUAL_WORTH
    rank_worth = compute_rank_worth(worth, rules.deck_ranks)
    rank_worth[NO_RANK] = 0
    return rank_worth


def compute_rank_worth(worth: CardWorth, deck_ranks: str) -> Array:
    """Return each rank's worth, scaled so that the deck's mean matches the `cards` reward."""
    rank_worth = np.full(JOKER + 1, worth.plain)
    rank_worth[list(LETTERS)] = worth.jack, worth.queen, worth.king, worth.ace
    mean_worth = rank_worth[[ACE + ALL_RANKS.index(rank) for rank in deck_ranks]].mean()
    if not mean_worth:
        raise InputError(f"card_worth must be > 0 for at least one of the ranks {deck_ranks}")
    # Clip to prevent overflow. Only a joker or a fixed deal's out-of-deck card is ever clipped.
    scaled_worth: Array = np.rint(
        AVERAGE_WORTH * np.minimum(rank_worth / mean_worth, len(ALL_RANKS))
    )
    return scaled_worth
