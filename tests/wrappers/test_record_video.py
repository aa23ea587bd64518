import subprocess
import sys
import tracemalloc
from pathlib import Path

import av
import pytest

import gymreel
from gymreel.wrappers import RecordVideo
from helpers.games import Game, play


def shown(path):
    """The number of each frame in a video of `Game`."""
    with av.open(str(path)) as video:
        return [round(frame.to_ndarray(format="rgb24").mean() / 10) for frame in video.decode(video=0)]


def recorded(folder, end_at=None, **arguments):
    return RecordVideo(Game(end_at=end_at, render_mode="rgb_array"), folder, **arguments)


def test_fifty_episodes_make_fifty_files_in_flat_memory(tmp_path):
    env = recorded(tmp_path, end_at=100)
    for _ in play(env, 100):
        pass
    tracemalloc.start()
    for _ in play(env, 4900):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    env.close()
    assert peak < 600_000  # one episode's frames are 1.2 MB
    assert sorted(tmp_path.iterdir()) == env.paths
    assert len(env.paths) == 50
    for path in env.paths:
        with av.open(str(path)) as video:
            assert sum(1 for _ in video.decode(video=0)) == 101


def test_close_finishes_an_episode_and_is_safe_twice(tmp_path):
    env = recorded(tmp_path)
    list(play(env, 5))
    env.close()
    env.close()
    assert [shown(path) for path in tmp_path.iterdir()] == [[0, 1, 2, 3, 4, 5]]
    assert env.unwrapped.closes == 2


def test_the_file_is_finished_at_exit_without_close(tmp_path):
    script = (
        "import sys; from helpers.games import Game, play; from gymreel.wrappers import RecordVideo;"
        "env = RecordVideo(Game(render_mode='rgb_array'), sys.argv[1]); list(play(env, 5))"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[1], check=True)
    assert [shown(path) for path in tmp_path.iterdir()] == [[0, 1, 2, 3, 4, 5]]


def test_envs_and_runs_that_share_a_folder_keep_their_files(tmp_path):
    for end_at in (1, 2, 3):
        list(play(recorded(tmp_path, end_at), end_at))
    assert sorted(len(shown(path)) for path in tmp_path.iterdir()) == [2, 3, 4]


def test_the_trigger_picks_episodes(tmp_path):
    env = recorded(tmp_path, 2, episode_trigger=lambda episode: episode % 2, name_prefix="ALE/Pong")
    list(play(env, 8))
    assert [(path.name[:8], path.name[-9:]) for path in env.paths] == [
        ("ALE-Pong", "00001.mp4"),
        ("ALE-Pong", "00003.mp4"),
    ]


def test_what_cannot_be_recorded_is_refused_when_built(tmp_path):
    with pytest.raises(gymreel.ConfigError, match="rgb_array"):
        RecordVideo(Game(), tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(gymreel.ConfigError, match="video_folder"):
        recorded(tmp_path / "file")


def test_the_factory_turns_rendering_on(tmp_path):
    env = gymreel.make("Game-v0", end_at=2, RecordVideo={"video_folder": tmp_path})
    list(play(env, 2))
    assert [shown(path) for path in env.paths] == [[0, 1, 2]]


FULL_DISK = """
import resource, sys, numpy as np
from helpers.games import Game, play
from gymreel.wrappers import RecordVideo
game = Game(render_mode="rgb_array")
game.render = lambda: np.random.default_rng(0).integers(0, 255, (96, 96, 3), np.uint8)
env = RecordVideo(game, sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
try:
    list(play(env, 100))
    env.close()
except OSError as error:
    print(error.filename)
env.step(0)
env.close()
print(env.paths)
"""


@pytest.mark.parametrize("room", [0, 2000])
def test_a_full_disk_is_an_oserror_and_leaves_no_file(tmp_path, room):
    pytest.importorskip("resource")
    command = [sys.executable, "-c", FULL_DISK, tmp_path, str(room)]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True)
    named, paths = result.stdout.splitlines()
    assert Path(named).name.startswith("episode-")
    assert (paths, list(tmp_path.iterdir()), result.stderr) == ("[]", [], "")
