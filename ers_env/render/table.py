"""The table image: the seats, the pile, the slapping hands and a caption."""

import functools
import re
import textwrap
from collections.abc import Sequence

import numpy as np
import pygame
from pygame import Rect, Surface, Vector2

from ers_env.engine.jit.fields import Array
from ers_env.render import sprites
from ers_env.render.scene import FACE_DOWN, Hand, Scene
from ers_env.render.sprites import INK, PAPER, Colour, blit_anchored, render_badge, render_text
from ers_env.render.text import describe_take, describe_turn, format_count

SIZE = WIDTH, HEIGHT = 800, 608  # Video codecs require multiples of 16.
CAPTION = Rect(0, 540, WIDTH, 68)
CENTRE = Vector2(WIDTH / 2, 268)

BACKGROUND, RAIL, FELT, PLATE = (20, 24, 30), (84, 56, 36), (26, 104, 72), (34, 42, 54)
GOLD, RED, BLUE, GREY = (250, 204, 84), (244, 122, 110), (140, 196, 250), (150, 158, 170)

_SEAT_RING_RADII, _HAND_RING_RADII = Vector2(318, 208), Vector2(186, 116)
_PLATE_SIZE = (148, 66)
_MAX_BADGE_LENGTH = 48
_MAX_FAN_CARDS, _FAN_STEP, _FAN_TILT = 6, 27, 3


def draw_table(
    scene: Scene, names: Sequence[str], slap_probabilities: Sequence[float | None] = ()
) -> Surface:
    """Draw `scene`. `slap_probabilities` has an entry per seat, `None` where unavailable."""
    surface = _render_background().copy()
    _draw_pile(surface, scene)
    for seat_index, name in enumerate(names):
        plate = _draw_seat(surface, scene, seat_index, name)
        if slap_probabilities and (probability := slap_probabilities[seat_index]) is not None:
            _draw_slap_probability(surface, plate, probability)
    for hand in scene.hands:
        _draw_hand(surface, scene, hand)
    _draw_caption(surface, scene, names)
    return surface


def to_pixels(surface: Surface) -> Array:
    """Return `surface` as a uint8 RGB array of shape (`HEIGHT`, `WIDTH`, 3)."""
    rows = np.frombuffer(pygame.image.tobytes(surface, "RGB"), np.uint8)
    return rows.reshape(HEIGHT, WIDTH, -1).copy()


@functools.cache
def _render_background() -> Surface:
    supersampled = Surface(2 * Vector2(SIZE))
    supersampled.fill(BACKGROUND)
    for colour, size in ((RAIL, (724, 468)), (FELT, (696, 440))):
        oval = Rect((0, 0), 2 * Vector2(size)).move_to(center=2 * CENTRE)
        pygame.draw.rect(supersampled, colour, oval, border_radius=oval.height // 2)
    return pygame.transform.smoothscale(supersampled, SIZE)


def _compute_seat_angle(num_seats: int, seat_index: int) -> int:
    """Return degrees clockwise from the bottom edge, so that the next seat is on the left."""
    return 360 * seat_index // num_seats


def _compute_ring_position(num_seats: int, seat_index: int, radii: Vector2) -> Vector2:
    angle = _compute_seat_angle(num_seats, seat_index)
    return CENTRE + radii.elementwise() * Vector2(0, 1).rotate(angle)


def get_plate_rect(num_seats: int, seat_index: int) -> Rect:
    """Return the rectangle of the plate that shows a seat's name and stack size."""
    centre = _compute_ring_position(num_seats, seat_index, _SEAT_RING_RADII)
    return Rect((0, 0), _PLATE_SIZE).move_to(center=centre)


def _list_visible_cards(scene: Scene) -> list[str | None]:
    """List the bottom and top cards of the current or just-taken pile, with `None` for a gap."""
    if scene.take and not scene.pile:
        return (
            [scene.take.bottom, None, *scene.take.top] if scene.take.bottom else [*scene.take.top]
        )
    if len(scene.pile) > _MAX_FAN_CARDS:
        return [*scene.burns[:1], scene.pile[0], None, *scene.pile[2 - _MAX_FAN_CARDS :]]
    return [*scene.burns[:1], *scene.pile]


def _draw_pile(surface: Surface, scene: Scene) -> None:
    visible_cards = _list_visible_cards(scene)
    for card_index, name in enumerate(visible_cards):
        offset = card_index - (len(visible_cards) - 1) / 2
        position = CENTRE + Vector2(_FAN_STEP * offset, 0.8 * offset**2 - 4)
        sprite = sprites.render_card(name, round(-_FAN_TILT * offset))
        blit_anchored(surface, sprite, center=position)
    if scene.take and scene.take.patterns and not scene.pile:
        pattern_names = " + ".join(scene.take.patterns).replace("_", " ").upper()
        blit_anchored(
            surface,
            render_badge(textwrap.shorten(pattern_names, _MAX_BADGE_LENGTH), GOLD),
            center=(CENTRE.x, CENTRE.y + 48),
        )


def _draw_seat(surface: Surface, scene: Scene, seat_index: int, name: str) -> Rect:
    plate = get_plate_rect(len(scene.cards), seat_index)
    is_out, num_cards = seat_index in scene.out, scene.cards[seat_index]
    pygame.draw.rect(surface, PLATE, plate, border_radius=10)
    if seat_index == (scene.flipper if scene.winner is None else scene.winner):
        pygame.draw.rect(surface, PAPER if scene.winner is None else GOLD, plate, 2, 10)
    for layer_index in range(min(num_cards, 1 + num_cards // 8, 5)):
        position = (plate.left + 9 + 2 * layer_index, plate.centery + 3 - layer_index)
        blit_anchored(surface, sprites.render_card(FACE_DOWN, 0, 0.42), midleft=position)
    text_colour, text_x = GREY if is_out else PAPER, plate.centerx + (24 if num_cards else 0)
    name_label = render_text(_remove_options(name), 18, text_colour, 94)
    blit_anchored(surface, name_label, center=(text_x, plate.top + 19))
    count_label = render_text("out" if is_out else str(num_cards), 38, text_colour)
    blit_anchored(surface, count_label, center=(text_x, plate.top + 45))
    if badge := _select_badge(scene, seat_index):
        blit_anchored(surface, render_badge(*badge), center=(plate.centerx, plate.top - 4))
    return plate


def _remove_options(name: str) -> str:
    """Strip options, since `pile:size=8 #1` overflows a plate. The caption has the full name."""
    return re.sub(r":\w+=\S*", "*", name)


def _select_badge(scene: Scene, seat_index: int) -> tuple[str, Colour] | None:
    if seat_index == scene.winner:
        return "winner", GOLD
    if scene.take and seat_index == scene.take.seat:
        return f"takes {scene.take.size}", GOLD
    for hand in scene.hands:
        if hand.seat == seat_index and hand.burned:
            return f"{'burns' if hand.paid_to is None else 'pays'} {hand.burned}", RED
    if num_paid := sum(hand.burned for hand in scene.hands if hand.paid_to == seat_index):
        return f"is paid {num_paid}", GOLD
    return (f"challenge: {scene.attempts} left", BLUE) if seat_index == scene.challenger else None


def _draw_slap_probability(surface: Surface, plate: Rect, probability: float) -> None:
    bar = Rect(plate.left + 10, plate.bottom + 2, plate.width - 20, 16)
    pygame.draw.rect(surface, INK, bar, border_radius=4)
    filled_bar = bar.move_to(w=bar.width * probability)
    pygame.draw.rect(surface, (176, 96, 40), filled_bar, border_radius=4)
    blit_anchored(surface, render_text(f"slap {probability:.0%}", 17), center=bar.move(0, 1).center)


def _draw_hand(surface: Surface, scene: Scene, hand: Hand) -> None:
    if scene.take and scene.take.how == "slap":
        colour = GOLD if hand.seat == scene.take.seat else GREY
    else:
        colour = RED
    position = _compute_ring_position(len(scene.cards), hand.seat, _HAND_RING_RADII) - Vector2(
        0, 12
    )
    angle = _compute_seat_angle(len(scene.cards), hand.seat)
    blit_anchored(surface, sprites.render_hand(colour, -angle), center=position)
    badge = render_badge(f"{hand.kind} {hand.ms:.0f} ms", colour)
    blit_anchored(surface, badge, center=(position.x, position.y + 38))


def _draw_caption(surface: Surface, scene: Scene, names: Sequence[str]) -> None:
    turn_text = "; ".join(describe_turn(scene, names))
    pile_text = f"pile: {format_count(len(scene.pile) + len(scene.burns), 'card')}"
    pile_text += f", {len(scene.burns)} of them burned" if scene.burns else ""
    event_text, colour = (
        (describe_take(scene.take, names), GOLD) if scene.take else (pile_text, GREY)
    )
    blit_anchored(
        surface, render_text(event_text, 26, colour, WIDTH - 20), center=(CENTRE.x, CAPTION.top + 6)
    )
    blit_anchored(
        surface, render_text(turn_text, 24, PAPER, WIDTH - 20), center=(CENTRE.x, CAPTION.top + 31)
    )
    blit_anchored(surface, render_text(f"tick {scene.tick}", 20, GREY), topleft=(12, 10))


def draw_hint(surface: Surface, text: str, colour: Colour = GREY) -> None:
    """Draw one line of `text` along the bottom edge."""
    blit_anchored(
        surface, render_text(text, 19, colour, WIDTH - 20), center=(CENTRE.x, CAPTION.bottom - 12)
    )


def draw_notice(title: str, lines: Sequence[str]) -> Surface:
    """Draw a page of text instead of the table."""
    surface = Surface(SIZE)
    surface.fill(BACKGROUND)
    blit_anchored(surface, render_text(title, 40, GOLD, WIDTH - 60), topleft=(30, 22))
    line_height = min(28, (HEIGHT - 80) // len(lines))
    for line_index, line in enumerate(lines):
        blit_anchored(
            surface,
            render_text(line, min(22, line_height + 2), PAPER, WIDTH - 60),
            topleft=(30, 70 + line_height * line_index),
        )
    return surface
