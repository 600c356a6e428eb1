"""Search PPO's hyperparameters with Optuna, and prune underperforming trials."""

import argparse

import optuna
from stable_baselines3.common.callbacks import BaseCallback

import ers_train


class PruningCallback(BaseCallback):
    """Reports each checkpoint's mean win rate to Optuna, and stops the run if it is pruned."""

    def __init__(self, trial):
        super().__init__()
        self.trial, self.reported_steps = trial, None

    def _on_step(self):
        metrics = self.logger.name_to_value
        if (steps := metrics.get("validation/steps")) == self.reported_steps:
            return True
        self.reported_steps = steps
        self.trial.report(metrics["validation/mean"], steps)
        return not self.trial.should_prune()


def run_trial(trial, options):
    run = ers_train.train(
        out=f"{options.out}/trial-{trial.number}",
        callback=PruningCallback(trial),
        steps=options.steps,
        games=options.games,
        learning_rate=[trial.suggest_float("learning_rate", 1e-4, 2e-2, log=True), 0],
        gamma=trial.suggest_float("gamma", 0.8, 0.99),
        network={"hidden": [trial.suggest_categorical("width", [32, 64, 128])]},
    )
    if not run.finished:
        raise optuna.TrialPruned
    return sum(result.win_rate for result in run.results) / len(run.results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--games", type=int, default=1000)
    parser.add_argument("--out", default="runs/search")
    options = parser.parse_args()
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.optimize(lambda trial: run_trial(trial, options), n_trials=options.trials)
    pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    print(f"{len(pruned)} of {options.trials} trials were pruned.")
    print(f"Trial {study.best_trial.number} won {study.best_value:.1%} with {study.best_params}")
