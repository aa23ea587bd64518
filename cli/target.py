"""What `gymreel evaluate` is asked to score a policy on."""

from pathlib import Path

from ..configs import list_presets
from ..envs.config import read_config
from ..episodes.hub import is_hub_id
from ..episodes.remote.urls import is_url
from ..support.errors import ConfigError, unknown


def is_config(target: str) -> bool:
    """Whether `target` names an env. What is on disk comes before a preset of the same name."""
    if is_url(target):
        return False
    path = Path(target).expanduser()
    if path.suffix.lower() in (".yaml", ".yml"):
        return True
    if target and path.exists():
        return False
    try:
        read_config(target)
    except ConfigError:
        if is_hub_id(target):
            return False
        hint = unknown("preset", target, list_presets())
        raise ConfigError(f"{target}: no such file or folder, and {hint}; or give a YAML file or an env id") from None
    return True
