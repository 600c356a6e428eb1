# Classic Slapjack: ers eval reflex --rules THIS_FILE
preset: slapjack                 # Only a jack is slapped, and there are no challenges.
false_slap: pays_flipper         # A false slap pays one card to the flipper.
shuffle_stack_after_slap: true   # The winner shuffles the pile into their stack.
