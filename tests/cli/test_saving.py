"""Commands overwrite a file only with --overwrite, and preserve results when a save fails."""

import errno
import re
from pathlib import Path

import pytest

from ers_agents.evaluation.loading import load_results
from ers_train.cli import output

COMMANDS = [
    ["eval", "odds", "--games", 20, "--save", "old.json"],
    ["eval", "odds", "--games", 20, "--sweep", "burn=1,2", "--plot", "old.png"],
    ["tournament", "odds", "--games", 20, "--save", "old.csv"],
    ["watch", "odds", "always", "--save", "old.jsonl"],
    ["watch", "odds", "always", "--ticks", 2, "--gif", "old.gif"],
]
SLOW_COMMANDS = [
    [name, "odds", "--save", "old.html"] for name in ("benchmark", "exploit", "report")
]


@pytest.mark.parametrize(
    "command", COMMANDS + SLOW_COMMANDS, ids=lambda command: f"{command[0]} {command[-1]}"
)
def test_existing_file_is_replaced_only_with_overwrite(command, ers, run_invalid, tmp_path):
    (file := tmp_path / command[-1]).write_text("precious")
    assert "exists: choose another name, or add --overwrite" in run_invalid(*command)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "precious")
    if command in COMMANDS:
        ers(*command, "--overwrite")
        assert file.stat().st_size > 100


@pytest.mark.parametrize("cause", ["File exists", "No space"])
def test_failed_save_writes_backup_of_results(cause, ers, monkeypatch, tmp_path):
    def write_with_failure(path, *arguments):
        if path.name == "out.csv" and cause == "File exists":
            path.write_text("another command's")
        elif path.name == "out.csv":
            raise OSError(errno.ENOSPC, cause)
        original_write(path, *arguments)

    original_write = output.write_atomically
    monkeypatch.setattr(output, "write_atomically", write_with_failure)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = ers("eval", "odds", "--games", 20, "--save", "out.csv", "--save", "out.json", code=2)
    assert "odds: win rates" in result.out
    assert f"could not save out.csv: {cause}" in result.err
    backup_path = Path(re.search(r"saved to (\S+);", result.err)[1])
    assert load_results(backup_path) == load_results(tmp_path / "out.json")
    assert cause == "No space" or (tmp_path / "out.csv").read_text() == "another command's"
