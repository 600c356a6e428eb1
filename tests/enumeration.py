"""Brute-force computation of the belief state, for tiny decks."""

import collections
import itertools

import numpy as np

from ers_env.rules.card_names import parse_card

TINY_RULES = [
    {},
    {"preset": "memory"},
    {"preset": "slapjack"},
    {"players": 3, "slap_in": "always"},
    {"burn_face_up": True},
    {"false_slap": "pays_flipper"},
    {"shuffle_stack_after_slap": True},
    {"patterns": ["double", {"name": "suits", "suits": "x x"}]},
]


class Worlds:
    """All card arrangements consistent with the public history. The last stack is the pile."""

    def __init__(self, stacks, rules):
        self.rules, self.is_exact = rules, True
        offsets = list(itertools.accumulate(map(len, stacks), initial=0))
        orders = itertools.permutations((card, False) for stack in stacks for card in stack)
        self.worlds = collections.Counter(
            (*(order[start:end] for start, end in itertools.pairwise(offsets)), ())
            for order in orders
        )

    def apply_transition(self, iter_outcomes):
        worlds = collections.Counter()
        for world, weight in self.worlds.items():
            for outcome in (outcomes := list(iter_outcomes(list(world)))):
                worlds[tuple(outcome)] += weight / len(outcomes)
        self.worlds = worlds

    def move_card(self, seat, target, to_bottom, shown_card=None):
        def iter_outcomes(world):
            ((card, is_known), *rest) = world[seat]
            if shown_card in (None, card):
                world[seat], moved = tuple(rest), ((card, is_known or bool(shown_card)),)
                world[target] = moved + world[target] if to_bottom else world[target] + moved
                yield world

        self.apply_transition(iter_outcomes)

    def collect_pile(self, seat, by_slap):
        def iter_outcomes(world):
            stack, num_unshuffled = world[seat] + world[-1], len(world[seat] + world[-1])
            if by_slap and self.rules.shuffle_stack_after_slap:
                num_unshuffled = 0
            elif by_slap and self.rules.shuffle_slapped_pile:
                num_unshuffled = len(world[seat])
            self.is_exact &= all(is_known for _, is_known in stack[num_unshuffled:])
            for order in itertools.permutations(
                (card, False) for card, _ in stack[num_unshuffled:]
            ):
                yield [*world[:seat], stack[:num_unshuffled] + order, *world[seat + 1 : -1], ()]

        self.apply_transition(iter_outcomes)

    def apply_tick(self, previous_scene, scene):
        if previous_scene.phase != "show":
            return self.move_card(previous_scene.flipper, -1, False, parse_card(scene.pile[-1]))
        num_seats = len(scene.cards)
        hands = sorted(
            scene.hands, key=lambda hand: (hand.seat - previous_scene.flipper) % num_seats
        )
        burns = list(scene.burns[: len(scene.burns) - len(previous_scene.burns)])
        if self.rules.burn_face_up and scene.take and any(hand.burned for hand in hands):
            self.is_exact = False  # The scene omits these burned cards, so stop here.
        burning_hands = [hand for hand in hands for _ in range(hand.burned)]  # One entry per card.
        for hand in burning_hands:
            if hand.paid_to is not None:
                self.move_card(hand.seat, hand.paid_to, False)
            else:
                is_shown = self.rules.burn_face_up and burns
                self.move_card(hand.seat, -1, True, parse_card(burns.pop()) if is_shown else None)
        if scene.take:
            self.collect_pile(scene.take.seat, scene.take.how == "slap")
        return None

    def compute_mean(self, statistic):
        values = [
            statistic([[card for card, _ in stack] for stack in world]) for world in self.worlds
        ]
        return np.average(values, axis=0, weights=list(self.worlds.values()))


def iter_tiny_games(tables, num_seeds):
    """Play random six-card games. Yield each tick's `Worlds` while the belief state is exact."""
    (rules,), rng = tables.config.mix, np.random.default_rng(0)
    for seed in range(num_seeds):
        cards = rng.permutation(["7H", "7S", "7S", "JH", "2H", "*" if seed % 2 else "KS"])
        stacks = np.array_split(cards, rules.players)
        tables.reset(seed, {"stacks": [" ".join(stack) for stack in stacks]})
        worlds = Worlds([list(map(parse_card, stack)) for stack in stacks], rules)
        while (
            worlds.is_exact
            and not tables.finished()
            and (previous_scene := tables.scene()).tick < 40
        ):
            yield worlds
            slappable = tables.views()["slappable"]
            tables.step(rng.random(slappable.shape) < np.where(slappable, 0.7, 0.03))
            worlds.apply_tick(previous_scene, tables.scene())
