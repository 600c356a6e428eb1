"""Best responses to a frozen policy: lower bounds on its exploitability."""

from pathlib import Path
from typing import Any

from ers_agents import Workers, load
from ers_agents.evaluation.exploit import Exploit
from ers_agents.evaluation.matches.evaluation import evaluate_all, schedule_match
from ers_agents.policies.baselines.strategies import BASELINES
from ers_agents.policies.loading.registry import is_trusted, remove_trust_option
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.planner.policy import PLANNER, Planner, PlannerOptions
from ers_agents.policies.policy import Policy, get_privileged_features
from ers_agents.policies.traits import get_traits
from ers_env.engine.rng import VALIDATION
from ers_env.errors import InputError
from ers_env.rules import RulesLike
from ers_train.config.loading import load_config
from ers_train.config.overrides import Changes
from ers_train.config.train_config import TrainConfig
from ers_train.experiments.seeds import Runs, create_run_directories, reopen_runs
from ers_train.runs.run_directory import list_seed_directories
from ers_train.runs.run_lock import find_started_run
from ers_train.training.plan import Plan, make_plan
from ers_train.training.warm_start import get_network_settings

_NUM_SAME_INFORMATION_RUNS = 3  # Responses trained with the target's information.
_MASTER, _GRANDMASTER = "zoo/master", "zoo/grandmaster"
_VALIDATION_GAMES_DIVISOR = 4  # Validation covers many responses, so each plays fewer games.
_PLANNER_GAMES_DIVISOR = 5  # A planner is slow, so it plays this many times fewer games.
_SHAPE_KEYS = (
    "algorithm",
    "dqn",
    "network",
    "observation",
    "start_from",
    "pretraining",
    "supervised",
    "teacher",
)
_BUDGET: dict[str, Any] = {"steps": 20_000_000, "validation_games": 1000}
# Fine-tuning needs a lower learning rate, a warm-up for the new value network, and no
# auxiliary loss on which piles are slappable.
_FINE_TUNING: dict[str, Any] = {
    "learning_rate": [1e-3, 0],
    "ppo": {"value_warmup": 0.15, "seeing": 0, "entropy": [0.01, 0.002]},
}


def open_responses(
    target: str, out: Path | None, rules: RulesLike, seed: int, changes: Changes,
    resume: bool, trust: bool,
) -> Runs:  # fmt: skip
    """Create or resume the response runs. Resumed runs use their stored copy of `target`."""
    target_name, trust = remove_trust_option(target), trust or is_trusted(target)
    if not (path := find_started_run(out, "exploit") if resume else None):
        plans = _make_plans(target_name, load(target_name, trust), rules, seed, changes, trust)
        return create_run_directories(plans, out, "exploit", nested=True)
    first_directory, *other_directories = list_seed_directories(path)
    opponents = list(map(remove_trust_option, first_directory.read_config().opponents))
    if len(other_directories) + 1 < _NUM_SAME_INFORMATION_RUNS or opponents != [target_name]:
        raise InputError(f"{path} does not contain best responses to {target_name}")
    requested_config = load_config(
        first_directory.path, {("rules",): rules, ("seed",): seed} | changes
    )
    return reopen_runs(path, requested_config, trust)


def evaluate_responses(runs: Runs, games: int, workers: Workers) -> Exploit:
    """Select responses on validation deals, and evaluate them on separate test deals."""
    config, (target,) = runs.plans[0].config, runs.plans[0].opponents.values()
    rules, seed = config.rules, config.seed
    responses = [
        *(directory.load_policy() for directory in runs.directories),
        *map(load, [_GRANDMASTER, _MASTER, *BASELINES]),
    ]
    responses += _make_planners(target)

    def count_games(response: Policy, divisor: int = 1) -> int:
        return -(-games // (divisor * (_PLANNER_GAMES_DIVISOR if response.uses_forks else 1)))

    validation_game_counts = [
        count_games(response, _VALIDATION_GAMES_DIVISOR) for response in responses
    ]
    validation_schedules = [
        schedule_match(response, target, rules, game_count, seed, VALIDATION)
        for response, game_count in zip(responses, validation_game_counts, strict=True)
    ]
    validation_results = zip(responses, evaluate_all(validation_schedules, workers), strict=True)
    win_rates = {response: result.win_rate for response, result in validation_results}
    ranked_responses = sorted(responses, key=lambda response: -win_rates[response])
    target_traits = get_traits(target)
    selected_responses = (
        ranked_responses[0],
        next(
            response
            for response in ranked_responses
            if get_traits(response).has_no_more_information_than(target_traits)
        ),
    )
    best, *same_information_results = evaluate_all(
        [
            schedule_match(response, target, rules, count_games(response), seed)
            for response in dict.fromkeys(selected_responses)
        ],
        workers,
    )
    return Exploit(
        target=target.name,
        steps=config.steps,
        validation={response.name: win_rates[response] for response in ranked_responses},
        best=best,
        # The best response with no more information than the target.
        best_alike=same_information_results[0] if same_information_results else best,
        configs=[plan.config.to_settings() for plan in runs.plans],
        seed=seed,
    )


def _make_planners(target: Policy) -> list[Policy]:
    """Return a planner that models `target`, or none if `target` cannot run in rollouts."""
    if not get_traits(target).is_compiled:
        return []
    options = PlannerOptions(against=target.name)
    planner = Planner(options, load(options.policy), target)
    planner.name = f"{PLANNER}:against={target.name}"
    return [planner]


def _make_plans(
    target_name: str, target: Policy, rules: RulesLike, seed: int, changes: Changes, trust: bool
) -> list[Plan]:
    if ("rules",) in changes and rules != "standard":
        raise InputError("--set rules would override --rules: specify only one")
    settings = _BUDGET | {"rules": rules, "seed": seed, "opponents": [target_name]}
    configs = [
        *_make_same_information_configs(settings, target_name, target, changes),
        *_make_belief_configs(settings, changes),
    ]
    first_config = configs[0]
    if (
        list(first_config.opponents) != [target_name]
        or first_config.league
        or first_config.mix
        or first_config.learner_seats != [0]
    ):
        raise InputError(
            "a best response trains against its target alone: "
            "omit opponents, league, mix and learners"
        )
    plans = [make_plan(config, {target_name: target}, trust) for config in configs]
    return [plan.replace_seed(plan.config.seed + offset) for offset, plan in enumerate(plans)]


def _make_same_information_configs(
    settings: dict[str, Any], target_name: str, target: Policy, changes: Changes
) -> list[TrainConfig]:
    """Return configs with `target`'s observation. The first starts from its weights, if any."""
    observation: dict[str, Any] = get_privileged_features(target)._asdict()
    if target.spec:  # Comparisons add no information, and speed up learning.
        observation = target.spec.options() | {"comparisons": True}
    first_settings = settings = settings | {"observation": observation}
    if isinstance(target, NetworkPolicy):
        if target.architecture.kind == "lstm":
            settings |= {
                "algorithm": "recurrent_ppo",
                "network": get_network_settings(target)["network"],
            }
        first_settings = settings | _FINE_TUNING | {"start_from": target_name, "observation": {}}
    return [
        load_config(source, changes)
        for source in [first_settings, *[settings] * (_NUM_SAME_INFORMATION_RUNS - 1)]
    ]


def _make_belief_configs(settings: dict[str, Any], changes: Changes) -> list[TrainConfig]:
    """Return two configs with belief features: one fine-tunes `zoo/master`, one starts untrained.

    `changes` under `_SHAPE_KEYS` are ignored, so `--set` does not alter their networks.
    """
    changes = {path: value for path, value in changes.items() if path[0] not in _SHAPE_KEYS}
    from_scratch = {
        "observation": {"depth": 1, "hints": True, "beliefs": True},
        "network": {"hidden": [96, 48]},
    }
    variants = _FINE_TUNING | {"start_from": _MASTER, "gamma": 0.99}, from_scratch | {"gamma": 0.96}
    return [load_config(settings | variant, changes) for variant in variants]
