"""Recorded games, and the replay file: JSON lines, with a header and then one line per tick."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pydantic

from ers_agents.environments.seated_tables import SeatedTables
from ers_agents.evaluation.matches.evaluation import schedule_match
from ers_agents.evaluation.matches.schedule import MAX_GAMES, make_tables
from ers_agents.policies.loading.registry import PolicyLike
from ers_agents.policies.policy import Policy, compute_slap_probabilities, get_privileged_features
from ers_env.engine.bit_masks import has_bit
from ers_env.engine.cards import NUM_RANKS
from ers_env.engine.records import OBSERVER
from ers_env.errors import InputError, validate_integer
from ers_env.render.scene import FACE_DOWN, BeliefSummary, Scene
from ers_env.rules import Rules
from ers_env.rules.card_names import format_card, parse_card
from ers_env.utils.settings import format_validation_error
from ers_env.utils.storage import (
    StoredModel,
    get_versions,
    parse_json,
    parse_versioned_data,
    write_atomically,
)

FORMAT = 1
SUFFIX = ".jsonl"
# Fields that revert to these values on each tick, unless the tick's line sets them.
_TRANSIENT_FIELDS: dict[str, Any] = {
    "hands": [],
    "take": None,
    "landed": None,
    "chances": [],
    "odds": None,
}


class Header(StoredModel):
    format: int = FORMAT
    versions: dict[str, str] = pydantic.Field(default_factory=lambda: get_versions())
    names: list[str]
    seed: int
    game: int
    rules: Rules


class Frame(NamedTuple):
    """A scene, each learned policy's slap probability and, if requested, the belief summary."""

    scene: Scene
    # `chances` (slap probabilities by seat) and `odds` (beliefs) are keys of the replay file.
    chances: tuple[Annotated[float, pydantic.Field(ge=0, le=1)] | None, ...] = ()
    odds: BeliefSummary | None = None


class Replay(NamedTuple):
    header: Header
    frames: list[Frame]


def record_game(
    policies: Sequence[PolicyLike],
    rules: Rules,
    seed: int,
    game: int,
    last_tick: int | None = None,
    count: bool = False,
) -> Replay:
    """Record the game with index `game` in the evaluation of `policies[0]`.

    The last policy fills any remaining seats. If `count` is set, frames include belief summaries.
    """
    if not 2 <= len(policies) <= rules.seats:
        raise InputError(
            f"expected 2 to {rules.seats} policies or one {SUFFIX} replay, got {len(policies)}"
        )
    evaluated_policy, *opponents = *policies, *[policies[-1]] * (rules.seats - len(policies))
    deal_index, rotation = divmod(validate_integer("game", game, 0, MAX_GAMES), rules.players)
    tables = make_tables(schedule_match(evaluated_policy, opponents, rules, 1, seed))
    tables.configure_dealer(first_table_index=deal_index, rotation=rotation)
    tables.reset()
    frames = itertools.islice(
        _iter_frames(tables, count), None if last_tick is None else last_tick + 1
    )
    return Replay(
        Header(names=tables.get_seat_names(), seed=seed, game=game, rules=rules), list(frames)
    )


def _iter_frames(tables: SeatedTables, track_beliefs: bool) -> Iterator[Frame]:
    while (scene := tables.scene()).phase in ("flip", "show"):
        probabilities = [
            _compute_slap_probability(tables, *seat_and_policy)
            for seat_and_policy in enumerate(tables.lineup())
        ]
        beliefs = tables.odds() if track_beliefs else None
        yield Frame(scene, tuple(probabilities) if set(probabilities) != {None} else (), beliefs)
        tables.step([False])
    yield Frame(scene)


def _compute_slap_probability(
    tables: SeatedTables, seat_index: int, policy: Policy
) -> float | None:
    """Return the seat's slap probability, or `None` if it is out or `policy` reports none."""
    views = tables.get_views(np.array([seat_index]), get_privileged_features(policy))
    memories = tables.policies.memories
    memory = (
        memories[policy].copy_seat_memory(seat_index)
        if policy in memories
        else policy.new_memory(1)
    )
    if has_bit(OBSERVER, views["out"].item()):
        return None
    probabilities = compute_slap_probabilities(policy, views, memory)
    return None if probabilities is None else round(probabilities.item(), 2)


def save_replay(replay: Replay, path: Path, overwrite: bool = False) -> None:
    """Write `replay` to `path`. Each tick's line has its events and the fields that changed."""
    lines, previous_fields = [replay.header.model_dump(mode="json")], dict(_TRANSIENT_FIELDS)
    for frame in replay.frames:
        fields = _to_plain_data(frame.scene) | {
            "chances": list(frame.chances),
            "odds": _to_plain_data(frame.odds),
        }
        lines.append(
            {key: value for key, value in fields.items() if value != previous_fields.get(key, ...)}
        )
        previous_fields = fields | _TRANSIENT_FIELDS
    write_atomically(path, "".join(json.dumps(line) + "\n" for line in lines).encode(), overwrite)


def _to_plain_data(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        fields = {key: _to_plain_data(item) for key, item in value._asdict().items()}
        return {key: item for key, item in fields.items() if (key, item) != ("paid_to", None)}
    return list(map(_to_plain_data, value)) if isinstance(value, tuple) else value


def read_replay(path: Path) -> Replay:
    numbered_lines = enumerate(path.read_bytes().splitlines(), start=1)
    lines_by_location = {
        f"{path}: line {line_number}": line for line_number, line in numbered_lines if line.strip()
    }
    if not lines_by_location:
        raise InputError(f"{path} is empty")
    (_, header_data), *tick_entries = (
        (location, parse_json(line, location)) for location, line in lines_by_location.items()
    )
    header = parse_versioned_data(header_data, Header, FORMAT, path)
    frame_adapter, frames = pydantic.TypeAdapter(Frame), []
    fields: dict[str, Any] = {}
    for location, changed_fields in tick_entries:
        try:
            fields |= _TRANSIENT_FIELDS | changed_fields
            frame_fields = {key: fields.pop(key) for key in ("chances", "odds")}
            frames.append(frame_adapter.validate_python(frame_fields | {"scene": fields}))
            _validate_frame(frames[-1], len(frames) - 1, len(header.names))
        except pydantic.ValidationError as error:
            raise InputError(format_validation_error(error, location)) from None
        except (TypeError, ValueError) as error:
            raise InputError(f"{location}: {error}") from None
    if not frames or frames[-1].scene.phase in ("flip", "show"):
        raise InputError(f"{path} is truncated: it ends before the game does")
    return Replay(header, frames)


def _validate_frame(frame: Frame, tick: int, num_seats: int) -> None:
    """Reject a frame that no game can produce, which would otherwise fail during rendering."""
    scene, takes = frame.scene, [frame.scene.take] if frame.scene.take else []
    if scene.tick != tick:
        raise ValueError(f"expected tick {tick}, got {scene.tick}")
    seat_indices = {scene.flipper, scene.challenger, scene.winner, *scene.out}
    landed_card_by_seat = dict(filter(None, [scene.landed]))
    seat_indices |= landed_card_by_seat.keys() | {hand.paid_to for hand in scene.hands}
    seat_indices |= {hand.seat for hand in scene.hands} | {take.seat for take in takes}
    if seat_indices - {None, *range(num_seats)} or {
        len(scene.cards),
        len(frame.chances) or num_seats,
    } != {num_seats}:
        raise ValueError(f"the frame does not fit a table of {num_seats} seats")
    if (beliefs := frame.odds) and not (
        (len(beliefs.ranks), len(beliefs.bets)) == (NUM_RANKS, num_seats)
        and all(0 <= probability <= 1 for probability in beliefs.ranks)
        and any(beliefs.ranks)
    ):
        raise ValueError(f"expected {NUM_RANKS} rank probabilities, and a risk slap value per seat")
    cards = [*scene.pile, *landed_card_by_seat.values(), *set(scene.burns) - {FACE_DOWN}]
    cards += [card for take in takes for card in (*take.top, take.bottom) if card is not None]
    if any(format_card(parse_card(card)) != card for card in cards) or (
        scene.phase == "show" and not scene.pile
    ):
        raise ValueError("expected the pile's cards, written like 7H")
