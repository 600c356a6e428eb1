"""Config parsing, validation and round trips."""

import shutil

import pytest

import ers_agents
from ers_agents.evaluation.benchmark.suite import HELD_OUT
from ers_agents.evaluation.benchmark.suites import MAIN
from ers_agents.policies.loading.registry import ZOO_DIRECTORY, get_zoo_directory, list_zoo_names
from ers_env import Rules, Timing, make_rules
from ers_env.utils.settings import to_yaml
from ers_train.config.loading import load_config
from ers_train.config.train_config import TrainConfig
from helpers import ROOT, make_config, make_tiny_flags

CANONICAL_YAML = """\
steps: 10000
learning_rate: 0.001
rules:
  preset: house
  patterns: [top_bottom, colour_run]
  burn_face_up: true
  slap_in: once
"""
NON_CANONICAL_YAML = """\
---
# My run, tuned at the café
Steps: 10_000   # short

learning-rate: 1e-3
RULES:
    Preset: House
    patterns:
    - color_run
    - Top Bottom
    Burn Face Up: yes
    slap-in: "Once"
"""
TRAINING_CONFIGS = [
    *ROOT.glob("configs/*.yaml"),
    *ROOT.glob("configs/memory/*.yaml"),
    *ZOO_DIRECTORY.glob("*/config.yaml"),
]


def load_settings(tmp_path, content):
    (tmp_path / "run.yaml").write_bytes(content)
    return load_config(tmp_path / "run.yaml").to_settings()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_non_canonical_file_matches_canonical_file(tmp_path, encoding, newline):
    expected = load_settings(tmp_path, CANONICAL_YAML.encode())
    assert (expected["steps"], expected["rules"]["jokers"]) == (10_000, 2)
    assert (
        load_settings(tmp_path, NON_CANONICAL_YAML.replace("\n", newline).encode(encoding))
        == expected
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stepz: 1", "unknown key 'stepz'; did you mean 'steps'?"),
        ("brun: 1", "unknown key 'brun'; did you mean 'burn'?"),
        ("rules: {brun: 1}", "rules: unknown key 'brun'; did you mean 'burn'?"),
        ("ppo: {entropi: 1}", "ppo: unknown key 'entropi'; did you mean 'entropy'?"),
        ("steps: 1\nsteps: 2", 'line 2: found duplicate key "steps"'),
        ("batch_size: 8\nBatch-Size: 9", "duplicate key 'batch_size'"),
        ("burn: 1\nrules: {burn: 2}", "duplicate key 'burn'"),
        ("rules: {burn: 11}", "rules: burn: should be less than or equal to 10, got 11"),
        ("gamma: 2", "gamma.0: should be less than or equal to 1, got 2"),
        ("steps: 1.5", "steps: should be a valid integer"),
        ("steps:", "steps: should be a valid integer, got None"),
        ("algorithm: pppo", "did you mean 'ppo'?"),
        ("dqn: {buffer_size: 5}", "dqn: this would be ignored with algorithm: ppo"),
        ("reward: win\ncard_worth: {jack: 9}", "card_worth: this would be ignored"),
        ("network: {lstm: 8}", "is required by recurrent_ppo and invalid otherwise"),
        ("mix: [{players: 9}]", "mix: players: should be less than or equal to 8"),
        ("\n", "the file is empty"),
        ("- steps", "expected lines of 'key: value'"),
        ("a: !!bool x", "does not match its !!tag"),
        ("a: !!timestamp x", "line 1"),
        ("a: !!int ''", "not readable as YAML"),
        ("network: {compare: false}", "network: unknown key 'compare'"),
        ("network: {kind: mlp}", "network: unknown key 'kind'"),
        ("network: {args: {width: 8}}", "network.args needs a network.module"),
        ("patterns: [{name: a, ranks: [6, 9]}]", "ambiguous pattern"),
        ("learners: [1]", "must include seat 0"),
        ("learning_rate: 0", "would learn nothing"),
        ("steps: 100\nppo: {value_warmup: 0.1}", "would learn nothing"),
        ("patterns: [{name: a, ranks: !x x}]", "in quotes"),
        ("learners: 2", "expected all, or a list of seats"),
        ("learners: [0, 2]", "seat must be an integer from 0 to 1"),
        ("learners: All\nleague: true", "league: this would be ignored"),
        ("steps: [1", "line 1"),
        ("steps: 1\n---\nseed: 2", "another document"),
    ],
)
def test_invalid_file_is_rejected_with_its_name_and_key(run_invalid, tmp_path, text, message):
    (tmp_path / "run.yaml").write_text(text)
    stderr = run_invalid("train", "run.yaml")
    assert stderr.startswith("error: run.yaml: ")
    assert message in stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "path", TRAINING_CONFIGS, ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_built_in_configs_round_trip_and_exclude_held_out_opponents(path, tmp_path):
    config = load_config(path)
    assert path.read_text().startswith("# ")
    (tmp_path / "resolved.yaml").write_text(to_yaml(config.to_settings()))
    reloaded = load_config(tmp_path / "resolved.yaml")
    assert reloaded.model_dump() == config.model_dump()
    assert not {ers_agents.load(name).name.split(":")[0] for name in config.opponents} & {*HELD_OUT}


def test_each_track_has_a_held_out_opponent():
    assert {match.track for match in MAIN.list_matches() if match.opponent in HELD_OUT} == set(
        MAIN.tracks
    )
    assert not TrainConfig().opponents.keys() & set(HELD_OUT)


def test_built_in_rules_files_load():
    rules = {path.stem: make_rules(path) for path in ROOT.glob("configs/rules/*.yaml")}
    assert rules["kitchen_table"].spectators == 1
    assert rules["handicap"].get_timings("reflex_ms")[0].mean > Rules().reflex_ms.mean


def test_deck_count_depends_on_players_unless_set():
    assert [make_rules(Rules(), players=num_players).decks for num_players in (5, 6)] == [1, 2]
    assert make_rules(Rules(decks=1), players=6).decks == 1
    config = make_config("mix=[{players: 6}, {players: 6, decks: 1}]")
    for variant in (config, TrainConfig.parse(config.to_settings())):
        assert [rules.decks for rules in variant.table_rules] == [2, 1]


def test_assignments_override_file_settings(tmp_path):
    (tmp_path / "table.yaml").write_text("preset: memory")
    (tmp_path / "run.yaml").write_text("rules: table.yaml\nplayers: 3\nppo: {epochs: 3}")
    changes = ["ppo.n_steps=8", "Burn=0", "rules.jokers=1", "reflex_ms.1.mean=300", "league=yes"]
    config = make_config(*changes, path=tmp_path / "run.yaml")
    rules = config.rules
    assert (config.ppo.epochs, config.ppo.n_steps, config.league.size) == (3, 8, 6)
    assert (rules.shuffle_slapped_pile, rules.burn, rules.jokers) == (False, 0, 1)
    assert rules.reflex_ms == tuple(Timing(mean=mean, sd=100) for mean in (450, 300, 450))


def test_ers_config_output_round_trips(ers, tmp_path):
    (tmp_path / "full.yaml").write_text(ers("config", "--set", "seed=4").out)
    assert load_config(tmp_path / "full.yaml").to_settings() == TrainConfig(seed=4).to_settings()
    (tmp_path / "rules.yaml").write_text(ers("config", "--rules", "paper").out)
    assert make_rules(tmp_path / "rules.yaml") == make_rules("paper")


def test_printed_config_accepts_same_overrides_as_defaults(ers, tmp_path):
    (tmp_path / "full.yaml").write_text(ers("config").out)
    for change in ("players=6", "reward=win", "algorithm=dqn"):
        assert ers("config", "full.yaml", "--set", change).out == ers("config", "--set", change).out


def test_rule_overrides_are_applied_or_rejected(run_invalid, tmp_path):
    (tmp_path / "run.yaml").write_text("burn: 5")
    rules = make_config("rules=house", path=tmp_path / "run.yaml").rules
    assert (rules.burn, rules.jokers) == (5, 2)
    assert "every entry of mix sets it" in run_invalid("config", "zoo/table", "--set", "players=4")


@pytest.mark.parametrize("key", ["rules.preset", "preset"])
def test_set_preset_matches_yaml_preset(key, ers, run_invalid, tmp_path):
    (tmp_path / "run.yaml").write_text("rules: {preset: slapjack, burn: 3}")
    assert make_config(f"{key}=house").rules == make_rules("house")
    assert make_config(f"{key}=house", path=tmp_path / "run.yaml").rules == make_rules(
        "house", burn=3
    )
    printed = ers("config", "--rules", "slapjack", "--set", f"{key}=house").out
    assert printed == ers("config", "--rules", "house").out
    (tmp_path / "full.yaml").write_text(ers("config").out)
    assert "would be ignored" in run_invalid("config", "full.yaml", "--set", f"{key}=house")


def test_comparisons_are_enabled_by_default():
    spellings = "observation.recall=true", "observation.comparisons=no"
    assert [make_config(spelling).observation.comparisons for spelling in spellings] == [
        True,
        False,
    ]


@pytest.mark.parametrize("name", list_zoo_names())
def test_zoo_config_is_equal_by_name_path_and_copy(name, tmp_path):
    file = get_zoo_directory(name) / "config.yaml"
    assert load_config(name) == load_config(file) == load_config(shutil.copy(file, tmp_path))


def test_config_file_in_old_run_directory_is_not_migrated(tmp_path):
    directory = shutil.copytree(ROOT / "tests/stored/run-1", tmp_path / "run")
    (directory / "mine.yaml").write_text("steps: 5")
    assert (
        load_config(directory / "mine.yaml").to_settings() == make_config("steps=5").to_settings()
    )


def test_printed_config_with_start_from_trains(ers, tmp_path):
    (tmp_path / "full.yaml").write_text(ers("config", ROOT / "configs/finetune.yaml").out)
    assert "win rates" in ers("train", "full.yaml", *make_tiny_flags()).out
