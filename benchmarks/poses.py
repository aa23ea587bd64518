"""What rotations cost in training batches, and what the mask of allowed tokens costs in decoding."""

import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np

import gymreel

from .harness import Comparison, rate, report, samples, take_turns

BATCH_SIZE = 64
PROFILE = """
joints: [x, y, z, roll, pitch, yaw, gripper]
poses: [{position: [x, y, z], rotation: [roll, pitch, yaw], form: xyz}]
"""
POSES = {
    "offsets of angles that wrap": {"relative": True},
    "absolute 6D poses": {"rotation": "6d"},
    "6D offsets in the tool frame": {"relative": True, "rotation": "6d", "frame": "tool"},
}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        report("poses", [*labels(Path(folder)), *masks()])


def labels(folder: Path) -> list[Comparison]:
    """Batches without cameras of a hand that points down, beside those of the same hand's seven numbers upright."""
    (folder / "robot.yaml").write_text(PROFILE)
    posed = gymreel.open_dataset(written(folder / "down", roll=np.pi), robot=folder / "robot.yaml")
    plain = gymreel.open_dataset(written(folder / "upright", roll=0))
    assert not plain.schema.action.has_rotations
    comparisons = []
    for work, options in POSES.items():
        contenders = {"ours": (posed, options), "plain": (plain, {"relative": "relative" in options})}
        loaders = {
            name: gymreel.batches(data, gymreel.fit_io(data, history=2, horizon=16, **own), BATCH_SIZE, epochs=5)
            for name, (data, own) in contenders.items()
        }
        rates = take_turns({name: partial(samples_a_second, loader) for name, loader in loaders.items()})
        comparisons.append(Comparison(work, "gymreel, plain numbers", *rates.values(), target=0.5, unit="samples/s"))
    return comparisons


def written(folder: Path, roll: float) -> Path:
    folder.mkdir()
    for number in range(50):
        random = np.random.default_rng(number)
        path = 0.3 * np.sin(np.arange(401)[:, None] * random.uniform(0.03, 0.09, 7) + random.uniform(0, 6, 7))
        path[:, 3] = (path[:, 3] + roll + np.pi) % (2 * np.pi) - np.pi
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            file["action"], file["observations/qpos"] = np.float32(path[1:]), np.float32(path[:-1])
    return folder


def samples_a_second(loader) -> float:
    return rate(lambda: sum(len(batch.step) for batch in loader))


def masks() -> list[Comparison]:
    """The mask at every place of 64 real labels, padding included, so that prefixes grow to the row's full length."""
    dataset, comparisons = gymreel.open_dataset(samples() / "aloha-hdf5"), []
    for kind in ("fast", "uniform", "openvla"):
        io = gymreel.fit_io(dataset, cameras=[], horizon=50, tokenizer=kind)
        rows = next(iter(gymreel.batches(dataset, io, BATCH_SIZE))).action.reshape(BATCH_SIZE, -1)
        ours = take_turns({"ours": partial(masks_a_second, io, rows)})["ours"]
        work = f"allowed {kind} tokens for 64 rows of {rows.shape[1]:,}"
        comparisons.append(Comparison(work, "one a millisecond", ours, 1000, target=1, unit="masks/s"))
    return comparisons


def masks_a_second(io, rows: np.ndarray) -> float:
    return rate(lambda: sum(io.allowed_tokens(rows[:, :place]).ndim == 2 for place in range(rows.shape[1])))


if __name__ == "__main__":
    main()
