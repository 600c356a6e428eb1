"""Supervised learning, and the reference modules."""

import numpy as np
import pytest
import torch

import ers_train
from ers_agents import load, record, score_guesses
from ers_agents.evaluation.recording.recorder import Recorder
from ers_agents.policies.networks.architecture import Architecture
from ers_agents.policies.networks.backbone import Backbone
from ers_agents.policies.networks.modules.transformer import Transformer
from ers_env import InputError, make_rules, make_spec
from ers_train.algorithms.demonstrations import build_demonstrations, iter_demonstrations
from ers_train.config.loading import load_config
from ers_train.config.overrides import parse_keyword_changes
from helpers import EveryFifthTick, make_config, make_trainer, read_weights

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("disable_curve_plots")]
SMALL_SETTINGS = [
    "algorithm=supervised",
    "rules=memory_12",
    "network.module=lstm",
    "network.args.width=16",
]


@pytest.mark.parametrize(
    ("module", "args"),
    [
        ("lstm", {"layers": 2}),
        ("gru", {"layers": 2}),
        ("lru", {}),
        ("transformer", {"window": 8}),
        ("transformer", {}),
        ("transformer", {"window": 4, "stride": 2}),
        ("transformer", {"stride": 4, "gated": True}),
    ],
)
@torch.no_grad()
def test_unroll_matches_forward_from_any_tick_and_depends_on_memory(module, args):
    spec = make_spec(None, make_rules("memory_52"))
    architecture = Architecture(
        kind="module", scores="logits", observation=spec, module=module, args=args
    )
    backbone, games = Backbone(architecture), torch.rand(3, 30, spec.size)
    features, _ = backbone.unroll_forward(games, backbone.new_memory(3))
    torch.testing.assert_close(
        backbone.unroll(games, backbone.new_memory(3)), features, atol=1e-4, rtol=0
    )
    starts = [0, 3, 19]
    prefixes = [games[row_index : row_index + 1, :start] for row_index, start in enumerate(starts)]
    memory = torch.cat(
        [
            backbone.new_memory(1),
            *(
                backbone.unroll_forward(prefix, backbone.new_memory(1))[1]
                for prefix in prefixes[1:]
            ),
        ]
    )
    suffixes, expected = (
        torch.stack(
            [tensor[row_index, start : start + 11] for row_index, start in enumerate(starts)]
        )
        for tensor in (games, features)
    )
    torch.testing.assert_close(backbone.unroll(suffixes, memory), expected, atol=1e-4, rtol=0)
    assert not torch.allclose(
        backbone.unroll(suffixes, backbone.new_memory(3)), expected, atol=1e-3
    )


@pytest.mark.parametrize("stride", [1, 2])
@torch.no_grad()
def test_transformer_unrolls_long_games_and_updates_memory_in_place(stride):
    spec = make_spec(None, make_rules("standard"))
    module = Transformer(spec, width=8, layers=2, heads=2, window=70, stride=stride)
    games, memory = torch.rand(2, 330, spec.size), torch.zeros(2, module.memory_size)
    unrolled, stepwise = module.unroll(games, memory), []
    for tick_index, observations in enumerate(games.unbind(1)):
        if tick_index == 31:
            torch.testing.assert_close(
                module.unroll(games[:, tick_index:], memory), unrolled[:, tick_index:]
            )
        before = memory.clone()
        features, next_memory = module(observations, memory)
        assert next_memory is memory
        assert (memory != before).sum(1).max() <= 1 + spec.size + 8 + 2 * 2 * 8  # One ring slot.
        stepwise.append(features)
    torch.testing.assert_close(torch.stack(stepwise, 1), unrolled)


def record_demonstrations(teacher, student, num_games, rules, spec):
    recorder = Recorder("odds", num_games, rules, observation=spec)
    return build_demonstrations(recorder, list(iter_demonstrations(recorder, teacher, student, 0)))


def test_student_acts_and_teacher_labels():
    master, rules = load("zoo/master"), make_rules(max_cycles=60)
    games = record_demonstrations(master, EveryFifthTick(), 20, rules, master.spec)
    expected = record(EveryFifthTick(), "odds", 20, rules=rules, observation=master.spec)
    assert (games.observations == expected.observations).all()
    observations, labels = games.observations[games.mask], games.actions[games.mask]
    has_choice = observations[:, master.spec.slices["committed"].start] == 0
    assert (labels == master.network.logits(observations, None) * has_choice).all()
    assert not has_choice.all()


def test_teacher_and_student_receive_contiguous_memory():
    class ContiguousMemoryPolicy(EveryFifthTick):
        def act(self, views, memory):
            assert memory.flags.c_contiguous
            return super().act(views, memory)

    rules, spec = make_rules(max_cycles=30), load("zoo/master").spec
    games = record_demonstrations(
        ContiguousMemoryPolicy(), ContiguousMemoryPolicy(), 4, rules, spec
    )
    expected = record(ContiguousMemoryPolicy(), "odds", 4, rules=rules, observation=spec)
    assert (games.observations == expected.observations).all()
    assert (games.actions * (2 * expected.actions - 1) >= 0).all()


def test_imitation_loss_is_weighted_by_teacher_preference(tmp_path):
    model = make_trainer(
        tmp_path, *SMALL_SETTINGS, "teacher=expert", "supervised.target=odds"
    ).model
    observations = torch.zeros(4, 1, *model.observation_space.shape)
    probabilities, ranks = torch.full((4, 1, 14), 1 / 14), torch.zeros(4, 1, dtype=torch.long)
    preferences = torch.tensor([[-1.0], [-1], [-1], [9]])  # Most wait, but a slap gains more.
    model.policy.optimizer.param_groups[0]["lr"] = 0.01
    for _ in range(80):
        terms = model.compute_loss_terms(observations, ranks, probabilities, preferences)
        model.policy.apply_gradients(sum(terms), 1)
    assert terms[0].item() == pytest.approx(np.log(14), abs=0.01)  # `ranks` was not the target.
    assert model.policy.predict(observations[:, 0].numpy(), deterministic=True)[0].all()


def test_ppo_follows_pretraining_after_stop_in_either_stage(tmp_path):
    config = make_config(
        *SMALL_SETTINGS[1:], "pretraining={share: 0.5, tables: 16}",
        "teacher=expert", "closing_games=2",
        "supervised.own_games=0.5", "keep_checkpoints=true", "ppo.value_warmup=0.6",
        "steps=8192", "tables=16", "checkpoints=1", "validation_games=2", "opponents=odds",
    ).to_settings()  # fmt: skip
    for limit in (1500, 6000):

        def should_continue(local_variables, _, limit=limit):
            return local_variables["self"].num_timesteps < limit

        run = ers_train.train(config, tmp_path, should_continue, resume=True)
        assert not run.finished
        assert (run.history.pretrained_steps >= 4096) == (limit > 4096)
    pretrained_steps = run.history.pretrained_steps
    start = load(tmp_path / f"checkpoints/{pretrained_steps}.safetensors").weights
    warmup_weights = load(tmp_path / f"checkpoints/{run.history.steps}.safetensors").weights
    assert run.history.steps > pretrained_steps
    assert all((warmup_weights[name] == weight).all() for name, weight in start.items())
    run = ers_train.train(config, tmp_path, resume=True)
    last = load(tmp_path / f"checkpoints/{run.history.steps}.safetensors")
    assert any((last.weights[name] != weight).any() for name, weight in start.items())
    assert (last.provenance.teacher, last.provenance.reward) == ("expert", "worth")
    assert {result.games for result in run.results} == {2}


def test_supervised_run_learns_prediction_and_imitation(tmp_path, small_suite):
    run = ers_train.train(
        out=tmp_path / "run", algorithm="supervised", rules="memory_12", teacher="challenge",
        network={"module": "lstm", "args": {"width": 32}}, steps=150_000, tables=256,
        batch_size=512, learning_rate=[0.01, 0], checkpoints=1, games=10,
    )  # fmt: skip
    policy = run.policy
    assert score_guesses(policy.network.guess_games, 12, observation=policy.spec).score > 8
    student_games, teacher_games = (
        record(player, rules="memory_12") for player in (policy, "challenge")
    )
    assert teacher_games.actions.any()
    assert student_games.actions.sum() == pytest.approx(teacher_games.actions.sum(), rel=0.05)
    assert (policy.provenance.teacher, policy.provenance.reward) == ("challenge", None)


def test_supervised_run_is_reproducible_resumes_and_initializes_ppo(tmp_path):
    for name in ("one", "two"):
        make_trainer(tmp_path / name, *SMALL_SETTINGS).run()
    assert read_weights(tmp_path / "one") == read_weights(tmp_path / "two")
    stopped = make_trainer(
        tmp_path / "stopped", *SMALL_SETTINGS, "teacher=zoo/master", stop_at=3000
    ).run()
    assert 3000 <= stopped.steps < 8192
    assert ers_train.train(out=tmp_path / "stopped", resume=True, games=2).finished
    ppo = make_trainer(tmp_path / "ppo", f"start_from={tmp_path / 'stopped'}", "rules=memory_16")
    start, first = load(tmp_path / "stopped").weights, ppo._export_policy().weights
    assert all((first[name] == weight).all() for name, weight in start.items())
    assert ppo.run().policy_steps
    assert load(tmp_path / "ppo").provenance.teacher == "zoo/master"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["algorithm=supervised"], "needs a network.module"),
        (["teacher=expert"], "teacher: this would be ignored with algorithm: ppo"),
        ([*SMALL_SETTINGS, "gamma=0.5"], "gamma: this would be ignored"),
        ([*SMALL_SETTINGS, "ppo.epochs=2"], "ppo: this would be ignored"),
        ([*SMALL_SETTINGS, "supervised.imitation=2"], "without a teacher"),
        (
            [*SMALL_SETTINGS, "supervised.own_games=0.5"],
            "own_games: this would be ignored without a",
        ),
        (["algorithm=supervised", "network.module=gru", "rules=reflex"], "needs risk_slaps"),
        (["pretraining.share=0.5"], "needs a network.module"),
        (
            [*SMALL_SETTINGS[1:], "pretraining.share=0.5", "steps=1e5", "ppo.value_warmup=0.9"],
            "PPO might learn nothing",
        ),
        ([*SMALL_SETTINGS[1:], "pretraining.learning_rate=0"], "must be above 0"),
        ([*SMALL_SETTINGS, "pretraining.share=0.5"], "pretraining: this would be ignored"),
    ],
)
def test_invalid_supervised_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        make_config(*settings)


def test_supervised_keyword_preserves_other_section_settings():
    settings = {"algorithm": "supervised", "teacher": "expert", "network": {"module": "gru"}}
    changes = parse_keyword_changes({"supervised": {"ticks": 64}})
    config = load_config(settings | {"supervised": {"imitation": 1}}, changes)
    assert config.supervised.model_dump() == {"ticks": 64, "imitation": 1}


def test_mnemonist_rejects_automatic_reflexes(run_invalid):
    settings = "--set=network.module=mnemonist", "--set=rules=memory_12"
    assert "mnemonist requires show ticks" in run_invalid("train", *settings)


def test_pretraining_keyword_preserves_other_section_settings():
    settings = {"network": {"module": "gru"}, "pretraining": {"share": 0.25}}
    config = load_config(settings, parse_keyword_changes({"pretraining": {"tables": 8}}))
    stage = config.make_pretraining_config()
    assert (stage.steps, stage.tables) == (config.steps / 4, 8)
