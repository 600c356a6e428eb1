"""Report labels for rules and training settings, and the validity of reported intervals."""

import csv
import itertools
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import ers_agents
from ers_agents import aggregate, compare, load_results, save_results
from ers_agents.evaluation.benchmark.prediction import LEVELS
from ers_agents.evaluation.benchmark.scores import compute_score
from ers_agents.evaluation.benchmark.suites import MEMORY
from ers_env.render import sprites, table
from ers_train.runs import learning_curve
from ers_train.runs.run_directory import History, Point
from helpers import ROOT, make_config, make_tiny_flags, run_python

(TEMPLATE,) = load_results(ROOT / "tests/stored/results-memory.json")
BLOCK_SCORES = np.random.default_rng(0).normal([40, 50, 60], 1, (20, len(LEVELS), 3)).T


def read_figure_text(path):
    return " ".join(" ".join(ElementTree.parse(path).getroot().itertext()).split())


def make_run(seeds, steps=6000, name="run"):
    """Build a result that uses the policy of `seeds[index]` on level `index`."""
    blocks = {level: BLOCK_SCORES[seeds[index], index][None] for index, level in enumerate(LEVELS)}
    policies = {
        level: TEMPLATE.policies[level].model_copy(
            update={"sha256": f"{level} {seed}", "steps": steps, "learned": True}
        )
        for level, seed in zip(LEVELS, seeds, strict=True)
    }
    mean = compute_score(np.mean(list(blocks.values()), axis=0))
    return TEMPLATE.model_copy(
        update={
            "name": name,
            "policies": policies,
            "tracks": {
                track: compute_score(blocks[level]) for track, (_, level) in MEMORY.scores.items()
            },
            "held_out_tracks": {level: compute_score(scores) for level, scores in blocks.items()},
            "overall": mean,
            "held_out": mean,
        }
    )


def test_method_interval_is_independent_of_seed_labels():
    intervals = []
    for shifts in itertools.product(range(3), repeat=2):
        runs = [make_run([(seed + shift) % 3 for shift in shifts * 2]) for seed in range(3)]
        method = aggregate(runs, "method")
        difference = compare(method, TEMPLATE).overall
        intervals.append([*method.ci95, *method.held_out.ci95, *difference.ci95])
    assert np.ptp(intervals, axis=0).max() < 1e-4
    # Four independent means of 3 runs with an sd of 10, on 8 degrees of freedom.
    assert np.diff(method.ci95) / 2 == pytest.approx(2.306 * 10 / 12**0.5, rel=0.05)


def test_tied_runs_have_nonzero_interval():
    noise = np.random.default_rng(0).normal(0, 2, 20)
    low, high = compute_score(50 + np.array([noise - noise.mean(), noise.mean() - noise])).ci95
    assert high - low > 1


def test_unequal_budgets_are_reported(tmp_path):
    short, long = make_run([0] * 4, 6000, "short"), make_run([1] * 4, 120_000, "long")
    assert "120,000 steps for long and 6,000 steps for short" in str(compare(long, short))
    assert "budgets" not in str(compare(short, make_run([1] * 4, 6100)))
    method = aggregate([short, long], "both")
    assert method.name == "both (unequal budgets)"
    assert "6,000 to 120,000 steps" in str(method)
    save_results([short, long], tmp_path / "levels.svg")
    assert "long, 120,000 steps" in read_figure_text(tmp_path / "levels.svg")
    assert "best with no memory" in read_figure_text(tmp_path / "levels.svg")


def test_entry_with_same_name_as_run_stays_in_table(tmp_path):
    runs, other = [make_run([0] * 4), make_run([1] * 4)], make_run([2] * 4)
    save_results([*runs, aggregate(runs, "method"), other], tmp_path / "table.md")
    assert "|  | method | run |" in (tmp_path / "table.md").read_text()


def test_sweep_series_are_labeled_with_their_rules(ers):
    ers("eval", "odds", "--sweep=burn=0,1", "--games=2", "--save=a.json", "--save=a.svg")
    slapjack = "--rules=slapjack", "--set=players=4", "--games=4", "--save=b.json", "--save=b.svg"
    assert "on slapjack, players=4" in ers("eval", "odds", "--sweep=burn=2,3", *slapjack).out
    assert (
        "reflex, slapjack, players=4, burn=2"
        in ers("report", "a.json", "b.json", "--save=c.svg").out
    )
    assert "odds on standard, with" in read_figure_text("a.svg")
    assert "reflex (standard) reflex (slapjack, players=4)" in read_figure_text("c.svg")


def test_heading_lists_only_user_set_fields(ers):
    lines = ["jokers: 2", "burn: 1", "lead_after_slap: winner", "slap_in: always"]
    Path("custom.yaml").write_text("\n".join([*lines, "last_chance_cards: 3"]))
    for index, (arguments, expected) in enumerate(
        [
            (["--rules=custom.yaml"], "on standard, jokers=2, burn=1, lead_after_slap=winner"),
            (["--rules=house", "--set=burn=2"], "on house, burn=2\n"),
        ]
    ):
        assert expected in ers("eval", "odds", *arguments, "--games=2", f"--save={index}.json").out
        assert expected in ers("report", f"{index}.json").out
    assert str(ers_agents.evaluate("odds", games=2, rules="house")).endswith("on house")


def test_run_with_rule_mix_saves_as_figure(ers, disable_curve_plots):
    ers("train", "--out=run", *make_tiny_flags("steps=1024", "mix=[{players: 3, burn: 1}]"))
    ers("report", "run/results.json", "--save=run.svg")
    assert "players=3, burn=1" in read_figure_text("run.svg")


def test_learning_curve_title_describes_tables(monkeypatch):
    titles, points = [], [Point(steps=1, win_rates={"odds": 0.5})]
    monkeypatch.setattr(learning_curve, "save_chart", lambda chart, _: titles.append(chart.title))
    history = History(seed=0, training=points, validation=points)
    learning_curve.plot_curves([history], make_config("players=4"), None)
    assert all(text in " ".join(titles[0].split()) for text in ("players=4", "mixed tables"))


def test_truncated_name_keeps_prefix_in_image():
    assert table._remove_options("last_attempt:miss=0.3,false=0.04 #1") == "last_attempt* #1"
    first, second = (sprites.render_text(start + "x" * 40, 18, width=94) for start in "ab")
    assert first.get_buffer().raw != second.get_buffer().raw
    first, second = (sprites.render_text(name, 18) for name in "甲乙")
    assert first.get_buffer().raw != second.get_buffer().raw


@pytest.mark.filterwarnings("error:Glyph")
def test_non_latin_name_is_printed_and_rendered(tmp_path):
    result = ers_agents.evaluate("odds", games=2).model_copy(update={"policy": "策略 Ωж"})
    for suffix in ("json", "png"):
        result.save(tmp_path / f"result.{suffix}")
    environment = {"PYTHONIOENCODING": "cp1252"}
    output = run_python(
        "-m", "ers_train", "report", tmp_path / "result.json", env=environment
    ).stdout
    assert r"\u7b56\u7565" in output


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_cell_is_a_formula_under_any_delimiter(delimiter, tmp_path):
    result = ers_agents.evaluate("odds", games=2).model_copy(update={"policy": "x;=1+1;\t@a"})
    result.save(tmp_path / "result.csv")
    text = (tmp_path / "result.csv").read_text("utf-8-sig")
    cells = [cell for row in csv.reader(text.splitlines(), delimiter=delimiter) for cell in row]
    assert '"x;' in text
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]
