"""`ers explain` describes policies correctly from their actions alone."""

import re

import numpy as np
import pytest

import ers_agents
from ers_agents import Policy, explain, load_results


class OpaquePolicy(Policy):
    def __init__(self, name):
        self.inner = ers_agents.load(name)

    def act(self, views, memory):
        return self.inner(views)


class FunctionPolicy(Policy):
    """Takes its flip-tick and show-tick actions from two functions of the views."""

    def __init__(self, risk_slaps, slaps=lambda views: views["slappable"], uses_beliefs=False):
        self.risk_slaps, self.slaps, self.uses_beliefs = risk_slaps, slaps, uses_beliefs

    def act(self, views, memory):
        return np.where(views["show_tick"], self.slaps(views), self.risk_slaps(views))


def get_findings(policy, **rules):
    return explain(policy, games=60, **{"max_cycles": 600} | rules).findings


def skip_slaps(views):
    return np.zeros(len(views), bool)


def test_explain_recovers_last_attempt_rule():
    result = explain(OpaquePolicy("last_attempt"), games=60, max_cycles=600)
    assert result.rule.policy == "risk slap when your own challenge is on its last attempt"
    assert result.rule.wins == result.evaluation.wins
    text = result.findings["Bets"]
    assert "100% on the last attempt of its own challenge" in text
    assert "not at all on the pile size, the slap probability or its stack size" in text
    assert "never slaps when" in result.findings["Burns"]
    *others, last = result.bets_by["the challenge"]
    assert (last.bets, [band.bets for band in others]) == (last.flips, [0, 0, 0])
    slaps = result.evaluation.slaps
    assert last.won / last.bets == pytest.approx(slaps.risk_won / slaps.risk_tried, abs=0.05)


@pytest.mark.parametrize("rules", ["standard", "memory_52"])
def test_explain_recovers_pile_size_threshold(rules):
    findings = get_findings(OpaquePolicy("pile:size=8"), rules=rules)
    assert "By the pile size: 0% with 0 to 7 cards; 100% with 8 or more cards." in findings["Bets"]
    assert "not at all on the slap probability, the challenge or its stack size" in findings["Bets"]
    rule = "risk slap when the pile has 8 or more cards"
    assert f"{rule}. The rule matches its risk slaps exactly." in findings["A rule"]
    assert 10 < int(findings["Pay-off"].partition("%")[0]) < 30


def test_explain_estimates_miss_and_false_slap_rates():
    findings = get_findings(OpaquePolicy("sloppy"))
    assert findings["Bets"] == "It never risk slaps."
    assert 12 <= int(re.search(r"It misses (\d+)%", findings["Reflexes"])[1]) <= 18
    assert 1.5 <= float(re.search(r"slaps ([\d.]+)%", findings["Burns"])[1]) <= 2.5
    assert "does not look deliberate" in findings["Burns"]


def test_explain_reports_missed_pattern():
    policy = FunctionPolicy(
        skip_slaps,
        lambda views: views["slappable"] & (views["ranks"][:, 0] != views["ranks"][:, 2]),
    )
    assert re.search(r"misses: sandwich 100%, .*double 0%", get_findings(policy)["Reflexes"])


def test_explain_detects_deliberate_burn():
    policy = FunctionPolicy(
        skip_slaps,
        lambda views: views["slappable"] | (views["challenger"] == 0) & (views["attempts"] == 1),
    )
    assert re.search("100% on the last attempt .* looks deliberate", get_findings(policy)["Burns"])


@pytest.mark.parametrize(
    ("risk_slaps", "rule"),
    [
        (
            lambda views: (views["challenger"] == 0) & (views["cards"][:, 0] >= 20),
            "your own challenge stands and you hold 20 or more cards",
        ),
        (
            lambda views: (
                (views["slap_odds"] >= 0.5)
                | (views["flipped"] + views["burned"] >= 4) & (views["flipper"] == 0)
            ),
            "the slap probability is at least 1 in 2, or when you flip next "
            "and the pile has 4 or more cards",
        ),
    ],
)
def test_explain_recovers_rule_with_multiple_conditions(risk_slaps, rule):
    findings = get_findings(FunctionPolicy(risk_slaps, uses_beliefs=True))
    assert f"risk slap when {rule}. The rule matches" in findings["A rule"]


def test_explain_command_writes_figure_and_result(ers, tmp_path):
    output = ers("explain", "odds", "--games", 10, "--rules", "reflex", "--save", "odds.json")
    assert "These rules allow no risk slaps." in output.out
    assert (tmp_path / "runs/explain-1/explain.png").read_bytes().startswith(b"\x89PNG")
    (result,) = load_results("odds.json")
    assert result == explain("odds", games=10, rules="reflex")
