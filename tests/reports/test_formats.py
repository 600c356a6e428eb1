"""Results as tables and figures, and saving and loading them in Python."""

import csv
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import ers_agents
from ers_agents import load_results, save_results
from ers_env import InputError
from helpers import ROOT

SPECIAL_CHARACTER_NAME = r"[_a&b] 5% $x^2$ #1 {\input{x}} ~ <b>|*c* `d` --e"
STORED_RESULT_PATHS = sorted((ROOT / "tests/stored").glob("results*.json"))
LEVELS_PATH = ROOT / "benchmarks/levels.json"


def make_evaluations():
    first, *others = (
        ers_agents.evaluate(name, opponent, 20)
        for name in ("odds", "pile")
        for opponent in ("reflex", "odds")
    )
    return [first.model_copy(update={"policy": SPECIAL_CHARACTER_NAME}), *others]


def save_and_read(results, path):
    save_results(results, path)
    return path.read_text("utf-8-sig")


def test_result_round_trips_through_json(tmp_path, ers):
    result, path = ers_agents.evaluate("odds", games=20), tmp_path / "odds.json"
    result.save(str(path))
    assert load_results(str(path)) == [result]
    with pytest.raises(InputError, match="exists"):
        result.save(path)
    with pytest.raises(InputError, match="list of results"):
        save_results(result, tmp_path / "other.json")
    path.write_text(result.model_dump_json())
    assert "odds: win rates" in ers("report", path).out


def test_names_are_escaped_in_markdown(tmp_path):
    markdown = save_and_read(make_evaluations(), tmp_path / "a.md")
    html = MarkdownIt("commonmark").enable("table").render(markdown)
    (table,) = ElementTree.fromstring(f"<body>{html}</body>").iter("table")
    header, *rows = ([cell.text for cell in row] for row in table.iter("tr"))
    assert header == ["against", SPECIAL_CHARACTER_NAME, "odds", "pile"]
    assert [[bool(cell) for cell in row] for row in rows] == [[1, 1, 0, 1], [1, 0, 1, 1]]


def test_names_are_escaped_in_latex(tmp_path):
    text = save_and_read(make_evaluations(), tmp_path / "a.tex")
    assert (
        r"{[}\_a\&b{]} 5\% \$x\textasciicircum{}2\$ \#1 \{\textbackslash{}input\{x\}\} "
        r"\textasciitilde{} \textless{}b\textgreater{}\textbar{}{*}c{*} "
    ) in text
    assert text.count(r"\toprule") == 1
    assert re.search(r"^reflex & [\d.]+\\% \$\\pm\$ [\d.]+\\% &  & ", text, re.MULTILINE)


def test_names_are_literal_in_svg(tmp_path):
    svg = save_and_read(make_evaluations(), tmp_path / "a.svg")
    text = "".join(ElementTree.fromstring(svg).itertext())
    assert SPECIAL_CHARACTER_NAME in text


def test_methods_share_one_table_and_tidy_csv_has_only_scores(tmp_path):
    methods = load_results(LEVELS_PATH)
    methods += [method.model_copy(update={"name": f"{method.name} again"}) for method in methods]
    for method_count in (2, 10):
        table = save_and_read(methods[:method_count], tmp_path / f"{method_count}.md")
        assert table.count("Table:") == 1
        assert "steps per run" in table
        assert all(
            f"| {method.name} |" in table and f"{method.score:.1f} ± " in table
            for method in methods[:method_count]
        )
    rows = list(csv.DictReader(save_and_read(methods, tmp_path / "a.tidy.csv").splitlines()))
    assert " ".join(rows[0]) == "suite kind name division track score ci95_low ci95_high"
    assert len(rows) == len(methods) * (len(methods[0].tracks) + 2)
    assert float(rows[1]["score"]) == methods[0].tracks[rows[1]["track"]].score


@pytest.mark.parametrize("suffix", [".tex", ".md", ".tidy.csv", ".pdf"])
def test_every_result_type_saves_in_every_format(suffix, tmp_path):
    results = [
        result for path in (*STORED_RESULT_PATHS, LEVELS_PATH) for result in load_results(path)
    ]
    assert {"tournament", "pods", "exploit", "comparison"} <= {result.kind for result in results}
    save_results(results, path := tmp_path / f"all{suffix}")
    assert b"/FontFile2" in path.read_bytes() if suffix == ".pdf" else b"odds" in path.read_bytes()


def test_sweeps_stay_separate_and_table_includes_caveats(ers, tmp_path):
    for burn in (1, 2):
        ers("eval", "pile", "--sweep=policy.size=4,8", f"--set=burn={burn}", "--set=max_cycles=9",
            "--games=2", f"--save={burn}.json", f"--save={burn}.svg")  # fmt: skip
    ers("report", "1.json", "2.json", "--save=both.md", "--save=both.svg")
    table, figure = ((tmp_path / f"both.{suffix}").read_text() for suffix in ("md", "svg"))
    assert table.count("policy.size=4") == table.count("policy.size=8") == 2
    assert "over 2 games. Up to 100.00% of a match's games were truncated" in table
    assert "reflex (standard, burn=1, max_cycles=9)" in figure
    assert "reflex (standard, max_cycles=9)" in figure
