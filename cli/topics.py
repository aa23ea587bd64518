"""A bag's topics as text, and a command and a profile to start from."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

import yaml

from ..actions.quantities import is_gripper_name
from ..episodes.containers.ros_messages import CAMERA_TYPES
from ..episodes.formats.rosbag import Rosbag, TopicSummary
from ..support.terminal import printable, table
from .suggestions import storage_flags

# The first of these that a topic's name has tells its role, so /teleop/joint_states is a state.
_ROLE_WORDS = (
    ("action", "cmd|command|(?<![a-z])action|target|desired"),
    ("action", "leader|master|gello"),
    ("state", "follower|puppet|state|feedback"),
    ("action", "traj|teleop"),
    ("state", "joint|odom|pose|gripper"),
)
_PLACEHOLDER = "TOPIC"


def survey(reader: Rosbag) -> dict[str, Any]:
    """The topics of the first sound bag, as plain values."""
    bag, topics = reader.topics()
    return {"bag": bag, "topics": [topic._asdict() for topic in topics]}


def topic_table(found: dict[str, Any]) -> str:
    rows = [
        [name, kind.replace("/msg/", "/"), messages, hz or "", "camera" if kind in CAMERA_TYPES else numbers or ""]
        for name, kind, messages, hz, numbers in (topic.values() for topic in found["topics"])
    ]
    heading = ["topic", "type", "messages", "Hz", "numbers"]
    return f"The topics of {printable(found['bag'])}:\n{table([heading, *rows], numbers=(2, 3, 4))}"


def starting_points(path: str, found: dict[str, Any]) -> dict[str, str]:
    """A command and a profile with the topics whose names suggest an action and a state."""
    topics = [TopicSummary(**topic) for topic in found["topics"]]
    action, state = (_likeliest([t for t in topics if t.numbers and _role(t) == role]) for role in ("action", "state"))
    action = action or [_PLACEHOLDER]
    cameras = [topic.name for topic in topics if topic.type in CAMERA_TYPES and topic.messages]
    words = ["gymreel", "inspect", f"./{path}" if path.startswith("-") else path, "--action-key", ",".join(action)]
    roles = {role: names for role, names in (("action", action), ("state", state), ("cameras", cameras)) if names}
    return {
        "command": shlex.join(words + ["--state-key", ",".join(state)] * bool(state) + list(storage_flags())),
        "profile": yaml.safe_dump({"topics": roles}, sort_keys=False),
    }


def advice(start: dict[str, str]) -> list[str]:
    profile = "\n".join(f"  {printable(line)}" for line in start["profile"].splitlines())
    return [
        "A bag does not say which topic is the action. This is only a guess from the names, so correct it:\n"
        f"  {printable(start['command'])}",
        f"Or keep the choice in a profile, and pass it with --robot FILE.yaml:\n{profile}",
    ]


def _role(topic: TopicSummary) -> str | None:
    return next((role for role, words in _ROLE_WORDS if re.search(words, topic.name, re.IGNORECASE)), None)


def _likeliest(topics: Sequence[TopicSummary]) -> list[str]:
    """The arms and their grippers, left before right. An arm's topic holds joints, or else has the most messages."""
    grippers = [topic for topic in topics if is_gripper_name(topic.name) and "/Pose" not in topic.type]
    others = [topic for topic in topics if topic not in grippers]
    arms = [topic for topic in others if topic.type.endswith(("/JointState", "/JointTrajectory"))]
    if others and not arms:
        busiest = max(others, key=lambda topic: topic.messages)
        arms = [
            topic for topic in others if topic.name.replace("right", "left") == busiest.name.replace("right", "left")
        ]
    return sorted((topic.name for topic in arms + grippers), key=lambda name: "right" in name.lower())
