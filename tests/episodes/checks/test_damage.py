import json
import shutil

import numpy as np
import pytest

from gymreel.episodes.checks import check_recording
from helpers.checked_recordings import STEPS, sound_episode, write_episodes, write_sound
from helpers.lerobot_sets import TOP, WRIST, episodes_of, write_v2, write_v3
from helpers.recordings import (
    RLDS_FEATURES,
    numbered_frames,
    numbers,
    padded_jpegs,
    rlds_episode,
    write_aloha,
    write_rlds,
)


def damage(path, **options):
    return [(finding.kind, finding.episode, finding.step) for finding in check_recording(path, **options).damage]


def test_each_damaged_episode_is_named_and_the_rest_are_checked(tmp_path):
    episodes = [sound_episode(seed) for seed in range(4)]
    episodes[1]["actions"][17, 3] = np.nan
    episodes[2]["state"] = episodes[2]["state"][:-1]
    write_episodes(tmp_path, episodes)
    (tmp_path / "episode_4.hdf5").write_bytes((tmp_path / "episode_0.hdf5").read_bytes()[:5000])
    result = check_recording(tmp_path)
    assert damage(tmp_path) == [
        ("unreadable", f"episode_{n}.hdf5", step) for n, step in ((1, 17), (2, None), (4, None))
    ]
    assert (result.episodes, result.steps, result.frames) == (5, 2 * STEPS, 2 * STEPS)
    assert json.loads(json.dumps(result.to_dict()))["ok"] is False


def test_every_episode_is_named_where_none_is_readable(tmp_path):
    for path in write_sound(tmp_path, count=2).iterdir():
        path.write_bytes(path.read_bytes()[:5000])
    assert damage(tmp_path) == [("unreadable", f"episode_{n}.hdf5", None) for n in range(2)]


def test_damage_inside_frames_shows_for_each_camera(tmp_path):
    episode = sound_episode(0)
    jpegs = {name: padded_jpegs(episode["cameras"]["top"]) for name in ("top", "wrist")}
    jpegs["top"][[7, 9], 300:] = jpegs["wrist"][7, 300:] = 0
    extra = {f"observations/images/{name}": data for name, data in jpegs.items()}
    write_aloha(tmp_path / "episode_0.hdf5", episode["actions"], episode["state"], extra=extra)
    top, wrist = check_recording(tmp_path).findings
    assert [(f.kind, f.step, f.last_step) for f in (top, wrist)] == [("bad_frame", 7, 9), ("bad_frame", 7, 7)]
    assert top.message.startswith(f"2 of {STEPS} frames of top")
    assert damage(tmp_path, cameras=[]) == []


def test_nan_in_a_label(tmp_path):
    base = np.zeros((STEPS, 2))
    base[5, 1] = np.nan
    write_sound(tmp_path, count=1, extra={"base_action": base})
    assert damage(tmp_path) == [("not_finite", "episode_0.hdf5", 5)]


def test_all_splits_are_checked(tmp_path):
    shards = {
        name: [[rlds_episode(numbers(4, seed=seed), numbers(4, seed=9), numbered_frames(4))]]
        for seed, name in enumerate(["train", "val"])
    }
    next(write_rlds(tmp_path, RLDS_FEATURES, shards).glob("*-val.*")).unlink()
    assert damage(tmp_path) == [("unreadable", "val/0", None)]
    assert damage(tmp_path, split="train") == []


def test_one_missing_video_is_damage_even_if_only_its_episode_is_checked(tmp_path):
    write_v2(tmp_path, episodes_of([5, 5], cameras=(TOP, WRIST)))
    next(tmp_path.glob(f"videos/*/{WRIST}/episode_000001.mp4")).unlink()
    assert damage(tmp_path) == [("missing_camera", "1", None)]
    assert [kind for kind, *_ in damage(tmp_path, episodes=[1])] == ["missing_camera"]


def test_a_cameras_only_video_missing_is_damage(tmp_path):
    write_v3(tmp_path, episodes_of([5, 5], cameras=(TOP, WRIST)))
    next(tmp_path.glob(f"videos/{WRIST}/*/*.mp4")).unlink()
    assert damage(tmp_path) == [("missing_camera", None, None)]


def test_a_camera_without_a_folder_is_a_suspicion_only_beside_a_sound_one(tmp_path):
    write_v2(tmp_path, episodes_of([5], cameras=(TOP, WRIST)))
    shutil.rmtree(tmp_path / "videos/chunk-000" / WRIST)
    assert [(f.kind, f.severity) for f in check_recording(tmp_path).findings] == [("declared_camera", "suspicious")]
    shutil.rmtree(tmp_path / "videos")
    assert damage(tmp_path) == [("missing_camera", None, None)] * 2


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("agilex-tfrecord", set()),
        ("aloha-hdf5", set()),
        ("aloha-hdf5-raw", set()),
        ("lerobot-v21", set()),
        ("lerobot-v30", set()),
        ("lerobot-v30-images", {"constant_joint"}),
        ("lerobot-v20-gr1", {"declared_camera", "constant_joint", "stalled_joint", "lag"}),
        ("rlds-bridge", {"black_camera", "duplicate_episode"}),
        ("lerobot-v21-no-videos", {"missing_camera"}),
        ("d4rl-soccer", set()),
        ("maniskill-so101", {"constant_joint", "failed_episode"}),
        ("robosuite-lift", set()),
        ("zarr-demogen", {"constant_joint"}),  # an angle wraps around
        ("robohive", set()),  # some labels are NaN throughout
        ("hdf5-aborted", {"unreadable"}),
    ],
)
def test_samples(samples, name, kinds):
    assert set(check_recording(samples / name).by_kind()) == kinds


def test_agilex_grippers_are_out_of_scale_without_their_profile(samples):
    assert list(check_recording(samples / "agilex-tfrecord", cameras=[], robot="raw").by_kind()) == ["scale_mismatch"]
