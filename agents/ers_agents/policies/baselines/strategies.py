"""The scripted baselines of docs/policies.md. Each is a function of a view, with a `BaselineSpec`.

The functions join conditions with & and |, which avoids mispredicted branches.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ers_env.engine.cards import ACE, LETTER_RANK_MASK, NO_RANK
from ers_env.engine.jit.compiler import inline_function
from ers_env.engine.jit.fields import Float64, Int16, make_dtype
from ers_env.engine.records import OBSERVER, View


class Parameters(Protocol):
    """The parameters of all baselines. Floats are probabilities; integers are card counts."""

    p: Float64  # The slap probability of `random`.
    miss: Float64  # The probability of missing a slappable pile.
    false: Float64  # The probability of slapping a pile that is not slappable.
    forget: Float64  # The probability of ignoring recall or beliefs on a tick.
    size: Int16  # The minimum pile size of `pile`.
    n: Int16  # The minimum pile size of `quant`, including the next card.


PARAMETERS = make_dtype(Parameters)
# Above this probability, `expert` risk slaps even if a burn would eliminate it.
_LAST_CARD_THRESHOLD = 0.5
type Strategy = Callable[[View, Parameters], bool]


class BaselineSpec(NamedTuple):
    strategy: Strategy
    description: str
    defaults: dict[str, float]  # Accepted parameters and their default values.
    reflexes: bool  # Slaps every slappable pile on a show tick.
    risk_slaps: bool  # `strategy` decides whether to risk slap a non-empty pile.
    every_tick: bool  # `strategy` runs on every tick.
    uses_recall: bool
    uses_beliefs: bool
    uses_noise: bool

    @property
    def lapses(self) -> dict[str, float]:
        """The probabilities of human-like errors. The defaults of 0 disable them."""
        has_memory = self.uses_recall or self.uses_beliefs
        return dict.fromkeys(["miss", "false"] * self.reflexes + ["forget"] * has_memory, 0.0)


BASELINES: dict[str, BaselineSpec] = {}


def register_baseline(
    description: str,
    *,
    reflexes: bool = False,
    risk_slaps: bool = False,
    every_tick: bool = False,
    uses_recall: bool = False,
    uses_beliefs: bool = False,
    uses_noise: bool = False,
    **defaults: float,
) -> Callable[[Strategy], Strategy]:
    def add_baseline(strategy: Strategy) -> Strategy:
        flags = reflexes, risk_slaps, every_tick, uses_recall, uses_beliefs, uses_noise
        BASELINES[strategy.__name__] = BaselineSpec(
            inline_function(strategy), description, defaults, *flags
        )
        return strategy

    return add_baseline


@register_baseline("waits on every tick")
def never(view: View, params: Parameters) -> bool:
    return False


@register_baseline("slaps on every tick", every_tick=True)
def always(view: View, params: Parameters) -> bool:
    return True


@register_baseline(
    "slaps with probability p on every tick", every_tick=True, uses_noise=True, p=0.1
)
def random(view: View, params: Parameters) -> bool:
    return view.noise < params.p


@register_baseline(
    "no risk slaps; misses a slappable pile, or slaps another, at random",
    every_tick=True,
    uses_noise=True,
    miss=0.15,
    false=0.02,
)
def sloppy(view: View, params: Parameters) -> bool:
    slaps = view.noise >= params.miss if view.slappable else view.noise < params.false
    return slaps & view.show_tick


@register_baseline("perfect reflexes, and no risk slaps", reflexes=True)
def reflex(view: View, params: Parameters) -> bool:
    return False


@register_baseline(
    "reflex; risk slaps while its own challenge stands", risk_slaps=True, reflexes=True
)
def challenge(view: View, params: Parameters) -> bool:
    return view.challenger == OBSERVER


@register_baseline(
    "reflex; risk slaps when its own challenge has one attempt left", risk_slaps=True, reflexes=True
)
def last_attempt(view: View, params: Parameters) -> bool:
    return (view.challenger == OBSERVER) & (view.attempts == 1)


@register_baseline(
    "reflex; risk slaps a pile of at least `size` cards", risk_slaps=True, reflexes=True, size=6
)
def pile(view: View, params: Parameters) -> bool:
    return view.flipped + view.burned >= params.size


@register_baseline(
    "reflex; risk slaps when the expected gain is positive and it can afford the burn",
    risk_slaps=True,
    reflexes=True,
)
def odds(view: View, params: Parameters) -> bool:
    is_profitable = (
        view.hits * (view.flipped + view.burned + 1) > (view.deck - view.hits) * view.burn
    )
    return is_profitable & _can_afford_burn(view)


@inline_function
def _can_afford_burn(view: View) -> bool:
    return view.cards[OBSERVER] - view.burn - (view.flipper == OBSERVER) > 0


@register_baseline(
    "reflex; risk slaps when it recalls the next card and that would be slappable",
    risk_slaps=True,
    reflexes=True,
    uses_recall=True,
)
def counter(view: View, params: Parameters) -> bool:
    return view.next_slappable & _can_recall(view, params)


@inline_function
def _can_recall(view: View, params: Parameters) -> bool:
    return view.noise >= params.forget


@register_baseline(
    "counter when it recalls the next card, else odds",
    risk_slaps=True,
    reflexes=True,
    uses_recall=True,
)
def counter_odds(view: View, params: Parameters) -> bool:
    recalls = (view.next_rank != NO_RANK) & _can_recall(view, params)
    return (recalls & view.next_slappable) | ((not recalls) & odds(view, params))


@register_baseline(
    "reflex; tracks beliefs, and risk slaps when the expected gain exceeds the expected cost",
    risk_slaps=True,
    reflexes=True,
    uses_beliefs=True,
)
def expert(view: View, params: Parameters) -> bool:
    if not _can_recall(view, params):
        return odds(view, params)
    return (view.bet > 0) & (_can_afford_burn(view) | (view.slap_odds > _LAST_CARD_THRESHOLD))


# The next three baselines are from Diamond and Garcia, arXiv 2304.01007.


@register_baseline(
    "no reflex slaps; risk slaps a pile with a face-up J, Q, K or A", risk_slaps=True
)
def qual_all(view: View, params: Parameters) -> bool:
    return (view.face_up_ranks & LETTER_RANK_MASK) != 0


@register_baseline("no reflex slaps; risk slaps a pile with a face-up J, Q or K", risk_slaps=True)
def qual_jk(view: View, params: Parameters) -> bool:
    return (view.face_up_ranks & LETTER_RANK_MASK & ~(1 << ACE)) != 0


@register_baseline(
    "no reflex slaps; risk slaps when the next card makes at least n", risk_slaps=True, n=3
)
def quant(view: View, params: Parameters) -> bool:
    return view.flipped + view.burned + 1 >= params.n
