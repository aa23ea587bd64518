"""A bag's topics as text, and a command and a profile to start from."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

import yaml

from ..episodes.containers.ros_messages import CAMERA_TYPES
from ..episodes.formats.rosbag import Rosbag, TopicSummary
from ..support.terminal import printable, table
from .suggestions import storage_flags

_ACTION_WORDS = re.compile(r"leader|master|cmd|command|action|target|desired|traj|teleop|gello", re.IGNORECASE)
_STATE_WORDS = re.compile(r"follower|puppet|joint|state|odom|pose", re.IGNORECASE)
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
    numeric = [topic for topic in topics if topic.numbers]
    commands = [topic for topic in numeric if _ACTION_WORDS.search(topic.name)]
    action = _likeliest(commands) or [_PLACEHOLDER]
    state = _likeliest([topic for topic in numeric if topic not in commands and _STATE_WORDS.search(topic.name)])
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


def _likeliest(topics: Sequence[TopicSummary]) -> list[str]:
    """All that hold joints, as two arms do; or else the one with the most messages."""
    joints = [topic.name for topic in topics if topic.type.endswith(("/JointState", "/JointTrajectory"))]
    return joints or [topic.name for topic in sorted(topics, key=lambda topic: -topic.messages)[:1]]
