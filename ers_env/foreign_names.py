"""Stable-Baselines3's and CleanRL's names for settings, for use in error messages."""

_EQUIVALENTS = {
    "total_timesteps": "steps",
    "n_timesteps": "steps",
    "n_envs": "tables (environments take num_envs)",
    "num_envs": "tables",
    "lr": "learning_rate",
    "minibatch_size": "batch_size",
    "num_minibatches": "batch_size",
    "policy_kwargs": "network",
    "net_arch": "network.hidden",
    "lstm_hidden_size": "network.lstm",
    "ent_coef": "ppo.entropy",
    "n_steps": "ppo.n_steps",
    "num_steps": "ppo.n_steps",
    "n_epochs": "ppo.epochs",
    "update_epochs": "ppo.epochs",
    "gae_lambda": "ppo.gae_lambda",
    "clip_range": "ppo.clip_range",
    "clip_coef": "ppo.clip_range",
    "anneal_lr": "learning_rate",
    "buffer_size": "dqn.buffer_size",
    "gradient_steps": "dqn.gradient_steps",
    "target_update_interval": "dqn.target_every",
    "target_network_frequency": "dqn.target_every",
    "exploration_initial_eps": "dqn.exploration",
    "exploration_final_eps": "dqn.exploration",
    "exploration_fraction": "dqn.exploration",
    "start_e": "dqn.exploration",
    "end_e": "dqn.exploration",
    "n_eval_episodes": "validation_games",
    "cuda": "device",
}


def find_equivalent_setting(name: object) -> str | None:
    """Return the training setting that corresponds to another library's key or flag, if any."""
    return _EQUIVALENTS.get(str(name).lower().lstrip("-").replace("-", "_"))
