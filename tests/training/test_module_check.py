"""Invalid modules are rejected with a specific error, and valid modules train and play."""

import shutil

import pytest
import torch

import ers_agents
from ers_agents.evaluation.loading import load_results
from helpers import ROOT, check_plays_as, make_tiny_flags, make_trainer

pytestmark = pytest.mark.slow

MODULE_SOURCE = """
import pathlib, numpy, torch
from torch import nn

class Gru(nn.Module):
    memory_size = 5

    def __init__(self, spec, Width=5):
        super().__init__()
        self.memory_size, self.gru = Width, nn.GRU(spec.size, Width, batch_first=True)
        self.add_members()

    def add_members(self): ...

    def transform_features(self, features):
        return features

    def forward(self, observations, memory):
        outputs, memory = self.gru(observations[:, None], memory[None].contiguous())
        return self.transform_features(outputs[:, 0]), memory[0]

class Unrolled(Gru):
    def unroll(self, observations, memory):
        return self.gru(observations, memory[None].contiguous())[0]

def define_net(name, init_code="pass", expression="x", base=Gru, **members):
    exec(f"def add_members(self): {init_code}", globals(), members)
    exec(f"def transform_features(self, x): return {expression}", globals(), members)
    globals()[name] = type(name, (base,), members)

define_net("PlainTensor", "self.w = torch.randn(5, 5)", "x @ self.w")
define_net("Listed", "self.layers = [nn.Linear(5, 5)]", "self.layers[0](x)")
define_net("Unsaved", "self.register_buffer('w', torch.randn(5), persistent=False)", "x * self.w")
define_net("FromNumpy", "self.w = numpy.random.rand()", "x + self.w")
define_net("ReadsData", "self.w = float(pathlib.Path(__file__).with_name('w.txt').read_text())")
define_net("Stateful", "self.calls = iter(range(10**6))", "x + next(self.calls)")
define_net("Noisy", expression="nn.functional.dropout(x)")
define_net("MixesRows", expression="x - x.mean(0)")
define_net("Squeezed", expression="x.squeeze()")
define_net("NotANumber", expression="x.log()")
define_net("BadGradient", expression="(x - x.detach()).abs().sqrt()")
define_net("Complex", expression="x * 1j")
define_net("Tuple", unroll=lambda self, x, memory: self.gru(x, memory[None]))
define_net("Narrow", unroll=lambda self, x, memory: self.gru(x, memory[None])[0][..., 1:])
define_net("TimeFirst", unroll=lambda self, x, _: self.gru(x.swapaxes(0, 1))[0].swapaxes(0, 1))
define_net("IgnoresMemory", unroll=lambda self, x, memory: self.gru(x)[0])

class Chunked(Unrolled):
    period = 64

    def unroll(self, observations, memory):
        first, *others = observations.split(self.period, 1)
        unroll = super().unroll
        return torch.cat([unroll(first, memory), *(unroll(x, 0 * memory) for x in others)], 1)

define_net("LongChunks", base=Chunked, period=200)
define_net("ChunkedInTraining", base=Chunked,
    period=property(lambda self: 8 if self.training else 10**6))
define_net("OddLength",
    unroll=lambda self, x, m: Unrolled.unroll(self, x, m) * (x.shape[1] != 19))
define_net("BatchNormed", "self.layer = nn.BatchNorm1d(5)", "self.layer(x)",
    unroll=lambda self, x, m: self.layer(Unrolled.unroll(self, x, m).mT).mT)
define_net("Softmaxed", "self.layer = nn.Linear(5, 14)",
    "torch.cat([x, self.layer(x).softmax(-1)], -1)", guesses_next_card=True)
define_net("Jittered", expression="x + 0.1 * self.training * torch.randn_like(x)")

class InPlace(Gru):
    def forward(self, observations, memory):
        features, after = super().forward(observations, memory)
        return features, memory.copy_(after)

define_net("Masked", "self.register_buffer('mask', torch.full((5, 5), -torch.inf).triu(1))",
    "x @ self.mask.softmax(-1)")
define_net("Constant", "self.scale = torch.arange(5)", "x * self.scale")
define_net("Normed", "self.layer = nn.utils.spectral_norm(nn.Linear(5, 5))", "self.layer(x)")
define_net("Lazy", "self.layer = nn.Sequential(nn.LazyLinear(4), nn.Dropout())", "self.layer(x)")
define_net("Double", "self.layer = nn.Linear(5, 5).double()", "self.layer(x.double())")
define_net("Half", "self.layer = nn.Linear(5, 5).bfloat16()", "self.layer(x.bfloat16())")
define_net("Rotating", "self.w = nn.Parameter(torch.randn(5, dtype=torch.cfloat))",
    "(x * self.w).real")
define_net("Indexed", "self.at = nn.Parameter(torch.randperm(5), requires_grad=False)",
    "x[:, self.at]")
define_net("Importing", "import parts.layers; self.layer = parts.layers.Layer(5, 5)",
    "self.layer(x)")
"""


@pytest.fixture(autouse=True)
def module_files(tmp_path, monkeypatch, disable_curve_plots):
    (tmp_path / "code/parts").mkdir(parents=True)
    (tmp_path / "code/nets.py").write_text(MODULE_SOURCE)
    (tmp_path / "code/w.txt").write_text("1")
    (tmp_path / "code/base.py").write_text("from torch.nn import Linear")
    (tmp_path / "code/parts/layers.py").write_text("import base\nclass Layer(base.Linear): ...")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("PlainTensor", "saved as a different network, since self.w is not saved"),
        ("Listed", "self.layers.0.weight is not registered"),
        ("Unsaved", "since self.w is not saved"),
        ("FromNumpy", "a randomly initialized value is not saved"),
        ("ReadsData", "would not load from its run directory"),
        ("Stateful", "keep all its state in memory"),
        ("Noisy", "draw no random numbers"),
        ("MixesRows", "for a row alone"),
        ("Squeezed", "for a batch of 1, got (5,)"),
        ("NotANumber", "features that are NaN"),
        ("BadGradient", "the gradient of gru.weight_ih_l0 is NaN"),
        ("Complex", "must return real numbers"),
        ("Tuple", "unroll must return one tensor of (rows, ticks, features), here (13, 256, 5)"),
        ("Narrow", "got (13, 256, 4)"),
        ("TimeFirst", "needs batch_first=True"),
        ("IgnoresMemory", "disagrees with forward from a non-initial memory"),
        ("InPlace", "define an unroll"),
        ("ChunkedInTraining", "in training mode"),
        ("OddLength", "for 13 rows of 19 ticks"),
        ("BatchNormed", "use LayerNorm"),
        ("Softmaxed", "expected logits"),
    ],
)
def test_invalid_module_is_rejected_before_directory_is_created(
    name, message, run_invalid, tmp_path
):
    stderr = run_invalid(
        "train", "--out", "run", *make_tiny_flags(f"network.module=code/nets.py:{name}")
    )
    assert f"the network nets.py:{name}" in stderr
    assert message in stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "name",
    ["Unrolled", "Masked", "Constant", "Normed", "Lazy", "Double", "Half", "Rotating", "Indexed",
     "Importing", "Jittered"],
)  # fmt: skip
def test_valid_module_trains_resumes_and_matches_its_export(name, ers, tmp_path):
    changes = f"network.module=code/nets.py:{name}", "steps=512", "ppo.n_steps=4", "max_cycles=60"
    trainer = make_trainer(tmp_path / "run", *changes, "league=true", stop_at=256)
    trainer.run()
    shutil.rmtree(tmp_path / "code")
    policy = ers_agents.load("run", trust=True)
    torch.testing.assert_close(
        policy.network.body.state_dict(), trainer.model.policy.features_extractor.body.state_dict()
    )
    check_plays_as(policy, trainer.model, tables=8, both_actions=False)
    assert "unfinished" not in ers("train", "--resume", "--trust", "--out", "run", "--games=2").out


def test_module_receives_network_args(ers, run_invalid):
    settings = make_tiny_flags(
        "network.module=code/nets.py:Unrolled", "steps=1024", "max_cycles=60"
    )
    ers("train", "--out", "run", *settings, "--set", "network.args.Width=7")
    assert ers_agents.load("run", trust=True).memory_size == 7
    assert "keyword argument 'depth'" in run_invalid(
        "train", *settings, "--set=network.args.depth=2"
    )
    finetune_flags = make_tiny_flags("start_from=run:trust=true", "network.args.Width=3")
    assert "network.args is {'Width': 3}, but run has {'Width': 7}" in run_invalid(
        "train", *finetune_flags
    )


def test_nan_during_training_is_attributed_to_module(tmp_path):
    def insert_nan(history, steps):
        trainer.model.policy.features_extractor.body.module.transform_features = torch.log

    trainer = make_trainer(tmp_path / "run", "network.module=code/nets.py:Gru")
    trainer.on_progress = insert_nan
    with pytest.raises(
        ers_agents.PolicyError, match=r"nets\.py:Gru returned features that are NaN"
    ):
        trainer.run()


def test_module_must_match_start_from_policy(ers, run_invalid, tmp_path):
    def make_finetune_command(module):
        return (
            "train",
            "--trust",
            *make_tiny_flags(*short_run, "start_from=first", f"network.module={module}"),
        )

    short_run = "steps=128", "ppo.n_steps=4", "max_cycles=60"
    make_trainer(tmp_path / "first", "network.module=code/nets.py:Importing", *short_run).run()
    ers(*make_finetune_command("code/nets.py:Importing"))
    assert "gone.py: no such file" in run_invalid(*make_finetune_command("gone.py:Importing"))
    (tmp_path / "code/base.py").write_text("from torch.nn import Bilinear as Linear")
    assert "that is not the network of first" in run_invalid(
        *make_finetune_command("code/nets.py:Importing")
    )
    (tmp_path / "first/policy.network/base.py").write_text("")
    assert "has been changed" in run_invalid("eval", "first", "--trust")


def test_commands_accept_trust_and_omit_it_from_names(
    ers, run_invalid, serial_training, monkeypatch
):
    def run_fake_benchmark(entry, _workers):
        return stored_result.model_copy(update={"name": entry.name})

    stored_result = load_results(ROOT / "tests/stored/results-2.json")[0]
    monkeypatch.setattr("ers_train.experiments.entries.benchmark", run_fake_benchmark)
    short_run = "steps=128", "ppo.n_steps=4", "max_cycles=60", "network.module=code/nets.py:Gru"
    ers("train", "--out", "mine", "--seeds", 2, *make_tiny_flags(*short_run))
    assert "add --trust, or load it as mine:trust=true" in run_invalid("benchmark", "mine")
    for command in [
        ["eval", "odds", "--against", "mine/seed-0", "--games", 2, "--set", "max_cycles=9"],
        ["tournament", "mine/seed-0", "--games", 20, "--set", "max_cycles=9"],
        ["watch", "mine/seed-0", "odds", "--text", "--ticks", 1],
    ]:
        assert "add --trust" in run_invalid(*command)
        assert "mine/seed-0" in ers(*command, "--trust").out
    for trusted in (["mine", "--trust"], ["mine:trust=true"]):
        stdout = ers("benchmark", *trusted, "--json").out
        assert ('"name": "mine"' in stdout, "trust" in stdout) == (True, False)


@pytest.mark.parametrize(
    ("name", "changes", "length"),
    [
        ("Chunked", ["algorithm=supervised"], 65),
        ("Chunked", ["pretraining.share=0.5", "steps=100000"], 65),
        ("LongChunks", ["ppo.n_steps=256"], 201),
    ],
)
def test_unroll_is_checked_at_the_lengths_of_the_run(name, changes, length, run_invalid):
    error = run_invalid("train", *make_tiny_flags(f"network.module=code/nets.py:{name}", *changes))
    assert f"for 13 rows of {length} ticks" in error


def test_module_is_rechecked_for_new_run_and_scored_with_forward(run_invalid, tmp_path):
    make_trainer(tmp_path / "first", "network.module=code/nets.py:Chunked", "steps=1024").run()
    changes = make_tiny_flags("start_from=first:trust=true", "algorithm=supervised")
    assert "unroll disagrees" in run_invalid("train", *changes)
    policy = ers_agents.load("first", trust=True)
    games = ers_agents.record("odds", games=2, max_cycles=80, observation=policy.spec).observations
    memory = policy.new_memory(2)
    stepwise_logits = [
        policy.network.next_card_logits(games[:, tick].copy(), memory) for tick in range(80)
    ]
    torch.testing.assert_close(policy.network.guess_games(games)[:, -1], stepwise_logits[-1])


@pytest.mark.parametrize(("text", "expected"), [("no", False), ("off", False), ("yes", True)])
def test_boolean_module_arg_is_converted_to_bool(text, expected, tmp_path):
    trainer = make_trainer(
        tmp_path / "run", "network.module=transformer", f"network.args.gated={text}"
    )
    assert trainer.directory.read_config().network.args == {"gated": expected}
    assert any(".gate." in name for name in trainer.model.policy.state_dict()) == expected


def test_module_args_are_validated_and_the_same_command_resumes(ers, run_invalid):
    assert "type bool, got 'maybe'" in run_invalid(
        "train", *make_tiny_flags("network.module=transformer", "network.args.gated=maybe")
    )
    assert "type int, got True" in run_invalid(
        "train", *make_tiny_flags("network.module=gru", "network.args.layers=true")
    )
    changes = make_tiny_flags(
        "network.module=transformer", "network.args.gated=no", "steps=64", "max_cycles=9"
    )
    for _ in range(2):
        ers("train", "--out=run", "--resume", *changes)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_converted_line_endings_do_not_change_a_run(newline, ers, tmp_path):
    def convert_newlines(directory, ending):
        for file in directory.rglob("*.py"):
            file.write_bytes(file.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", ending))

    convert_newlines(tmp_path / "code", newline)
    changes = "network.module=code/nets.py:Importing", "steps=128", "ppo.n_steps=4", "max_cycles=60"
    make_trainer(tmp_path / "run", *changes).run()
    expected = ers_agents.load("run", trust=True).serialize_identity()
    convert_newlines(tmp_path / "run", b"\r\n")
    assert ers_agents.load("run", trust=True).serialize_identity() == expected
    ers("train", "--out=run", "--resume", *make_tiny_flags(*changes))


def test_supervised_run_with_complex_parameter_resumes(ers, tmp_path):
    changes = "network.module=code/nets.py:Rotating", "algorithm=supervised", "supervised.ticks=8"
    trainer = make_trainer(tmp_path / "run", *changes, "steps=1024", "max_cycles=9", stop_at=256)
    assert 0 < trainer.run().steps < 1024
    assert "unfinished" not in ers("train", "--resume", "--trust", "--out=run", "--games=2").out
