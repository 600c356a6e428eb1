"""The benchmark: scores, divisions, methods and comparisons."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ers_agents
from ers_agents import (
    ObservationPolicy,
    Policy,
    Provenance,
    Workers,
    aggregate,
    benchmark,
    compare,
    load,
)
from ers_agents.evaluation.benchmark import suite
from ers_agents.evaluation.benchmark.divisions import apply_division_limits, get_division
from ers_agents.evaluation.benchmark.entries import PolicyRecord
from ers_agents.evaluation.benchmark.scores import (
    compute_difference,
    compute_relative_blocks,
    compute_score,
)
from ers_agents.evaluation.benchmark.suites import MAIN
from ers_agents.evaluation.loading import load_results
from ers_agents.policies.fingerprint import compute_fingerprint
from ers_agents.policies.loading.policy_file import save_policy
from ers_agents.reports.report import build_report
from ers_env import InputError, ObservationSpec, Rules, make_spec
from ers_train.experiments import methods as tracks
from ers_train.experiments import seeds as runs
from helpers import ROOT, make_random_network, make_tiny_flags

UNPRIVILEGED_SPEC = make_spec({"comparisons": True, "seats": True}, Rules())


def test_score_is_win_rate_as_percentage_of_expert_win_rate(small_suite):
    candidate, reference = benchmark("counter"), benchmark("expert")

    def compute_ratios(is_included):
        def count_wins(result, track):
            return sum(match.wins for match in result.matches[track] if is_included(match.opponent))

        return [
            100 * count_wins(candidate, track) / count_wins(reference, track)
            for track in MAIN.tracks
        ]

    assert [track.score for track in candidate.tracks.values()] == pytest.approx(
        compute_ratios(bool)
    )
    assert candidate.score == pytest.approx(np.mean(compute_ratios(bool)))
    assert candidate.held_out.score == pytest.approx(
        np.mean(compute_ratios(suite.HELD_OUT.__contains__))
    )
    assert (reference.score, *reference.ci95) == pytest.approx((100, 100, 100))
    assert list(MAIN.tracks) == ["seeing", "betting", "memory", "crowd", "handicap", "house"]
    assert all("expert" in track.opponents for track in MAIN.tracks.values())


def test_main_suite_matches_stored_result():
    stored = load_results(ROOT / "tests/stored/results-2.json")[0]
    current = benchmark(stored.name, Workers())
    assert (current.suite, current.policies, current.tracks) == (
        stored.suite,
        stored.policies,
        stored.tracks,
    )


class DeclaredReactivePolicy(Policy):
    spec, division = UNPRIVILEGED_SPEC, "reactive"

    def act(self, views, memory):
        return views["slappable"]


class ActOverridingPolicy(ObservationPolicy):
    act = DeclaredReactivePolicy.act


class LeakySpec(ObservationSpec):
    def encode(self, views):
        return views


def test_policy_with_view_access_is_open_regardless_of_declared_division(tmp_path):
    patched = ObservationPolicy(np.any, UNPRIVILEGED_SPEC)
    patched.act = DeclaredReactivePolicy().act
    (tmp_path / "custom.py").write_text("def custom(views): return views['slappable']")
    leaky = ObservationPolicy(
        lambda views: views["slappable"], LeakySpec(**dict(UNPRIVILEGED_SPEC))
    )
    privileged_specs = [
        make_spec({feature: True}, Rules()) for feature in ("hints", "recall", "beliefs")
    ]
    policies = [
        DeclaredReactivePolicy(),
        ActOverridingPolicy(np.any, UNPRIVILEGED_SPEC),
        patched,
        leaky,
        load(f"{tmp_path}/custom.py:custom"),
    ]
    policies += [load("reflex"), *(ObservationPolicy(np.any, spec) for spec in privileged_specs)]
    assert set(map(get_division, policies)) == {"open"}


def test_observation_policy_division_depends_on_memory_size(tmp_path):
    source = "import ers_agents, ers_env\nspec = ers_env.parallel_env().observation_spec\n"
    (tmp_path / "custom.py").write_text(source + "custom = ers_agents.ObservationPolicy(sum, spec)")
    reactive = [
        ObservationPolicy(np.any, UNPRIVILEGED_SPEC),
        load("zoo/champion"),
        load(f"{tmp_path}/custom.py:custom"),
    ]
    stateful = [ObservationPolicy(np.any, UNPRIVILEGED_SPEC, memory_size=3), load("zoo/glimpse")]
    assert list(map(get_division, reactive + stateful)) == ["reactive"] * 3 + ["memory"] * 2


def test_reactive_policy_cannot_keep_state_by_row_index():
    def measure_row_stability(policy):
        batches.clear()
        ers_agents.evaluate(policy, "never", 200, max_cycles=8)
        # The top card is unchanged between these two ticks.
        return np.mean(batches[4][:, 20:34] == batches[3][:, 20:34])

    batches = []
    policy = ObservationPolicy(
        lambda rows: batches.append(rows) or np.zeros(len(rows), bool), UNPRIVILEGED_SPEC
    )
    assert (
        measure_row_stability(policy)
        > 0.98
        > 0.9
        > measure_row_stability(apply_division_limits(policy))
    )
    champion = load("zoo/champion")
    python_policy = ObservationPolicy(
        lambda rows: champion.network.logits(rows, None) > 0, champion.spec
    )
    assert (
        ers_agents.evaluate(apply_division_limits(python_policy), games=40).wins
        == ers_agents.evaluate(champion, games=40).wins
    )


def test_fingerprint_depends_on_content_not_name(tmp_path):
    for name, seed in (("one", 0), ("same", 0), ("other", 1)):
        save_policy(make_random_network(seed=seed), tmp_path / f"{name}.safetensors")
        (tmp_path / f"{name}.py").write_text(
            f"def custom(views): return views['hits'] > {5 * seed}"
        )
    for template in ("{}/{}.safetensors", "{}/{}.py:custom"):
        one, same, other = (
            compute_fingerprint(load(template.format(tmp_path, name)))
            for name in ("one", "same", "other")
        )
        assert one == same != other
    assert (
        compute_fingerprint(load("pile"))
        == compute_fingerprint(load("pile:size=6"))
        != compute_fingerprint(load("pile:size=7"))
    )


def test_entry_accepts_one_policy_per_track(small_suite, ers, run_invalid):
    output = ers("benchmark", "zoo/starter", "--track", "Memory=counter", "--json").out
    (mixed,) = json.loads(output)["results"]
    for track, policy in (("memory", "counter"), ("house", "zoo/starter")):
        assert mixed["tracks"][track]["score"] == benchmark(policy).tracks[track].score
    assert mixed["division"] == "open"
    provenance = [
        (record["learned"], record["reward"], bool(record["steps"]))
        for record in mixed["policies"].values()
    ]
    assert provenance[1:3] == [(True, "worth", True), (False, None, False)]
    assert "none for seeing, betting" in run_invalid("benchmark", "--track", "memory=counter")
    assert "did you mean 'memory'" in run_invalid("benchmark", "odds", "--track", "memry=counter")


def test_duplicate_runs_count_as_one_run(small_suite):
    run, other = benchmark("odds"), benchmark("pile")
    method = aggregate([run] * 3, "copies")
    assert (method.score, *method.ci95) == pytest.approx((run.score, *run.ci95))
    assert compare(method, run).overall.ci95 == pytest.approx((0, 0), abs=1e-6)
    assert method.runs == ["odds"]
    comparison = compare(method, aggregate([other] * 2, "others"))
    assert (comparison.runs, comparison.overall) == ((1, 1), compare(run, other).overall)
    assert all("excludes variance between seeds" in str(result) for result in (method, comparison))
    assert aggregate([run, run, other], "mixed") == aggregate([run, other], "mixed")
    with pytest.raises(InputError, match="requires results of benchmark"):
        aggregate(["odds", "pile"], "names")


def test_method_reports_training_of_each_run(small_suite):
    def score_run(seed, steps, budget):
        policy = make_random_network(seed=seed)
        policy.provenance = Provenance(steps, opponents=(), budget=budget)
        return benchmark(policy, name=str(seed))

    method = aggregate([score_run(0, 10**7, 10**9), score_run(1, 3 * 10**8, None)], "custom")
    assert method.name == "custom (unfinished runs)"
    ((_, _, training, *_),) = build_report([method]).tables[0].rows
    assert training == "1 run: learned, 10M steps | 1 run: learned, 300M steps"
    close = aggregate([score_run(0, 2_010_000, None), score_run(1, 2_050_000, None)], "close")
    assert build_report([close]).tables[0].rows[0][2] == "learned, 2.01M to 2.05M steps"


def test_score_with_no_wins_has_nonzero_interval_width(small_suite):
    never = benchmark("never").tracks["memory"]
    assert never.score == never.ci95[0] == 0 < never.ci95[1]


def test_observation_policy_subclass_keeps_class_attributes():
    class CustomPolicy(ObservationPolicy):
        name, memory_size = "custom", 3

        def __init__(self):
            super().__init__(self.function, UNPRIVILEGED_SPEC)

        def function(self, observations, memory):
            return memory[:, 2] > 0

    assert (CustomPolicy().name, CustomPolicy().memory_size, get_division(CustomPolicy())) == (
        "custom",
        3,
        "memory",
    )


def test_unknown_provenance_is_reported_as_unknown(small_suite):
    result = benchmark(ObservationPolicy(lambda rows: rows[:, 0] > 0, UNPRIVILEGED_SPEC, "custom"))
    assert (result.policies["house"].learned, result.met_held_out) == (None, None)
    (leaderboard, *_), odds = build_report([result]).tables, benchmark("odds")
    assert (leaderboard.rows[0][1], odds.met_held_out) == ("unknown", [])
    assert (
        "not known whether custom trained against"
        in leaderboard.notes[-1]
        in str(compare(odds, result))
    )
    stored = {"learned": True, "met_held_out": []}
    policies = {name: record.model_copy(update=stored) for name, record in result.policies.items()}
    assert result.model_copy(update={"format": 2, "policies": policies}).met_held_out is None


def test_met_held_out_propagates_to_checkpoints_copies_and_warm_starts(
    small_suite, ers, disable_curve_plots
):
    ers(
        "train",
        "--out",
        "first",
        *make_tiny_flags("opponents=Sloppy:miss=0.3", "keep_checkpoints=true"),
    )
    ers("train", "--out", "second", *make_tiny_flags("start_from=first"))
    shutil.copy("second/policy.safetensors", "copied.safetensors")
    for name in ("first", "first/checkpoints/4096.safetensors", "second", "copied.safetensors"):
        assert PolicyRecord.from_policy(load(name)).met_held_out == ["sloppy"]
    assert load("first/checkpoints/4096.safetensors").provenance.steps == 4096
    assert "second trained against sloppy" in ers("compare", "second", "odds").out
    save_policy(make_random_network(), Path("bare.safetensors"))
    ers("train", "--out", "third", *make_tiny_flags("start_from=bare.safetensors"))
    assert PolicyRecord.from_policy(load("third")).met_held_out is None


def test_printed_config_uses_track_opponents(ers, tmp_path):
    (tmp_path / "full.yaml").write_text(ers("config").out)
    config = tracks.make_track_config(
        tracks.load_method_config(tmp_path / "full.yaml", {}), MAIN.tracks["memory"]
    )
    assert list(config.opponents) == ["expert", "counter_odds"]


@pytest.mark.slow
def test_curve_aligns_tracks_with_different_checkpoint_steps(small_suite, serial_training, ers):
    settings = make_tiny_flags("steps=2000", "tables=8", "ppo.n_steps=40")[:-1]
    config = ROOT / "configs/every_seat.yaml"
    output = ers("benchmark", "--train", config, "--seeds", 2, *settings, "--json").out
    method = json.loads(output)["results"][-1]
    assert [point["steps"] for point in method["curve"]] == [1280, 2560]
    assert method["curve"][-1]["score"] == method["overall"]["score"]


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 2, 3, 5, 10])
def test_score_intervals_have_nominal_coverage(seeds):
    rng, covered = np.random.default_rng(seeds), []
    for _ in range(1500):
        deal_effects = rng.normal(0, 1, 20)
        first, second = (
            compute_score(
                mean
                + deal_effects
                + rng.normal(0, seeds > 1, (seeds, 1))
                + rng.normal(0, 2, (seeds, 20))
            )
            for mean in (60, 50)
        )
        _, (low, high) = compute_difference(first, second)
        covered.append([first.ci95[0] < 60 < first.ci95[1], low < 10 < high])
    score_coverage, difference_coverage = np.mean(covered, axis=0)
    assert score_coverage == pytest.approx(0.95, abs=0.025)
    # The interval of a difference is conservative with only two seeds.
    assert difference_coverage == pytest.approx(0.975 if seeds == 2 else 0.95, abs=0.025)


def test_relative_blocks_mean_equals_ratio_of_means():
    blocks = compute_relative_blocks(np.array([0.1, 0.5, 0.3]), np.array([0.2, 0.9, 0.4]))
    assert blocks.mean() == pytest.approx(0.6)


@pytest.mark.slow
def test_seed_directory_loads_as_method_and_saved_results_are_comparable(
    small_suite, ers, run_invalid, tmp_path
):
    for seed in range(3):
        (tmp_path / f"custom/seed-{seed}").mkdir(parents=True)
        save_policy(
            make_random_network(seed=seed), tmp_path / f"custom/seed-{seed}/policy.safetensors"
        )
    output = ers(
        "benchmark", "custom", "counter", "odds", "--save", "all.json", "--save", "all.csv"
    ).out
    assert output.index("reactive") < output.index("seed-0") < output.index("v2: open")
    *seeds, counter, _, method = load_results(tmp_path / "all.json")
    assert method.score == pytest.approx(np.mean([result.score for result in seeds]))
    rows = list(csv.DictReader((tmp_path / "all.csv").read_text("utf-8-sig").splitlines()))
    overall = [float(row["score"]) for row in rows if row["track"] == "overall"]
    assert overall[-1] == method.score
    comparison_output = ers("compare", "all.json", "all.json:counter").out
    assert (
        f"counter is better than custom, by {counter.score - method.score:.1f} points"
        in comparison_output
    )
    comparison_output = ers("compare", "odds", "all.json:odds").out
    assert "odds and odds do not differ significantly: odds is ahead by 0.0" in comparison_output
    assert "all of one division" in run_invalid(
        "benchmark", "odds", "zoo/starter", "--method", "mixed"
    )
    assert "did you mean 'counter'" in run_invalid("compare", "all.json:countr", "odds")
    first_suite = ROOT / "tests/stored/results-1.json"
    assert "no result of ers-benchmark-v2" in run_invalid("compare", first_suite, "odds")


@pytest.mark.slow
def test_method_trains_on_every_track_and_resumes(
    small_suite, serial_training, ers, run_invalid, monkeypatch, tmp_path
):
    def stop_after_one(jobs, *others):
        serial_training(jobs[:1], *others)
        raise KeyboardInterrupt

    (tmp_path / "custom.yaml").write_text("gamma: 0.9")
    command = [
        "benchmark",
        "--train",
        "custom.yaml",
        "--seeds",
        2,
        *make_tiny_flags("steps=2048")[:-1],
    ]
    assert "each track has its own rules" in run_invalid(*command, "--set", "burn=1")
    with monkeypatch.context() as patch:
        patch.setattr(runs, "train_concurrently", stop_after_one)
        assert "--resume --out runs/method-1" in ers(*command, code=130).err
    command += ["--resume", "--out", "runs/method-1"]
    assert "was started with gamma" in run_invalid(*command, "--set", "gamma=0.5")
    ers(*command)
    *seeds, method = load_results(tmp_path / "runs/method-1/results.json")
    assert [point.steps for point in method.curve] == [1024, 2048]
    assert (
        method.curve[-1].score == method.score == pytest.approx(np.mean([s.score for s in seeds]))
    )
    records = [record for run in method.policies for record in run.values()]
    assert len({record.sha256 for record in records}) == 12
    assert {(record.steps, *record.met_held_out) for record in records} == {(2048,)}
    assert (tmp_path / "runs/method-1/curve.png").exists()
    rescored = json.loads(ers("benchmark", "runs/method-1", "--json").out)["results"][-1]
    assert rescored["overall"]["score"] == method.score


def test_partial_benchmark_is_labelled_subset_of_suite(ers, run_invalid, monkeypatch, small_suite):
    monkeypatch.setattr(suite, "NUM_BLOCKS", 3)
    full = ers_agents.benchmark("odds")
    tracks = ers_agents.benchmark("odds", tracks=["House", "memory"])
    assert tracks.tracks == {name: full.tracks[name] for name in ("memory", "house")}
    assert ers_agents.benchmark("odds", tracks=list(full.tracks), games=36) == full
    full.save("full.json")
    saves = [f"--save=partial.{suffix}" for suffix in ("json", "md", "tidy.csv", "html")]
    output = ers("benchmark", "odds", "--tracks", "memory, house", "--games", 5, *saves).out
    (partial,) = load_results("partial.json")
    assert partial.matches["memory"][0].games == partial.quick_look.games == 24
    for text in (
        output,
        str(partial),
        *(path.read_text() for path in Path().glob("partial.[mth]*")),
    ):
        assert "not the official score" in " ".join(text.split())
    assert "cannot be compared" in run_invalid("compare", "partial.json", "full.json")
    assert "not the official" in " ".join(ers("compare", "partial.json", "pile").out.split())
    for combine in (ers_agents.compare, lambda *runs: ers_agents.aggregate(runs, "both")):
        with pytest.raises(InputError, match="on one suite"):
            combine(full, tracks)
    assert "did you mean 'house'" in run_invalid("benchmark", "odds", "--tracks", "hous")
    assert "from 1 to 36" in run_invalid("benchmark", "odds", "--games", 37)
