"""Prints the base package's dependencies, each pinned to the lowest version that it declares."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
print(*(requirement.split(",")[0].replace(">=", "==") for requirement in project["dependencies"]))
