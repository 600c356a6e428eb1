"""`ers list` and `ers config`."""

from typing import Annotated

from typer import Option

from ers_train.cli import options


def list_names() -> None:
    """List the presets, patterns, baselines and zoo."""
    from ers_agents.evaluation.catalogue import build_catalogue
    from ers_agents.reports.terminal import print_tables

    print_tables(build_catalogue())


def print_config(
    config_file: options.Config = None,
    assignments: options.Assignments = None,
    rules: Annotated[
        str | None, Option(metavar="RULES", help="Print a preset or rules file instead.")
    ] = None,
) -> None:
    """Print a config with every default filled in."""
    from ers_env.errors import InputError
    from ers_env.utils.settings import to_yaml
    from ers_train.config.loading import load_config

    if rules and config_file:
        raise InputError("specify a training config or --rules, not both")
    if rules:
        settings = options.read_rules(rules, assignments).to_settings()
    else:
        settings = load_config(config_file, options.read_changes(assignments)).to_settings()
    print(to_yaml(settings), end="")
