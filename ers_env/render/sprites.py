"""Card, hand and text sprites. Each is drawn once, supersampled, and scaled down to antialias."""

import functools

import pygame
from pygame import Rect, Surface

from ers_env.render.scene import FACE_DOWN
from ers_env.render.text import escape_text
from ers_env.rules.card_names import JOKER_NAME

Colour = tuple[int, int, int]
Point = tuple[float, float] | pygame.Vector2

INK, PAPER, CRIMSON = (28, 32, 40), (250, 248, 240), (200, 32, 48)
EDGE, BACK, BACK_LINES = (130, 130, 125), (38, 70, 140), (104, 134, 196)
CARD_SIZE = (76, 106)

_SUPERSAMPLING = 3
_CORNER_RADIUS = 7
_MISSING_GLYPH = "\uffff"

# Each suit symbol is a list of (centre, radius) discs and a list of polygons, within [-1, 1].
_SUIT_STEM: list[Point] = [(0, 0.1), (0.32, 1), (-0.32, 1)]
_SUIT_SHAPES: dict[str, tuple[list[tuple[Point, float]], list[list[Point]]]] = {
    "D": ([], [[(0, -1), (0.76, 0), (0, 1), (-0.76, 0)]]),
    "H": (
        [((-0.46, -0.4), 0.5), ((0.46, -0.4), 0.5)],
        [[(-0.86, -0.1), (0, -0.4), (0.86, -0.1), (0, 0.95)]],
    ),
    "S": (
        [((-0.44, 0.24), 0.46), ((0.44, 0.24), 0.46)],
        [[(-0.8, -0.05), (0, 0.3), (0.8, -0.05), (0, -1)], _SUIT_STEM],
    ),
    "C": (
        [((0, -0.52), 0.45), ((-0.5, 0.2), 0.45), ((0.5, 0.2), 0.45), ((0, 0), 0.25)],
        [_SUIT_STEM],
    ),
}

# A hand that points up: its palm, four fingers and a thumb.
_HAND_SIZE = (56, 62)
_HAND_PARTS = [
    Rect(14, 28, 33, 32),
    Rect(14, 8, 8, 34),
    Rect(22, 2, 9, 38),
    Rect(31, 5, 8, 36),
    Rect(39, 13, 8, 30),
    Rect(3, 29, 9, 20),
    Rect(4, 41, 22, 12),
]


@functools.cache
def _load_font(size: int) -> pygame.font.Font:
    pygame.font.init()
    pygame.register_quit(_load_font.cache_clear)  # Fonts are invalid after pygame.quit().
    return pygame.font.Font(None, size)


@functools.lru_cache(maxsize=1024)
def render_text(text: str, size: int, colour: Colour = PAPER, width: int | None = None) -> Surface:
    """Render `text` on one line, eliding its middle to fit `width` so both ends stay visible."""
    font = _load_font(size * _SUPERSAMPLING)
    visible_text = text = escape_text(
        text, lambda char: font.metrics(char) != font.metrics(_MISSING_GLYPH)
    )
    end_length = len(text) // 2
    while width and end_length and font.size(visible_text)[0] > width * _SUPERSAMPLING:
        visible_text, end_length = f"{text[:end_length]}…{text[-end_length:]}", end_length - 1
    return pygame.transform.smoothscale_by(
        font.render(visible_text or " ", True, colour), 1 / _SUPERSAMPLING
    )


def blit_anchored(surface: Surface, sprite: Surface, **anchor: Point) -> Rect:
    """Blit `sprite` at `anchor`, which is any `Rect` attribute, such as `center=`."""
    return surface.blit(sprite, sprite.get_rect(**anchor))


@functools.lru_cache(maxsize=256)
def render_badge(text: str, colour: Colour) -> Surface:
    label = render_text(text, 19, INK)
    surface = Surface(label.get_rect().inflate(14, 7).size, pygame.SRCALPHA)
    pygame.draw.rect(surface, colour, surface.get_rect(), border_radius=10)
    blit_anchored(surface, label, center=surface.get_rect().move(0, 1).center)
    return surface


@functools.cache
def render_card(name: str | None, tilt: int = 0, scale: float = 1) -> Surface:
    """Render a card. A `name` of `None` is a placeholder for omitted cards."""
    surface = Surface(_scale_rect(Rect((0, 0), CARD_SIZE)).size, pygame.SRCALPHA)
    bounds = surface.get_rect()
    pygame.draw.rect(surface, EDGE, bounds, border_radius=_CORNER_RADIUS * _SUPERSAMPLING)
    pygame.draw.rect(
        surface, PAPER, bounds.inflate(-6, -6), border_radius=(_CORNER_RADIUS - 1) * _SUPERSAMPLING
    )
    if name is None:
        blit_anchored(surface, render_text("…", 80, EDGE), center=(42, 40))
    elif name == FACE_DOWN:
        _draw_back(surface)
    elif name == JOKER_NAME:
        _draw_joker(surface)
    else:
        _draw_face(surface, *name)
    return _rotate_and_downscale(surface, tilt, scale)


def _draw_back(surface: Surface) -> None:
    panel = surface.subsurface(surface.get_rect().inflate(-30, -30))
    panel.fill(BACK)
    width, height = panel.get_size()
    for x in range(-height, width, 30):
        pygame.draw.line(panel, BACK_LINES, (x, 0), (x + height, height), 4)
        pygame.draw.line(panel, BACK_LINES, (x, height), (x + height, 0), 4)


def _draw_joker(surface: Surface) -> None:
    for row_index, letter in enumerate("JOKER"):
        blit_anchored(surface, render_text(letter, 66, CRIMSON), center=(39, 42 + 48 * row_index))
    vertices = [
        pygame.Vector2(0, -26 if index % 2 else -62).rotate(36 * index) for index in range(10)
    ]
    pygame.draw.polygon(
        surface, CRIMSON, [vertex + pygame.Vector2(138, 180) for vertex in vertices]
    )


def _draw_face(surface: Surface, rank: str, suit: str) -> None:
    colour = CRIMSON if suit in "HD" else INK
    blit_anchored(surface, render_text("10" if rank == "T" else rank, 90, colour), center=(44, 48))
    _draw_suit(surface, suit, colour, (44, 104), 22)
    _draw_suit(surface, suit, colour, (142, 208), 58)


def _draw_suit(surface: Surface, suit: str, colour: Colour, centre: Point, half_size: int) -> None:
    discs, polygons = _SUIT_SHAPES[suit]
    origin = pygame.Vector2(centre)
    for disc_centre, radius in discs:
        pygame.draw.circle(
            surface, colour, origin + half_size * pygame.Vector2(disc_centre), half_size * radius
        )
    for corners in polygons:
        pygame.draw.polygon(
            surface, colour, [origin + half_size * pygame.Vector2(corner) for corner in corners]
        )


@functools.cache
def render_hand(colour: Colour, tilt: int) -> Surface:
    surface = Surface(_scale_rect(Rect((0, 0), _HAND_SIZE)).size, pygame.SRCALPHA)
    for fill_colour, padding in ((INK, 8), (colour, -2)):
        for part in _HAND_PARTS:
            shape = _scale_rect(part).inflate(padding, padding)
            pygame.draw.rect(surface, fill_colour, shape, border_radius=min(shape.size) * 2 // 5)
    return _rotate_and_downscale(surface, tilt, 1)


def _scale_rect(rect: Rect) -> Rect:
    return Rect([side * _SUPERSAMPLING for side in rect])


def _rotate_and_downscale(surface: Surface, tilt: int, scale: float) -> Surface:
    return pygame.transform.smoothscale_by(
        pygame.transform.rotate(surface, tilt), scale / _SUPERSAMPLING
    )
