"""A description of a policy's behaviour, and a simple rule that approximates it."""

from collections.abc import Sequence
from typing import Literal, Unpack

from ers_agents.environments.opponents import Opponents
from ers_agents.evaluation.analysis import findings
from ers_agents.evaluation.analysis.decisions import Decisions, record_decisions
from ers_agents.evaluation.analysis.factors import FACTORS
from ers_agents.evaluation.analysis.findings import Band, format_percent
from ers_agents.evaluation.analysis.heuristic import HeuristicPolicy, fit_heuristic
from ers_agents.evaluation.matches.evaluation import evaluate
from ers_agents.evaluation.matches.results import Evaluation
from ers_agents.evaluation.result import Result
from ers_agents.policies.loading.registry import PolicyLike, load
from ers_agents.policies.policy import is_belief_state_needed
from ers_agents.reports.charts import Chart, DataPoint
from ers_agents.reports.report import Report
from ers_agents.reports.tables import build_table
from ers_env.rules import RulesLike, make_rules
from ers_env.rules.keywords import RuleKeywords


class Explanation(Result):
    """A description of a policy's behaviour. It prints as text, and can be saved as a figure.

    Attributes:
        policy: The policy's name.
        findings: The sentences, by topic.
        bets_by: A list of bands for each of the keys `"the pile's size"`, `"the true odds"`,
            `"the challenge"` and `"its own stack"`. Each band has a `name` and its numbers of
            `flips`, risk slaps (`bets`) and risk slaps `won`.
        evaluation: The evaluation of the policy.
        rule: The evaluation of the best-fitting rule of up to three conditions, on the same deals.
            The rule itself is this evaluation's `policy`.
    """

    kind: Literal["explanation"] = "explanation"
    policy: str
    findings: dict[str, str]
    bets_by: dict[str, list[Band]]
    evaluation: Evaluation
    rule: Evaluation

    def __str__(self) -> str:
        return "\n".join(f"{topic}: {text}" for topic, text in self.findings.items())

    def build_report(self, group: Sequence[Explanation]) -> Report:
        evaluation = self.evaluation
        setting = f"against {evaluation.opponent} {evaluation.setting_label}"
        records = [{"": topic, "behaviour": text} for topic, text in self.findings.items()]
        table = build_table(
            f"{self.policy} in {evaluation.games:,} games {setting}", records, (), 2
        )
        labels = {factor.name: factor.label for factor in FACTORS}
        points = [
            DataPoint(series, band.name, count / band.flips, None, "bar", labels.get(name, name))
            for name, bands in self.bets_by.items()
            for band in bands
            for series, count in (("risk slaps", band.bets), ("risk slaps won", band.won))
        ]
        title = f"When {self.policy} risk slaps, {setting}"
        return Report(
            [table], [table], [Chart(title, points, "", "fraction of flips", is_rate=True)]
        )


def explain(
    policy: PolicyLike,
    against: Opponents = "reflex",
    games: int = 2000,
    *,
    rules: RulesLike = "standard",
    seed: int = 0,
    **overrides: Unpack[RuleKeywords],
) -> Explanation:
    """Describe a policy's behaviour from its games alone.

    Args:
        policy: A policy or its name.
        against: Its opponents, in any form that `evaluate` takes.
        games: The number of games per win rate. Up to 500 additional games are analysed.
        rules: A preset's name, a YAML file, a mapping of fields, or `Rules`.
        seed: The seed of the deals.

    Returns:
        An `Explanation`.
    """
    player, game_rules = load(policy), make_rules(rules, **overrides)
    evaluation = evaluate(player, against, games, rules=game_rules, seed=seed)
    decisions = record_decisions(player, against, game_rules, games, seed)
    rule = fit_heuristic(decisions.flip_views, decisions.risk_slaps)
    rule_evaluation = evaluate(rule, against, games, rules=game_rules, seed=seed)
    win_rate_text = (
        f"It wins {_format_win_rate(evaluation)}. "
        f"The rule, with perfect reflexes, wins {_format_win_rate(rule_evaluation)}."
    )
    texts_by_topic = {
        "Bets": findings.describe_risk_slaps(decisions),
        "Pay-off": findings.describe_risk_outcomes(decisions)
        if decisions.risk_slaps.any()
        else None,
        "Reflexes": findings.describe_missed_slaps(decisions, game_rules),
        "Burns": findings.describe_false_slaps(
            decisions, game_rules, is_belief_state_needed(player)
        ),
        "A rule": _describe_rule(rule, decisions),
        "Wins": win_rate_text,
    }
    return Explanation(
        policy=player.name,
        findings={topic: text for topic, text in texts_by_topic.items() if text},
        bets_by={factor.name: findings.compute_bands(factor, decisions) for factor in FACTORS},
        evaluation=evaluation,
        rule=rule_evaluation,
        seed=seed,
    )


def _describe_rule(rule: HeuristicPolicy, decisions: Decisions) -> str:
    text = f"Slap every slappable pile, and {rule.name}."
    predicted_slaps = rule.compute_risk_slaps(decisions.flip_views)
    if (predicted_slaps == decisions.risk_slaps).all():
        return f"{text} The rule matches its risk slaps exactly."
    num_common = (predicted_slaps & decisions.risk_slaps).sum()
    recall, precision = num_common / decisions.risk_slaps.sum(), num_common / predicted_slaps.sum()
    return (
        f"{text} The rule makes {format_percent(recall)} of the policy's risk slaps, and the "
        f"policy makes {format_percent(precision)} of the rule's."
    )


def _format_win_rate(result: Evaluation) -> str:
    low, high = result.ci95
    return f"{result.win_rate:.1%} ({low:.1%} to {high:.1%})"
