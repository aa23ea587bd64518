import http.client
import json
import shlex
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import cv2
import numpy as np
import psutil
import pytest

from gymreel import open_dataset
from helpers.browsers import BROWSERS, Page, start
from helpers.checked_recordings import sound_episode, spoiled_episodes, write_episodes
from helpers.lerobot_sets import episodes_of, write_v2, write_v3

ROWS = "#episode-table tbody tr"
MARKUP = '</script><img src=x onerror="window.ran=1">{{ 7 * 7 }}'

# The number that the canvas shows, in stripes.
SHOWN_NUMBER = """(() => {
    const small = Object.assign(document.createElement("canvas"), { width: 16, height: 5 }).getContext("2d");
    small.drawImage(document.querySelector("#screen canvas"), 0, 0, 16, 5);
    const isSet = (bit) => small.getImageData(2 * bit, 1, 1, 1).data[1] > 127;
    return [0, 1, 2, 3, 4, 5, 6, 7].reduce((sum, bit) => sum + isSet(bit) * 2 ** bit, 0);
})()"""


class Server:
    def __init__(self, line):
        program = [sys.executable, "-m", "gymreel.cli", "view", *shlex.split(line), "--port", "0"]
        self.process = subprocess.Popen(program, stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().strip()
        self.port = urlsplit(self.address).port

    def ask(self, path, body=None, headers=(), **parameters):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
        headers = {"Content-Type": "application/json", **dict(headers)}
        connection.request(method, f"{path}?{urlencode(parameters)}", data, headers)
        with connection.getresponse() as answer:
            return answer.status, answer.read()

    def json(self, path, body=None, **parameters):
        status, answer = self.ask(path, body, **parameters)
        assert status == 200, answer
        return json.loads(answer)

    def ids(self, **parameters):
        return [row["id"] for row in self.json("/episodes", **parameters)["rows"]]

    def checked(self):
        until(lambda: self.json("/checks")["is_done"])
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def saved(name="edits.json"):
    return json.loads(Path(name).read_text(encoding="utf-8"))["episodes"] if Path(name).exists() else {}


@pytest.fixture
def serve():
    with ExitStack() as servers:

        def started(line):
            servers.callback((server := Server(line)).kill)
            return server

        yield started


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    with start(request.param) as driver:
        yield driver


def shows(page, episode):
    page.wait(f"document.getElementById('scene-title').textContent.endsWith({episode!r})")


def test_a_review_from_the_keyboard_ends_in_an_edited_recording(browser, serve, gymreel):
    episodes = spoiled_episodes()
    write_episodes(Path("set"), episodes, instruction="fold the towel")
    page = Page.at(browser, serve("set --edits edits.json").checked().address)
    shows(page, "episode_0.hdf5")
    assert page.texts(f"{ROWS} .badge") == ["keep", "trim", "review", "review", "drop", "drop"]

    page.press("k", "n")
    shows(page, "episode_1.hdf5")
    assert "proposes cutting its first" in page.text("#proposal")
    page.press("a", "n")
    shows(page, "episode_2.hdf5")
    page.click("#findings .watch")
    page.wait(
        "document.getElementById('step').value == 'step 70' && document.getElementById('play').textContent == 'Play'"
    )
    assert page.text("#focus h3") == "left_forearm_roll"
    page.press("RIGHT")
    page.wait(f"{SHOWN_NUMBER} == 71")
    page.press("i", "RIGHT", "RIGHT", "RIGHT", "o", "s", "t", MARKUP, "ENTER")
    until(lambda: "instruction" in saved().get("episode_2.hdf5", {}))
    page.press("DOWN")
    shows(page, "episode_3.hdf5")
    page.press("d", "f", "u", "/", "4", "ENTER")
    shows(page, "episode_4.hdf5")
    page.click("#reject")
    until(lambda: "episode_4.hdf5" in saved())

    idle = saved()["episode_1.hdf5"]["trim"][0]
    assert 50 < idle <= 70
    assert saved() == {
        "episode_0.hdf5": {"keep": True},
        "episode_1.hdf5": {"keep": True, "trim": [idle, None]},
        "episode_2.hdf5": {"trim": [71, 75], "success": True, "instruction": MARKUP},
        "episode_3.hdf5": {"keep": False},
        "episode_4.hdf5": {"keep": True},
    }
    browser.refresh()
    shows(page, "episode_4.hdf5")
    assert page.texts(f"{ROWS} .decision") == ["kept", "kept", "edited", "dropped", "kept", ""]
    assert page.texts(f"{ROWS} .task")[2] == MARKUP
    assert (page.all("img"), page.run("window.ran")) == ([], None)

    gymreel(shlex.join(shlex.split(page.text("#apply-command"))[1:]))
    edited = open_dataset("set-edited")
    assert edited.lengths.tolist() == [120, 120 - idle, 4, 120]
    assert (edited[2].instruction, edited[2].metadata["success"]) == (MARKUP, True)
    np.testing.assert_array_equal(edited[2].actions, episodes[2]["actions"][71:75])


def test_an_episode_plays_to_its_end_and_steps_back_also_in_a_narrow_window(browser, serve):
    write_episodes(Path("set"), [sound_episode(seed, 43) for seed in range(2)])
    page = Page.at(browser, serve("set --quick").address)
    page.wait(f"{SHOWN_NUMBER} == 42 && document.getElementById('play').textContent == 'Play'")
    for step in (41, 40, 39):
        page.press("LEFT")
        page.wait(f"{SHOWN_NUMBER} == {step} && document.getElementById('step').value == 'step {step}'")
    page.one("#filter").send_keys("1")
    page.wait(f"document.querySelectorAll({ROWS!r}).length == 1")
    assert saved("set-edits.json") == {}  # typing in a field decides nothing
    page.click(ROWS)
    shows(page, "episode_1.hdf5")
    browser.set_window_size(500, 800)  # browsers have no narrower window
    page.wait("innerWidth <= 500 && document.documentElement.scrollWidth <= innerWidth")
    page.click("#drop")
    until(lambda: saved("set-edits.json") == {"episode_1.hdf5": {"keep": False}})


def test_the_list_sorts_filters_and_pages(serve):
    episodes = episodes_of([15, 40, *[20] * 120, 9], cameras=())
    episodes[1]["timestamp"] *= 1.1
    write_v3(Path("set"), episodes)
    server = serve("set").checked()
    assert len(server.ids()) == 100
    assert server.ids(count=500) == [str(number) for number in range(123)]
    assert server.ids(sort="steps")[:2] == ["122", "0"]
    assert server.ids(sort="steps", descending="true")[0] == "1"
    assert server.ids(query="Episode 15") == ["15"]
    assert server.ids(query="irregular CLOCKS") == ["1"]
    assert server.ids(query="task 1", count=3) == ["1", "3", "5"]
    assert server.ids(query="task 0", count=500) == [str(number) for number in range(0, 123, 2)]
    assert server.json("/neighbour", id="122", way="down", sort="steps")["id"] == "0"
    assert server.json("/neighbour", id="0", way="up")["id"] is None


def test_an_episode_that_lacks_a_camera_plays_with_the_others(serve):
    folder = write_v2(Path("set"), episodes_of([12, 12, 12], cameras=("top", "wrist")))
    next(folder.glob("data/*/episode_000002.parquet")).unlink()
    next(folder.glob("videos/*/*wrist/episode_000001.mp4")).unlink()
    server = serve("set --quick")
    whole, lacking = (cv2.imdecode(np.frombuffer(server.ask("/frames", id=n, sheet=1)[1], np.uint8), 1) for n in (0, 1))
    assert whole.shape[1] / len(whole) > 1.9 * lacking.shape[1] / len(lacking)
    assert server.ask("/frames", id=0, sheet=2)[0] == 400


def test_decisions_survive_a_kill_and_join_those_made_by_hand(serve, recording):
    before = {file: file.read_bytes() for file in recording.iterdir()}
    server = serve("recording --edits edits.json")
    server.json("/edit", {"id": "episode_0.hdf5", "changes": {"trim": [3, None]}})
    Path("edits.json").write_text(Path("edits.json").read_text().replace("[3,", "[4,"))
    server.json("/edit", {"id": "episode_1.hdf5", "changes": {"keep": False}})
    assert server.ask("/edit", {"id": "episode_2.hdf5", "changes": {"trim": [20, 10]}})[0] == 400
    children = psutil.Process(server.process.pid).children()
    server.kill()
    until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))

    assert saved() == {"episode_0.hdf5": {"trim": [4, None]}, "episode_1.hdf5": {"keep": False}}
    rows = serve("recording --edits edits.json").json("/episodes")["rows"]
    assert [row["decision"] for row in rows] == ["edited", "dropped", ""]
    assert {file: file.read_bytes() for file in recording.iterdir()} == before
    assert sorted(path.name for path in Path().iterdir()) == ["edits.json", "recording"]


def test_only_its_own_page_is_answered(serve, recording):
    server, edit = serve("recording --edits edits.json --quick"), {"id": "episode_0.hdf5", "changes": {"keep": False}}
    listening = [c.laddr.ip for c in psutil.Process(server.process.pid).net_connections() if c.status == "LISTEN"]
    assert set(listening) == {"127.0.0.1"}
    for headers in (
        {"Host": f"rebound.example:{server.port}"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{server.port + 1}"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert server.ask("/edit", edit, headers)[0] == server.ask("/episodes", None, headers)[0] == 403
    assert server.ask("/edit", edit, {"Content-Type": "text/plain"})[0] == 415
    assert server.ask("/edit", {**edit, "id": "../other"})[0] == server.ask("/frames", id="../edits.json")[0] == 400
    assert {server.ask(path)[0] for path in ("/static/view.js", "/../edits.json", "/recording/episode_0.hdf5")} == {404}
    assert saved() == {}
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000", "Sec-Fetch-Site": "same-origin"}
    assert server.ask("/edit", edit, tunnel)[0] == 200


def test_what_cannot_work_is_refused_at_the_start(gymreel, recording):
    Path("other.json").write_text('{"format": "gymreel.edits", "version": 1, "episodes": {"9": {"keep": false}}}')
    assert "has no episode 9" in gymreel.error("view recording --edits other.json --port 0", 1)
    assert "inside the recording" in gymreel.error("view recording --edits recording/edits.json --port 0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port 0" in gymreel.error(f"view recording --port {taken.getsockname()[1]}")
