"""Compatibility with Stable-Baselines3, and loading its zip files as policies."""

import pickle
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from sb3_contrib import ARS, QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecMonitor, VecNormalize

import ers_agents
import ers_env
from ers_agents.policies.loading.policy_file import save_policy
from ers_env.adapters.registration import GYMNASIUM_IDS
from helpers import check_plays_as, make_random_network

SLAPS = np.ones(8, int)


def make_vec_env(**options):
    venv = ers_agents.make_sb3_env(num_envs=8, seed=0, **options)
    venv.reset()
    return venv


@pytest.mark.parametrize("name", GYMNASIUM_IDS)
def test_check_env_emits_no_warning(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make(f"ers_env:{name}", render_mode="ansi"), skip_render_check=False)


def test_finished_table_resets_in_same_step():
    venv, step_count, returns = make_vec_env(), 0, np.zeros(8)
    assert isinstance(venv, VecEnv)
    while True:
        observations, rewards, dones, infos = venv.step(SLAPS)
        step_count, returns = step_count + 1, returns + rewards
        assert [bool(info) for info in infos] == dones.tolist()
        if dones.any():
            break
    table_index, fraction_slice = dones.argmax(), venv.observation_spec.slices["my_share"]
    info = infos[table_index]
    assert info["episode"]["l"] == step_count
    assert info["episode"]["r"] == pytest.approx(returns[table_index])
    assert (info["is_success"], info["TimeLimit.truncated"]) == (returns[table_index] > 0, False)
    assert info["terminal_observation"][fraction_slice] == info["won"]
    assert observations[table_index, fraction_slice] == 0.5


def test_all_infos_reports_every_step_and_truncation():
    venv = make_vec_env(max_cycles=2, all_infos=True)
    assert [info["cards"] for info in venv.reset_infos] == [26] * 8
    assert all(info["cards"] in (25, 26) for info in venv.step(SLAPS)[3])
    assert all(info["TimeLimit.truncated"] for info in venv.step(SLAPS)[3])


def test_seed_takes_effect_at_the_next_reset():
    seeded, reference = make_vec_env(), make_vec_env()
    seeded.seed(5)
    assert (seeded.step(SLAPS)[0] == reference.step(SLAPS)[0]).all()
    seeded.reset(), reference.reset()
    assert seeded.tables.buffers.setup["dealer"]["seed"] == 5
    assert reference.tables.buffers.setup["dealer"]["seed"] == 0


def test_returned_arrays_and_modified_infos_are_not_reused():
    venv = make_vec_env()
    *arrays, infos = venv.step(SLAPS)
    arrays[1] += 1  # SB3 adds to the rewards in place.
    infos[0]["written by a wrapper"] = 1
    copies = [array.copy() for array in arrays]
    for _ in range(60):
        assert "written by a wrapper" not in venv.step(SLAPS)[3][0]
    np.testing.assert_equal(arrays, copies)


def test_builtin_ppo_wrappers_and_evaluation_are_compatible():
    model = PPO("MlpPolicy", VecNormalize(make_vec_env()), n_steps=64, seed=0).learn(512)
    assert model.ep_info_buffer
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        returns, _ = evaluate_policy(model, make_vec_env(), 8, return_episode_rewards=True)
    assert np.abs(returns) == pytest.approx([0.5] * 8, abs=1e-5)
    with pytest.warns(UserWarning, match="already wrapped"):
        VecMonitor(make_vec_env())
    env = gymnasium.make("ERS-v0")
    action, _ = model.predict(env.reset()[0])
    assert action.ndim == 0
    env.step(action)


def set_random_weights(model):
    """Randomize the weights and zero the biases, so that both actions are chosen."""
    torch.manual_seed(1)
    for weight in model.policy.parameters():
        weight.data = torch.randn_like(weight) * (weight.ndim > 1) * 0.3


@pytest.mark.parametrize("algorithm", [PPO, DQN, RecurrentPPO, MaskablePPO, QRDQN, ARS])
def test_zip_policy_matches_model_predictions(algorithm, tmp_path):
    policy_type = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
    model = algorithm(policy_type, gymnasium.make("ERS-v0", observation={"depth": 2}), seed=3)
    set_random_weights(model)
    model.save(tmp_path / "model.zip")
    policy = ers_agents.load(f"{tmp_path}/model.zip:depth=2")
    check_plays_as(policy, model, tables=32)
    assert ers_agents.evaluate(policy, games=4).unseen_patterns == ("sandwich",)
    with pytest.raises(ers_env.InputError, match=r"\(66,\).*80 numbers.*depth=2"):
        ers_agents.load(tmp_path / "model.zip")


def test_set_attr_changes_opponents_and_rejects_immutable_setting():
    venv = make_vec_env()
    for _ in range(20):
        venv.set_attr("opponents", "never")
    venv.reset()
    assert (venv.tables.get_seat_names(), len(venv.tables.policies.policy_pool)) == (
        ["learner", "never"],
        2,
    )
    with pytest.raises(ers_env.InputError, match="reward"):
        venv.set_attr("reward", "win")


def make_views():
    tables = ers_env.Tables(500)
    tables.reset(0)
    for _ in range(7):
        tables.step(np.zeros((500, 2), int))
    return tables.views()[:, 0]


def train_and_save_model(algorithm, venv, path):
    model = algorithm("MlpPolicy", venv, **({"n_steps": 8} if algorithm is PPO else {})).learn(64)
    set_random_weights(model)
    model.save(path)
    return model


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_zip_trained_with_vec_normalize_requires_statistics(algorithm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    venv, views = VecNormalize(make_vec_env()), make_views()
    model = train_and_save_model(algorithm, venv, "model.zip")
    venv.save("stats.pkl")
    policy = pickle.loads(pickle.dumps(ers_agents.load("model.zip:normalize=stats.pkl")))
    raw = policy.spec.encode(views)
    scaled, unscaled = (
        model.predict(observations, deterministic=True)[0]
        for observations in (venv.normalize_obs(raw), raw)
    )
    assert policy(views).tolist() == scaled.tolist() != unscaled.tolist()
    for name in ("model.zip", "model.zip:normalize=false"):
        with pytest.raises(ers_env.InputError, match=r"VecNormalize.*model.zip:normalize="):
            ers_agents.load(name)
    train_and_save_model(algorithm, make_vec_env(), "plain.zip")
    assert ers_agents.load("plain.zip")(views).any()
    with pytest.raises(ers_env.InputError, match="were not normalised"):
        ers_agents.load("plain.zip:normalize=stats.pkl")


def test_zip_with_only_normalized_rewards_requires_normalize_false(tmp_path):
    model = train_and_save_model(
        PPO, VecNormalize(make_vec_env(), norm_obs=False), tmp_path / "model.zip"
    )
    with pytest.raises(ers_env.InputError, match="or normalize=false"):
        ers_agents.load(tmp_path / "model.zip")
    policy, views = ers_agents.load(f"{tmp_path}/model.zip:normalize=false"), make_views()
    assert (policy(views) == model.predict(policy.spec.encode(views), deterministic=True)[0]).all()


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda env: VecFrameStack(make_vec_env(), 4), "frame-stacked"),
        (lambda env: gymnasium.wrappers.FrameStackObservation(env, 2), "frame-stacked"),
        (gymnasium.wrappers.NormalizeObservation, "a wrapper rescaled"),
    ],
)
def test_unsupported_zip_is_rejected_with_reason(wrap, message, tmp_path):
    PPO("MlpPolicy", wrap(gymnasium.make("ERS-v0"))).save(tmp_path / "model.zip")
    with pytest.raises(ers_env.InputError, match=message):
        ers_agents.load(tmp_path / "model.zip")


@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO, "native"])
def test_sample_option_samples_from_slap_probabilities(algorithm, tmp_path):
    if algorithm == "native":
        save_policy(make_random_network(), path := tmp_path / "policy.safetensors")
    else:
        set_random_weights(model := algorithm("MlpPolicy", make_vec_env()))
        model.save(path := tmp_path / "model.zip")
    greedy = ers_agents.load(path)
    sampled = ers_agents.load(f"{path}:sample=true")
    views = make_views()
    probabilities = greedy.slap_chance(views, greedy.new_memory(500))
    assert greedy(views).tolist() == (probabilities > 0.5).tolist() != sampled(views).tolist()
    assert (sampled(views) == (views["noise"] < probabilities)).all()


def test_get_images_renders_each_table():
    venv = make_vec_env(render_mode="rgb_array")
    venv.step(SLAPS)
    images = venv.get_images()
    assert (len(images), images[0].shape) == (8, (608, 800, 3))
    assert (images[0] == venv.render()).all()
    assert len({image.tobytes() for image in images}) > 4
