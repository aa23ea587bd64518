"""How soon `gymreel view` answers: with its list of 100,000 indexed episodes, and with an episode's first frames."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np

import gymreel

from .harness import samples
from .index import EPISODES_A_FILE, write_file

EPISODES = 100_000
MOST_SECONDS_FOR_THE_LIST, MOST_SECONDS_TO_PLAY = 2, 1
RECORDINGS = ("lerobot-v30", "lerobot-v20-gr1", "agilex-tfrecord", "aloha-hdf5", "zarr-pusht")


@contextmanager
def served(recording: Path, folder: Path) -> Iterator[Callable[..., bytes]]:
    edits = folder / f"{recording.name}.json"
    program = [sys.executable, "-m", "gymreel.cli", "view", str(recording), "--edits", str(edits), "--port", "0"]
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as server:
        address, opener = server.stdout.readline().strip(), build_opener(ProxyHandler({}))
        try:
            yield lambda path, **parameters: opener.open(f"{address}{path}?{urlencode(parameters)}").read()
        finally:
            server.terminate()


def show(work: str, start: float, most: float) -> None:
    seconds = time.perf_counter() - start
    print(f"| {work} | {seconds:.2f} | {most}{' (missed)' if seconds > most else ''} |", flush=True)


def main() -> None:
    print("The checks run behind all of these.\n\n| work | seconds | at most |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder, large = Path(scratch), Path(scratch, "large")
        for number, first in enumerate(range(0, EPISODES, EPISODES_A_FILE)):
            write_file(large, number, np.arange(first, first + EPISODES_A_FILE))
        gymreel.open_dataset(large)
        start = time.perf_counter()
        with served(large, folder) as get:
            get(""), get("episodes")
            show(f"from the command to the list of {EPISODES:,} episodes", start, MOST_SECONDS_FOR_THE_LIST)
            for work, path, parameters in [
                ("its first episode's plots", "episode", {"id": 0, "scene": 1}),
                ("that list sorted by task", "episodes", {"sort": "task"}),
                ("that list filtered by words", "episodes", {"query": "task 17"}),
            ]:
                start = time.perf_counter()
                get(path, **parameters)
                show(work, start, MOST_SECONDS_TO_PLAY)
        for name in RECORDINGS:
            with served(samples() / name, folder) as get:
                episode, start = json.loads(get("episodes"))["rows"][-1]["id"], time.perf_counter()
                get("episode", id=episode, scene=1), get("frames", id=episode, sheet=0)
                show(f"the plots and first frames of an episode of {name}", start, MOST_SECONDS_TO_PLAY)


if __name__ == "__main__":
    main()
