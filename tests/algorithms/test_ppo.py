"""`ErsPPO` against Stable-Baselines3's PPO, and each of its extensions."""

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from torch.nn.functional import log_softmax

from ers_env.engine.observation.layout import STATE
from ers_train.algorithms.cpu_lstm import unroll_lstm
from ers_train.algorithms.env import TrainingEnv
from ers_train.algorithms.ppo import compute_seeing_loss
from helpers import ROOT, make_trainer

FULL_BATCH_SIZE = 10**6  # As a batch size.


def collect_rollout(path, *changes):
    """Return a trainer whose model has collected one rollout and has not trained on it."""
    trainer = make_trainer(path, "steps=1", *changes)
    trainer.model.policy.action_net.weight.data *= 100  # So that probabilities differ by row.
    original_train, trainer.model.train = trainer.model.train, lambda: None
    trainer.run()
    trainer.model.train = original_train
    trainer.model.set_logger(Logger(None, []))
    return trainer


def make_reference_ppo(trainer):
    """Return SB3's PPO with the same weights, after replaying the same games and actions."""
    candidate, plan = trainer.model, trainer.plan
    env = TrainingEnv(plan.config, plan.architecture.observation, trainer.league.get_pool())
    env.seed(trainer.env.tables.seed)
    shared = ("n_steps", "gamma", "gae_lambda", "ent_coef", "vf_coef", "max_grad_norm")
    reference = PPO(
        "MlpPolicy",
        env,
        batch_size=candidate.n_steps * candidate.n_envs,
        n_epochs=1,
        learning_rate=candidate.lr_schedule(1),
        policy_kwargs={"activation_fn": torch.nn.ReLU, "net_arch": candidate.policy.net_arch},
        **{name: getattr(candidate, name) for name in shared},
    )
    reference.policy.load_state_dict(candidate.policy.state_dict())
    actions = iter(torch.as_tensor(candidate.rollout_buffer.actions[..., 0]).long())

    def forward(observations):
        values, log_probs, _ = reference.policy.evaluate_actions(
            observations, taken := next(actions)
        )
        return taken, values, log_probs

    reference.policy.forward, reference.train = forward, lambda: None
    reference.learn(1)
    del reference.train
    return reference


def test_ppo_without_extensions_matches_sb3(tmp_path):
    no_extensions = "ppo.seeing=0", "ppo.routine_share=1", f"batch_size={FULL_BATCH_SIZE}"
    trainer = collect_rollout(
        tmp_path, *no_extensions, "max_cycles=23", "burn=10", "ppo.n_steps=64"
    )
    candidate, reference = trainer.model, make_reference_ppo(trainer)
    endings = {(info["l"] == 23) for info in candidate.ep_info_buffer}
    assert endings == {True, False}  # Some games were truncated, and some were lost.
    for name in ("observations", "rewards", "values", "log_probs", "advantages", "returns"):
        actual, expected = (getattr(model.rollout_buffer, name) for model in (candidate, reference))
        assert actual == pytest.approx(expected, abs=2e-5), name
    for model in (candidate, reference):  # Move the policy, so that some of the ratios are clipped.
        model.policy.action_net.bias.data[1] += 0.3
        model.train()
    logged, expected = candidate.logger.name_to_value, reference.logger.name_to_value
    assert 0.05 < expected["train/clip_fraction"] < 0.95
    for name in logged.keys() & expected.keys():
        assert logged[name] == pytest.approx(expected[name], rel=1e-3), name
    assert {"train/loss", "train/policy_gradient_loss", "train/value_loss"} <= logged.keys()
    for weight, reference_weight in zip(
        candidate.policy.parameters(), reference.policy.parameters(), strict=True
    ):
        torch.testing.assert_close(weight.grad, reference_weight.grad, rtol=1e-3, atol=1e-6)
        torch.testing.assert_close(weight, reference_weight, rtol=0, atol=2e-4)


def test_truncated_game_bootstraps_from_its_memory(tmp_path):
    changes = f"network.module={ROOT}/examples/my_net.py:Net", "max_cycles=9", "reward=win"
    trainer = collect_rollout(tmp_path, *changes, "tables=4", "ppo.n_steps=12")
    buffer, policy = trainer.model.rollout_buffer, trainer.model.policy
    env = TrainingEnv(trainer.config, trainer.env.observation_spec, trainer.league.get_pool())
    env.seed(trainer.env.tables.seed), env.reset()
    *_, infos = [env.step(actions[:, 0].astype(int)) for actions in buffer.actions[:9]][-1]
    games = np.vstack([buffer.observations[:9], [[info["terminal_observation"] for info in infos]]])
    values = policy.unroll(torch.tensor(games).transpose(0, 1), torch.zeros(4, 128)).values
    assert buffer.rewards[8] == pytest.approx(0.93 * values.view(4, 10)[:, -1].detach(), abs=1e-5)


def test_seeing_loss_has_expected_gradient_per_tick_type(tmp_path):
    buffer = collect_rollout(tmp_path).model.rollout_buffer
    (batch,) = buffer.iter_minibatches(FULL_BATCH_SIZE, routine_share=1)
    tick_masks = {"flip": batch.show_ticks == 0, "slappable": batch.slappable == 1}
    tick_masks["plain"] = ~(tick_masks["flip"] | tick_masks["slappable"])
    logits = torch.zeros(len(batch.weights), requires_grad=True)
    compute_seeing_loss(logits, batch).backward()
    expected_gradients = {"flip": 0.25 * (0.5 - 0.2), "slappable": 12 * (0.5 - 1), "plain": 2 * 0.5}
    for tick_type, ticks in tick_masks.items():
        assert ticks.any()
        assert logits.grad[ticks].numpy() * len(logits) == pytest.approx(
            expected_gradients[tick_type]
        )


def test_next_card_loss_and_total_loss_match_definitions(tmp_path):
    changes = f"network.module={ROOT}/examples/my_net.py:Net", "ppo.next_card=0.3", "ppo.seeing=0.7"
    model = collect_rollout(tmp_path, *changes, "max_cycles=21").model
    (batch,) = model.rollout_buffer.iter_minibatches(FULL_BATCH_SIZE, routine_share=1)
    terms, _ = model.compute_loss_terms(batch)
    rank_logits = model.policy.next_card_logits(
        model.policy.unroll(batch.observations, batch.memory)
    )
    landed = (batch.next_ranks > 0) & (batch.weights > 0)
    assert (batch.weights == 0).any()
    assert not batch.show_ticks[landed].any()
    log_probabilities = log_softmax(rank_logits, -1)[landed, batch.next_ranks[landed] - 1]
    torch.testing.assert_close(terms.next_card, -log_probabilities.mean())
    coefficients = torch.tensor([1, 0.5, 0.03, 0.7, 0.3])
    torch.testing.assert_close(model.compute_total_loss(terms), torch.stack(terms) @ coefficients)


def test_sampled_ticks_have_unbiased_importance_weights(tmp_path):
    """With one card in sight, the policy cannot tell which piles are slappable."""
    buffer = collect_rollout(tmp_path, "observation.depth=1", "tables=512").model.rollout_buffer
    buffer.logits[:] = -6  # It never slaps, so just the slappable piles look like mistakes.
    show_tick_count, slappable = buffer.show_ticks.sum(), buffer.slappable.sum()
    (batch,) = buffer.iter_minibatches(FULL_BATCH_SIZE, routine_share=0.2)
    assert (batch.observations[:, 0, STATE.show_tick] == batch.show_ticks).all()
    assert (1 - batch.show_ticks).sum() == buffer.acted.size - show_tick_count
    assert batch.slappable.sum() == slappable
    assert batch.show_ticks.sum() - slappable == pytest.approx(
        0.25 * (show_tick_count - slappable), rel=0.1
    )
    weighted_fraction = batch.compute_mean(batch.slappable) / batch.compute_mean(batch.show_ticks)
    assert weighted_fraction.item() == pytest.approx(slappable / show_tick_count, rel=0.07)


def test_cpu_lstm_matches_torch_outputs_and_gradients():
    lstm = torch.nn.LSTM(7, 19, batch_first=True)
    observations, memory, output_gradient = (
        torch.randn(5, 11, 7),
        torch.randn(5, 38),
        torch.randn(5, 11, 19),
    )
    expected, _ = lstm(observations, [part.contiguous() for part in memory[None].chunk(2, -1)])
    actual = unroll_lstm(lstm, observations, memory)
    torch.testing.assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(output, lstm.parameters(), output_gradient)
        for output in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
