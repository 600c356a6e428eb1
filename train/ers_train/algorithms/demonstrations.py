"""Recorded games for supervised learning. The teacher labels each tick, whichever policy acts."""

from collections.abc import Iterator

import numpy as np

from ers_agents.evaluation.recording.kernel import TickLog
from ers_agents.evaluation.recording.recorder import Games, Recorder
from ers_agents.policies.baselines.policy import Baseline
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.policy import (
    Policy,
    compute_actions,
    get_privileged_features,
    set_privileged_features,
)
from ers_env.batch.forks import Positions
from ers_env.engine.jit.fields import Array
from ers_env.engine.observation.layout import STATE
from ers_env.observation import PrivilegedFeatures


class DemonstrationPolicy(Policy):
    """Acts as `student`, or as `teacher` if there is none. Concatenates their memories."""

    # For the last `views`: positive if the teacher would slap; the magnitude is the importance.
    preferences: Array

    def __init__(self, teacher: Policy, student: Policy | None = None) -> None:
        self.teacher, self.student, self.name = teacher, student, teacher.name
        policies = [teacher, student] if student else [teacher]
        features = np.any([get_privileged_features(policy) for policy in policies], axis=0)
        set_privileged_features(self, PrivilegedFeatures(*features))
        self.uses_forks = teacher.uses_forks
        self.memory_size = sum(policy.memory_size for policy in policies)

    def act(self, views: Array, memory: Array, positions: Positions | None = None) -> Array:
        memory_parts = np.hsplit(memory, [self.teacher.memory_size])
        contiguous_parts = [np.ascontiguousarray(part) for part in memory_parts]
        teacher_memory, student_memory = contiguous_parts
        if isinstance(self.teacher, NetworkPolicy) and not self.teacher.sample:
            self.preferences = self.teacher.logits(views, teacher_memory)
        else:
            teacher_actions = compute_actions(self.teacher, views, teacher_memory, positions)
            self.preferences = _to_preferences(teacher_actions)
        actions = (
            compute_actions(self.student, views, student_memory)
            if self.student
            else self.preferences > 0
        )
        for part, updated_part in zip(memory_parts, contiguous_parts, strict=True):
            part[:] = updated_part  # NumPy skips the copy if both are the same array.
        return actions


def iter_demonstrations(
    recorder: Recorder, teacher: Policy, student: Policy | None, seed: int
) -> Iterator[TickLog]:
    """Record games, with the teacher's preferences in place of the logs' `actions`."""
    # A baseline's actions are its preferences, so without a student it runs in compiled code.
    policy = (
        teacher
        if isinstance(teacher, Baseline) and not student
        else DemonstrationPolicy(teacher, student)
    )
    for log, _ in recorder.iter_rounds(policy, seed):
        preferences = (
            policy.preferences
            if isinstance(policy, DemonstrationPolicy)
            else _to_preferences(log.actions)
        )
        yield log._replace(actions=preferences.astype(np.float32))


def build_demonstrations(recorder: Recorder, logs: list[TickLog]) -> Games:
    """Build the games. A seat committed to a risk slap has no choice, so its preference is 0."""
    games = recorder.build_games(logs)
    games.actions[games.observations[..., STATE.committed] > 0] = 0
    return games


def _to_preferences(actions: Array) -> Array:
    return np.where(actions, 1, -1)
