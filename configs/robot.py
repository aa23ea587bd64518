"""Robot profiles: what a recording's numbers mean on one robot."""

import math
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from ..support.arguments import as_path, flag, positive_number
from ..support.errors import ConfigError, listed, unknown
from ..support.files import PathLike
from .yaml_file import read_yaml

_BUILT_IN = Path(__file__).parent / "robots"
_WIDTHS = {"xyzw": 4, "wxyz": 4, "rotvec": 3, "6d": 6, "6d_rows": 6}
_EULER = re.compile(r"(?!.*(.)\1)([xyz]{3}|[XYZ]{3})")  # no axis twice in a row
_KINDS = ("targets", "moves", "velocities")
_TOPIC_ROLES = ("action", "state", "cameras", "sensors", "labels", "latched")


class ProfilePose(NamedTuple):
    """One hand: the joints of its position, those of its rotation, and that rotation's convention."""

    name: str
    position: list[str]
    rotation: list[str]
    form: str


class Divisor(NamedTuple):
    """What a profile has divided a joint of the "action" or the "state" by."""

    vector: str
    joint: str
    by: float


@dataclass(frozen=True)
class RobotProfile:
    """The keys of a profile's YAML file."""

    name: str
    joints: list[str]
    action_divisors: dict[str, float] = field(default_factory=dict)
    state_divisors: dict[str, float] = field(default_factory=dict)
    append_to_action: dict[str, list[str]] = field(default_factory=dict)  # a label, and names for its values
    fps: float | None = None
    grippers: list[str] | None = None  # all of them; None leaves it to the names and the data
    targets: list[str] = field(default_factory=list)
    moves: list[str] = field(default_factory=list)
    velocities: list[str] = field(default_factory=list)
    angles: list[str] = field(default_factory=list)  # those that wrap
    degrees: bool | None = None  # for `angles` and `poses`
    poses: list[ProfilePose] = field(default_factory=list)
    topics: dict[str, list[str]] = field(default_factory=dict)  # of a bag, by role. With them, `joints` may be empty
    state_joints: list[str] = field(default_factory=list)  # where the state has other columns than the action


def load_robot(robot: PathLike) -> RobotProfile | None:
    """A built-in profile by name, or one from a YAML file. "raw" is none."""
    if str(robot).lower() == "raw":
        return None
    built_in = {path.stem: path for path in sorted(_BUILT_IN.glob("*.yaml"))}
    path = built_in.get(str(robot).lower(), as_path("robot", robot))
    if not path.suffix and not path.is_file():
        raise ConfigError(f"{unknown('robot', str(robot), [*built_in, 'raw'])}, or the path of a YAML file")
    content = {key: value for key, value in read_yaml(path).items() if value is not None}
    try:
        return _checked(str(content.pop("name", path.stem)), content)
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def _checked(name: str, content: dict[str, Any]) -> RobotProfile:
    keys = [setting.name for setting in fields(RobotProfile)]
    for key in content:
        if key not in keys:
            raise ValueError(unknown("key", key, keys))
    topics = {role: _topics(role, names) for role, names in _mapping("topics", content).items() if names is not None}
    is_unnamed = topics and content.keys().isdisjoint({"joints", "state_joints"})
    joints = [] if is_unnamed else _names("joints", content.get("joints"))
    in_state = _names("state_joints", content["state_joints"]) if "state_joints" in content else []
    appended = {
        str(label): _names(f"append_to_action.{label}", names)
        for label, names in _mapping("append_to_action", content).items()
    }
    settings: dict[str, Any] = {"topics": topics, "state_joints": in_state}
    for key, names in (("action_divisors", joints), ("state_divisors", in_state or joints)):
        settings[key] = {str(joint): _number(f"{key}.{joint}", by) for joint, by in _mapping(key, content).items()}
        _joints(key, list(settings[key]), names)
    if "fps" in content:
        positive_number("fps", settings.setdefault("fps", content["fps"]))
    columns = joints + [name for names in appended.values() for name in names]
    return RobotProfile(name, joints, append_to_action=appended, **settings, **_meanings(content, columns, in_state))


def _topics(role: str, names: Any) -> list[str]:
    if role not in _TOPIC_ROLES:
        raise ValueError(f"topics: {unknown('key', role, _TOPIC_ROLES)}")
    return [] if names == [] else _names(f"topics.{role}", [names] if isinstance(names, str) else names)


def _meanings(content: dict[str, Any], in_action: list[str], in_state: list[str]) -> dict[str, Any]:
    """The keys that say what kind of number each joint is."""
    joints = in_action + in_state
    choices = {"grippers": joints, "angles": joints} | dict.fromkeys(_KINDS, in_action)
    found: dict[str, Any] = {key: _joints(key, content[key], names) for key, names in choices.items() if key in content}
    _once_each("targets, moves and velocities", [name for key in _KINDS for name in found.get(key, ())])
    if "degrees" in content:
        found["degrees"] = flag("degrees", content["degrees"])
    entries = content.get("poses", [])
    entries = entries if isinstance(entries, list) else [entries]
    poses = found["poses"] = [_pose(number, entry, joints) for number, entry in enumerate(entries)]
    in_poses = [name for pose in poses for name in pose.position + pose.rotation]
    _once_each("poses and grippers", in_poses + found.get("grippers", []))
    _once_each("poses", [pose.name for pose in poses if pose.name and pose.rotation[0] in in_action])
    return found


def _pose(number: int, entry: Any, joints: list[str]) -> ProfilePose:
    key = f"poses[{number}]"
    if not isinstance(entry, dict):
        raise ValueError(f"{key} must be like {{position: [x, y, z], rotation: [a, b, c], form: xyz}}, not {entry!r}")
    for name in entry:
        if name not in ProfilePose._fields:
            raise ValueError(f"{key}: {unknown('key', name, ProfilePose._fields)}")
    form = str(entry.get("form"))
    form = form.lower() if form.lower() in _WIDTHS else form
    if form not in _WIDTHS and not _EULER.fullmatch(form):
        raise ValueError(
            f"{key}.form must be Euler axes as in SciPy (xyz about fixed axes, XYZ about moving ones) "
            f"or one of {listed(_WIDTHS)}, not {entry.get('form')!r}"
        )
    position = _joints(f"{key}.position", entry.get("position", []), joints)
    rotation = _joints(f"{key}.rotation", entry.get("rotation"), joints)
    if len(position) not in (0, 3):
        raise ValueError(f"{key}.position must list 3 joints, not {len(position)}")
    if len(rotation) != _WIDTHS.get(form, 3):
        raise ValueError(f"{key}.rotation must list {_WIDTHS.get(form, 3)} joints for {form}, not {len(rotation)}")
    return ProfilePose(str(entry.get("name", "")), position, rotation, form)


def _joints(key: str, names: Any, joints: list[str]) -> list[str]:
    """Some of the `joints`: none, one or a list."""
    chosen = [] if names == [] else _names(key, [names] if isinstance(names, str) else names)
    for name in chosen:
        if name not in joints:
            raise ValueError(f"{key}: {unknown('joint', name, joints)}")
    return chosen


def _once_each(keys: str, names: list[str]) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{keys}: it lists {repeated[0]!r} twice")


def _mapping(key: str, content: dict[str, Any]) -> dict[Any, Any]:
    if not isinstance(content.get(key, {}), dict):
        raise ValueError(f"{key} must be lines of `name: value`, not {content[key]!r}")
    return content.get(key, {})


def _names(key: str, names: Any) -> list[str]:
    if not isinstance(names, list) or not names or not all(type(name) in (str, int) for name in names):
        raise ValueError(f"{key} must be a list of names, not {names!r:.200}")
    _once_each(key, names)
    return [str(name) for name in names]


def _number(key: str, value: Any) -> float:
    if type(value) not in (int, float) or not value or not math.isfinite(value):
        raise ValueError(f"{key} must be a number other than 0, not {value!r}")
    return value
