"""Slap statistics of the human player."""

import statistics
from dataclasses import dataclass, field

from ers_env.render.scene import Scene
from ers_env.render.text import format_count

HUMAN_SEAT = 0


@dataclass
class Scorecard:
    reflex_ms: list[float] = field(default_factory=list)  # Latencies of correct reflex slaps.
    false_reflex_count: int = 0
    risk_slap_count: int = 0
    correct_risk_slap_count: int = 0
    burned_count: int = 0

    def record_scene(self, scene: Scene) -> None:
        is_correct = scene.take is not None and scene.take.how == "slap"
        for hand in (hand for hand in scene.hands if hand.seat == HUMAN_SEAT):
            self.burned_count += hand.burned
            if hand.kind == "risk":
                self.risk_slap_count += 1
                self.correct_risk_slap_count += is_correct
            elif is_correct:
                self.reflex_ms.append(hand.ms)
            else:
                self.false_reflex_count += 1

    def format_summary(self) -> list[str]:
        latencies_ms = self.reflex_ms
        reflex_count = len(latencies_ms) + self.false_reflex_count
        accuracy = f"{len(latencies_ms) / reflex_count:.0%}" if reflex_count else "none"
        lines = [
            f"Accuracy: {accuracy} of {format_count(reflex_count, 'reflex slap')} were correct, "
            f"and {self.correct_risk_slap_count} of "
            f"{format_count(self.risk_slap_count, 'risk slap')}.",
            f"Burned: {format_count(self.burned_count, 'card')}.",
        ]
        if not latencies_ms:
            return [*lines, "No reflex slap was correct, so there is no latency to report."]
        mean_ms = max(1, statistics.fmean(latencies_ms))
        standard_deviation = statistics.stdev(latencies_ms) if len(latencies_ms) > 1 else 0
        return [
            f"Mean slap time: {mean_ms:.0f} ms.",
            *lines,
            "To train an agent at your speed, paste this into a config:",
            f"reflex_ms: {{mean: {mean_ms:.0f}, sd: {standard_deviation:.0f}}}",
        ]
