"""Rendering, `ers watch`, replays and `ers play`."""

import importlib.util
import json
import math
from typing import override

import gymnasium
import numpy as np
import pygame
import pytest
from pettingzoo.test import render_test
from PIL import Image

import ers_agents
import ers_env
from ers_env.render import table, window
from ers_env.rules import PATTERNS
from ers_train.config.loading import load_config
from ers_train.play.instructions import describe_rules_for_player
from ers_train.play.live_game import LEVELS, LiveGame, apply_bot_speed
from ers_train.play.replay import read_replay, record_game
from ers_train.play.viewer import Viewer, draw_frame
from helpers import NO_DISPLAY, ROOT, run_python


class SimulatedWindow(window.Window):
    """A real event queue with a simulated clock, so that long games run quickly."""

    def __init__(self, size=table.SIZE):
        super().__init__(size)
        self.time, self.presses = 0.0, []

    @override
    def get_time_ms(self):
        return self.time

    @override
    def wait_poll_interval(self):
        self.time += 10
        while self.presses and self.presses[0][0] <= self.time:
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=self.presses.pop(0)[1]))
        assert self.time < 10**7, "simulated time exceeded the 10**7 ms timeout"


@pytest.fixture(autouse=True)
def use_dummy_display(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr("ers_env.render.renderer.RENDER_FPS", 0)


def test_env_passes_pettingzoo_render_test():
    render_test(ers_env.env)


@pytest.mark.parametrize("mode", ["rgb_array", "human"])
def test_adapters_render_identical_frames(mode):
    options, frames = {"render_mode": mode, "opponents": "never"}, []
    envs = [
        ers_env.parallel_env(render_mode=mode),
        ers_env.env(render_mode=mode),
        gymnasium.make("ERS-v0", **options),
        gymnasium.make_vec("ERS-v0", 2, **options),
        ers_agents.make_sb3_env(2, seed=0, **options),
    ]
    for env in envs:
        env.reset() if env is envs[-1] else env.reset(seed=0)
        frame = (
            env.render() if mode == "rgb_array" else table.to_pixels(pygame.display.get_surface())
        )
        frames.append(frame[0] if isinstance(frame, tuple) else frame)
        env.close()
    assert {(frame.shape, frame.dtype.name) for frame in frames} == {((608, 800, 3), "uint8")}
    assert all(map(np.array_equal, frames, [frames[0]] * 2 + [frames[2]] * 3, strict=True))
    assert len(np.unique(frames[0])) > 100


def test_record_video_wrapper_writes_mp4(tmp_path):
    env = gymnasium.make("ERS-v0", render_mode="rgb_array", max_cycles=6)
    with gymnasium.wrappers.RecordVideo(env, str(tmp_path / "videos")) as recorder:
        recorder.reset(seed=0)
        while not recorder.step(1)[3]:
            pass
    assert next(tmp_path.glob("videos/*.mp4")).stat().st_size > 5000


def test_each_scene_field_affects_rendered_image():
    replay = record_game(["odds", "always"], ers_env.make_rules("house", players=8), 0, 0)
    scenes = [frame.scene for frame in replay.frames]
    slap_scene = next(scene for scene in scenes if scene.take and scene.take.patterns)
    challenge_scene = next(
        scene for scene in scenes if scene.attempts > 1 and scene.burns and scene.hands
    )
    variants = [
        slap_scene,
        slap_scene._replace(take=slap_scene.take._replace(patterns=("jack",))),
        slap_scene._replace(hands=(slap_scene.hands[0]._replace(ms=9), *slap_scene.hands[1:])),
        challenge_scene,
        *(
            challenge_scene._replace(**{field: value})
            for field, value in [("attempts", 1), ("burns", ()), ("out", (3,))]
        ),
        challenge_scene._replace(cards=(1,) * 8),
        challenge_scene._replace(pile=(*challenge_scene.pile[:-1], "*")),
    ]
    images = {
        table.to_pixels(table.draw_table(scene, replay.header.names)).tobytes()
        for scene in variants
    }
    assert len(images) == len(variants)


def test_replay_round_trips_without_policies(ers, tmp_path):
    game = ["zoo/champion", "sloppy", "odds", "--rules", "house", "--seed", 3, "--game", 5]
    live = ers("watch", *game, "--text", "--save", "game.jsonl").out
    assert "zoo/champion slaps with probability" in live
    assert live.splitlines()[-2].endswith("wins")
    assert ers("watch", "game.jsonl", "--text").out == live
    rules = ers_env.make_rules("house", players=3)
    assert read_replay(tmp_path / "game.jsonl").frames == record_game(game[:3], rules, 3, 5).frames


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda lines: lines[:-1], "is truncated"),
        (lambda lines: lines[:3] + lines[4:], "line 4: expected tick 2"),
        (lambda lines: [*lines[:2], "{", *lines[3:]], "line 3: not readable as JSON"),
        (lambda lines: [*lines[:2], '{"tick": 1, "flipper": 5}'], "does not fit a table of 2"),
        (lambda lines: [*lines[:2], '{"tick": 1, "pile": ["1X"]}'], "'1X' is not a card"),
        (lambda lines: [json.dumps({"format": 9})], "upgrade ers-env"),
        (lambda lines: [], "is empty"),
    ],
)
def test_corrupt_replay_is_rejected(ers, run_invalid, tmp_path, corrupt, message):
    ers("watch", "always", "odds", "--save", "game.jsonl")
    path = tmp_path / "game.jsonl"
    path.write_text("\n".join(corrupt(path.read_text().splitlines())))
    assert message in run_invalid("watch", path)


def test_gif_contains_requested_ticks(ers, tmp_path):
    ers("watch", "odds", "reflex", "--gif", "clip.gif", "--start", 4, "--ticks", 6)
    with Image.open(tmp_path / "clip.gif") as gif:
        assert (gif.n_frames, gif.size) == (6, table.SIZE)


def test_viewer_pauses_steps_and_changes_speed():
    replay = record_game(["never", "never"], ers_env.make_rules("slapjack", max_cycles=99), 0, 0)

    def run_viewer(*presses):
        viewer, screen = Viewer(replay.frames, replay.header.names), SimulatedWindow()
        screen.presses = [*presses, (3600, pygame.K_ESCAPE)]
        viewer.run(screen)
        return viewer.index

    assert run_viewer() == 10
    assert run_viewer((800, pygame.K_SPACE)) == 2
    assert run_viewer((10, pygame.K_RIGHT), (20, pygame.K_RIGHT), (30, pygame.K_LEFT)) == 1
    assert (run_viewer((10, pygame.K_UP)), run_viewer((10, pygame.K_DOWN))) == (19, 5)


@pytest.mark.slow
def test_missing_display_makes_watch_print_and_play_fail():
    watch_result = run_python("-m", "ers_train", "watch", "always", "odds", env=NO_DISPLAY)
    assert "wins" in watch_result.stdout
    assert "error" not in watch_result.stderr
    play_result = run_python("-m", "ers_train", "play", env=NO_DISPLAY, check=False)
    assert play_result.returncode == 2
    assert "error: no display is available" in play_result.stderr
    assert "Run this on a desktop" in play_result.stderr


def test_missing_extra_is_named_in_error(run_invalid, monkeypatch):
    original_find_spec = importlib.util.find_spec
    missing = ("pygame", "torch")
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name: None if name in missing else original_find_spec(name),
    )
    assert 'pip install ".[render]"' in run_invalid("play")
    assert 'pip install ".[train]"' in run_invalid("train")


def simulate_player(monkeypatch, reflex_ms, risk_slaps=False):
    """Press the space bar `reflex_ms` after each slappable card shows, and on any notice."""
    notices, scenes = [], []
    original_show_scene, original_show_notice = LiveGame._show_scene, LiveGame._show_notice

    def show_scene_and_slap(game, scene, hint=None):
        original_show_scene(game, scene, hint)
        scenes.append(scene)
        is_unresolved = not (scene.hands or scene.take or hint)
        if is_unresolved and scene.phase == "show" and game.tables.views()["slappable"].all():
            game._window.presses.append((game._window.time + reflex_ms, pygame.K_SPACE))
        elif is_unresolved and scene.phase == "flip" and risk_slaps:
            game._window.presses.append((game._window.time + 100, pygame.K_SPACE))

    def show_notice_and_dismiss(game, title, lines):
        notices.append("\n".join(lines))
        game._window.presses.append((game._window.time, pygame.K_SPACE))
        original_show_notice(game, title, lines)

    monkeypatch.setattr(LiveGame, "_show_scene", show_scene_and_slap)
    monkeypatch.setattr(LiveGame, "_show_notice", show_notice_and_dismiss)
    monkeypatch.setattr(window, "Window", SimulatedWindow)
    return notices, scenes


def test_levels_increase_in_difficulty(ers, run_invalid, monkeypatch):
    human_policy, rates = "odds:miss=0.1,false=0.01", []
    for bot, speed in LEVELS.values():
        rules = apply_bot_speed(ers_env.make_rules(reflex_ms={"mean": 620, "sd": 120}), speed)
        rates.append(ers_agents.evaluate(human_policy, bot, 400, rules=rules).win_rate)
        assert f"| `{bot}` | `{speed}` |" in (ROOT / "docs/watching.md").read_text()
    assert rates[0] > 0.8 > rates[1] > 0.2 > rates[2]
    simulate_player(monkeypatch, reflex_ms=600)
    assert ers("play", "--level", "hard", "--seed", 1).out.startswith(f"{bot} wins.")
    assert "--level chooses" in run_invalid("play", "--level", "easy", "--against", "odds")


@pytest.mark.parametrize("preset", ["standard", "reflex"])
@pytest.mark.parametrize(
    ("speed", "expected_title"), [("easy", "You win."), ("hard", "reflex wins.")]
)
def test_live_game_completes_with_key_events(
    ers, monkeypatch, tmp_path, preset, speed, expected_title
):
    notices, scenes = simulate_player(monkeypatch, reflex_ms=600)
    summary = ers(
        "play", "--against", "reflex", "--speed", speed, "--seed", 1, "--rules", preset
    ).out
    assert "sandwich: two of one rank" in notices[0]
    assert summary.splitlines()[:2] == [expected_title, "Mean slap time: 600 ms."]
    assert "Accuracy: 100%" in summary
    assert "Burned: 0 cards." in summary
    for scene in (scene for scene in scenes if len(scene.hands) == 2):
        assert scene.take.seat == min(scene.hands, key=lambda hand: hand.ms).seat
        assert not scene.pile
    (tmp_path / "me.yaml").write_text(summary.splitlines()[-1])
    assert load_config(tmp_path / "me.yaml").rules.reflex_ms == ers_env.Timing(mean=600, sd=0)


def test_key_press_before_flip_is_risk_slap(ers, monkeypatch):
    _, scenes = simulate_player(monkeypatch, reflex_ms=300, risk_slaps=True)
    summary = ers("play", "--against", "odds", "reflex", "--seed", 0).out
    hands = [hand for scene in scenes for hand in scene.hands if hand.seat == 0]
    assert {hand.kind for hand in hands} == {"risk"}
    assert len(scenes[0].cards) == 3
    assert f"Burned: {sum(hand.burned for hand in hands)} cards." in summary


def test_escape_ends_game_and_returns_summary():
    screen = SimulatedWindow()
    screen.presses = [(0, pygame.K_SPACE), (5000, pygame.K_ESCAPE)]
    summary = LiveGame(["never"], apply_bot_speed(ers_env.Rules(), None), 0).play(screen)
    assert (summary[0], math.isclose(screen.time, 5000)) == ("The game ended with no winner.", True)


@pytest.mark.parametrize("risk_slaps", [False, True])
def test_automatic_reflexes_limit_input_to_risk_slaps(ers, monkeypatch, risk_slaps):
    notices, scenes = simulate_player(monkeypatch, reflex_ms=1, risk_slaps=risk_slaps)
    ers("play", "--against", "reflex", "--seed", 1, "--rules", "memory_12")
    assert "The deck has 2 3 4 5 J Q, in 2 suits" in notices[0]
    assert "show" not in {scene.phase for scene in scenes}
    kinds = {hand.kind for scene in scenes for hand in scene.hands if hand.seat == 0}
    assert kinds == {"risk" if risk_slaps else "reflex"}


def test_longest_rules_notice_fits_window():
    rules = ers_env.make_rules(
        "house", patterns=PATTERNS, burn_face_up=True, reflex_slaps="automatic", deck_suits=2
    )
    pixels = table.to_pixels(
        table.draw_notice("Rules", [*describe_rules_for_player(rules), "", "Press SPACE"])
    )
    assert (pixels[:, -8:] == table.BACKGROUND).all()
    assert (pixels[-4:] == table.BACKGROUND).all()


def test_closing_one_human_env_preserves_other_window():
    first_env, second_env = (gymnasium.make("ERS-v0", render_mode="human") for _ in range(2))
    first_env.reset(), second_env.reset()
    first_env.close()
    assert pygame.display.get_init()
    pygame.quit()  # Simulates another library's env closing.
    second_env.step(0)
    assert len(np.unique(table.to_pixels(pygame.display.get_surface()))) > 100
    second_env.close()


def test_watch_simulates_only_displayed_ticks(ers, tmp_path):
    source = (
        "def mine(views):\n    assert views['flipped'].max() < 3\n    return views['slappable']"
    )
    (tmp_path / "mine.py").write_text(source)
    stdout = ers("watch", "mine.py:mine", "never", "--text", "--start", 1, "--ticks", 2).out
    assert [line[:6] for line in stdout.splitlines() if line.startswith("tick")] == [
        "tick 1",
        "tick 2",
    ]


def test_watch_count_option_shows_belief_state(ers, run_invalid, tmp_path):
    command = "watch", "zoo/master", "expert", "--count"
    stdout = ers(*command, "--text", "--ticks", 3, "--save", "game.jsonl").out
    assert "next: A 8%, 2 8%" in stdout
    assert "slappable 0%; a risk is worth: zoo/master -2.0, expert -2.0" in stdout  # Two cards.
    assert ers("watch", "game.jsonl", "--count", "--text", "--ticks", 3).out == stdout
    header, frames = read_replay(tmp_path / "game.jsonl")
    assert all((frame.odds is None) == (frame.scene.phase != "flip") for frame in frames)
    with_beliefs, without_beliefs = (
        draw_frame(frame, header.names) for frame in (frames[2], frames[2]._replace(odds=None))
    )
    assert (table.to_pixels(with_beliefs) != table.to_pixels(without_beliefs)).any()
    assert "--count requires risk_slaps" in run_invalid(*command, "--rules", "reflex")
    ers("watch", "odds", "pile", "--save", "plain.jsonl")
    assert "has no belief states" in run_invalid("watch", "plain.jsonl", "--count")
