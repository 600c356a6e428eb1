"""Text rendering of a scene."""

from collections.abc import Callable, Sequence

from ers_env.render.scene import BeliefSummary, Hand, Scene, Take
from ers_env.rules.card_names import RANK_NAMES


def escape_text(text: str, can_draw: Callable[[str], bool] = bool) -> str:
    """Replace control codes, and characters that fail `can_draw`, with backslash escapes."""
    return "".join(
        char if char.isprintable() and can_draw(char) else ascii(char)[1:-1] for char in text
    )


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def describe_scene(scene: Scene, names: Sequence[str]) -> str:
    """Describe the events of this tick, then the resulting state of the table."""
    stack_labels = [
        f"{name} {'out' if seat_index in scene.out else num_cards}"
        for seat_index, (name, num_cards) in enumerate(zip(names, scene.cards, strict=True))
    ]
    burns_text = f"[{' '.join(scene.burns)}] " if scene.burns else ""
    lines = [
        f"{names[seat_index]} flips {card}" for seat_index, card in filter(None, [scene.landed])
    ]
    lines += [_describe_hand(hand, names) for hand in scene.hands]
    lines += [describe_take(scene.take, names)] if scene.take else []
    lines += [
        f"tick {scene.tick}: {'; '.join(describe_turn(scene, names))}",
        f"  pile: {burns_text}{' '.join(scene.pile) or 'empty'} | {', '.join(stack_labels)}",
    ]
    return "\n".join(lines)


def describe_turn(scene: Scene, names: Sequence[str]) -> list[str]:
    """Describe the current flipper, challenge and last chance, or the outcome."""
    if scene.winner is not None:
        return [f"{names[scene.winner]} wins"]
    if scene.phase == "truncated":
        return ["truncated, with no winner"]
    flipper = names[scene.flipper]
    is_show_tick = scene.phase == "show"
    parts = [f"{flipper} shows {scene.pile[-1]}" if is_show_tick else f"{flipper} to flip"]
    if scene.challenger is not None:
        attempts = format_count(scene.attempts, "attempt")
        parts.append(f"challenge by {names[scene.challenger]}, {attempts} left")
    if scene.last_chance:
        parts.append(f"last chance, {format_count(scene.last_chance, 'card')} left")
    return parts


def describe_beliefs(summary: BeliefSummary, names: Sequence[str]) -> str:
    sorted_ranks = sorted(zip(summary.ranks, RANK_NAMES, strict=True), key=lambda pair: -pair[0])
    ranks_text = ", ".join(
        f"{rank} {probability:.0%}" for probability, rank in sorted_ranks if round(probability, 2)
    )
    risk_gains = ", ".join(
        f"{name} {gain:+.1f}" for name, gain in zip(names, summary.bets, strict=True)
    )
    return (
        f"  next: {ranks_text}\n  slappable {summary.slappable:.0%}; a risk is worth: {risk_gains}"
    )


def describe_take(take: Take, names: Sequence[str]) -> str:
    patterns = " and ".join(take.patterns).replace("_", " ")
    suffix_by_reason = {
        "slap": f" with a slap: {patterns}",
        "challenge": " by challenge",
        "default": "",
    }
    return f"{names[take.seat]} takes {format_count(take.size, 'card')}{suffix_by_reason[take.how]}"


def _describe_hand(hand: Hand, names: Sequence[str]) -> str:
    verb = "burns" if hand.paid_to is None else f"pays {names[hand.paid_to]}"
    cost = f" and {verb} {format_count(hand.burned, 'card')}" if hand.burned else ""
    return f"{names[hand.seat]} {hand.kind} slaps at {hand.ms:.0f} ms{cost}"
