"""The size of the report on a thousand episodes, and how long it and `gymreel check` take."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gymreel.envs.replay.demo import write_demo

EPISODES, STEPS, DISTINCT = 1000, 40, 4
MOST_MEGABYTES = 20
COMMANDS = [
    "--help",
    "inspect recording",
    "check recording --quick",
    "check recording --episodes 0-199",
    "inspect recording --quick --report inspect.html",
    "evaluate recording --policy hold --quick --report evaluate.html",
]


def write_recording(folder: Path) -> None:
    """The demo's episodes, linked over and over. Nearly all are thus duplicates, so a report has its most clips."""
    write_demo(folder, DISTINCT, STEPS)
    for number in range(DISTINCT, EPISODES):
        (folder / f"episode_{number}.tfrecord").hardlink_to(folder / f"episode_{number % DISTINCT}.tfrecord")


def main() -> None:
    print(f"{EPISODES:,} episodes of {STEPS} steps, three 240×320 cameras. The first inspect builds the index.\n")
    print("| command | seconds | report |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        write_recording(Path(folder, "recording"))
        environment = os.environ | {"XDG_CACHE_HOME": str(Path(folder, "cache"))}
        for command in COMMANDS:
            words, start = shlex.split(command), time.perf_counter()
            program = [sys.executable, "-m", "gymreel.cli", *words]
            subprocess.run(program, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
            seconds, size = time.perf_counter() - start, ""
            if "--report" in words:
                megabytes = Path(folder, words[-1]).stat().st_size / 1e6
                size = f"{megabytes:.1f} MB" + f" (over {MOST_MEGABYTES})" * (megabytes > MOST_MEGABYTES)
            print(f"| `gymreel {command}` | {seconds:.2g} | {size} |", flush=True)


if __name__ == "__main__":
    main()
