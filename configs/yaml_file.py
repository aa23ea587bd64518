"""Reading a YAML file as people type it, and the presets that come with gymreel."""

import re
from pathlib import Path
from typing import Any

import yaml

from ..support.errors import ConfigError

MAX_YAML_BYTES = 1 << 20


class StrictYamlLoader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML keeps the last in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1 wants a dot and a signed exponent, so PyYAML would read 1e5 as text.
StrictYamlLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file."""
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise ConfigError(f"{path}: larger than the {MAX_YAML_BYTES >> 20} MiB that a YAML file may have")
        with path.open("rb") as file:
            content = yaml.load(file, StrictYamlLoader)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise ConfigError(
            f"{path}: expected lines of `key: value`, found {'nothing' if content is None else 'other YAML'}"
        )
    return content


def list_presets() -> dict[str, str]:
    """Each preset's name and one-line description."""
    return {name: read_yaml(path)["description"] for name, path in preset_files().items()}


def preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.yaml"))}
