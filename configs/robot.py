"""Robot profiles: what a recording's numbers mean on one robot."""

import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ..support.errors import ConfigError, unknown
from ..support.files import PathLike
from .yaml_file import read_yaml

_BUILT_IN = Path(__file__).parent / "robots"


@dataclass(frozen=True)
class RobotProfile:
    name: str
    joints: list[str]
    action_divisors: dict[str, float] = field(default_factory=dict)
    state_divisors: dict[str, float] = field(default_factory=dict)
    append_to_action: dict[str, list[str]] = field(default_factory=dict)  # a label, and names for its values
    fps: float | None = None


def load_robot(robot: PathLike) -> RobotProfile | None:
    """A built-in profile by name, or one from a YAML file. "raw" is none."""
    if str(robot).lower() == "raw":
        return None
    built_in = {path.stem: path for path in sorted(_BUILT_IN.glob("*.yaml"))}
    path = built_in.get(str(robot).lower(), Path(robot).expanduser())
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
    joints = _names("joints", content.get("joints"))
    divisors = {}
    for key in ("action_divisors", "state_divisors"):
        divisors[key] = {
            str(joint): _number(f"{key}.{joint}", value) for joint, value in _mapping(key, content).items()
        }
        for joint in divisors[key].keys() - joints:
            raise ValueError(f"{key}: {unknown('joint', joint, joints)}")
    appended = {
        str(label): _names(f"append_to_action.{label}", names)
        for label, names in _mapping("append_to_action", content).items()
    }
    fps = _number("fps", content["fps"]) if "fps" in content else None
    if fps is not None and fps < 0:
        raise ValueError(f"fps must be positive, not {fps}")
    return RobotProfile(name, joints, divisors["action_divisors"], divisors["state_divisors"], appended, fps)


def _mapping(key: str, content: dict[str, Any]) -> dict[Any, Any]:
    if not isinstance(content.get(key, {}), dict):
        raise ValueError(f"{key} must be lines of `name: value`, not {content[key]!r}")
    return content.get(key, {})


def _names(key: str, names: Any) -> list[str]:
    if not isinstance(names, list) or not names or not all(type(name) in (str, int) for name in names):
        raise ValueError(f"{key} must be a list of names, not {names!r:.200}")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{key} lists {repeated[0]!r} twice")
    return [str(name) for name in names]


def _number(key: str, value: Any) -> float:
    if type(value) not in (int, float) or not value or not math.isfinite(value):
        raise ValueError(f"{key} must be a number other than 0, not {value!r}")
    return value
