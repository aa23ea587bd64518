"""Cleaning removes only what is certainly bad, and what it finds does not depend on the selection."""

import numpy as np
import pytest

from gymreel import ConfigError, concat, open_dataset
from gymreel.episodes import check_dataset, clean_dataset
from gymreel.episodes.checks import KINDS, check_recording
from gymreel.episodes.cleaning import proposed_changes
from gymreel.episodes.formats.aloha import Aloha
from helpers.checked_recordings import STEPS, sound_episode, spoiled_episodes, write_episodes
from helpers.lerobot_sets import episodes_of, write_v2
from helpers.recordings import write_hdf5

WAIT = 60


def waiting(seed, scale=1):
    """The arms stand still for the first WAIT steps, and set out at the next."""
    episode, order = sound_episode(seed), np.r_[[0] * WAIT, 1 : STEPS - WAIT + 1]
    return {name: episode[name][order] * scale for name in ("actions", "state")}


def cuts(folder, episodes, robot=None, **options):
    cleaning = clean_dataset(open_dataset(write_episodes(folder, episodes, **options), robot=robot))
    return (STEPS - cleaning.dataset.lengths).tolist()


@pytest.mark.parametrize("scale", [1e-3, 1, 2000])
def test_a_wait_is_trimmed_in_any_unit(tmp_path, scale):
    assert cuts(tmp_path, [waiting(seed, scale) for seed in range(3)]) == [WAIT] * 3


@pytest.mark.parametrize("column", ["actions", "state"])
@pytest.mark.parametrize("joint", [2, 6])
@pytest.mark.parametrize("shape", [np.linspace(0, 1, WAIT), np.arange(WAIT) > 20])
def test_a_column_in_small_units_that_moves_first_is_not_idle(tmp_path, column, joint, shape):
    episodes = [waiting(seed, 90) for seed in range(3)]
    for episode in episodes:
        episode["actions"][:, joint] = episode["state"][:, joint] = 0.04
        episode[column][:WAIT, joint] = 0.04 * shape
    assert cuts(tmp_path, episodes) == [0] * 3


@pytest.mark.parametrize("robot", ["mobile_aloha", "raw"])
@pytest.mark.parametrize(("speed", "cut"), [(0.4, 0), (0, WAIT)])
def test_a_base_that_drives_at_a_steady_speed_is_not_idle(tmp_path, robot, speed, cut):
    base = np.zeros((STEPS, 2))
    base[:WAIT] = speed
    assert cuts(tmp_path, [waiting(seed) for seed in range(3)], robot, extra={"base_action": base}) == [cut] * 3


def test_a_sensor_beside_the_state_that_moves_is_not_idle(tmp_path):
    odometry = np.linspace(0, 1, STEPS)[:, None] * [1, 2]
    assert cuts(tmp_path, [waiting(0)], extra={"observations/odometry": odometry}) == [0]


def test_a_steady_command_is_not_idle_where_no_sensor_tells(tmp_path):
    write_hdf5(
        tmp_path / "drive.h5", {"actions": np.r_[np.full(WAIT, 0.7), np.linspace(0.7, 1, WAIT)][:, None] * [1, 2]}
    )
    assert clean_dataset(open_dataset(tmp_path)).changes == []


def test_the_first_steps_of_a_gentle_start_stay(tmp_path):
    ramp = (np.arange(STEPS + 2) - WAIT).clip(0)[:, None] ** 3 * np.linspace(1, 2, 14) / 1e5
    assert cuts(tmp_path, [{"actions": ramp[2:], "state": ramp[:-2]}]) == [WAIT - 1]


def test_an_unused_joint_may_flicker_or_be_all_noise(tmp_path):
    episodes = [waiting(seed) for seed in range(3)]
    for episode in episodes:
        episode["actions"][:, 3] = episode["state"][:, 3] = 0.5 + 0.0015 * (np.arange(STEPS) % 17 == 5)
        episode["actions"][:, 4], episode["state"][:, 4] = 0, np.random.default_rng(0).normal(0, 1e-3, STEPS)
    assert cuts(tmp_path, episodes) == [WAIT] * 3


def other_frame(episode):
    episode["cameras"]["top"][17] = episode["cameras"]["top"][18]


@pytest.mark.parametrize("cameras", [None, []])
@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (lambda episode: None, 1),
        (other_frame, 2),
        (lambda episode: episode.update(state=episode["state"] + 0.01), 2),
        (lambda episode: episode.update(instruction="fold the shirt"), 2),
        (lambda episode: episode.update(extra={"reward": np.ones(30)}), 2),
    ],
)
def test_only_true_copies_are_dropped(tmp_path, change, kept, cameras):
    episodes = [sound_episode(0, 30) | {"extra": {"reward": np.zeros(30)}} for _ in range(2)]
    change(episodes[1])
    dataset = open_dataset(write_episodes(tmp_path, episodes))
    cleaning = clean_dataset(dataset, cameras=cameras)
    assert (len(cleaning.dataset), cleaning.remaining) == (kept, [])
    assert len(check_dataset(dataset).findings) == 2 - kept


def test_a_quick_check_tells_other_images_from_a_copy(tmp_path):
    episodes = [sound_episode(0, 30) for _ in range(2)]
    episodes[1]["cameras"]["top"] = episodes[1]["cameras"]["top"][..., ::-1]
    assert check_recording(write_episodes(tmp_path, episodes), cameras=[]).findings == []


def test_one_copy_stays_where_the_original_is_not_selected(tmp_path):
    write_episodes(tmp_path, [sound_episode(0, 30)] * 3)
    dataset = open_dataset(tmp_path, episodes=[1, 2])
    result = check_dataset(dataset)
    assert [finding.original for finding in result.findings] == ["episode_0.hdf5"] * 2
    assert list(result.verdicts.values()) == ["keep", "drop"]
    assert clean_dataset(dataset).dataset.ids == ["episode_1.hdf5"]


@pytest.mark.parametrize("seed", range(4))
def test_an_episodes_findings_do_not_depend_on_the_selection(tmp_path, seed):
    episodes = [*spoiled_episodes()[:5], *map(sound_episode, range(6, 10))]
    episodes[5]["state"][0] = episodes[4]["state"][-1]
    episodes[6]["state"][:, 8] = 0.1
    episodes[7]["state"][:, 2] *= -1
    episodes[8]["actions"] *= 57
    whole = open_dataset(write_episodes(tmp_path, [episode | {"cameras": {}} for episode in episodes]))
    everything = check_dataset(whole)
    assert len(everything.by_kind()) == 7
    positions = np.random.default_rng(seed).permutation(9)[: seed + 1].tolist()
    for part in (open_dataset(tmp_path, episodes=positions), whole.without([whole.ids[n] for n in positions])):
        assert set(check_dataset(part).cases) == {case for case in everything.cases if case.episode in part.ids}


def gappy(tmp_path, gaps):
    """Episodes that wait, each with a gap in its clock at the given step, if any."""
    episodes = episodes_of([STEPS] * len(gaps), cameras=())
    for number, gap in enumerate(gaps):
        episodes[number]["action"], episodes[number]["observation.state"] = waiting(number).values()
        episodes[number]["timestamp"][gap or STEPS :] += 0.2
    return open_dataset(write_v2(tmp_path, episodes))


def test_a_pattern_of_the_recording_is_one_in_any_selection(tmp_path):
    (finding, _) = check_dataset(gappy(tmp_path, [80, 90, 100, None])[:1]).findings[::-1]
    assert (finding.kind, finding.verdict) == ("clock", "keep")


def test_drop_takes_just_the_episodes_that_were_listed_as_remaining(tmp_path):
    dataset = gappy(tmp_path, [10, 80, 90, None, None])
    assert [case.episode for case in clean_dataset(dataset).remaining] == ["1", "2"]
    assert clean_dataset(dataset, drop="clock").dataset.ids == ["0", "3", "4"]


def test_black_frames_in_a_wait_go_with_it(tmp_path):
    episodes = [waiting(seed) | {"cameras": sound_episode(seed)["cameras"]} for seed in range(2)]
    episodes[0]["cameras"]["top"][:5] = episodes[1]["cameras"]["top"][50:70] = 0
    dataset = open_dataset(write_episodes(tmp_path, episodes))
    assert [(f.episode, f.step, f.last_step) for f in clean_dataset(dataset).remaining] == [("episode_1.hdf5", 0, 9)]
    assert clean_dataset(dataset, drop=["black_camera"]).dataset.ids == ["episode_0.hdf5"]


def test_the_proposals_are_the_verdicts_and_what_cleaning_does(tmp_path):
    dataset = open_dataset(write_episodes(tmp_path, spoiled_episodes()), on_error="skip")
    result = check_dataset(dataset)
    changes = proposed_changes(result)
    certain = {name: verdict for name, verdict in result.verdicts.items() if verdict in ("drop", "trim")}
    assert {change.episode: change.action for change in changes} == certain
    assert clean_dataset(dataset).changes == changes


def test_a_label_that_is_nan_in_most_episodes_drops_none(tmp_path):
    operator = np.where(np.arange(30) > 20, 1.0, np.nan)
    write_episodes(tmp_path, [sound_episode(seed, 30) for seed in range(3)], extra={"correction": operator})
    cleaning = clean_dataset(open_dataset(tmp_path))
    assert (len(cleaning.dataset), {case.kind for case in cleaning.remaining}) == (3, {"not_finite"})


def test_arguments_of_another_type(tmp_path):
    dataset = open_dataset(write_episodes(tmp_path, spoiled_episodes()[:3]))
    for kinds in ("jump", {"jump"}, np.array(["jump"]), iter(["jump"])):
        assert len(clean_dataset(dataset, drop=kinds, cameras=()).dataset) == 2
    assert (
        check_dataset(dataset, cameras="top").frames == check_recording(tmp_path, on_error="skip").frames == 3 * STEPS
    )
    assert len(clean_dataset(dataset, drop=None, keep=KINDS.keys() & {"idle_start"}).changes) == 0
    for call in (
        lambda: check_dataset(tmp_path),
        lambda: clean_dataset(str(tmp_path)),
        lambda: clean_dataset(dataset, drop=True),
        lambda: check_dataset(dataset, cameras=False),
    ):
        with pytest.raises(ConfigError):
            call()


def test_a_selection_from_a_large_recording_reads_a_bounded_part_and_finds_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr("gymreel.episodes.recording._SAMPLED_EPISODES", 8)
    episodes = [sound_episode(seed, 30) | {"cameras": {}} for seed in range(40)]
    episodes[13]["state"][0] = episodes[12]["state"][-1]
    write_episodes(tmp_path, episodes)
    scanned, scan = set(), Aloha.scan
    monkeypatch.setattr(Aloha, "scan", lambda reader, part: scanned.add(part.name) or scan(reader, part))
    monkeypatch.setattr(Aloha, "scans_in_workers", False)
    findings = check_recording(tmp_path, episodes=[13]).findings
    assert [(finding.kind, finding.episode) for finding in findings] == [("stale_start", "episode_13.hdf5")]
    assert len(scanned) == 8 + 2
    assert check_recording(tmp_path).findings == findings


def test_views_are_checked_as_they_show_the_recording(tmp_path):
    episodes = [sound_episode(seed) | {"cameras": {}} for seed in (0, 1, 2)]
    episodes[2]["state"][0] = episodes[1]["state"][-1]
    monday, tuesday = (open_dataset(write_episodes(tmp_path / day, episodes)) for day in ("monday", "tuesday"))
    joined = concat([monday[:1], tuesday[::2]])
    stale, copy = joined.ids[2], joined.ids[1]
    assert [(f.kind, f.episode) for f in check_dataset(joined).findings if f.original in (None, *joined.ids)] == [
        ("duplicate_episode", copy),
        ("stale_start", stale),
    ]
    assert clean_dataset(joined).dataset.lengths.tolist() == [STEPS, STEPS - 1]
    renamed = monday[2:].rename({"left_elbow": "elbow"}).relabel({"episode_2.hdf5": "wave"})
    assert [finding.kind for finding in check_dataset(renamed).findings] == ["stale_start"]
    assert check_dataset(monday[:2].resample(25)).findings == []
