import json

import numpy as np

from gymreel import open_dataset
from gymreel.episodes.checks import check_dataset, check_recording
from helpers.checked_recordings import STEPS, sound_episode, spoiled_episodes, write_episodes, write_sound
from helpers.lerobot_sets import TOP, WRIST, episodes_of, write_v2


def test_each_episode_gets_one_verdict_and_findings_are_ranked_by_harm(tmp_path):
    result = check_recording(write_episodes(tmp_path, spoiled_episodes()))
    assert [f.kind for f in result.findings] == [
        "unreadable",
        "frozen_camera",
        "jump",
        "duplicate_episode",
        "idle_start",
    ]
    verdicts = [result.verdicts[f"episode_{number}.hdf5"] for number in range(6)]
    assert verdicts == ["keep", "trim", "review", "review", "drop", "drop"]
    assert result.verdict.usable == "Of 6 episodes: keep 1, trim the start of 1, review 2, drop 2."
    assert result.verdict.matters_most.startswith("Episodes that cannot be read, in 1 episode. A loader")

    document = json.loads(json.dumps(result.to_dict()))
    assert (document["verdict"]["fitness"], document["verdicts"]) == ("needs_review", result.verdicts)
    frozen, jump, copy = document["findings"][1:4]
    assert (frozen["camera"], jump["joints"], copy["original"]) == ("top", ["left_forearm_roll"], "episode_0.hdf5")


def test_a_sound_recording_is_fit_only_if_its_images_were_checked(tmp_path):
    write_sound(tmp_path, steps=30)
    assert check_recording(tmp_path).verdict.fitness == "fit"
    quick = check_recording(tmp_path, cameras=[], episodes=[0]).verdict
    assert quick.fitness == "partly_checked"
    assert quick.not_checked[:2] == ["the images of top", "the episodes that were not selected"]


def test_a_slow_clock_in_every_episode_is_one_finding(tmp_path):
    episodes = episodes_of([40] * 25, cameras=())
    for episode in episodes.values():
        episode["timestamp"] = np.arange(40) / 27.5
    (finding,) = check_recording(write_v2(tmp_path, episodes)).findings
    assert str(finding) == "in every episode, timestamp drifts from the rate of 30 Hz: it runs at 27.5 Hz"
    assert finding.episodes == [str(number) for number in range(25)]


def test_a_placeholder_camera_is_one_finding_and_spoils_no_episode(tmp_path):
    episodes = [sound_episode(seed, 30) for seed in range(5)]
    for episode in episodes:
        episode["cameras"]["spare"] = episode["cameras"]["top"] * 0
    episodes[2]["cameras"]["top"][5:8] = 0
    result = check_recording(write_episodes(tmp_path, episodes))
    assert [(f.camera, len(f.episodes)) for f in result.findings] == [("spare", 5), ("top", 1)]
    assert "placeholder" in result.findings[0].message
    assert list(result.verdicts.values()) == ["keep", "keep", "review", "keep", "keep"]
    assert (result.cameras, result.empty_cameras, len(result.cases)) == (["top"], ["spare"], 6)


def test_what_dropping_episodes_cannot_mend(tmp_path):
    episodes = [sound_episode(seed, 30) for seed in range(3)]
    for episode in episodes:
        episode["state"] = episode["actions"]
    result = check_recording(write_episodes(tmp_path, episodes))
    assert (result.verdict.fitness, result.can_be_cleaned) == ("unusable", False)


def test_a_camera_is_checked_in_the_episodes_that_have_it(tmp_path):
    episodes = episodes_of([12] * 3, cameras=(TOP, WRIST))
    episodes[2][WRIST] = episodes[2][WRIST] * 0
    write_v2(tmp_path, episodes)
    next(tmp_path.glob(f"videos/*/{WRIST}/episode_000001.mp4")).unlink()
    result = check_dataset(open_dataset(tmp_path))
    assert [(f.kind, f.episode, f.camera) for f in result.findings] == [
        ("missing_camera", "1", "wrist"),
        ("black_camera", "2", "wrist"),
    ]


def test_trimming_what_was_found_leaves_nothing_to_find(tmp_path):
    episodes = [sound_episode(0), spoiled_episodes()[1]]
    episodes[1]["state"][0] = episodes[0]["state"][-1]
    dataset = open_dataset(write_episodes(tmp_path, episodes))
    stale, idle = check_dataset(dataset).findings
    assert (stale.kind, idle.kind, idle.last_step) == ("stale_start", "idle_start", 69)
    trimmed = check_dataset(dataset.trim({idle.episode: (70, None)}))
    assert (trimmed.findings, trimmed.steps) == ([], 2 * STEPS - 70)
