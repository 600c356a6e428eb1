"""The belief panel: next-card probabilities and each seat's expected risk slap gain."""

from collections.abc import Collection

import pygame
from pygame import Rect, Surface

from ers_env.engine.cards import ACE
from ers_env.render.scene import BeliefSummary
from ers_env.render.sprites import PAPER, blit_anchored, render_badge, render_text
from ers_env.render.table import BLUE, GOLD, GREY, PLATE, WIDTH, get_plate_rect
from ers_env.rules.card_names import RANK_NAMES

_BAR_SPACING, _MAX_BAR_HEIGHT = 13, 38
_PANEL = Rect(0, 0, 196, 80)
_CORNER_PANEL = _PANEL.move_to(right=WIDTH - 4, top=4)
_TWO_SEAT_PANEL = _PANEL.move_to(center=(636, 268))


def draw_beliefs(surface: Surface, summary: BeliefSummary, out_seats: Collection[int]) -> None:
    """Draw `summary` on `surface`. Gold bars are ranks that would make the pile slappable."""
    panel = _TWO_SEAT_PANEL if len(summary.bets) == 2 else _CORNER_PANEL
    pygame.draw.rect(surface, PLATE, panel, border_radius=8)
    title = render_text(f"next card: {summary.slappable:.0%} slappable", 18, PAPER)
    blit_anchored(surface, title, center=(panel.centerx, panel.top + 12))
    for rank_index, (rank_name, probability) in enumerate(
        zip(RANK_NAMES, summary.ranks, strict=True)
    ):
        colour = GOLD if ACE + rank_index in summary.slapping else BLUE
        bar_height = round(_MAX_BAR_HEIGHT * probability / max(summary.ranks))
        bar = Rect(panel.left + 8 + _BAR_SPACING * rank_index, 0, _BAR_SPACING - 3, bar_height)
        pygame.draw.rect(surface, colour, bar.move_to(bottom=panel.bottom - 18))
        blit_anchored(
            surface, render_text(rank_name, 16, colour), center=(bar.centerx, panel.bottom - 9)
        )
    for seat_index in set(range(len(summary.bets))) - set(out_seats):
        plate, risk_gain = get_plate_rect(len(summary.bets), seat_index), summary.bets[seat_index]
        label = render_badge(f"bet {risk_gain:+.1f}", GOLD if risk_gain > 0 else GREY)
        blit_anchored(surface, label, midleft=(plate.left - 8, plate.bottom - 8))
