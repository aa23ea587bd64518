"""The alignment of streams, and what the checks say of it."""

import numpy as np
import pytest

from gymreel import open_dataset
from gymreel.episodes import Stream, align_streams, check_dataset
from helpers.recordings import jpeg, numbered_frames

MS = 10**6


@pytest.mark.parametrize("seed", range(20))
def test_a_step_takes_the_newest_message_that_is_not_later(seed):
    chance = np.random.default_rng(seed)
    times = [chance.integers(0, 3000, chance.integers(1, 80)) * MS for _ in range(3)]
    action, state, sensor = (Stream(f"s{n}", each[:, None], each) for n, each in enumerate(times))
    scan = align_streams("a", action, state, sensor, fps=20)
    steps = range(max(each.min() for each in times), max(each.max() for each in times) + 1, 50 * MS)
    for number, found in enumerate((scan.actions, *scan.observations.values())):
        assert found.ravel().tolist() == [max(time for time in times[number] if time <= step) for step in steps]
        np.testing.assert_allclose(scan.labels[f"age.s{number}"], (steps - found.ravel()) / 1e9, rtol=1e-6)


@pytest.mark.parametrize(
    "as_time", [lambda n: 1.7e9 + n / 30, lambda n: n * 10**9 // 30, lambda n: round(n * 1e9 / 30)]
)
def test_messages_that_are_on_time_are_each_taken_once(as_time):
    scan = align_streams("a", Stream("action", np.arange(2.0, 900), [as_time(n) for n in range(2, 900)]))
    assert scan.fps == 30 and scan.actions.ravel().tolist() == list(range(2, 900))


def test_a_delay_that_may_be_an_offset_of_the_clock_is_named():
    times = np.arange(60) / 30
    scan = align_streams("a", Stream("action", times, times, times), Stream("state", times, times, times + 0.3))
    assert scan.metadata["clock"] == "header stamps" and "state arrives over 0.1 s later" in scan.assumed[0]


@pytest.mark.parametrize("hz", [30, 50, 100])
@pytest.mark.parametrize("seed", range(5))
def test_jitter_and_late_and_dropped_messages_leave_the_rate(hz, seed):
    chance, count = np.random.default_rng(seed), 8 * hz
    times = (np.arange(count) + chance.uniform(0, 0.5, count) + 3 * (chance.random(count) < 0.02)) / hz
    times = times[chance.random(count) > 0.03]
    assert align_streams("a", Stream("action", times, times)).fps == hz


@pytest.mark.parametrize(
    ("times", "message"),
    [([0.0], "each of its 2"), ([0, np.nan], "finite"), ([0, 1e18], "integers"), ([0, 1e8], "limit")],
)
def test_bad_times_are_refused(times, message):
    with pytest.raises(ValueError, match=message):
        align_streams("a", Stream("action", np.zeros(2), times), fps=30)


def checked(tmp_path, silent={}, latched=()):  # noqa: B006
    """Four seconds of two cameras 12 ms apart, a leader, a follower, and a gripper that is commanded twice."""
    pytest.importorskip("rosbags")
    from helpers.bags import joints, picture, write_bag

    frames = [jpeg(frame) for frame in numbered_frames(100)]
    messages = [joints("/gripper", at * MS, ["gripper"], [at > 0]) for at in (0, 900)]
    for at in range(0, 4000, 10):
        now = [
            joints(topic, at * MS, ["arm"], [np.sin((at - lag) / 500)])
            for topic, lag in (("/leader", 0), ("/follower", 50))
        ]
        if at % 40 == 0:
            now += [
                picture(topic, (at - early) * MS, frames[at // 40]) for topic, early in (("/top", 0), ("/wrist", 12))
            ]
        messages += [message for message in now if at not in silent.get(message[0], ())]
    path = write_bag(tmp_path / "run", "ros1", messages, latched)
    ds = open_dataset(path, action_key=["/leader", "/gripper"], state_key="/follower")
    result = check_dataset(ds, cameras=[])
    return ds, result, [(f.kind, f.column, f.step, f.last_step) for f in result.findings if f.kind.endswith("_stream")]


def test_rates_ages_and_skew_of_a_sound_bag(tmp_path):
    _, result, found = checked(tmp_path, {"/top": [400]})
    assert not found and result.streams["gripper"]["latched"]
    assert result.streams["wrist"] == pytest.approx(
        {"hz": 25, "age": 0.012, "max_age": 0.012, "gaps": 0, "latched": False}
    )
    assert result.streams["follower"]["hz"] == 100 and result.streams["top"]["max_age"] == pytest.approx(0.04)
    assert result.camera_skew == pytest.approx({"usual": 0.012, "max": 0.028})


def test_a_silence_is_a_finding_with_its_steps_and_holds_the_last_value(tmp_path):
    ds, result, found = checked(tmp_path, {"/leader": range(1010, 2000), "/top": range(3010, 4000)})
    assert sorted(found) == [("silent_stream", "leader", 26, 49), ("silent_stream", "top", 77, 99)]
    assert (ds[0].actions[25:50, 0] == np.sin(2)).all() and result.streams["leader"]["gaps"] == 1
    assert result.verdicts == {"run.bag": "review"}


def test_a_latched_topic_has_no_gap(tmp_path):
    assert not checked(tmp_path, {"/leader": range(1010, 2000)}, latched=["/leader"])[2]


def test_a_stream_that_begins_late_is_named(tmp_path):
    assert checked(tmp_path, {"/top": range(2500)})[2] == [("late_stream", "top", None, None)]


@pytest.mark.parametrize("is_stamped", [False, True])
def test_a_keyboards_pauses_are_no_gaps_but_a_leaders_are(is_stamped):
    times = np.array([n / 30 for n in range(600) if n % 100 > 15])
    scan = align_streams("a", Stream("action", times, times if is_stamped else 0 * times, times))
    assert scan.metadata["streams"]["action"]["latched"] != is_stamped
