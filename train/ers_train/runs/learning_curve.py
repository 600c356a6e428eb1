"""The plot of a run's win rates, or its loss, against its steps."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from ers_agents.reports.charts import Chart, DataPoint, Mark
from ers_agents.reports.report import group_by
from ers_agents.reports.saving import save_chart
from ers_env.rules.labels import describe_rules, find_preset
from ers_train.config.train_config import TrainConfig
from ers_train.runs.run_directory import History, Point

_MAX_NAMED_RULES = 3


def plot_curves(histories: Sequence[History], config: TrainConfig, path: Path) -> None:
    """Plot win rates over a run. For several runs, plot the mean and a min-max band."""
    training_points = [point for history in histories for point in history.training]
    rules_label = _describe_rules(config)
    if training_points and all(
        point.next_card_loss and not point.win_rates for point in training_points
    ):
        # A supervised run has no training win rates, so plot its loss.
        points = [
            DataPoint(str(history.seed), point.steps, point.next_card_loss or 0, mark="band")
            for history in histories
            for point in history.training
        ]
        title = f"The training loss on the next card, on {rules_label}"
        save_chart(Chart(title, points, "steps", "nats", "seed"), path)
        return
    validation_points = [point for history in histories for point in history.validation]
    points = _aggregate_win_rates(training_points, "band") + _aggregate_win_rates(
        validation_points, "point"
    )
    runs_label = f", mean and range of {len(histories)} runs" * (len(histories) > 1)
    title = f"Win rates on {rules_label}{runs_label}. {_describe_marks(config)}"
    save_chart(Chart(title, points, "steps", "win rate", "against", is_rate=True), path)


def _aggregate_win_rates(points: Sequence[Point], mark: Mark) -> list[DataPoint]:
    rates = sorted(
        (point.steps, name, rate) for point in points for name, rate in point.win_rates.items()
    )
    averages = []
    for (steps, name), rows in group_by(rates, lambda row: row[:2]).items():
        values = [rate for *_, rate in rows]
        bounds = (min(values), max(values)) if mark == "band" else None
        averages.append(DataPoint(name, steps, fmean(values), bounds, mark))
    return averages


def _describe_rules(config: TrainConfig) -> str:
    labels = list(
        dict.fromkeys(describe_rules(rules, find_preset(rules)) for rules in config.table_rules)
    )
    return "; ".join(labels) if len(labels) <= _MAX_NAMED_RULES else f"{len(labels)} sets of rules"


def _describe_marks(config: TrainConfig) -> str:
    """Return the caption. Above two seats, training and validation seat opponents differently."""
    if max(rules.seats for rules in config.table_rules) == 2:
        return "Lines: training games, with exploration. Dots: greedy validation"
    lines_caption = (
        "Lines: training games, with exploration, at mixed tables that include that opponent. "
    )
    return (
        lines_caption * (not config.is_self_play)
        + "Dots: greedy validation, with one opponent in every other seat"
    )
