"""A small generated recording in the AgileX TFRecord format."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...configs.robot import load_robot
from ...episodes.containers.tf_example import FLOAT32, STRING, message_class
from ...episodes.containers.tfrecord import frame_record
from ...episodes.formats.agilex import rdt_instruction_file
from ...frames.images import encode_jpeg
from ...support.files import PathLike, atomic_path, cache_folder

_INSTRUCTIONS = {
    "instruction": "hand the red block from the left arm to the right arm",
    "simplified_instruction": ["hand over the block"],
    "expanded_instruction": ["pick up the red block with the left arm, pass it to the right arm, and put it down"],
}


def demo_recording() -> Path:
    """The demo in the user's cache folder, generated on first use."""
    folder = cache_folder() / "demo-2"
    return folder if (folder / rdt_instruction_file("")).exists() else write_demo(folder, keep_existing=True)


def write_demo(folder: PathLike, episodes: int = 4, steps: int = 100, keep_existing: bool = False) -> Path:
    """Write the demo, the same each time. `keep_existing` spares files that another process may be reading."""
    folder = Path(folder)
    for number in range(episodes):
        path = folder / f"episode_{number}.tfrecord"
        with atomic_path(path, overwrite=not keep_existing) as draft, draft.open("wb") as file:
            file.writelines(map(frame_record, _examples(steps, np.random.default_rng(number))))
    with atomic_path(folder / rdt_instruction_file(""), overwrite=not keep_existing) as draft:
        draft.write_text(json.dumps(_INSTRUCTIONS, indent=1))
    return folder


def agilex_example(numbers: dict[str, np.ndarray], jpegs: dict[str, bytes], instruction: str, is_last: bool) -> bytes:
    """One step as RDT's converter writes it."""
    tensor = message_class("Tensor")
    tensors = {key: tensor(dtype=STRING, strings=[jpeg]) for key, jpeg in jpegs.items()}
    for key, values in numbers.items():
        shape = {"dimensions": [{"size": len(values)}]}
        tensors[key] = tensor(dtype=FLOAT32, shape=shape, content=values.astype("<f4").tobytes())
    strings = {key: tensor.SerializeToString() for key, tensor in tensors.items()} | {
        "instruction": instruction.encode()
    }
    features: dict[str, Any] = {key: {"bytes_list": {"value": [value]}} for key, value in strings.items()}
    features["terminate_episode"] = {"int64_list": {"value": [int(is_last)]}}
    entries = [{"key": key, "feature": feature} for key, feature in features.items()]
    return message_class("Example")(features={"entries": entries}).SerializeToString()


def _examples(steps: int, random: np.random.Generator) -> Iterator[bytes]:
    from .demo_scene import draw_cameras, plan_motion  # imports OpenCV, which a demo that is there already can spare

    robot, motion = load_robot("agilex"), plan_motion(steps + 2, random)
    assert robot and robot.fps
    action_scale, state_scale = (
        np.array([divisors.get(joint, 1) for joint in robot.joints])
        for divisors in (robot.action_divisors, robot.state_divisors)
    )
    for step in range(steps):
        numbers = {
            "action": motion[step + 2] * action_scale,  # the joints lag, as real ones do
            "qpos": motion[step] * state_scale,
            "qvel": (motion[step] - motion[max(0, step - 1)]) * robot.fps,
            "base_action": np.zeros(2),
        }
        # The format has red and blue swapped.
        jpegs = {name: encode_jpeg(image[..., ::-1]) for name, image in draw_cameras(motion, step).items()}
        yield agilex_example(numbers, jpegs, str(_INSTRUCTIONS["instruction"]), is_last=step == steps - 1)
