import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from gymreel.cli import main
from helpers.checked_recordings import write_sound
from helpers.recordings import numbers, write_aloha

PROGRAM = [sys.executable, "-m", "gymreel.cli"]
OPENERS = [
    "inspect {}",
    "check {}",
    "replay {} -o a.mp4",
    "tokenize {}",
    "evaluate {} -p hold",
    "convert {} --to minari",
]
WRITERS = [
    "inspect recording --report {}.html",
    "replay recording -o {}.mp4",
    "tokenize recording --no-compare -o {}.json",
    "evaluate recording -p hold -o {}.csv",
    "evaluate recording -p hold --report {}.html",
    "show gymreel/Replay-v0 --set dataset=recording -o {}.png",
]


@pytest.mark.parametrize("name", main.commands)
def test_help_has_examples_that_parse(gymreel, name):
    examples = re.findall(r"^ +gymreel (.*)$", gymreel(f"{name} --help").stdout.partition("Examples:")[2], re.MULTILINE)
    assert examples
    for command, *arguments in map(shlex.split, examples):
        main.commands[command].make_context(command, arguments)


def test_help_loads_none_of_the_library():
    loaded = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, text=True
    )
    assert "Usage: gymreel" in loaded.stdout
    assert not re.findall(r"\| +(cv2|av|h5py|jinja2|plotly|gymreel\.episodes|gymreel\.actions)$", loaded.stderr, re.M)


@pytest.mark.parametrize("line", OPENERS)
def test_a_wrong_path(gymreel, line):
    assert "nowhere: no such file or folder" in gymreel.error(line.format("nowhere"))


@pytest.mark.parametrize("line", OPENERS)
def test_a_folder_without_a_recording(gymreel, line):
    Path("empty").mkdir()
    assert "found no recording" in gymreel.error(line.format("empty"), 1)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("inspct recording", "No such command"),
        ("inspect", "Missing argument"),
        ("inspect recording --episodes 5-2", "must run upwards"),
        ("inspect recording --episodes 0-999999999", "at most"),
        ("inspect recording --robot alloha", "did you mean 'aloha'"),
        ("evaluate recording -p hold --image-size big", "HEIGHTxWIDTH"),
        ("replay recording -o a.gif", "must end in .mp4"),
        ("replay recording -o recording", "is a folder"),
        ("replay recording -o a.mp4 --cameras top --no-cameras", "not both"),
        ("inspect recording --play 1", "--play needs --report"),
    ],
)
def test_wrong_use(gymreel, recording, line, words):
    assert words in gymreel.error(line)


def test_the_librarys_keywords_become_flags(gymreel):
    write_aloha("narrow/episode_0.hdf5", numbers(5, width=3))
    assert "or --robot raw for" in gymreel.error("inspect narrow --robot aloha", 1)
    Path("notes.txt").write_text("mine\n")
    assert "not the --resume of" in gymreel.error("evaluate narrow -p random --resume notes.txt")


@pytest.mark.parametrize("line", WRITERS)
def test_outputs_replace_nothing_unasked_and_stay_out_of_the_recording(gymreel, recording, line):
    target = Path(line.format("out").split()[-1])
    target.write_text("mine")
    assert "--force" in gymreel.error(line.format("out"))
    assert target.read_text() == "mine"
    Path("link").symlink_to(recording)
    for inside in ("recording/new/out", "link/out"):
        assert "inside the recording" in gymreel.error(f"{line.format(inside)} --force")
    assert "not a folder" in gymreel.error(line.format(f"{target}/out"))
    assert len(list(recording.iterdir())) == 3
    gymreel(f"{line.format('out')} --force")
    assert target.stat().st_size > 100


def test_an_instruction_cannot_steer_the_terminal(gymreel):
    write_aloha("odd/episode_0.hdf5", numbers(5), instruction="折\x1b[2J\nthis")
    assert "折\\x1b[2J\\nthis" in gymreel("inspect odd").stdout
    in_ascii = subprocess.run(
        [*PROGRAM, "inspect", "odd"], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert b"\\u6298" in in_ascii.stdout


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("line", "number", "status"),
    [
        ("replay long -o out/a.mp4", signal.SIGINT, 130),
        ("replay long -o out/a.mp4", signal.SIGTERM, 143),
        ("convert long --to minari -o out --image-size 512", signal.SIGINT, 130),
        ("convert long --to minari -o out --image-size 512", signal.SIGTERM, 143),
    ],
)
def test_a_signal_leaves_no_half_output(line, number, status):
    write_sound(Path("long"), count=1, steps=3000)
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (a background job ignores it)
    with subprocess.Popen([*PROGRAM, *line.split()], stderr=subprocess.PIPE, text=True, preexec_fn=restore) as process:
        while process.poll() is None and not any(path.is_file() for path in Path("out").rglob("*")):
            time.sleep(0.02)
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == status
    assert errors.strip() in ("", "Interrupted.")
    assert list(Path("out").iterdir()) == []


def test_a_closed_pipe_ends_in_silence():
    write_aloha("wide/episode_0.hdf5", np.zeros((2, 14)))
    with subprocess.Popen([*PROGRAM, "inspect", "wide"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
