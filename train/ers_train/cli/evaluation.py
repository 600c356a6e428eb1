"""`ers eval`, `ers explain`, `ers tournament` and `ers report`."""

import functools
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ers_train.cli import options
from ers_train.cli.options import Assignments, RulesName, Seed

if TYPE_CHECKING:
    from ers_agents import Workers
    from ers_train.cli.output import Outputs

_SWEEP_HELP = "Repeat for each value of a field of the rules, policy.OPTION or against.OPTION."


class TournamentFormat(StrEnum):
    ROUND_ROBIN = "round-robin"
    PODS = "pods"


@options.expand_option_groups
def evaluate_policy(
    policy: options.Policy,
    against: Annotated[
        list[str] | None,
        Option(metavar="POLICY", help="Takes every other seat; repeat for more matches. [reflex]"),
    ] = None,
    rules: RulesName = "standard",
    games: Annotated[int, Option(help="Rounded up to complete deals.")] = 10_000,
    seed: Seed = 0,
    assignments: Assignments = None,
    sample: Annotated[bool, Option("--sample", help="Sample POLICY's actions.")] = False,
    sweep: Annotated[list[str] | None, Option(metavar="FIELD=A,B,C", help=_SWEEP_HELP)] = None,
    trust: options.Trust = False,
    *,
    outputs: "Outputs",
    workers: "Workers",
) -> None:
    """Measure a policy's win rate.

    It plays a fixed list of deals, each from every seat.
    """
    from ers_agents.evaluation.matches.evaluation import evaluate_all, schedule_match
    from ers_agents.policies.loading.registry import add_option, load
    from ers_env.errors import InputError, require_extra
    from ers_train.cli import output
    from ers_train.config.overrides import apply_rule_changes
    from ers_train.experiments.sweep import Sweep

    changes, opponents = options.read_changes(assignments), against or ["reflex"]
    name = add_option(policy, "sample=true") if sample else policy
    load_cached = functools.cache(lambda policy_name: load(policy_name, trust))
    with output.show_progress("playing", workers) as workers:
        if sweep:
            require_extra("plot", "matplotlib")
            if len(sweep) > 1:
                raise InputError(
                    f"--sweep takes one field, got {len(sweep)}: {' and '.join(sweep)}"
                )
            parsed_sweep = Sweep.parse_argument(sweep[0], changes)
            results = parsed_sweep.evaluate_values(
                name, opponents, load_cached, rules, changes, games, seed, workers
            )
        else:
            table_rules = apply_rule_changes(rules, changes)
            schedules = [
                schedule_match(load_cached(name), load_cached(opponent), table_rules, games, seed)
                for opponent in opponents
            ]
            results = evaluate_all(schedules, workers)
    outputs.write_results(results)
    if sweep:
        outputs.save_default_figure(results, "sweep")


@options.expand_option_groups
def explain_policy(
    policy: options.Policy,
    against: Annotated[str, Option(metavar="POLICY", help="Takes every other seat.")] = "reflex",
    rules: RulesName = "standard",
    games: Annotated[int, Option(help="Per win rate. Up to 500 more are analysed.")] = 2000,
    seed: Seed = 0,
    assignments: Assignments = None,
    trust: options.Trust = False,
    *,
    outputs: "Outputs",
) -> None:
    """Describe a policy in text and a figure."""
    import ers_agents
    from ers_env.errors import require_extra
    from ers_train.cli import output

    require_extra("plot", "matplotlib")
    table_rules = options.read_rules(rules, assignments)
    with output.send_prints_to_stderr():
        player, opponent = ers_agents.load(policy, trust), ers_agents.load(against, trust)
        result = ers_agents.explain(player, opponent, games, rules=table_rules, seed=seed)
    outputs.write_results([result])
    outputs.save_default_figure([result], "explain")


@options.expand_option_groups
def run_tournament(
    policies: options.Policies,
    tournament_format: Annotated[
        TournamentFormat, Option("--format")
    ] = TournamentFormat.ROUND_ROBIN,
    rules: RulesName = "standard",
    games: Annotated[int, Option(help="Games per pair; with pods, knock-outs.")] = 2000,
    seed: Seed = 0,
    assignments: Assignments = None,
    trust: options.Trust = False,
    *,
    outputs: "Outputs",
    workers: "Workers",
) -> None:
    """Rate policies against each other.

    The names `baselines` and `zoo` expand to all policies in that group.
    """
    import ers_agents
    from ers_agents.policies.loading.registry import expand_groups, load
    from ers_train.cli import output

    table_rules = options.read_rules(rules, assignments)
    play_tournament = (
        ers_agents.pods if tournament_format is TournamentFormat.PODS else ers_agents.tournament
    )
    with output.show_progress("playing", workers) as workers:
        entrants = [load(name, trust) for name in expand_groups(policies)]
        result = play_tournament(entrants, games, rules=table_rules, seed=seed, workers=workers)
    outputs.write_results([result])


@options.expand_option_groups
def report_results(
    files: Annotated[list[Path], Argument(metavar="FILE.json...", help="Saved results.")],
    *,
    outputs: "Outputs",
) -> None:
    """Show saved results again, or convert them."""
    from ers_agents import load_results

    outputs.write_results([result for file in files for result in load_results(file)])
