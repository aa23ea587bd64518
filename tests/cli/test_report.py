import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers.checked_recordings import sound_episode, write_episodes
from helpers.lerobot_sets import edit_info, episodes_of, write_v2, write_v3
from helpers.recordings import write_aloha

MARKUP = '</script><img src=x onerror="window.ran=1"><b>{{ 7 * 7 }}</b>'
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"

# The number that the video's current frame shows, in stripes.
SHOWN_NUMBER = """video => {
    const canvas = new OffscreenCanvas(16, 5).getContext("2d");
    canvas.drawImage(video, 0, 0, 16, 5);
    const isSet = (bit) => canvas.getImageData(2 * bit, 1, 1, 1).data[1] > 127;
    return [0, 1, 2, 3, 4, 5, 6, 7].reduce((sum, bit) => sum + isSet(bit) * 2 ** bit, 0);
}"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=[*FLAGS.split(), "--disable-sync"])


@pytest.fixture
def report(browser, gymreel):
    """Opens the report of a command line, offline. The page must load nothing else, and log no error."""
    page, troubles = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or troubles.append(request.url))

    def opened(line):
        gymreel(f"{line} --report report.html")
        page.goto(Path("report.html").absolute().as_uri())
        return page

    yield opened
    page.context.close()
    assert troubles == []


def cursor_step(page):
    """The step at which the first plot's cursor stands, read off the plot's own axis."""
    area = page.locator(".joint").first.locator(".xgrid").first.bounding_box()
    ticks = page.locator(".joint").first.locator(".xtick").first
    zero = page.locator(".joint").first.locator(".xzl").bounding_box()
    assert ticks.text_content() == "0"
    second = float(page.locator(".joint").first.locator(".xtick").nth(1).text_content())
    return (page.locator(".cursor").first.bounding_box()["x"] - zero["x"]) / (area["x"] - zero["x"]) * second


def test_the_plots_follow_the_video(report):
    episodes = [sound_episode(0), sound_episode(1)]
    episodes[1]["actions"][70, 3] += 2
    write_episodes(Path("recording"), episodes)
    page = report("inspect recording --play 1")
    video = page.locator("video")
    page.wait_for_function("document.querySelector('video').readyState >= 2")

    video.evaluate("video => new Promise(done => { video.onseeked = done; video.currentTime = 45.5 / 50; })")
    page.wait_for_function("document.querySelector('#step').value == 'step 45'")
    assert video.evaluate(SHOWN_NUMBER) == 45
    assert cursor_step(page) == pytest.approx(45, abs=1.5)
    assert float(page.locator(".joint output").first.text_content()) == pytest.approx(
        episodes[1]["actions"][45, 0], 0.01
    )

    page.get_by_role("link", name="steps 70-71").click()
    page.wait_for_function("!document.querySelector('video').seeking")
    assert video.evaluate(SHOWN_NUMBER) == 70

    page.click("#play")
    page.wait_for_function("document.querySelector('#step').value == 'step 119'")


def test_the_table_sorts_and_filters_and_plots_play_without_cameras(report):
    write_v2(Path("set"), episodes_of([20, 100, 9], cameras=(), ids=[2, 9, 10]))
    page = report("inspect set")
    ids = page.locator("#episode-table tbody tr:visible td:first-child")
    for heading, order in [("steps", "10 2 9"), ("steps", "9 2 10"), ("episode", "2 9 10")]:
        page.locator("#episode-table").get_by_role("button", name=heading).click()
        assert ids.all_text_contents() == order.split()
    page.get_by_role("searchbox").fill("TASK 0")
    assert ids.all_text_contents() == ["2", "10"]
    page.click("#play")
    page.wait_for_function("document.querySelector('#step').value == 'step 19'")


def test_markup_stays_text(report):
    folder = write_v2(Path("<i>set"), episodes_of([12]))
    for name in ("tasks", "episodes"):
        file = folder / f"meta/{name}.jsonl"
        file.write_text(file.read_text().replace("task 0", MARKUP.replace('"', '\\"')))
    names = [f"<a href='x'>{number}</a>" for number in range(14)]
    edit_info(folder, lambda info: info["features"]["action"].update(names=names))
    page = report("evaluate '<i>set' -p hold")
    assert page.locator("h1").text_content() == "<i>set"
    assert page.locator("#instruction").text_content() == MARKUP
    assert MARKUP in page.locator("#episode-table").text_content()
    assert page.locator("#joint-errors .xtick").all_text_contents() == names
    assert page.locator("img").count() == 0
    assert page.evaluate("window.ran") is None


def test_predictions_stand_beside_the_recording_and_the_baselines(report, recording):
    Path("mine.py").write_text("def act(batch):\n    return batch['state'][:, None].repeat(4, 1) + 0.25")
    page = report("evaluate recording -p mine:act")
    page.get_by_label("previous").check()
    lines = (
        page.locator(".plot").nth(2).evaluate("plot => Object.fromEntries(plot.data.map(line => [line.name, line.y]))")
    )
    episode = sound_episode(0, 30)
    np.testing.assert_allclose(lines["action"], episode["actions"][:, 2], rtol=1e-4)
    np.testing.assert_allclose(lines["previous"][1:], episode["actions"][:-1, 2], rtol=1e-4)
    assert lines["policy"][4:9] == [None, *[pytest.approx(episode["state"][4, 2] + 0.25, rel=1e-4)] * 4]
    assert page.locator("#joint-errors .legendtext").all_text_contents() == ["policy", "hold", "previous", "mean"]
    assert page.locator("#token-errors .point").count() == 2 * 14
    assert "no gain" in page.locator("#policy").text_content()


def test_closed_loop(report, recording):
    page = report("evaluate aloha --set dataset=recording -p hold --workers 0")
    assert page.locator("#episode-table tbody tr").count() == page.locator("#return-lengths .point").count() == 3
    page.wait_for_function("[...document.querySelectorAll('video')].filter(video => video.duration > 0).length == 3")


def test_a_thousand_episodes_stay_under_20_mb(gymreel):
    write_v3(Path("set"), episodes_of([12] * 1000, cameras=()))
    gymreel("evaluate set -p hold --report report.html")
    assert Path("report.html").read_text(encoding="utf-8").count("<td>task ") >= 1000
    assert Path("report.html").stat().st_size < 20e6


def test_a_video_that_does_not_compress_is_made_to_fit(gymreel, monkeypatch):
    monkeypatch.setattr("gymreel.cli.report.player.VIDEO_BYTES", 100_000)
    noise = np.random.default_rng(0).integers(0, 256, (30, 150, 200, 3), np.uint8)
    write_aloha("noise/episode_0.hdf5", sound_episode(0, 30)["actions"], cameras={"top": noise})
    gymreel("inspect noise --report report.html")
    video = Path("report.html").read_text(encoding="utf-8").partition("data:video/mp4;base64,")[2].partition('"')[0]
    assert 10_000 < len(video) * 3 / 4 <= 100_000
