"""Finding an io's sensors and cameras in an env's observation."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

from gymnasium import Space, spaces

from ...support.errors import ConfigError, listed, unknown


class EnvKeys:
    """Where each of `names` is in an observation. `keys` renames them, with dots between the levels of a Dict."""

    def __init__(self, space: Space, names: Sequence[str], keys: Mapping[str, str] | None) -> None:
        if not isinstance(keys or {}, Mapping):
            raise ConfigError(f'keys must map the io\'s names to the env\'s, as {{"state": "agent_pos"}}, not {keys!r}')
        keys = dict(keys or {})
        leaves = {".".join(path): (path, leaf) for path, leaf in _leaves(space, ())}
        for name in keys.keys() - {*names, "instruction"}:
            raise ConfigError(f"keys: {unknown('name in the io', name, names)}")
        for key in set(keys.values()) - leaves.keys():
            raise ConfigError(f"keys: {unknown('key of the env', key, leaves)}")
        if len(names) == 1 and "" in leaves:
            keys[names[0]] = ""
        if missing := [name for name in names if keys.get(name, name) not in leaves]:
            raise ConfigError(
                f"the io does not fit the env: its observation has no {listed(missing)}, only "
                f"{listed(key or 'one array' for key in leaves)}. Map the names with keys=, or fit the io with the "
                "cameras= and sensors= that the env has"
            )
        found = {name: leaves[key] for name in (*names, "instruction") if (key := keys.get(name, name)) in leaves}
        self._paths = {name: path for name, (path, _) in found.items()}
        self.spaces = {name: leaf for name, (_, leaf) in found.items()}

    def pick(self, observation: Any, name: str) -> Any:
        return reduce(getitem, self._paths[name], observation)


def _leaves(space: Space, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Space]]:
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from _leaves(child, (*path, key))
    else:
        yield path, space
