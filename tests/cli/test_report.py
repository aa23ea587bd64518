import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from gymreel.episodes import Dataset
from gymreel.episodes.checks import KINDS
from helpers.browsers import BROWSERS, Page, start
from helpers.checked_recordings import sound_episode, spoiled_episodes, write_episodes
from helpers.lerobot_sets import edit_info, episodes_of, write_v2, write_v3
from helpers.recordings import padded_jpegs, write_aloha

MARKUP = '</script><img src=x onerror="window.ran=1"><b>{{ 7 * 7 }}</b>'
VIDEO = "document.querySelector('video')"
ROWS = "#episode-table tbody tr:not([hidden])"

# The number that the video's current frame shows, in stripes.
SHOWN_NUMBER = f"""(() => {{
    const canvas = Object.assign(document.createElement("canvas"), {{ width: 16, height: 5 }}).getContext("2d");
    canvas.drawImage({VIDEO}, 0, 0, 16, 5);
    const isSet = (bit) => canvas.getImageData(2 * bit, 1, 1, 1).data[1] > 127;
    return [0, 1, 2, 3, 4, 5, 6, 7].reduce((sum, bit) => sum + isSet(bit) * 2 ** bit, 0);
}})()"""

# The words that begin on one line and end on the next.
BROKEN_WORDS = """(() => {
    const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), broken = [];
    for (let node; (node = texts.nextNode()); ) for (const word of node.data.matchAll(/[A-Za-z]+/g)) {
        const range = document.createRange();
        range.setStart(node, word.index);
        range.setEnd(node, word.index + word[0].length);
        if ([...range.getClientRects()].filter((box) => box.width).length > 1) broken.push(word[0]);
    }
    return broken;
})()"""


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    with start(request.param) as driver:
        yield driver


@pytest.fixture
def report(browser, gymreel):
    """Opens the report of a command line. The page must ask for nothing else, and raise no error."""

    def opened(line, **view):
        gymreel(f"{line} --report report.html")
        return Page(browser, Path("report.html"), **view)

    yield opened
    assert browser.execute_script("return troubles") == []


def rests_on(page, step, frame=None):
    """Wait until the player has stopped on this step, and the video shows that frame."""
    says = "document.getElementById('{}').textContent == '{}'".format
    page.wait(f"{says('step', f'step {step}')} && {says('play', 'Play')}")
    if frame is not None:
        page.wait(f"!{VIDEO}.seeking && {VIDEO}.readyState >= 2 && {SHOWN_NUMBER} == {frame}")


def values(page):
    """The numbers under the large plot, by their labels."""
    return dict(zip(page.texts("#values span"), map(float, page.texts("#values output")), strict=True))


def cursor_step(page):
    """The step at which the large plot's cursor stands, read off the plot's own axis."""
    places = [tick.rect["x"] + tick.rect["width"] / 2 for tick in page.all("#focus .xtick")]
    steps = [float(text) for text in page.texts("#focus .xtick")]
    return np.polyval(np.polyfit(places, steps, 1), page.one("#focus .cursor").rect["x"])


def scenes():
    text = Path("report.html").read_text(encoding="utf-8")
    return json.loads(re.search(r'type="application/json">(.*?)</script>', text)[1])["player"]["scenes"]


def test_the_verdict_comes_first_and_each_finding_plays(report):
    episodes = spoiled_episodes()
    write_episodes(Path("set"), episodes)
    page = report("inspect set --on-error skip")
    assert page.text("main > :first-child h2") == "Look at the findings before you train on it."
    assert page.text("#clean-command") == "gymreel clean set -o set-clean"
    assert page.text("#scene-title") == "Frozen cameras · episode_3.hdf5"
    rests_on(page, 40, frame=40)

    page.click("#findings td", "left_forearm_roll")
    page.wait("document.getElementById('play').textContent == 'Pause'")
    rests_on(page, 70, frame=70)
    assert page.text("#focus h3") == page.text(".joint.flagged span") == "left_forearm_roll"
    expected = {"recorded action": episodes[2]["actions"][70, 3], "state": episodes[2]["state"][70, 3]}
    assert values(page) == pytest.approx(expected, abs=1e-4)
    assert cursor_step(page) == pytest.approx(70, abs=0.5)
    assert abs(page.run("document.getElementById('player').getBoundingClientRect().top")) < 20

    titles = []
    for link in page.all("#findings .watch"):
        link.click()
        titles.append(page.text("#scene-title").rpartition(" ")[2])
    assert titles == [f"episode_{number}.hdf5" for number in (3, 2, 4, 1)]
    assert "cannot be played" in page.text("#findings tr")


def test_the_plots_follow_the_video(report):
    episodes = [sound_episode(0), sound_episode(1)]
    write_episodes(Path("set"), episodes)
    page = report("inspect set --play 1")
    page.click(".joint", "left_elbow")
    page.wait(f"{VIDEO}.readyState >= 2")
    page.run(f"{VIDEO}.currentTime = 45.5 / 50")
    rests_on(page, 45, frame=45)
    assert cursor_step(page) == pytest.approx(45, abs=0.5)
    assert values(page)["recorded action"] == pytest.approx(episodes[1]["actions"][45, 2], abs=1e-4)
    page.click("#play")
    rests_on(page, 119)


def test_the_table_sorts_filters_and_leads_to_a_clip_or_a_command(report, gymreel):
    episodes = episodes_of([15, 40, *[20] * 21, 9], cameras=())
    episodes[1]["timestamp"] *= 1.1
    write_v2(Path("my set"), episodes)
    page = report("inspect 'my set'")
    for heading, first in [("steps", "23 0"), ("steps", "1 2"), ("episode", "0 1")]:
        page.click("#episode-table button", heading)
        assert page.texts(f"{ROWS} .name")[:2] == first.split()
    page.click("#episodes .unfold")
    assert len(page.all(ROWS)) == 24
    for query, ids in [("drift", [1]), ("TASK 0", range(0, 24, 2)), ("episode 1", [1]), ("15", [15])]:
        page.one("input[type=search]").clear()
        page.one("input[type=search]").send_keys(query)
        assert page.texts(f"{ROWS} .name") == list(map(str, ids))
        assert page.text("#episode-count") == f"{len(ids)} of 24 episodes"

    page.click(f"{ROWS} .name")
    assert page.text("#scene-title") == "Whole episode · episode 15"
    assert gymreel.json(shlex.join(shlex.split(page.text("#replay-command"))[1:]))["episode"] == "15"
    page.click("#verdict .watch")
    page.click("#whole")
    rests_on(page, 39)


def test_a_quick_report_says_at_the_top_what_was_not_checked(report, recording):
    page = report("inspect recording --quick")
    assert "images were not checked" in page.text("#verdict h2")
    assert page.one("#verdict").get_attribute("class") == "partly_checked"


def test_a_joint_at_rest_is_flat_and_numbers_keep_their_digits(report):
    episodes = [sound_episode(seed, 30) for seed in range(2)]
    for key in ("actions", "state"):
        episodes[0][key][:, 0] = 2335 + np.arange(30) % 2
        episodes[1][key][:, 0] = np.linspace(2000, 2400, 30)
        for episode in episodes:
            episode[key][:, 1] = 2080 + 2 * episode[key][:, 1]
    write_episodes(Path("set"), episodes)
    page = report("inspect set --play 0")
    assert page.text(".joint output") == "2335"
    assert page.run("document.querySelector('.joint path').getBBox().height") < 1  # of 100
    page.click(".joint", "left_shoulder")
    ticks = page.texts("#focus .ytick")
    assert len(set(ticks)) == len(ticks) > 1
    assert all(abs(float(tick) - 2080) < 4 for tick in ticks)


def test_markup_stays_text(report):
    folder = write_v2(Path("<i>set"), episodes_of([12]))
    for name in ("tasks", "episodes"):
        file = folder / f"meta/{name}.jsonl"
        file.write_text(file.read_text().replace("task 0", MARKUP.replace('"', '\\"')))
    names = [f"<a href='x'>_{number}</a>" for number in range(14)]
    edit_info(folder, lambda info: info["features"]["action"].update(names=names))
    page = report("evaluate '<i>set' -p random")
    assert page.text("h1") == "<i>set"
    assert page.text("#instruction") == MARKUP
    assert MARKUP in page.text("#episode-table")
    assert page.text("#focus h3") in names
    assert set(page.texts("#joint-errors .ytick")) == set(names)
    assert page.all("img, a[href=x]") == []
    assert page.run("window.ran") is None


@pytest.mark.parametrize("horizon", [1, 4])
def test_the_player_opens_on_the_worst_moment_with_its_values(report, horizon):
    episodes = [sound_episode(seed, 60) for seed in range(3)]
    write_episodes(Path("set"), episodes)
    state, actions = episodes[2]["state"], episodes[2]["actions"]
    Path("mine.py").write_text(
        "def act(batch):\n"
        f"    chunk = batch['state'][:, None].repeat({horizon}, 1) + 0.5\n"
        f"    chunk[batch['state'][:, 0] == {float(state[33, 0])}, -1, 5] = 90\n"
        "    return chunk\n"
    )
    page, step = report("evaluate set -p mine:act"), 33 + horizon - 1
    assert re.search(r"has \d+\.\d times the error of the best baseline", page.text("#policy-verdict"))
    assert (page.text("#scene-title"), page.text("#focus h3")) == ("Worst moment · episode_2.hdf5", "left_wrist_rotate")
    rests_on(page, step, frame=step)
    expected = {"recorded action": actions[step, 5], "predicted": 90, "hold": state[33, 5], "previous": actions[32, 5]}
    assert {name: values(page)[name] for name in expected} == pytest.approx(expected, abs=1e-4)

    assert len(page.all("#moment-table .watch")) > 1
    page.all("#moment-table .watch")[-1].click()
    assert page.texts("#moment-table .place")[-1].startswith(page.text("#scene-title").rpartition(" ")[2])
    assert page.texts("#joint-errors .legendtext") == ["policy", "hold", "previous", "mean"]
    assert len(page.all("#token-errors .point")) == 2 * 14


def test_a_phone_shows_every_column_and_a_large_video(report):
    episodes = spoiled_episodes()[:4]
    for episode in episodes:
        episode["cameras"] = dict.fromkeys(["top", "left", "right"], episode["cameras"]["top"])
    write_episodes(Path("set"), episodes)
    page = report("evaluate set -p hold", width=320)
    page.wait(f"{VIDEO}.readyState >= 1")
    assert page.one("video").rect["height"] > 170
    assert page.run("document.documentElement.scrollWidth") <= 320
    assert page.run("[...document.querySelectorAll('td')].every((cell) => cell.getBoundingClientRect().right < 320)")
    assert page.run("[...document.querySelectorAll('.js-plotly-plot')].every((plot) => !plot.layout.dragmode)")
    assert page.run(BROKEN_WORDS) == []
    page.all(".joint")[-1].click()
    assert 0 <= page.run("document.getElementById('focus').getBoundingClientRect().top + 1") < 500


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_the_page_follows_the_systems_theme(report, recording, theme):
    page = report("inspect recording --quick", theme=theme)
    page_level, text_level = (
        int(re.findall(r"\d+", page.run(f"getComputedStyle(document.body).{name}"))[0])
        for name in ("backgroundColor", "color")
    )
    assert (page_level < 60 < 200 < text_level) if theme == "dark" else (text_level < 60 < 200 < page_level)


def test_closed_loop(report, recording):
    page = report("evaluate aloha --set dataset=recording -p hold --workers 0")
    assert len(page.all(ROWS)) == len(page.all("#return-lengths .point")) == 3
    page.wait("[...document.querySelectorAll('video')].filter(video => video.duration > 0).length == 3")


def test_a_thousand_episodes_stay_under_20_mb(gymreel):
    write_v3(Path("set"), episodes_of([12] * 1000, cameras=()))
    gymreel("evaluate set -p random --report report.html")
    assert Path("report.html").read_text(encoding="utf-8").count('<td class="name">') == 1000
    assert Path("report.html").stat().st_size < 20e6


def test_clips_that_do_not_compress_are_made_to_fit(gymreel, monkeypatch):
    monkeypatch.setattr("gymreel.cli.clips.VIDEO_BYTES", 200_000)
    noise = np.random.default_rng(0).integers(0, 256, (20, 150, 200, 3), np.uint8)
    write_episodes(Path("noise"), [sound_episode(0, 20) | {"cameras": {"top": noise}}] * 3)
    gymreel("inspect noise --report report.html")
    sizes = [len(scene["video"]) * 3 / 4 for scene in scenes()]
    assert len(sizes) == 5
    assert 20_000 < sum(sizes) <= 200_000


def test_a_frame_that_does_not_decode_has_a_clip_too(gymreel):
    episode = sound_episode(0, 30)
    jpegs = padded_jpegs(episode["cameras"]["top"])
    jpegs[7, 300:] = 0
    write_aloha("set/episode_0.hdf5", episode["actions"], extra={"observations/images/top": jpegs})
    gymreel("inspect set --report report.html")
    assert (scenes()[0]["step"], scenes()[0]["video"][:14]) == (7, "data:video/mp4")


def test_a_report_on_some_episodes_does_not_read_the_whole_recording(gymreel, recording, monkeypatch):
    monkeypatch.setattr(Dataset, "whole", property(lambda _: pytest.fail("the whole recording was read")))
    gymreel("inspect recording --episodes 1 --report report.html")
    assert [scene["episode"] for scene in scenes()] == ["episode_1.hdf5"]


def test_a_damaged_file_has_a_row_and_is_named_at_the_top(report):
    write_episodes(Path("set"), [sound_episode(seed, 30) for seed in range(3)])
    Path("set/episode_1.hdf5").write_bytes(Path("set/episode_1.hdf5").read_bytes()[:900])
    page = report("inspect set")
    assert page.texts(f"{ROWS} .name") == [f"episode_{number}.hdf5" for number in (1, 0, 2)]
    assert page.texts(f"{ROWS} .badge") == ["drop", "keep", "keep"]
    assert page.text("#summary .tile") == "3episodes, 1 damaged"
    assert "To drop episode_1.hdf5" in page.text("#verdict")


def test_the_summary_names_the_files_that_were_ignored(gymreel):
    folder = write_v2(Path("set"), episodes_of([12, 12], cameras=()))
    stray = folder / "data/chunk-000/episode_000007.parquet"
    stray.write_bytes(stray.with_name("episode_000000.parquet").read_bytes())
    gymreel("inspect set --report report.html")
    verdict = Path("report.html").read_text(encoding="utf-8").partition('id="verdict"')[2].partition("</section>")[0]
    assert stray.name in verdict.replace("<wbr>", "")


def test_flagged_episodes_are_filmed_first_and_the_others_have_plots(gymreel, monkeypatch):
    monkeypatch.setattr("gymreel.cli.clips._FRAMES_OF_ALL_EPISODES", 200)
    episodes = [sound_episode(seed, 100) for seed in range(6)]
    for number in (3, 5):
        episodes[number]["actions"][70, 3] += 2
    write_episodes(Path("set"), episodes)
    gymreel("inspect set --report report.html")
    whole = [(scene["episode"][8], bool(scene["video"])) for scene in scenes() if scene["event"] is None]
    assert whole == [("3", True), ("5", True), ("0", False), ("1", False), ("2", False), ("4", False)]


def test_without_cameras_every_episode_is_plotted_at_every_step(gymreel):
    write_v3(Path("set"), episodes_of([150] * 50, cameras=()))
    gymreel("inspect set --report report.html")
    whole = [scene for scene in scenes() if scene["title"].startswith("Whole episode")]
    assert sorted((int(scene["episode"]), scene["frames"]) for scene in whole) == [(n, 150) for n in range(50)]


def test_each_finding_shows_its_own_evidence_and_the_filter_knows_its_title(report):
    episodes = episodes_of([40, 40, 40, 40])
    episodes[1]["timestamp"][20:] += 0.5
    folder = write_v2(Path("set"), episodes)
    next(folder.glob("videos/*/*/episode_000002.mp4")).unlink()
    page = report("inspect set")
    [missing] = [text for text in page.texts("#findings tr") if "the camera top is missing" in text]
    assert "Watch" not in missing
    page.click("#findings td", "gap")
    rests_on(page, 20)
    assert page.text("#focus h3") == "timestamp since the step before"
    ticks = np.diff(episodes[1]["timestamp"])
    assert values(page) == {"value": pytest.approx(ticks[19], abs=1e-3)}
    page.one("input[type=search]").send_keys(KINDS["clock"].title)
    assert page.texts(f"{ROWS} .name") == ["1"]


def test_a_policys_page_opens_with_its_verdict_and_its_worst_joint(report, recording):
    Path("mine.py").write_text("def act(batch):\n    return batch['state'] + [0, 0, 9, *[0] * 11]\n")
    page = report("evaluate recording -p mine:act --quick")
    assert re.fullmatch(r"The policy has [\d.]+ times the error of .*", page.text("main > :first-child h2"))
    assert "Worst joint left_elbow" in page.text("main > :first-child")
    assert "unusable" in page.one("main > :first-child").get_attribute("class")


def test_an_angle_that_wraps_is_plotted_without_jumps(gymreel):
    episodes = [sound_episode(seed) | {"cameras": {}} for seed in range(3)]
    for episode in episodes:
        for key in ("actions", "state"):
            episode[key][:, 3] = (0.3 * episode[key][:, 3]) % (2 * np.pi) - np.pi
    write_episodes(Path("set"), episodes)
    gymreel("evaluate set -p hold --report report.html")
    assert np.abs(np.diff(episodes[0]["actions"][:, 3])).max() > 6
    for scene in scenes():
        lines = scene["joints"][3]["lines"]
        assert np.ptp([y for name in ("action", "state", "policy") for y in lines[name]["y"] if y is not None]) < 1
