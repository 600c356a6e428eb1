"""Ratings, pods, reports and clusters."""

import csv
import math
import os
import pickle
import re
import signal
import subprocess
import sys
from html.parser import HTMLParser
from typing import override

import numpy as np
import pytest

import ers_agents
from ers_agents import Workers, tournament
from ers_agents.evaluation.matches.evaluation import schedule_match
from ers_agents.evaluation.tournaments import ratings
from ers_agents.evaluation.tournaments.knockout import BYE, build_bracket
from ers_agents.evaluation.tournaments.round_robin import _build_lineups
from ers_agents.execution import dask_executor as remote
from ers_agents.execution.serialization import run_serialized, serialize_jobs
from ers_agents.policies.loading.policy_file import save_policy
from ers_env import ErsError, InputError, Rules
from helpers import make_random_network


def test_rating_equals_elo_of_win_rate():
    result = tournament(["counter"])
    top, anchor = result.standings
    win_rate = top.wins / top.games
    assert (anchor.policy, anchor.rating, anchor.ci95) == ("reflex", 0, (0, 0))
    assert top.rating == pytest.approx(400 * math.log10(win_rate / (1 - win_rate)), abs=1)
    assert top.ci95[0] < top.rating < top.ci95[1]
    assert result.matrix == [[None, win_rate], [pytest.approx(1 - win_rate), None]]


def test_extreme_ratings_are_finite_and_equivalent_policies_tie():
    result = tournament(["never", "pile:size=99", "counter"], 200, challenges=False)
    assert (result.standings[-1].policy, result.standings[-1].wins) == ("never", 0)
    assert all(abs(bound) < 3000 for standing in result.standings for bound in standing.ci95)
    tied_pairs = list(map(set, result.not_significant))
    assert {"pile:size=99", "reflex"} in tied_pairs
    assert not any("never" in pair for pair in tied_pairs)


def test_finishing_orders_recover_plackett_luce_strengths():
    rng, true_ratings = np.random.default_rng(0), np.array([0, 100, -200, 300, 50])
    lineups = rng.permuted(np.tile(range(5), (20_000, 1)), axis=1)[:, :4]
    performances = true_ratings[lineups] / ratings.ELO_PER_LOGIT + rng.gumbel(size=lineups.shape)
    wins = ratings.count_pairwise_wins(
        lineups, performances.argsort().argsort(), np.arange(20_000), 5
    )
    assert ratings.fit_ratings(wins.sum(axis=0), 0) == pytest.approx(true_ratings, abs=10)


@pytest.mark.parametrize(("num_entrants", "num_seats"), [(5, 2), (5, 3), (2, 4), (14, 8)])
def test_lineups_include_every_rotation(num_entrants, num_seats):
    lineups = _build_lineups(num_entrants, num_seats, 40, 0)
    for table in lineups.reshape(-1, num_seats, num_seats):
        assert all(
            (np.roll(table[0], -rotation) == table[rotation]).all() for rotation in range(num_seats)
        )
    assert {len(set(lineup)) for lineup in lineups} == {min(num_entrants, num_seats)}
    appearances = np.bincount(lineups.ravel())
    assert appearances == pytest.approx(
        [appearances.mean()] * num_entrants, rel=0.25 * (num_entrants > 5)
    )


def test_truncated_games_are_counted_and_ranked_by_cards_held():
    result = tournament(["always"], 60, players=3, max_cycles=2, burn=5)
    assert result.truncated == result.games == 60
    assert [standing.policy for standing in result.standings] == ["reflex", "always"]
    assert result.matrix[0][1] == 1


def test_pods_have_three_to_five_seats_and_one_winner():
    for num_entrants in range(3, 65):
        for sizes in build_bracket(num_entrants):
            assert sum(sizes) == num_entrants
            assert set(sizes) <= {BYE, 3, 4, 5}
            num_entrants = len(sizes)
        assert num_entrants == 1
    result = ers_agents.pods(
        ["never", "always", "quant", "sloppy", "counter", "random", "reflex"], 60
    )
    assert (result.standings[0].policy, result.games) == ("counter", 180)
    assert sum(standing.title_chance for standing in result.standings) == pytest.approx(1)


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    @override
    def handle_starttag(self, tag, attributes):
        self.tags += [tag, *dict(attributes)]

    @override
    def handle_data(self, data):
        self.text += data


def test_policy_names_are_escaped_in_every_report_format(ers, tmp_path):
    name = "=1+1 <script>[bold]$x$.py:custom"
    (tmp_path / name.split(":")[0]).write_text("def custom(views): return views['slappable']")
    saves = [f"--save=out.{suffix}" for suffix in ("json", "csv", "html")]
    output = ers("tournament", name, "odds", "--games", 40, *saves).out
    assert name in output
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert {row["policy"] for row in rows} == {f"'{name}", "odds", "reflex"}
    assert all(float(row["ci95_low"]) <= float(row["rating"]) for row in rows)
    page = PageParser((tmp_path / "out.html").read_text())
    assert name in page.text
    assert not {"script", "src", "href"} & set(page.tags)
    assert page.tags.count("circle") == 3
    assert ers("report", "out.json").out == output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["odds", "Odds"], "got 'odds' more than once"),
        (["reflex"], "number of entrants must be an integer from 2"),
        (["odds", "--games", 2], "games must be an integer from 20"),
        (["odds", "pile", "--format", "pods"], "from 3"),
        (["baselines", "--format", "pods", "--set", "players=4"], "pods determine the table sizes"),
    ],
)
def test_tournament_command_rejects_invalid_arguments(run_invalid, arguments, message):
    assert message in run_invalid("tournament", *arguments)


@pytest.mark.slow
@pytest.mark.xdist_group("cluster")
def test_cluster_results_are_identical_after_worker_failure(cluster, tmp_path):
    source = (
        "import numpy as np\ndef custom(views): return views['slappable'] | (views['hits'] > 9)"
    )
    (tmp_path / "custom.py").write_text(source)
    save_policy(make_random_network(), tmp_path / "policy.safetensors")
    entrants = [*map(ers_agents.load, [f"{tmp_path}/custom.py:custom", tmp_path]), "always"]
    for file in list(tmp_path.iterdir()):
        file.unlink()  # The workers must get the policies from the client, not from disk.
    killed = []

    def stop_one_worker(num_done, total):
        if num_done == 1 < total:
            killed.append(next(iter(cluster.workers.values())).pid)
            os.kill(killed[0], signal.SIGKILL)

    workers = Workers(scheduler=cluster.scheduler_address, progress=stop_one_worker)
    assert tournament(entrants, 5000, workers=workers, burn=6) == tournament(entrants, 5000, burn=6)
    assert killed


def test_malformed_scheduler_address_is_rejected():
    message = re.escape("cannot connect to a dask scheduler at nonsense://127.0.0.1")
    with pytest.raises(InputError, match=message):
        ers_agents.evaluate("odds", games=2, workers=Workers(scheduler="nonsense://127.0.0.1"))


@pytest.mark.slow
@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize("name", ["numba", "ers_env sources"])
def test_mismatched_worker_is_rejected_before_any_job(name, cluster, monkeypatch):
    monkeypatch.setitem(remote.INSTALLED_VERSIONS, name, "another")
    done = []
    workers = Workers(
        scheduler=cluster.scheduler_address, progress=lambda count, _: done.append(count)
    )
    with pytest.raises(ErsError, match=f"worker tcp.* has {name} .* this machine has another"):
        ers_agents.evaluate("odds", games=2, workers=workers)
    assert done == [0]


def test_each_policy_is_serialized_once_and_copies_stay_distinct():
    champion = ers_agents.load("zoo/champion")
    jobs = [schedule_match(champion, champion, Rules(), 10, seed) for seed in range(20)]
    calls = serialize_jobs(lambda schedule: len(schedule.policy_pool), jobs)
    policies = {policy for _, *shared in calls for policy in shared}
    assert sum(map(len, policies)) < 2.5 * len(pickle.dumps(champion))
    assert max(len(job) for job, *_ in calls) < 3000
    assert run_serialized(*calls[-1]) == 2


SCHEDULER_SCRIPT = """
import asyncio, sys, distributed
sys.modules.update(dict.fromkeys(["ers_env", "ers_agents", "ers_train"]))
async def serve():
    options = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
    async with distributed.Scheduler(dashboard=False, **options) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(serve())
"""
WORKER_SCRIPT = """
import asyncio, os, sys, distributed
if "exit_on_result_fetch" in sys.argv:
    distributed.Worker.get_data = lambda *_, **__: os._exit(1)
async def serve():
    options = {"host": "127.0.0.1", "nthreads": 1, "dashboard_address": "127.0.0.1:0"}
    async with distributed.Worker(sys.argv[1], local_directory=sys.argv[2], **options) as worker:
        print(worker.address, flush=True)
        await worker.finished()
asyncio.run(serve())
"""


@pytest.fixture
def start_process(monkeypatch):
    """A function that starts a script, and returns its process and the address that it prints."""
    processes = []
    monkeypatch.setattr(remote, "_NO_WORKER_TIMEOUT_SECONDS", 1)

    def start_process(*arguments):
        process = subprocess.Popen([sys.executable, "-c", *arguments], stdout=subprocess.PIPE)
        processes.append(process)
        address = process.stdout.readline().decode().strip()
        assert address
        return process, address

    yield start_process
    for process in processes:
        process.kill(), process.communicate()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("killed_index", "message"), [(0, "scheduler .* was lost"), (1, "has died")]
)
def test_scheduler_runs_without_ers_env_and_process_loss_raises_one_error(
    killed_index, message, start_process, tmp_path, caplog
):
    scheduler, address = start_process(SCHEDULER_SCRIPT)
    worker, _ = start_process(WORKER_SCRIPT, address, tmp_path)
    remote_result = ers_agents.evaluate("zoo/starter", games=20, workers=Workers(scheduler=address))
    assert remote_result == ers_agents.evaluate("zoo/starter", games=20)
    kill = (scheduler, worker)[killed_index].kill
    workers = Workers(scheduler=address, progress=lambda done, _: done and kill())
    with pytest.raises(ErsError, match=message):
        ers_agents.evaluate("odds", games=500_000, workers=workers)
    assert not caplog.records


@pytest.mark.slow
def test_last_worker_exit_before_result_fetch_raises(start_process, tmp_path):
    _, address = start_process(SCHEDULER_SCRIPT)
    start_process(WORKER_SCRIPT, address, tmp_path, "exit_on_result_fetch")
    with pytest.raises(ErsError, match="has died"):
        ers_agents.evaluate("odds", games=2, workers=Workers(scheduler=address))


def test_losers_rank_by_how_long_they_held_cards():
    result = tournament(["never", "odds", "counter"], 200, rules="house", players=4)
    assert result.standings[-1].policy == "never"
    assert result.standings[-1].ci95[1] < -50


@pytest.mark.slow
def test_results_under_different_rules_have_distinct_labels(ers):
    settings = [[], ["--rules", "house"], ["--set", "burn=5"], ["--seed", 3]]
    for index, flags in enumerate(settings):
        ers("eval", "odds", "--games", 20, *flags, "--save", f"e{index}.json")
        ers("tournament", "odds", "--games", 20, *flags, "--save", f"t{index}.json")
    rows, titles = (
        ers("report", *(f"{prefix}{index}.json" for index in range(4))).out for prefix in "et"
    )
    for label in (
        "standard, seed 0",
        "house, seed 0",
        "standard, burn=5, seed 0",
        "standard, seed 3",
    ):
        assert f"reflex, {label}" in rows
        assert f"at 0, on {label}" in titles


def test_sweeps_under_different_rules_have_distinct_labels(ers):
    sweep = "eval", "odds", "--games", 6, "--sweep", "preset=standard,beginner"
    ers(*sweep, "--save", "two.json"), ers(*sweep, "--set", "players=3", "--save", "three.json")
    assert "reflex, players=3, preset=beginner" in ers("report", "two.json", "three.json").out


def test_rating_interval_with_no_wins_contains_true_rating():
    """The rating of `random` over 40,000 games is -1365."""
    _, rated = ers_agents.tournament(["random"], 2000, seed=1).standings
    assert rated.wins == 0
    assert rated.ci95[0] < rated.rating < -1365 < rated.ci95[1]


def test_results_report_untrained_rules(ers):
    assert not ers_agents.evaluate("zoo/champion", games=2, max_cycles=9).untrained_rules
    result = ers_agents.evaluate("zoo/table", "zoo/champion", 3, players=3, burn=1)
    assert "it was not trained for burn=1; its opponent was not" in str(result)
    assert result.opponents_untrained_rules == ("players=3", "burn=1")
    for command in (["eval"], ["tournament"], ["tournament", "odds", "pile", "--format=pods"]):
        output = ers(*command, "zoo/champion", "--games", 20, "--set", "burn=1").out
        assert re.search("zoo/champion was not trained for .*burn=1", output)
