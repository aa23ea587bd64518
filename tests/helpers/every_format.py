"""The same three episodes in every format, for the tests that all readers must pass."""

from typing import NamedTuple

import numpy as np
import pytest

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


def write_minari(root, observation_space, action_space, episodes, **options):
    """Episodes of (observations, actions), through Minari's own storage."""
    storages = pytest.importorskip("minari.dataset.minari_storage")
    from minari.data_collector import EpisodeBuffer

    root.mkdir(parents=True, exist_ok=True)
    storage = storages.MinariStorage.new(root / "data", observation_space, action_space, **options)
    for observations, actions, steps in episodes:
        flags = {"terminations": np.arange(steps) == steps - 1, "truncations": np.zeros(steps, bool)}
        storage.update_episodes(
            [EpisodeBuffer(observations=observations, actions=actions, rewards=np.ones(steps), **flags)]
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


BUILDERS = {
    "agilex": _agilex(None),
    "agilex-gzip": _agilex("gzip"),
    "agilex-zlib": _agilex("zlib"),
    "aloha-raw": _aloha(),
    "aloha-jpeg": _aloha(compress=True),
    "aloha-deflated-frames": _aloha(chunks=(1, *r.SIZE, 3), compression="gzip"),
    "aloha-odd-chunks": _aloha(chunks=(2, 16, 16, 1), compression="lzf"),
    "robotwin": _files(lambda root, n, a, f: r.write_robotwin(root / f"t/c/data/episode{n}.hdf5", a, f), extra_rows=1),
    "carla": _files(lambda root, n, a, f: r.write_carla(root / f"SeqTrain/data_{n:05}.h5", a, f), width=2),
    "hdf5": _files(
        lambda root, n, a, f: r.write_hdf5(root / f"{n}.h5", {"actions": a, "top": f.transpose(0, 3, 1, 2)})
    ),
    "lerobot-v2": _lerobot("v2"),
    "lerobot-v2-mpeg4": _lerobot("v2", codec="mpeg4"),
    "lerobot-v2-images": _lerobot("v2", as_images=True),
    "lerobot-v3": _lerobot("v3", per_file={"data": 2}),
    "rlds": _rlds,
    "minari": _minari("hdf5"),
    "minari-arrow": _minari("arrow"),
}
