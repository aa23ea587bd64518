"""The same three episodes in every format, for the tests that all readers must pass."""

import json
from typing import NamedTuple

import numpy as np
import pytest

from helpers import many_episodes as many
from helpers import recordings as r

LENGTHS = (5, 9, 14)


class Expected(NamedTuple):
    actions: np.ndarray
    first_frame: int


def _episodes(width=14, extra_rows=0):
    first = 0
    for number, length in enumerate(LENGTHS):
        rows = length + extra_rows
        yield number, r.numbers(rows, width, seed=number), r.numbered_frames(rows, first), first
        first += rows


def _files(write, width=14, extra_rows=0):
    def build(root):
        expected = []
        for number, actions, frames, first in _episodes(width, extra_rows):
            write(root, (2, 10, 11)[number], actions, frames)
            expected.append(Expected(actions[extra_rows:], first))
        return expected

    return build


def _aloha(**options):
    return _files(lambda root, n, a, f: r.write_aloha(root / f"episode_{n}.hdf5", a, a, {"top": f}, **options))


def _agilex(compression):
    return _files(
        lambda root, n, a, f: r.write_agilex(root / f"task/episode_{n}.tfrecord", a, a, {"top": f}, "go", compression)
    )


def _lerobot(version, **options):
    def build(root):
        pytest.importorskip("pyarrow")
        from helpers import lerobot_sets

        getattr(lerobot_sets, f"write_{version}")(root, lerobot_sets.episodes_of(LENGTHS), **options)
        return [Expected(actions, first) for _, actions, _, first in _episodes()]

    return build


def _rlds(root):
    episodes = list(_episodes(extra_rows=1))
    values = [r.rlds_episode(actions, actions, frames) for _, actions, frames, _ in episodes]
    r.write_rlds(root / "toy/1.0.0", r.RLDS_FEATURES, {"train": [values[:2], values[2:]]})
    return [Expected(actions[:-1], first) for _, actions, _, first in episodes]


def write_minari(root, observation_space, action_space, episodes, infos=None, **options):
    """Episodes of (observations, actions), through Minari's own storage."""
    storages = pytest.importorskip("minari.dataset.minari_storage")
    from minari.data_collector import EpisodeBuffer

    root.mkdir(parents=True, exist_ok=True)
    storage = storages.MinariStorage.new(root / "data", observation_space, action_space, **options)
    for observations, actions, steps in episodes:
        flags = {"terminations": np.arange(steps) == steps - 1, "truncations": np.zeros(steps, bool)}
        storage.update_episodes(
            [EpisodeBuffer(observations=observations, actions=actions, rewards=np.ones(steps), infos=infos, **flags)]
        )
    return root


def _minari(data_format):
    def build(root):
        from gymnasium import spaces

        joints, image = spaces.Box(-1, 1, (14,)), spaces.Box(0, 255, (*r.SIZE, 3), np.uint8)
        episodes = list(_episodes(extra_rows=1))
        values = [({"state": a, "top": frames}, a[:-1], len(a) - 1) for _, a, frames, _ in episodes]
        write_minari(root / "toy-v0", spaces.Dict(state=joints, top=image), joints, values, data_format=data_format)
        return [Expected(actions[:-1], first) for _, actions, _, first in episodes]

    return build


def _groups(extra_rows, write):
    def build(root):
        episodes = list(_episodes(extra_rows=extra_rows))
        write(root, [(actions, frames) for _, actions, frames, _ in episodes])
        return [Expected(actions[: len(actions) - extra_rows], first) for _, actions, _, first in episodes]

    return build


def _robomimic(**options):
    def write(root, episodes):
        demos = {n: many.robomimic_demo(*episode) for n, episode in zip((2, 10, 11), episodes, strict=True)}
        many.write_groups(root / "image.hdf5", {f"data/demo_{n}": demo for n, demo in demos.items()}, **options)

    return _groups(1, write)


def _maniskill(root, episodes):
    many.write_maniskill(root / "trajectory.h5", [many.maniskill_trajectory(*episode) for episode in episodes])


def _d4rl(root, episodes):
    columns = many.end_to_end([many.d4rl_episode(*episode) for episode in episodes])
    r.write_hdf5(root / "offline.hdf5", columns, compression="gzip")


def _d3rlpy(root, episodes):
    many.write_d3rlpy(root / "buffer.h5", [(frames.transpose(0, 3, 1, 2), actions) for actions, frames in episodes])


def _zarr(name, **options):
    def write(root, episodes):
        many.write_zarr(root / name, [{"action": a, "state": a, "img": frames} for a, frames in episodes], **options)

    return _groups(0, write)


def _raw_tfrecord(root, n, actions, frames):
    steps = r.agilex_steps(actions)
    records = [r.example(step | {"top": [r.tensor(frame)]}) for step, frame in zip(steps, frames, strict=True)]
    r.write_tfrecord(root / f"episode_{n}.tfrecord", records)


def _bags(storage):
    def write(root, number, actions, frames):
        pytest.importorskip("rosbags")
        from helpers import bags

        bags.write_episode(root / f"episode_{number}", storage, actions, frames)

    return _files(write)


def _npz(save):
    def write(root, number, actions, frames):
        root.mkdir(parents=True, exist_ok=True)
        save(root / f"episode_{number}.npz", action=actions, state=actions, top=frames)

    return _files(write)


def write_unitree(root, number, actions, frames):
    """As Unitree's EpisodeWriter lays an episode out."""
    folder, steps = root / f"episode_{number:04}", []
    (folder / "colors").mkdir(parents=True)
    for step, (row, frame) in enumerate(zip(actions.tolist(), frames, strict=True)):
        (folder / (image := f"colors/{step:06}_color_0.jpg")).write_bytes(r.jpeg(frame))
        arms = {"left_arm": {"qpos": row[:7], "qvel": []}, "right_arm": {"qpos": row[7:], "qvel": []}, "body": None}
        steps.append({"idx": step, "colors": {"color_0": image}, "depths": {}, "states": arms, "actions": arms})
    info = {"image": {"fps": 30}, "joint_names": {"left_arm": [f"kLeft{n}" for n in range(7)], "right_arm": []}}
    (folder / "data.json").write_text(json.dumps({"info": info, "text": {"goal": "pour"}, "data": steps}))


BUILDERS = {
    "agilex": _agilex(None),
    "agilex-gzip": _agilex("gzip"),
    "agilex-zlib": _agilex("zlib"),
    "agilex-raw": _files(_raw_tfrecord),
    "aloha-raw": _aloha(),
    "aloha-jpeg": _aloha(compress=True),
    "aloha-deflated-frames": _aloha(chunks=(1, *r.SIZE, 3), compression="gzip"),
    "aloha-odd-chunks": _aloha(chunks=(2, 16, 16, 1), compression="lzf"),
    "robotwin": _files(lambda root, n, a, f: r.write_robotwin(root / f"t/c/data/episode{n}.hdf5", a, f), extra_rows=1),
    "carla": _files(lambda root, n, a, f: r.write_carla(root / f"SeqTrain/data_{n:05}.h5", a, f), width=2),
    "hdf5": _files(
        lambda root, n, a, f: r.write_hdf5(root / f"{n}.h5", {"actions": a, "top": f.transpose(0, 3, 1, 2)})
    ),
    "robomimic": _robomimic(),
    "robomimic-gzip": _robomimic(compression="gzip"),
    "maniskill": _groups(1, _maniskill),
    "d4rl": _groups(1, _d4rl),
    "d3rlpy": _groups(0, _d3rlpy),
    "zarr": _zarr("buffer.zarr"),
    "zarr-zip": _zarr("buffer.zarr.zip"),
    "lerobot-v2": _lerobot("v2"),
    "lerobot-v2-mpeg4": _lerobot("v2", codec="mpeg4"),
    "lerobot-v2-images": _lerobot("v2", as_images=True),
    "lerobot-v3": _lerobot("v3", per_file={"data": 2}),
    "rlds": _rlds,
    "minari": _minari("hdf5"),
    "minari-arrow": _minari("arrow"),
    **{f"rosbag-{storage}": _bags(storage) for storage in ("ros1", "mcap-zstd", "sqlite")},
    "unitree": _files(write_unitree),
    "npz": _npz(np.savez),
    "npz-deflated": _npz(np.savez_compressed),
}
