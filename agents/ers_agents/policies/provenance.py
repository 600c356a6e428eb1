"""Training metadata of a policy."""

from typing import NamedTuple

from ers_env.rules import Rules


class Provenance(NamedTuple):
    """Training metadata of a policy, reported in results. `None` means unknown.

    Attributes:
        steps: The number of training steps.
        reward: The name of the training reward.
        opponents: The names of the training opponents, including those of `start_from` and
            `teacher`.
        start_from: The name of the policy that provided the initial weights.
        unknown_start: Whether `start_from` or `teacher` may have had unlisted opponents.
        rules: All the `Rules` used in training.
        budget: The number of steps planned for the run.
        teacher: The name of the policy that this policy, or `start_from`, learned to imitate.
        learned_to_guess: Whether this policy, or `start_from`, trained with a next-card loss.
    """

    steps: int | None = None
    reward: str | None = None
    opponents: tuple[str, ...] | None = None
    start_from: str | None = None
    unknown_start: bool = False
    rules: tuple[Rules, ...] = ()
    budget: int | None = None
    teacher: str | None = None
    learned_to_guess: bool | None = None

    @property
    def is_unfinished(self) -> bool:
        return self.steps is not None and self.steps < (self.budget or 0)

    @property
    def lists_every_opponent(self) -> bool:
        return self.opponents is not None and not self.unknown_start

    def merge_teacher(self, teacher_provenance: Provenance) -> Provenance:
        """Return a copy that includes the opponents of `teacher_provenance`."""
        return self._replace(
            opponents=tuple(
                dict.fromkeys([*(self.opponents or ()), *(teacher_provenance.opponents or ())])
            ),
            unknown_start=self.unknown_start or not teacher_provenance.lists_every_opponent,
        )

    def merge_start_policy(self, start_provenance: Provenance) -> Provenance:
        """Return a copy that includes the provenance of the initial weights."""
        return self.merge_teacher(start_provenance)._replace(
            rules=tuple(dict.fromkeys(self.rules + start_provenance.rules)),
            teacher=self.teacher or start_provenance.teacher,
            learned_to_guess=self.learned_to_guess or start_provenance.learned_to_guess,
        )

    def untrained_rules(self, rules: Rules) -> tuple[str, ...]:
        """Return how `rules` differ from the nearest training rules, ignoring `max_cycles`."""
        differences = [
            tuple(
                difference
                for difference in rules.list_differences(training_rules)
                if not difference.startswith("max_cycles")
            )
            for training_rules in self.rules
        ]
        return min(differences, key=len, default=())
