"""Writing LeRobot sets beside lerobot's own writer, with streaming encoding and the same codec settings."""

import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import av
import gymnasium
import numpy as np

import gymreel
from gymreel.episodes import export_lerobot
from gymreel.support.process import usable_cores

from .harness import Comparison, rate, report, samples, take_turns

SETTINGS = {"av1": ("libsvtav1", 30, 12), "h264": ("h264", 18, "veryfast")}  # encoder, CRF and preset
CARTPOLE_EPISODES, EDITED_EPISODES = 50, 120


def in_new_folder(write: Callable[[Path], int]) -> Callable[[], float]:
    def measure() -> float:
        with tempfile.TemporaryDirectory() as folder:
            return rate(partial(write, Path(folder, "set")))

    return measure


def ours(dataset: gymreel.episodes.Dataset, codec: str | None, folder: Path) -> int:
    export_lerobot(dataset, folder, codec=codec)
    return int(dataset.lengths.sum())


def decoded(dataset: gymreel.episodes.Dataset) -> list[list[dict]]:
    """lerobot's writer gets its frames from memory, while gymreel's time includes reading them."""
    episodes = []
    for episode in dataset:
        columns = {"action": episode.actions, "observation.state": episode.observations["state"]}
        columns |= {f"observation.images.{name}": list(episode.frames(name)) for name in dataset.cameras}
        episodes.append([{key: rows[step] for key, rows in columns.items()} for step in range(len(episode))])
    return episodes


def lerobots_set(first: dict, fps: float, folder: Path, codec: str = "av1", threads: int | None = None):
    from lerobot.configs.video import RGBEncoderConfig
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    features = {
        key: {"dtype": "video" if value.ndim == 3 else value.dtype.name, "shape": value.shape, "names": None}
        for key, value in first.items()
    }
    encoder, crf, preset = SETTINGS[codec]
    options = {"rgb_encoder": RGBEncoderConfig(encoder, crf=crf, preset=preset), "encoder_threads": threads}
    return LeRobotDataset.create(
        "local/set", int(fps), features, folder, streaming_encoding=True, encoder_drop_on_full=False, **options
    )


def theirs(episodes: list[list[dict]], fps: float, codec: str, threads: int | None, folder: Path) -> int:
    written = lerobots_set(episodes[0][0], fps, folder, codec, threads)
    for rows in episodes:
        for row in rows:
            written.add_frame(row | {"task": "fold"})
        written.save_episode()
    written.finalize()
    return sum(map(len, episodes))


def encoder_alone(episodes: list[list[dict]], fps: float, codec: str) -> Callable[[], float]:
    """Frames that are YUV already, one encoder to a core, and no file."""
    keys = [key for key in episodes[0][0] if "images" in key]
    clips = [
        [av.VideoFrame.from_ndarray(row[key]).reformat(format="yuv420p") for row in rows]
        for rows in episodes
        for key in keys
    ]
    name, crf, preset = SETTINGS[codec]

    def encode(frames: list[av.VideoFrame]) -> None:
        encoder = av.CodecContext.create(name, "w")
        encoder.width, encoder.height, encoder.pix_fmt = frames[0].width, frames[0].height, "yuv420p"
        one_thread = {"svtav1-params": "lp=1"} if codec == "av1" else {"threads": "1"}
        encoder.framerate, encoder.options = int(fps), {"crf": str(crf), "preset": str(preset), "g": "2", **one_thread}
        for frame in (*frames, None):
            encoder.encode(frame)

    def run() -> int:
        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(encode, clips))
        return sum(map(len, episodes))

    return partial(rate, run)


def play_cartpole(env: gymnasium.Env, on_step: Callable = lambda *_: None) -> int:
    steps, random = 0, np.random.default_rng(0)
    for seed in range(CARTPOLE_EPISODES):
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            following, reward, is_over, *_ = env.step(action := random.integers(2))
            on_step(observation, action, reward, is_over)
            observation, steps = following, steps + 1
    env.close()
    return steps


def our_recording(folder: Path) -> int:
    return play_cartpole(gymreel.wrappers.RecordEpisodes(gymnasium.make("CartPole-v1"), folder))


def their_recording(folder: Path) -> int:
    def row(observation, action, reward, is_over) -> dict:
        scalars = {"action": action, "next.reward": reward, "next.done": is_over}
        return {"observation.state": observation} | {key: np.array([value]) for key, value in scalars.items()}

    def add(*step) -> None:
        written.add_frame(row(*step) | {"task": ""})
        if step[-1]:
            written.save_episode()

    written = lerobots_set(row(np.zeros(4, np.float32), 0, 0.0, False), 50, folder)
    steps = play_cartpole(gymnasium.make("CartPole-v1"), add)
    written.finalize()
    return steps


def encoding(codec: str) -> list[Comparison]:
    dataset = gymreel.open_dataset(samples() / "agilex-tfrecord")[:2]
    episodes, work = decoded(dataset), f"Export three JPEG cameras as {codec}"
    contenders = {
        threads: in_new_folder(partial(theirs, episodes, dataset.fps, codec, threads)) for threads in (None, 1)
    }
    contenders |= {
        "ours": in_new_folder(partial(ours, dataset, codec)),
        "alone": encoder_alone(episodes, dataset.fps, codec),
    }
    rates = take_turns(contenders, rounds=3)
    return [
        Comparison(work, "lerobot's streaming writer", rates["ours"], max(rates[None], rates[1]), 1.5),
        Comparison(work, "the encoder alone", rates["ours"], rates["alone"], 0.7),
    ]


def copying() -> list[Comparison]:
    dataset = gymreel.open_dataset(samples() / "lerobot-v30")
    rates = take_turns({codec: in_new_folder(partial(ours, dataset, codec)) for codec in (None, "h264")}, rounds=3)
    return [Comparison("Export three AV1 cameras by copying", "gymreel, encoding h264", rates[None], rates["h264"], 10)]


def recording() -> list[Comparison]:
    rates = take_turns({"ours": in_new_folder(our_recording), "theirs": in_new_folder(their_recording)}, rounds=3)
    return [Comparison("Record CartPole", "lerobot's writer", rates["ours"], rates["theirs"])]


def edits(source: Path) -> dict[str, tuple[str, Callable, Callable]]:
    """Each edit with its rival's name, and both ways from the source's folder to a new set."""
    from lerobot.datasets import dataset_tools
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    opened, loaded = gymreel.open_dataset, partial(LeRobotDataset, "local/set")
    dropped, other = list(range(0, EDITED_EPISODES, 10)), source.with_name("other")
    return {
        "Merge two sets": (
            "lerobot's merge_datasets",
            lambda folder: export_lerobot(gymreel.concat([opened(source), opened(other)]), folder),
            lambda folder: dataset_tools.merge_datasets([loaded(source), loaded(other)], "local/new", folder),
        ),
        "Delete every tenth episode": (
            "lerobot's delete_episodes",
            lambda folder: export_lerobot(opened(source).without(dropped), folder),
            lambda folder: dataset_tools.delete_episodes(loaded(source), dropped, folder, "local/new"),
        ),
        "Relabel, into a new set": (
            "a copy, and lerobot's modify_tasks",
            lambda folder: export_lerobot(opened(source).relabel({"3": "stack"}), folder),
            lambda folder: dataset_tools.modify_tasks(
                loaded(shutil.copytree(source, folder)), episode_tasks={3: "stack"}
            ),
        ),
    }


def editing() -> list[Comparison]:
    """On sets of three AV1 cameras. Both sides open the set in the time, and have opened it once before."""
    sample, rows = gymreel.open_dataset(samples() / "lerobot-v30"), []
    with tempfile.TemporaryDirectory() as home:
        # Backwards, so that the episodes are joined into one file for each camera, as lerobot's recorder leaves them.
        source = export_lerobot(sample.select(-np.arange(EDITED_EPISODES) % len(sample)), Path(home, "source"))
        assert len(list(source.rglob("*.mp4"))) == len(sample.cameras)
        shutil.copytree(source, Path(home, "other"))
        steps = int(gymreel.open_dataset(source).lengths.sum())

        def measure(edit: Callable) -> Callable[[], float]:
            return in_new_folder(lambda folder: steps if edit(folder) else 0)

        for work, (rival, *ways) in edits(source).items():
            contenders = dict(zip(("ours", "theirs"), map(measure, ways), strict=True))
            take_turns(contenders, rounds=1)
            rates = take_turns(contenders, rounds=3)
            rows.append(Comparison(work, rival, rates["ours"], rates["theirs"], 2))
    return rows


def main() -> None:
    os.environ |= {"SVT_LOG": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
    report("writing", [*encoding("av1"), *encoding("h264"), *copying(), *recording(), *editing()])


if __name__ == "__main__":
    main()
