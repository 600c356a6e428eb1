"""An error for another library's setting name gives the equivalent name."""

import pytest

import ers_agents
import ers_train
from ers_env import InputError
from ers_env.foreign_names import _EQUIVALENTS
from ers_train.config.train_config import TrainConfig


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("--set=total_timesteps=5", "setting is steps"),
        ("--set=n_envs=8", "setting is tables"),
        ("--set=ent_coef=0.1", "setting is ppo.entropy"),
        ("--set=ppo.ent_coef=0.1", "setting is ppo.entropy"),
        ("--total-timesteps=5", "--set with the setting steps"),
    ],
)
def test_command_error_names_equivalent_setting(argument, expected, run_invalid):
    assert expected in run_invalid("train", argument)


def test_file_and_keyword_errors_name_equivalent_setting(run_invalid, tmp_path):
    (tmp_path / "config.yaml").write_text("update_epochs: 4")
    assert "ppo.epochs" in run_invalid("train", "config.yaml")
    with pytest.raises(InputError, match="setting is steps"):
        ers_train.train(total_timesteps=5)
    with pytest.raises(InputError, match="num_envs"):
        ers_agents.make_sb3_env(n_envs=8)


def test_every_equivalent_is_a_training_setting():
    defaults = TrainConfig().model_dump()
    for setting in _EQUIVALENTS.values():
        section, _, key = setting.split()[0].partition(".")
        assert key in defaults[section] if key else section in defaults
