"""A text description of the active rules, for a human player."""

from ers_env.render.text import format_count
from ers_env.rules import Pattern, Rules
from ers_env.rules.card_names import ALL_RANKS, ALL_SUITS

_SLAP_IN_DESCRIPTIONS = {
    "never": "With no cards left, you are out.",
    "once": "With no cards left, win the next slappable pile or you are out.",
    "always": "With no cards left, you may slap back in; a false slap then puts you out.",
}


def describe_rules_for_player(rules: Rules) -> list[str]:
    lines = ["Win every card. Cards flip by themselves; SPACE slaps, and ESC ends the game."]
    lines.append("The first hand on the pile takes it when:" if rules.patterns else "Never slap.")
    lines += map(_format_pattern, rules.slap_patterns)
    burn_count_text = format_count(rules.burn, "card")
    if rules.false_slap == "pays_flipper":
        lines.append(
            f"A false slap pays {burn_count_text} to the flipper, whose own false slap burns them."
        )
    else:
        lines.append(f"A false slap burns {burn_count_text} to the bottom of the pile.")
    if rules.risk_slaps:
        lines.append(
            "A press before the card shows is a risk slap: faster than a reflex, but blind."
        )
    if rules.automatic_reflexes:
        lines.append("That is your only choice: every other hand slaps a slappable pile by itself.")
    if rules.deck_ranks + rules.deck_suits != ALL_RANKS + ALL_SUITS:
        suit_count_text = format_count(len(rules.deck_suits), "suit")
        lines.append(f"The deck has {' '.join(rules.deck_ranks)}, in {suit_count_text}.")
    if rules.challenges:
        lines.append(
            "A J, Q, K or A gives the next player 1, 2, 3 or 4 cards to answer with another,"
        )
        lines.append("     or its flipper takes the pile.")
        if rules.ten_stops_challenge:
            lines.append("     A ten ends the challenge, and the pile stays.")
        if not rules.slap_last_attempt:
            lines.append("     The card that loses a challenge cannot be slapped.")
    if rules.shuffle_stack_after_slap:
        lines.append("Whoever wins a slap shuffles their whole stack.")
    elif not rules.shuffle_slapped_pile:
        lines.append("Piles go under a stack unshuffled, so it pays to remember them.")
    if rules.last_chance_cards:
        flip_count_text = format_count(rules.last_chance_cards, "more card")
        lines.append(f"Whoever holds every card flips {flip_count_text} before winning.")
    return [*lines, _SLAP_IN_DESCRIPTIONS[rules.slap_in]]


def _format_pattern(pattern: Pattern) -> str:
    description = pattern.description or f"{pattern.notation} (oldest first; ? is any card)"
    return f"     {pattern.name.replace('_', ' ')}: {description}"
