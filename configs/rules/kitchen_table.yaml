# House rules. Valid wherever a preset is accepted: ers eval odds --rules THIS_FILE
preset: beginner            # The base preset; the keys below override it.
players: 3
spectators: 1               # Dealt no cards, but may slap in.
jokers: 2
patterns: [double, sandwich, joker, four_in_a_row]
lead_after_slap: winner
last_chance_cards: 2
