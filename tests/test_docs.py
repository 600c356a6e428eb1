"""The docs' examples run, and their tables match the code."""

import itertools
import re
import shlex
import subprocess
import tomllib

import pygame
import pytest

import ers_agents
import ers_env
import ers_train
import reference
from ers_agents.evaluation.benchmark import suite
from ers_agents.policies.baselines.strategies import BASELINES
from ers_env.engine.records import VIEW
from ers_env.observation import ObservationOptions
from ers_env.render.window import Window
from ers_env.rules import PATTERNS, RULE_KEYS, RuleKeywords
from ers_train.api import train
from ers_train.config.train_config import TrainConfig
from helpers import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CONTRIBUTING = ROOT / "docs/contributing.md"
OUTPUT = "Output"  # The title of a block that shows what the one before it prints.
FULL_BLOCK_COUNT = suite.NUM_BLOCKS
SHORT_RUN = {
    "steps": 2048,
    "tables": 32,
    "batch_size": 512,
    "validation_games": 2,
    "ppo.n_steps": 32,
}


def parse_code_blocks(page):
    """Return each code block's language, file title and text."""
    return re.findall(r'```(\w+)(?: title="(.*?)")?\n(.*?)```', page.read_text(), re.DOTALL)


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def read_first_column(page, heading):
    section = (ROOT / "docs" / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (.*?) \|", section, re.MULTILINE)
    return [name for cell in cells for name in re.findall(r"`(\w+)", cell)]


def run_command(line, ers, is_shortened):
    """Run a shell example, with a reduced budget, and return its stdout."""
    program, *arguments = shlex.split(line, comments=True)
    if program == "make":
        subprocess.run([program, "--dry-run", *arguments], cwd=ROOT, check=True)
        return ""
    assert program == "ers"
    if arguments[0] == "benchmark" and "--games" in arguments:  # The suite is a small one here.
        arguments[arguments.index("--games") + 1] = "1"
    if arguments[0] in ("train", "exploit") or "--train" in arguments:
        arguments = [re.sub(r"^steps=.*", "checkpoints=1", argument) for argument in arguments]
        arguments = shlex.split(shlex.join(arguments).replace("--seeds 3", "--seeds 2"))
        if "--suite" in arguments and "checkpoints=1" not in arguments:
            arguments += ["--seeds=2", "--set=checkpoints=1"]
        is_ppo = not re.search("dqn|configs/memory", line)
        overrides = {key: n for key, n in SHORT_RUN.items() if is_ppo or "ppo" not in key}
        arguments += [f"--set={key}={value}" for key, value in overrides.items()]
    if (
        is_shortened
        and arguments[0] in ("train", "exploit", "eval", "explain")
        and "--games" not in arguments
    ):
        arguments += ["--games", 8]
    return ers(*arguments).out


def train_short_run(*arguments, **settings):
    return train(*arguments, **settings | {"steps": 2048, "tables": 32, "games": 8})


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(parse_code_blocks, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, ers, small_suite, serial_training, tmp_path, monkeypatch, capsys):
    """Run a page's examples in order, with reduced budgets. Any window receives Escape."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(Window, "wait_for_key", lambda *_: pygame.K_ESCAPE)
    monkeypatch.setattr(ers_train, "train", train_short_run, raising=False)
    if "levels.json" in page.read_text():  # To compare with stored results, it needs their blocks.
        monkeypatch.setattr(suite, "NUM_BLOCKS", FULL_BLOCK_COUNT)
        monkeypatch.setattr(suite, "GAMES_PER_BLOCK", 2)
    for directory in ("benchmarks", "configs", "examples"):
        (tmp_path / directory).symlink_to(ROOT / directory)
    namespace, stdout = {}, ""
    for (language, file, text), (_, next_title, _) in itertools.pairwise(
        [*parse_code_blocks(page), [""] * 3]
    ):
        if file == OUTPUT:
            assert " ".join(text.split()) in " ".join(stdout.split())
        elif file and language != "diff":
            (tmp_path / file).write_text(text)
        elif language == "python":
            capsys.readouterr()
            exec(text, namespace)
            stdout = capsys.readouterr().out
        elif language == "sh":
            stdout = "".join(run_command(x, ers, next_title != OUTPUT) for x in text.splitlines())


@pytest.mark.slow
def test_contributing_diffs_apply_and_work(install):
    for language, file, text in parse_code_blocks(CONTRIBUTING):
        if language == "diff":
            path, lines = install / file.removeprefix("agents/"), text.splitlines()
            before = "".join(f"{line[1:]}\n" for line in lines if not line.startswith("+"))
            assert path.read_text().count(before) == 1, text
            path.write_text(path.read_text().replace(before, "".join(f"{x[1:]}\n" for x in lines)))
    checks = [
        text
        for language, file, text in parse_code_blocks(CONTRIBUTING)
        if file and language == "python"
    ]
    run_python("-c", "\n".join(checks), cwd=install)


def test_reference_is_complete_and_current():
    assert reference.build_page() == reference.PAGE.read_text(), "run make reference"
    listed = {name for section in reference.SECTIONS.values() for name in section}
    for package in (ers_env, ers_agents, ers_train):
        public = {f"{package.__name__}.{name}" for name in package.__all__ if not name.isupper()}
        assert public <= listed
    assert set(RuleKeywords.__annotations__) == set(RULE_KEYS)


def test_changelog_and_citations_have_current_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0] == version
    assert f"version: {version}\n" in (ROOT / "CITATION.cff").read_text()
    assert f"version = {{{version}}}" in (ROOT / "README.md").read_text()


def test_help_truncates_no_description(ers):
    assert "..." not in ers("--help").out.partition("Commands:")[-1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_generated_sections_are_filled(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = target or page.name
        assert (page.parent / target).is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
    assert not re.search(r"-->\s*<!--", page.read_text())


def test_observation_table_matches_spec():
    text = (ROOT / "docs/environment.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (\d+) \| (\d+) \|", text, re.MULTILINE)
    listed = {name: slice(int(start), int(start) + int(size)) for name, start, size in rows}
    assert listed == ers_env.parallel_env().observation_spec.slices


@pytest.mark.parametrize(
    ("page", "heading", "names"),
    [
        ("house-rules.md", "Presets", ers_env.PRESETS),
        ("house-rules.md", "Fields", ers_env.Rules.model_fields),
        ("house-rules.md", "Patterns", PATTERNS),
        ("policies.md", "Baselines", BASELINES),
        ("policies.md", "The fields of a view", VIEW.names),
    ],
)
def test_tables_of_names_are_complete(page, heading, names):
    listed = read_first_column(page, heading)
    unmatched = set(listed) ^ set(names)
    assert sorted(listed) == sorted(names), (
        f"add or remove {unmatched} under {heading} in docs/{page}"
    )


def test_every_observation_option_is_described():
    text = (ROOT / "docs/environment.md").read_text()
    missing = [name for name in ObservationOptions.model_fields if f"`{name}`" not in text]
    assert not missing, "add these options to docs/environment.md"


def test_every_training_setting_is_described():
    assert set(TrainConfig.model_fields) <= set(read_first_column("training.md", "Configs"))
