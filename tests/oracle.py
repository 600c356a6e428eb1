"""A slow reference implementation of docs/rules.md that shares no code with the engine.

It is deterministic: `random_draws` supplies and validates landing times, tie-breaks and shuffles.
"""

from dataclasses import dataclass
from itertools import pairwise

RANK_ORDER = "A23456789TJQK"
ATTEMPTS = {"J": 1, "Q": 2, "K": 3, "A": 4}


@dataclass
class Card:
    name: str
    known: bool = False

    @property
    def rank(self):
        return self.name[0]

    @property
    def suit(self):
        return self.name[1:] or None

    @property
    def number(self):
        return 14 if self.rank == "*" else RANK_ORDER.index(self.rank) + 1


def find_matching_patterns(rules, flipped, burns):
    """Return the enabled patterns that the pile matches. Both lists are lowest card first."""
    ranks = [card.rank for card in flipped]
    lowest_first = burns + flipped if rules.burn_face_up else flipped

    def get_top(num_cards):
        cards = flipped[-num_cards:]
        return cards if len(cards) == num_cards and "*" not in ranks[-num_cards:] else None

    def is_ten_sum(first, second):
        return max(first.number, second.number) <= 10 and first.number + second.number == 10

    def compute_steps(cards):
        return {(upper.number - lower.number) % 13 for lower, upper in pairwise(cards)}

    def is_consecutive(cards):
        low = min(card.number for card in cards)
        return sorted(card.number - low for card in cards) == [0, 1, 2]

    has_three = len(ranks) >= 3
    matches = {
        "double": len(ranks) >= 2 and ranks[-1] == ranks[-2],
        "sandwich": has_three and ranks[-1] == ranks[-3] != ranks[-2],
        "triple": has_three and ranks[-1] == ranks[-2] == ranks[-3],
        "top_bottom": lowest_first[0] is not flipped[-1] and lowest_first[0].rank == ranks[-1],
        "marriage": sorted(ranks[-2:]) == ["K", "Q"],
        "tens": len(ranks) >= 2 and is_ten_sum(flipped[-1], flipped[-2]),
        "tens_over_letter": has_three
        and ranks[-2] in ATTEMPTS
        and is_ten_sum(flipped[-1], flipped[-3]),
        "four_in_a_row": get_top(4) and compute_steps(get_top(4)) in ({1}, {12}),
        "three_any_order": get_top(3) and is_consecutive(get_top(3)),
        "suit_run": get_top(3) and len({card.suit for card in get_top(3)}) == 1,
        "colour_run": get_top(4) and len({card.suit in "HD" for card in get_top(4)}) == 1,
        "joker": ranks[-1] == "*",
        "jack": ranks[-1] == "J",
        "divorce": has_three and sorted(ranks[-3::2]) == ["K", "Q"],
        "hoagie": len(ranks) >= 4 and ranks[-1] == ranks[-4],
        "staircase": get_top(3) and compute_steps(get_top(3)) in ({1}, {12}),
        "tens_over_any": has_three and is_ten_sum(flipped[-1], flipped[-3]),
        "bottom_pair": burns and lowest_first[0].rank in [card.rank for card in lowest_first[1:3]],
    }
    return tuple(
        getattr(pattern, "name", pattern)
        for pattern in rules.patterns
        if (
            matches[pattern] if isinstance(pattern, str) else match_custom_pattern(pattern, flipped)
        )
    )


def match_custom_pattern(pattern, flipped):
    """Match the top of the pile card by card, for every possible value of x."""
    if pattern.cards:
        return flipped[-1].name in pattern.cards
    for sequence in pattern.ranks or pattern.suits:
        tokens = sequence.upper().split()
        cards = flipped[-len(tokens) :]
        for x in (RANK_ORDER + "*") if pattern.ranks else "SHCD":
            if len(cards) == len(tokens) and all(
                match_token(token, card.rank if pattern.ranks else card.suit, x, pattern.wrap)
                for token, card in zip(tokens, cards, strict=True)
            ):
                return True
    return False


def match_token(token, face, x, wrap):
    if token.startswith("!"):
        return not match_token(token[1:], face, x, wrap)
    if "|" in token:
        return any(match_token(choice, face, x, wrap) for choice in token.split("|"))
    if "X" in token and token != "X":
        if "*" in (x, face):
            return False
        x, number = RANK_ORDER.index(x) + 1, RANK_ORDER.index(face) + 1
        expected = int(token[:-2]) - x if token.endswith("-X") else x + int(token[1:])
        return (expected - number) % 13 == 0 if wrap else expected == number
    aliases = {"?": [face], "X": [x], "10": ["T"], "RED": ["H", "D"], "BLACK": ["S", "C"]}
    return face in aliases.get(token, [token])


class Oracle:
    def __init__(self, rules, stacks, first):
        self.rules, self.seats = rules, range(rules.seats)
        self.stacks = [[Card(name) for name in stack] for stack in stacks]
        self.stacks += [[] for _ in range(rules.seats - len(stacks))]
        self.dealt = sum(map(len, stacks))
        self.flipped, self.burns = [], []
        self.flipper, self.challenger, self.attempts = first, None, 0
        self.holder, self.last_chance = None, 0
        self.out, self.committed = set(), set()
        self.ticks, self.showing, self.winner = 0, False, None
        self.slapped, self.burned, self.taker, self.taken_how, self.taken_cards = (
            set(),
            {},
            None,
            None,
            0,
        )
        self.patterns, self.last_card, self.last_flipper = (), None, None
        if not rules.risk_slaps:
            self.reveal_card()

    @property
    def over(self):
        return self.winner is not None or self.ticks >= self.rules.max_cycles

    @property
    def slappable(self):
        return self.showing and bool(self.patterns)

    def get_stack_sizes(self):
        return [len(stack) for stack in self.stacks]

    def list_active_seats(self):
        return [seat for seat in self.seats if seat not in self.out]

    def list_seats_after(self, seat):
        return [(seat + step) % len(self.seats) for step in range(1, len(self.seats) + 1)]

    def find_next_with_cards(self, seat, excluded_seat=None):
        candidates = (other for other in self.list_seats_after(seat) if other != excluded_seat)
        return next((other for other in candidates if self.stacks[other]), None)

    def run_tick(self, slaps, random_draws):
        self.ticks += 1
        slaps = set(slaps) - self.out
        if self.showing:
            self.resolve_slaps(slaps, random_draws)
            if not self.rules.risk_slaps and self.winner is None:
                self.reveal_card()
        else:
            self.committed = slaps
            self.reveal_card()
            if self.rules.reflex_slaps == "automatic":
                self.resolve_slaps(
                    set(self.list_active_seats() if self.patterns else ()), random_draws
                )

    def reveal_card(self):
        self.empty_before = {seat for seat in self.seats if not self.stacks[seat]}
        card = self.stacks[self.flipper].pop(0)
        card.known = True
        self.flipped.append(card)
        self.showing, self.challenge_started = True, False
        self.last_card, self.last_flipper = card, self.flipper
        self.slap_blocked = self.is_slap_blocked(card)
        self.patterns = (
            ()
            if self.slap_blocked
            else find_matching_patterns(self.rules, self.flipped, self.burns)
        )
        if self.holder is not None:
            self.last_chance -= 1
        elif self.rules.challenges and card.rank in ATTEMPTS:
            self.challenger, self.attempts, self.challenge_started = (
                self.flipper,
                ATTEMPTS[card.rank],
                True,
            )
        elif self.rules.ten_stops_challenge and card.rank == "T":
            self.challenger, self.attempts = None, 0
        elif self.challenger is not None:
            self.attempts -= 1

    def is_slap_blocked(self, card):
        """Return whether `card` would lose a challenge while last attempts cannot be slapped."""
        ends_attempts = card.rank in ATTEMPTS or (
            self.rules.ten_stops_challenge and card.rank == "T"
        )
        return not self.rules.slap_last_attempt and self.attempts == 1 and not ends_attempts

    def resolve_slaps(self, slaps, random_draws):
        self.slapped = set() if self.slap_blocked else slaps | self.committed
        self.burned, self.paid = {}, {}
        self.taker, self.taken_how, self.taken_cards = None, None, 0
        if self.slapped and self.patterns:
            self.resolve_valid_slap(random_draws)
        else:
            self.apply_penalties()
            self.find_flipper()
        self.remove_eliminated_seats()
        self.check_end()
        self.showing, self.committed = False, set()

    def resolve_valid_slap(self, random_draws):
        times = {
            seat: random_draws.get_landing_time(seat, seat in self.committed)
            for seat in self.slapped
        }
        winner = random_draws.select_winner(
            [seat for seat in times if times[seat] == min(times.values())]
        )
        if self.rules.shuffle_slapped_pile and not self.rules.shuffle_stack_after_slap:
            names = random_draws.shuffle_cards([card.name for card in self.burns + self.flipped])
            self.burns, self.flipped = [], [Card(name) for name in names]
        self.collect_pile(winner, "slap")
        if self.rules.shuffle_stack_after_slap:
            names = random_draws.shuffle_cards([card.name for card in self.stacks[winner]])
            self.stacks[winner] = [Card(name) for name in names]
        if self.rules.lead_after_slap == "left":
            self.flipper = self.find_next_with_cards(winner)

    def apply_penalties(self):
        for seat in [self.flipper, *self.list_seats_after(self.flipper)[:-1]]:
            if seat not in self.slapped:
                continue
            if not self.stacks[seat] and self.list_active_seats() != [seat]:
                self.out.add(seat)
                if self.challenger == seat:
                    self.challenger, self.attempts = None, 0
            for _ in range(min(self.rules.burn, len(self.stacks[seat]))):
                card = self.stacks[seat].pop(0)
                can_pay_flipper = self.flipper not in {seat, *self.out}
                if self.rules.false_slap == "pays_flipper" and can_pay_flipper:
                    self.stacks[self.flipper].append(card)
                    self.paid[seat] = self.flipper
                else:
                    self.burns.insert(0, card)
                    card.known |= self.rules.burn_face_up
                self.burned[seat] = self.burned.get(seat, 0) + 1

    def find_flipper(self):
        if self.challenger is None:
            next_seat = self.find_next_with_cards(self.flipper)
            if next_seat is None:
                order = [self.flipper, *self.list_seats_after(self.flipper)]
                self.collect_pile(next(seat for seat in order if seat not in self.out), "default")
            else:
                self.flipper = next_seat
            return
        payer = None
        if self.challenge_started:
            payer = self.find_next_with_cards(self.flipper, excluded_seat=self.challenger)
        elif self.attempts and self.stacks[self.flipper]:
            payer = self.flipper
        elif self.attempts and self.rules.short_payer == "passes":
            payer = self.find_next_with_cards(self.flipper, excluded_seat=self.challenger)
        if payer is None:
            self.collect_pile(self.challenger, "challenge")
            if self.rules.lead_after_challenge == "left":
                self.flipper = self.find_next_with_cards(self.taker)
        else:
            self.flipper = payer

    def collect_pile(self, seat, how):
        pile = self.burns + self.flipped
        self.stacks[seat] += pile
        self.taker, self.taken_how, self.taken_cards = seat, how, len(pile)
        self.flipped, self.burns = [], []
        self.flipper, self.challenger, self.attempts = seat, None, 0

    def remove_eliminated_seats(self):
        for seat in self.seats:
            if self.stacks[seat] or seat == self.challenger:
                continue
            missed = self.patterns and seat in self.empty_before
            if self.rules.slap_in == "never" or (self.rules.slap_in == "once" and missed):
                self.out.add(seat)

    def check_end(self):
        if self.taker not in (None, self.holder):
            self.holder, self.last_chance = None, 0
        if len(self.list_active_seats()) == 1:
            self.set_winner(self.list_active_seats()[0])
        elif self.holder is not None:
            if self.taker == self.holder or self.last_chance == 0:
                self.set_winner(self.holder)
        elif self.dealt in self.get_stack_sizes():
            self.holder = self.get_stack_sizes().index(self.dealt)
            self.last_chance = self.rules.last_chance_cards
            if self.last_chance == 0:
                self.set_winner(self.holder)

    def set_winner(self, seat):
        if self.flipped:
            self.collect_pile(seat, "default")
        self.winner, self.holder, self.last_chance = seat, None, 0

    def get_known_next_card(self):
        if self.showing or self.winner is not None:
            return None
        card = self.stacks[self.flipper][0]
        return card if card.known else None

    def is_slappable_with(self, card):
        patterns = find_matching_patterns(self.rules, [*self.flipped, card], self.burns)
        return bool(patterns) and not self.is_slap_blocked(card)

    def build_deck(self):
        ranks, suits = self.rules.deck_ranks, self.rules.deck_suits
        cards = [Card(rank + suit) for rank in ranks for suit in suits]
        return cards + [Card("*")] * self.rules.jokers

    def count_hits(self):
        return 0 if self.showing else sum(map(self.is_slappable_with, self.build_deck()))

    def compute_baseline_actions(self, seat, hit_count):
        """Return the action of each deterministic baseline in `seat`."""
        rules, pile_size = self.rules, len(self.flipped) + len(self.burns)
        face_up = {card.rank for card in self.flipped + (self.burns if rules.burn_face_up else [])}
        known_card = self.get_known_next_card()
        spare_cards = len(self.stacks[seat]) - rules.burn - (seat == self.flipper)
        is_profitable = (
            hit_count * (pile_size + 1) > (len(self.build_deck()) - hit_count) * rules.burn
            and spare_cards > 0
        )
        with_reflexes = {
            "reflex": False,
            "challenge": self.challenger == seat,
            "last_attempt": self.challenger == seat and self.attempts == 1,
            "pile:size=3": pile_size >= 3,
            "odds": is_profitable,
            "counter": known_card is not None and self.is_slappable_with(known_card),
            "counter_odds": self.is_slappable_with(known_card) if known_card else is_profitable,
        }
        without_reflexes = {
            "qual_all": bool(face_up & set("JQKA")),
            "qual_jk": bool(face_up & set("JQK")),
            "quant:n=3": pile_size + 1 >= 3,
            "quant:n=1": True,
        }
        if self.showing:
            actions = dict.fromkeys(with_reflexes, self.slappable) | dict.fromkeys(
                without_reflexes, False
            )
        else:
            risk_slaps = with_reflexes | without_reflexes
            actions = {name: pile_size > 0 and risk_slap for name, risk_slap in risk_slaps.items()}
        return actions | {"never": False, "always": True}
