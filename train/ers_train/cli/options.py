"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from ers_agents import Workers
    from ers_env import Rules
    from ers_train.cli.output import Outputs
    from ers_train.config.overrides import Changes

POLICY_HELP = "A baseline, zoo name, run directory, SB3 zip or file.py:Name; see `ers list`."
_FORMATS_HELP = "Suffix: .json, .csv, .tidy.csv, .html, .tex, .md, .png, .pdf or .svg."

Policy = Annotated[str, Argument(metavar="POLICY", help=POLICY_HELP)]
Policies = Annotated[list[str], Argument(metavar="POLICY...", help=POLICY_HELP)]
Config = Annotated[
    Path | None, Argument(metavar="[CONFIG]", help="A YAML file, zoo name or run directory.")
]
RulesName = Annotated[str, Option("--rules", metavar="RULES", help="A preset or a YAML file.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting; repeatable.")
]
Seed = Annotated[int, Option("--seed", help="The same seed gives the same games.")]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Run on a dask.distributed cluster.")
]
Cores = Annotated[
    int | None, Option("--cores", min=1, metavar="N", help="Number of local CPU cores. [all]")
]
AsJson = Annotated[bool, Option("--json", help="Print only JSON.")]
SavePaths = Annotated[
    list[Path] | None,
    Option(
        "--save", "--plot", metavar="FILE", help=f"Also write a file; repeatable. {_FORMATS_HELP}"
    ),
]
Trust = Annotated[bool, Option("--trust", help="Execute network code stored in run directories.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output files that exist.")]


def make_workers(cores: Cores = None, scheduler: Scheduler = None) -> "Workers":
    from ers_agents import Workers
    from ers_env.errors import InputError

    if cores and scheduler:
        raise InputError("--cores would be ignored, since --scheduler uses the cluster's workers")
    return Workers(cores, scheduler)


def make_outputs(
    as_json: AsJson = False, save_paths: SavePaths = None, overwrite: Overwrite = False
) -> "Outputs":
    from ers_train.cli.output import Outputs

    return Outputs(as_json, save_paths, overwrite)


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `workers` or `outputs` by the options that build it."""
    signature = inspect.signature(command)
    factories: dict[str, Any] = {"outputs": make_outputs, "workers": make_workers}
    groups = {
        name: inspect.signature(factory).parameters
        for name, factory in factories.items()
        if name in signature.parameters
    }

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        for name, parameters in groups.items():
            arguments[name] = factories[name](*map(arguments.pop, parameters))
        command(**arguments)

    parameters = [value for name, value in signature.parameters.items() if name not in groups]
    parameters += [parameter for group in groups.values() for parameter in group.values()]
    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def read_changes(assignments: list[str] | None, **flags: object) -> "Changes":
    """Return the overrides from `--set` and from each value in `flags` that is not `None`."""
    from ers_train.config.overrides import add_change, parse_assignments

    changes = parse_assignments(assignments or [])
    for key, value in flags.items():
        if value is not None:
            add_change(changes, key, value)
    return changes


def read_rules(name: str, assignments: list[str] | None, min_seats: int = 0) -> "Rules":
    """Return `--rules` with `--set` applied.

    The table grows to `min_seats`, unless `--set` specifies `players` or `spectators`.
    """
    from ers_env import make_rules
    from ers_train.config.overrides import apply_rule_changes, get_rule_path

    rules, changes = make_rules(name), read_changes(assignments)
    changed_paths = map(get_rule_path, changes)
    if min_seats > rules.seats and {("players",), ("spectators",)}.isdisjoint(changed_paths):
        changes[("players",)] = min_seats - rules.spectators
    return apply_rule_changes(name, changes)
