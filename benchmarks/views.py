"""Labels of resampled views, beside those of the recording itself."""

import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import yaml

import gymreel

from .harness import Comparison, rate, report, take_turns

EPISODES, STEPS, BATCH_SIZE, HORIZON, BATCHES = 200, 1000, 64, 16, 300
JOINTS = ["x", "y", "z", "rx", "ry", "rz", "gripper"]
PROFILES = {
    "targets": {"targets": JOINTS},
    "moves": {"moves": JOINTS[:6]},
    "moves of a pose": {
        "moves": JOINTS[:6],
        "poses": [{"position": JOINTS[:3], "rotation": JOINTS[3:6], "form": "rotvec"}],
    },
}


def write_recording(path: Path) -> None:
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file.attrs["fps"] = 50
        for number in range(EPISODES):
            for name in ("actions", "obs/state"):
                file[f"data/demo_{number}/{name}"] = random.normal(0, 0.01, (STEPS, len(JOINTS))).astype(np.float32)


def samples_a_second(dataset: gymreel.Dataset, io: gymreel.PolicyIO) -> float:
    loader = gymreel.batches(dataset, io, BATCH_SIZE)
    return rate(lambda: sum(len(batch.step) for batch in islice(loader, BATCHES)))


def main() -> None:
    comparisons = []
    with tempfile.TemporaryDirectory() as folder:
        write_recording(path := Path(folder, "recording.hdf5"))
        for name, profile in PROFILES.items():
            (robot := Path(folder, "robot.yaml")).write_text(yaml.safe_dump({"joints": JOINTS, **profile}))
            plain = gymreel.open_dataset(path, robot)
            contenders = {"resampled": plain.resample(10), "plain": plain}
            speeds = take_turns(
                {
                    key: partial(samples_a_second, ds, gymreel.fit_io(ds, horizon=HORIZON))
                    for key, ds in contenders.items()
                }
            )
            work = f"Batches without cameras, from 50 to 10 Hz, {name}"
            comparisons.append(Comparison(work, "not resampled", *speeds.values(), target=0.5, unit="samples/s"))
    report("views", comparisons)


if __name__ == "__main__":
    main()
