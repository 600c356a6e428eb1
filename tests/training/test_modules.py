"""Custom torch modules as the network."""

import json
import shutil

import numpy as np
import pytest
import torch

import ers_agents
from ers_agents.policies.networks.modules.mnemonist import Mnemonist
from ers_env import InputError, Tables
from ers_train.runs.run_directory import RunDirectory
from helpers import ROOT, check_plays_as, make_tiny_flags, make_trainer, read_weights

pytestmark = pytest.mark.slow

MODULE_SOURCE = """
import pathlib, torch
from torch import nn

pathlib.Path("{marker_file}").touch()

class Plain(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(spec.size, 9), nn.BatchNorm1d(9), nn.Tanh())
        self.twin, self.fixed = self.layers[0], nn.Parameter(torch.ones(9), requires_grad=False)

    def forward(self, observations, memory):
        return self.layers(observations) * self.fixed, memory

class Gru(nn.Module):
    memory_size = 5

    def __init__(self, spec):
        super().__init__()
        self.cell = nn.GRUCell(spec.size, 5)

    def forward(self, observations, memory):
        memory = self.cell(observations, memory)
        return memory, memory

class Failing(Gru):
    broken = False

    def forward(self, observations, memory):
        memory = memory.add_(1) if self.broken else memory
        assert not self.broken
        return super().forward(observations, memory)

class LastObservation(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.memory_size = spec.size

    def forward(self, observations, memory):
        return torch.cat([observations, memory], 1), observations

class NoMemory(Gru):
    def forward(self, observations, memory):
        return self.cell(observations, memory)

class WrongMemory(Gru):
    def forward(self, observations, memory):
        return observations, observations

class NoSpec(nn.Module):
    def __init__(self):
        super().__init__()

def not_a_module(): ...
"""


@pytest.fixture(autouse=True)
def module_file(tmp_path, monkeypatch, disable_curve_plots):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nets.py").write_text(MODULE_SOURCE.format(marker_file=tmp_path / "ran"))


@pytest.mark.parametrize(
    ("name", "algorithm"), [("Plain", "ppo"), ("Plain", "dqn"), ("Gru", "recurrent_ppo")]
)
def test_module_trains_resumes_and_plays_without_original_file(name, algorithm, ers, tmp_path):
    changes = [f"network.module=nets.py:{name}", f"algorithm={algorithm}", "league=true"]
    changes += [
        "max_cycles=200",
        "checkpoints=4",
        "dqn.buffer_size=4096" if algorithm == "dqn" else "ppo.next_card=1",
    ]
    make_trainer(tmp_path / "first", *changes, stop_at=5000).run()
    (tmp_path / "nets.py").unlink()
    directory = RunDirectory(shutil.move(tmp_path / "first", tmp_path / "run"))
    ers("train", "--resume", "--trust", "--out", "run", "--games", 2)
    assert directory.read_history().steps == 8192
    policy = ers_agents.load("run:trust=true")
    assert (policy.weights.get("body.module.fixed", np.ones(1)) == 1).all()
    serial, parallel = (
        ers_agents.evaluate(policy, games=5002, max_cycles=6, workers=ers_agents.Workers(cores))
        for cores in (1, 1 + (name == "Gru"))
    )
    assert serial == parallel
    finetune_settings = "start_from=run:trust=true", f"algorithm={algorithm}"
    ers(
        "train",
        "--out",
        "tuned",
        *make_tiny_flags(*finetune_settings, "steps=1024", "max_cycles=200"),
    )
    assert ers_agents.load("tuned:trust=true").architecture.module == name


def test_run_directory_code_executes_only_with_trust(run_invalid, tmp_path):
    make_trainer(tmp_path / "run", "network.module=nets.py:Gru", stop_at=2048).run()
    (tmp_path / "ran").unlink()
    for command in (["eval", "run"], ["benchmark", "run"], ["train", "--set", "start_from=run"]):
        assert "load it as run:trust=true" in run_invalid(*command)
    for command in (["train", "--resume", "--out", "run"], ["train", "run"]):
        assert "add --trust" in run_invalid(*command)
    with (tmp_path / "run/policy.network.py").open("a") as source:
        source.write("# An edit.\n")
    assert "has been changed" in run_invalid("eval", "run:trust=true")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["network.module=nets.py"], "expected FILE.py:Name"),
        (["network.module=gone.py:Net"], "gone.py: no such file"),
        (["network.module=nets.py:gru"], "unknown name 'gru'"),
        (["network.module=mnemonic"], "did you mean 'mnemonist'"),
        (["network.module=nets.py:NoMemory"], "must return two tensors"),
        (["network.module=nets.py:WrongMemory"], "(rows, memory_size) with memory_size=5"),
        (["network.module=nets.py:NoSpec"], "could not be constructed from an observation spec"),
        (["network.module=nets.py:not_a_module"], "not a subclass of torch.nn.Module"),
        (["network.module=nets.py:Gru", "algorithm=dqn"], "which dqn cannot train"),
        (
            ["network.module=nets.py:Gru", "network.lstm=8"],
            "and network.lstm are mutually exclusive",
        ),
        (["ppo.next_card=1"], "needs a network.module"),
    ],
)
def test_unusable_module_is_rejected_before_directory_is_created(
    changes, message, run_invalid, tmp_path
):
    assert message in run_invalid("train", "--out", "run", *make_tiny_flags(*changes))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "network",
    [
        ["network.module=nets.py:Gru"],
        ["network.module=nets.py:LastObservation"],
        [f"network.module={ROOT}/examples/my_net.py:Net"],
        ["network.module=mnemonist"],
        ["algorithm=recurrent_ppo", "network.lstm=8"],
        ["ppo.routine_share=1"],
    ],
    ids=lambda network: network[-1].rpartition("/")[-1],
)
def test_training_unroll_matches_rollout_outputs(network, tmp_path):
    """Covers rollout boundaries and game ends, including truncations."""
    changes = *network, "max_cycles=45", "tables=8", "steps=1024", "batch_size=64"
    trainer, errors = make_trainer(tmp_path / "run", *changes), []
    policy, buffer = trainer.model.policy, trainer.model.rollout_buffer

    def compare_with_rollout():
        policy.set_training_mode(True)
        assert buffer.observations.any(axis=-1).all()
        buffer.returns[:] = buffer.values
        for batch in buffer.iter_minibatches(64, routine_share=1):
            values = policy.unroll(batch.observations, batch.memory).values
            _, log_ratio = trainer.model.compute_loss_terms(batch)
            errors.extend(error[batch.weights > 0] for error in (values - batch.returns, log_ratio))
        policy.action_net.bias.data += 0.1

    trainer.model.train = compare_with_rollout
    trainer.run()
    assert len(torch.cat(errors)) == 2 * 1024
    assert torch.cat(errors).abs().max() < 1e-4


def test_next_card_label_is_landed_card_and_loss_decreases(tmp_path):
    """The observation includes the next-card probabilities, so prediction is learned quickly."""
    changes = "network.module=nets.py:Plain", "ppo.next_card=1", "observation.beliefs=true"
    short_run = "tables=8", "steps=30000", "validation_games=1", "max_cycles=500"
    trainer = make_trainer(
        tmp_path / "run", *changes, *short_run, "preset=memory", "learning_rate=0.02"
    )
    losses = [point.next_card_loss for point in trainer.run().training]
    uniform_loss = np.log(13)
    assert np.mean(losses[-3:]) < min(uniform_loss, losses[0]) - 0.1
    tables, env = trainer.env.tables, trainer.env
    for _ in range(4):
        env.step(np.zeros(8, int))
        views = tables.views()[:, 0]
        assert (env.get_landed_ranks() == views["ranks"][:, 0] * views["show_tick"]).all()


def test_next_card_loss_trains_mnemonist_memory(tmp_path):
    changes = "network.module=mnemonist", "ppo.next_card=1", "tables=2", "ppo.n_steps=128"
    short_run = "steps=1", "validation_games=1", "max_cycles=128", "opponents=odds", "ppo.epochs=20"
    trainer, losses = make_trainer(tmp_path / "run", *changes, *short_run), []
    compute_loss = trainer.model.compute_total_loss

    def record_loss(terms):
        losses.append(terms.next_card.item())
        return compute_loss(terms)

    trainer.model.compute_total_loss = record_loss
    trainer.run()
    assert losses[-1] < min(np.log(13), losses[0]) - 0.1


def test_module_failure_leaves_memory_unchanged(tmp_path):
    make_trainer(tmp_path / "run", "network.module=nets.py:Failing", "steps=1024").run()
    policy = ers_agents.load("run:trust=true")
    tables = ers_agents.SeatedTables(2, opponents=policy)
    tables.reset(0), tables.step([0, 0])
    before, policy.network.body.module.broken = tables.policies.memories[policy].rows.copy(), True
    with pytest.raises(ers_agents.PolicyError, match="Failing failed"):
        tables.step([0, 0])
    assert (tables.policies.memories[policy].rows == before).all()


def test_start_from_loads_module_weights(tmp_path):
    make_trainer(tmp_path / "first", "network.module=nets.py:Plain", "algorithm=dqn").run()
    start = f"start_from={tmp_path}/first:trust=true"
    trainer = make_trainer(tmp_path / "run", start, "algorithm=dqn")
    check_plays_as(trainer._export_policy(), trainer.model, both_actions=False)
    assert (
        trainer._export_policy().serialize_identity()
        == ers_agents.load("first:trust=true").serialize_identity()
    )


@pytest.mark.xdist_group("forks")
def test_local_and_cluster_module_training_match(ers, tmp_path, training_cluster):
    settings = make_tiny_flags("network.module=nets.py:Gru", "steps=2048", "max_cycles=200")
    ers("train", "--out", "here", *settings)
    ers("train", "--out", "away", "--scheduler", training_cluster.scheduler_address, *settings)
    assert read_weights(tmp_path / "here") == read_weights(tmp_path / "away")


def test_built_in_module_loads_by_name_without_stored_code(tmp_path):
    policy = ers_agents.load("zoo/mnemonist")
    assert isinstance(policy.network.body.module, Mnemonist)
    assert not list((ROOT / "agents/ers_agents/zoo").rglob("*.py"))
    assert not (policy.spec.hints or policy.uses_recall or policy.uses_beliefs)
    from safetensors.numpy import safe_open, save_file

    with safe_open(ROOT / "agents/ers_agents/zoo/mnemonist/policy.safetensors", "np") as file:
        header = json.loads(file.metadata()["ers_policy"])
    header["architecture"]["module"] = "os:system"
    save_file(policy.weights, tmp_path / "odd.safetensors", {"ers_policy": json.dumps(header)})
    with pytest.raises(InputError, match="unknown module 'os:system'"):
        ers_agents.load(tmp_path / "odd.safetensors")


def test_mnemonist_prediction_loss_is_close_to_belief_state():
    policy, odds, tables = ers_agents.load("zoo/mnemonist"), ers_agents.load("odds"), Tables(24)
    memory, losses = policy.new_memory(24), []
    tables.reset(0)
    for _ in range(300):
        views = tables.views(beliefs=True)
        logits = policy.network.next_card_logits(policy.spec.encode(views[:, 0]), memory)
        tables.step(odds(views.ravel()).reshape(views.shape))
        next_views = tables.views()[:, 0]
        for row_index in np.flatnonzero(next_views["show_tick"] & ~views["show_tick"][:, 0]):
            rank, log_probabilities = (
                next_views["ranks"][row_index, 0],
                torch.tensor(logits[row_index]).log_softmax(0),
            )
            losses.append(
                [-log_probabilities[rank - 1], -np.log(views["next_odds"][row_index, 0, rank])]
            )
    network_loss, belief_loss = np.mean(losses, axis=0)
    assert belief_loss < network_loss < belief_loss + 0.3
