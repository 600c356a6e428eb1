"""The contents and layout of an observation."""

import functools
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import gymnasium
import numpy as np
from pydantic import Field

from ers_env.engine.jit.fields import Array
from ers_env.engine.observation.layout import LayoutOptions, build_layout, compute_slices
from ers_env.engine.records import BOTTOM_CARDS, TOP_CARDS, VIEW
from ers_env.engine.stepping.kernels import encode_views
from ers_env.errors import InputError
from ers_env.rules import Rules
from ers_env.rules.patterns import Reach, compute_reach
from ers_env.utils.settings import Integer, Settings

Depth = Annotated[Integer, Field(ge=1, le=TOP_CARDS)]
# For each field of `PrivilegedFeatures`, the view flag that is set when it is populated.
_POPULATED_FLAGS = ("recalled", "counted", "foreseen")


class PrivilegedFeatures(NamedTuple):
    """The groups of view fields that are populated only on request."""

    recall: bool = False
    beliefs: bool = False
    foresight: bool = False

    @property
    def needs_belief_state(self) -> bool:
        return bool(self.beliefs or self.foresight)


class ObservationOptions(Settings):
    """User-facing observation options. The default `depth` covers every active pattern."""

    depth: Depth | None = None
    hints: bool = False
    recall: bool = False
    comparisons: bool = False
    seats: bool = False
    beliefs: bool = False
    foresight: bool = Field(False, exclude_if=lambda foresight: not foresight)


class ObservationSpec(Settings):
    """The contents and layout of an observation. Each environment has one, as `observation_spec`.

    Attributes:
        depth: The number of top cards of the pile that it includes.
        bottom_cards: The number of bottom cards that it includes.
        suits: Whether it includes the suits of the top cards.
        hints: Whether it indicates that the pile is slappable.
        recall: Whether it includes the next card when that is known.
        comparisons: Whether it indicates which visible cards have equal ranks.
        seats: Whether it includes per-seat features.
        beliefs: Whether it includes features of the belief state.
        last_card: Whether it includes the last flipped card and its flipper.
        foresight: Whether it includes predicted outcomes of the next piles.
        size: The number of elements.
        slices: A dict with the slice of each named part, in order.
    """

    depth: Depth
    bottom_cards: Annotated[Integer, Field(ge=0, le=BOTTOM_CARDS)]
    suits: bool
    hints: bool
    recall: bool
    comparisons: bool = False
    # Files in storage format 1 may omit the fields below.
    seats: bool = Field(False, exclude_if=lambda seats: not seats)
    beliefs: bool = Field(False, exclude_if=lambda beliefs: not beliefs)
    last_card: bool = Field(False, exclude_if=lambda last_card: not last_card)
    foresight: bool = Field(False, exclude_if=lambda foresight: not foresight)

    @property
    def slices(self) -> dict[str, slice]:
        """The slice of each named part of the observation, in order."""
        return compute_slices(self._layout_options)

    @property
    def privileged_features(self) -> PrivilegedFeatures:
        return PrivilegedFeatures(self.recall, self.beliefs, self.foresight)

    @property
    def _layout_options(self) -> LayoutOptions:
        return LayoutOptions(**dict(self))

    @property
    def size(self) -> int:
        return _pack_layout(self).size

    @property
    def layout(self) -> Array:
        """The one-row record that the compiled encoder reads."""
        return _pack_layout(self).layout

    def options(self) -> dict[str, Any]:
        """Return the `ObservationOptions` fields that produce this spec."""
        return {name: getattr(self, name) for name in ObservationOptions.model_fields}

    def space(self) -> gymnasium.spaces.Box:
        """Return the Gymnasium space of one observation."""
        return gymnasium.spaces.Box(0.0, 1.0, (self.size,), np.float32)

    def encode(self, views: Array) -> Array:
        """Encode views as observations. The views may come from a table with any rules.

        Args:
            views: An array of views, as passed to a `Policy` or returned by `env.views()`.

        Returns:
            A float32 array in the shape of `views`, with a trailing axis of length `size`.
        """
        if getattr(views, "dtype", None) != VIEW:
            raise InputError(f"views must be an array from env.views(), got {views!r:.60}")
        check_view_features(views, "this observation", self.privileged_features)
        size, layout = _pack_layout(self)
        observations = np.empty((views.size, size), np.float32)
        if (num_encoded := encode_views(np.ravel(views), layout, observations)) < views.size:
            raise InputError(f"view {num_encoded} has a rank, suit or count that is out of range")
        return observations.reshape(*views.shape, size)

    def unseen_patterns(self, rules: Rules) -> tuple[str, ...]:
        """Return the names of the patterns in `rules` that this observation cannot determine."""
        if self.hints:
            return ()
        visible_reach = Reach(self.depth, self.bottom_cards, self.suits)
        return tuple(
            pattern.name
            for pattern in rules.slap_patterns
            if np.greater(pattern.reach, visible_reach).any()
        )


def check_view_features(views: Array, consumer: str, features: PrivilegedFeatures) -> None:
    """Raise if `views` lack any of the `features` that `consumer` reads.

    Unpopulated fields would otherwise be interpreted as "no card is known".
    """
    for feature, populated_flag, is_required in zip(
        features._fields, _POPULATED_FLAGS, features, strict=True
    ):
        if is_required and (views[populated_flag] != (views["seats"] > 0)).any():
            raise InputError(
                f"{consumer} requires {feature}, got views without it; use views({feature}=True)"
            )


class _PackedLayout(NamedTuple):
    size: int
    layout: Array


@functools.cache
def _pack_layout(spec: ObservationSpec) -> _PackedLayout:
    return _PackedLayout(
        max(part.stop for part in spec.slices.values()), build_layout(spec._layout_options)
    )


type ObservationLike = ObservationSpec | ObservationOptions | Mapping[str, Any] | None


def make_spec(observation: ObservationLike, *rules: Rules) -> ObservationSpec:
    """Compute an observation's layout without creating an environment.

    Args:
        observation: The observation's options, or `None` for the defaults.
        *rules: One or more `Rules`. The observation is sufficient to determine all their patterns.

    Returns:
        An `ObservationSpec`.
    """
    if isinstance(observation, ObservationSpec):
        return observation
    if isinstance(observation, Mapping) and "bottom_cards" in observation:  # A serialized spec.
        return ObservationSpec.parse(observation, "observation")
    options = ObservationOptions.parse({} if observation is None else observation, "observation")
    required_reach = compute_reach(
        pattern for table_rules in rules for pattern in table_rules.slap_patterns
    )
    depth = options.depth or required_reach.depth
    # With no show tick, the observation must report every event of a flip. With more than two
    # seats, that includes which rival burned cards or took the pile.
    automatic_rules = [table_rules for table_rules in rules if table_rules.automatic_reflexes]
    return ObservationSpec(
        **options.model_dump(include=set(ObservationOptions.model_fields) - {"depth", "seats"}),
        depth=depth,
        seats=options.seats or any(table_rules.seats > 2 for table_rules in automatic_rules),
        last_card=bool(automatic_rules),
        bottom_cards=required_reach.bottom_cards if depth > 1 else 0,
        suits=required_reach.suits,
    )
