"""`gymreel demo`."""

import shutil
import tempfile
import time
from itertools import count
from pathlib import Path
from typing import Any

import click

from ...support.terminal import counted, table
from .. import options
from ..program import say, say_json

ENV_ID = "gymreel/BimanualReplay-v0"

_FOLDER, _RECORDING, _PICTURE = "gymreel-demo", "recording", "demo.png"
_PICTURED_STEPS = (0, 26, 54, 90)


@click.command(short_help="Make a small two-armed recording and replay it.")
@options.as_json
def demo(as_json: bool) -> None:
    """Generate a small two-armed recording in ./gymreel-demo/, replay it as an env, and save a picture.

    No file is ever replaced. If that folder holds something else, the demo goes to ./gymreel-demo-2/.

    \b
    Examples:
      gymreel demo
      gymreel inspect gymreel-demo/recording --report report.html
    """
    from ...envs.replay.demo import write_demo
    from ..drawing import save_picture

    with tempfile.TemporaryDirectory(prefix=f".{_FOLDER}.", dir=".") as scratch:
        draft = Path(scratch, _FOLDER)
        save_picture(draft / _PICTURE, _picture(write_demo(draft / _RECORDING)))
        folder = _settle(draft)
    result = {"recording": str(folder / _RECORDING), "picture": str(folder / _PICTURE), **_replay(folder / _RECORDING)}
    if as_json:
        say_json(result)
    else:
        say(*_story(result))


def _settle(draft: Path) -> Path:
    """Move the draft to the first name that is free, unless an earlier run left the very same files."""
    for number in count(1):
        folder = Path(_FOLDER if number == 1 else f"{_FOLDER}-{number}")
        if not folder.is_symlink() and (not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))):
            draft.replace(folder)
            break
        if _contents(folder / _RECORDING) == _contents(draft / _RECORDING):
            picture = folder / _PICTURE
            if not picture.exists():
                shutil.move(draft / _PICTURE, picture)
                break
            if picture.is_file() and picture.read_bytes() == (draft / _PICTURE).read_bytes():
                break
    return folder


def _contents(folder: Path) -> dict[str, bytes]:
    """The files in a folder. One that is far larger than any in the demo is not read."""
    return {
        file.name: file.read_bytes() if file.is_file() and file.stat().st_size < 1 << 24 else b""
        for file in folder.glob("[!.]*")
    }


def _picture(recording: Path) -> Any:
    from ...episodes import open_dataset
    from ..drawing import filmstrip

    episode = open_dataset(recording)[0]
    moments = {step: {name: episode.frames(name)[step] for name in episode.cameras} for step in _PICTURED_STEPS}
    return filmstrip(episode.instruction, f"{episode.id}, as {ENV_ID} shows it", moments)


def _replay(recording: Path) -> dict[str, Any]:
    """Play each episode with its own recorded tokens."""
    import gymnasium

    episodes = []
    with gymnasium.make(ENV_ID, dataset=recording, shuffle=False) as env:
        start = time.perf_counter()
        for _ in env.get_wrapper_attr("dataset"):
            observation, info = env.reset()
            rewards, errors, is_over = [], [], False
            while not is_over:
                observation, reward, terminated, truncated, info = env.step(info["recorded_tokens"])
                rewards.append(float(reward))
                errors.append(float(info["action_error"]))
                is_over = terminated or truncated
            steps = len(rewards)
            episodes.append(
                {"id": info["episode_id"], "steps": steps, "return": sum(rewards), "error": sum(errors) / steps}
            )
        seconds = time.perf_counter() - start
        tokenizer = env.get_wrapper_attr("tokenizer")
    return {
        "instruction": info["instruction"],
        "observation": {name: list(value.shape) for name, value in observation.items()},
        "tokens_per_action": tokenizer.tokens_per_action,
        "vocab_size": tokenizer.vocab_size,
        "episodes": episodes,
        "steps_per_second": sum(episode["steps"] for episode in episodes) / seconds,
    }


def _story(result: dict[str, Any]) -> list[str]:
    recording, episodes = result["recording"], result["episodes"]
    shapes = ", ".join(f"{name} {'x'.join(map(str, shape))}" for name, shape in result["observation"].items())
    facts = [
        ("task", result["instruction"]),
        ("observation", shapes),
        ("action", f"{result['tokens_per_action']} tokens, each one of {result['vocab_size']}"),
    ]
    rows = [(episode["id"], episode["steps"], episode["return"], f"{episode['error']:.3%}") for episode in episodes]
    return [
        f"Wrote {counted(len(episodes), 'episode')} of a two-armed robot to {recording}, as AgileX TFRecords.\n"
        f'Replayed them with gymnasium.make("{ENV_ID}", dataset="{recording}").',
        table(facts),
        "Each step sent the recorded tokens, which earn a reward of 1:\n"
        + table([("episode", "steps", "return", "token error"), *rows], numbers=(1, 2, 3)),
        f"Speed: {result['steps_per_second']:,.0f} steps/s, with every camera decoded.\nPicture: {result['picture']}",
        "Try next:\n"
        f"  gymreel inspect {recording} --report report.html\n"
        f"  gymreel replay {recording} -o episode.mp4\n"
        f"  gymreel evaluate {recording} --policy hold",
    ]
