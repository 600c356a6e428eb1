"""Tests that a custom policy file imports its own sibling modules, and no other file's."""

import pickle
import shutil
import sys

import pytest

import ers_agents
from ers_agents import Workers, evaluate

IMPORT_STYLES = {
    "at the top": ("model.py", "import model\ndef mine(views): return model.act(views)"),
    "when called": ("model.py", "def mine(views):\n import model\n return model.act(views)"),
    "from a directory": ("nets/model.py", "from nets.model import act\ndef mine(v): return act(v)"),
    "by name": (
        "model.py",
        "import importlib\ndef mine(views): return importlib.import_module('model').act(views)",
    ),
    "from an added path": (
        "src/model.py",
        "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/src')\n"
        "from model import act as mine",
    ),
}
BEHAVIOURS = {"a": ("views['slappable']", "reflex"), "b": ("views['noise'] < 0", "never")}


def write_policy(directory, import_style):
    sibling, source = IMPORT_STYLES[import_style]
    (directory / sibling).parent.mkdir(parents=True)
    (directory / sibling).write_text(f"def act(views): return {BEHAVIOURS[directory.name][0]}")
    (directory / "policy.py").write_text(source)
    return f"{directory}/policy.py:mine"


def count_wins(policy, **options):
    return evaluate(policy, "sloppy", **{"games": 40} | options).wins


@pytest.mark.slow
@pytest.mark.parametrize("import_style", IMPORT_STYLES)
def test_sibling_modules_with_same_name_are_isolated(import_style, tmp_path):
    path = sys.path.copy()
    policies = [ers_agents.load(write_policy(tmp_path / name, import_style)) for name in BEHAVIOURS]
    expected = [count_wins(baseline) for _, baseline in BEHAVIOURS.values()]
    assert list(map(count_wins, policies)) == expected
    assert evaluate(*policies, games=20).wins == evaluate("reflex", "never", 20).wins
    pickled = pickle.dumps(policies)
    for name in BEHAVIOURS:
        shutil.rmtree(tmp_path / name)  # As on another machine.
    assert list(map(count_wins, pickle.loads(pickled))) == expected
    assert (sys.path, {"model", "nets"} & set(sys.modules)) == (path, set())


def test_caller_module_with_same_name_is_unused_and_preserved(tmp_path, monkeypatch):
    write_policy(tmp_path / "a", "at the top")
    monkeypatch.syspath_prepend(tmp_path / "a")
    monkeypatch.setitem(sys.modules, "model", __import__("model"))
    caller_module, policy = sys.modules["model"], write_policy(tmp_path / "b", "when called")
    options = {"games": 5002, "max_cycles": 200, "workers": Workers(2)}
    assert count_wins(policy) == count_wins("never")
    assert evaluate(policy, **options).slaps == evaluate("never", **options).slaps
    assert sys.modules.pop("model") is caller_module
