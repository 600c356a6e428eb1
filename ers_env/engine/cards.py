"""Card encoding: a card is `4 * rank + suit`, and bit c of a card mask represents card c."""

from ers_env.engine.jit.compiler import inline_function

NO_CARD = NO_RANK = 0
ACE, TEN, JACK, QUEEN, KING, JOKER = 1, 10, 11, 12, 13, 14
NUM_RANKS = JOKER
RANK_BITS, RANK_MASK = 4, 0b1111  # Width and mask of one rank in a packed integer.
NO_SUIT = -1
NUM_SUITS = 4  # Spades, hearts, clubs, diamonds: the colours alternate.
STANDARD_DECK_SIZE = NUM_SUITS * KING

LETTERS = (JACK, QUEEN, KING, ACE)  # The challenge ranks, allowing 1 to 4 attempts respectively.
LETTER_RANK_MASK = sum(1 << rank for rank in LETTERS)  # Bit r is set if r is a letter rank.
# A packed lookup table with `RANK_BITS` bits per rank.
_ATTEMPTS_BY_RANK = sum(
    num_attempts << (RANK_BITS * rank) for num_attempts, rank in enumerate(LETTERS, start=1)
)

ALL_CARDS_MASK = -1  # Every bit is set.
AVERAGE_WORTH = 2**16  # The worth of an average card in `RuleRow.card_worth`.


@inline_function
def make_card(rank: int, suit: int) -> int:
    return NUM_SUITS * rank + suit


@inline_function
def get_rank(card: int) -> int:
    return card // NUM_SUITS


@inline_function
def is_natural(rank: int) -> bool:
    """Return whether `rank` is in `ACE..KING`, which excludes jokers and `NO_RANK`."""
    return (rank >= ACE) & (rank <= KING)


@inline_function
def get_suit(card: int) -> int:
    return card % NUM_SUITS if is_natural(get_rank(card)) else NO_SUIT


@inline_function
def get_attempt_count(rank: int) -> int:
    """Return the number of attempts that `rank` allows: 0 unless it is a letter rank."""
    return (_ATTEMPTS_BY_RANK >> (RANK_BITS * rank)) & RANK_MASK


@inline_function
def make_rank_mask(rank: int) -> int:
    """Return the card mask of `rank`. The mask of `NO_RANK` contains no valid card."""
    return 0b1111 << (NUM_SUITS * rank)
