"""Finding an episode's files from the path templates in `meta/info.json`."""

import posixpath
import re
from collections import defaultdict

from ....support.errors import DatasetError
from ....support.lazy import lazy_property
from ...files import FileTree, natural_order

_PLACEHOLDER = re.compile(r"\{(\w+)(:0?\d?d)?\}")
_NUMBERED_EPISODE = re.compile(r"(?:^|/)(?:episode\D?)?(\d+)\.\w+$", re.IGNORECASE)
_VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".avi", ".webm")


class PathTemplate:
    """A template whose placeholders are known by their meaning, since writers name them in many ways."""

    def __init__(self, tree: FileTree, template: str) -> None:
        self._tree = tree
        template = posixpath.normpath(template.replace("\\", "/"))
        if template.startswith(("/", "../")):
            raise DatasetError(f"{tree.root}: its metadata names {template!r}, which leads outside the recording")
        literals, names, widths = (_PLACEHOLDER.split(template)[start::3] for start in range(3))
        fields = [_field(name, width or "") for name, width in zip(names, widths, strict=True)]
        escaped = [literal.replace("{", "{{").replace("}", "}}") for literal in literals]
        self._pattern = "".join(literal + field for literal, field in zip(escaped, [*fields, ""], strict=True))
        self.names_episodes = any(field.startswith("{episode") for field in fields)
        self._top_folder = template.partition("/")[0].lower() + "/"

    def fill(self, episode: int, chunk: int, file: int, key: str = "") -> str:
        return self._tree.spelled(self._pattern.format(episode=episode, chunk=chunk, file=file, key=key))

    def of_episode(self, episode: int, chunk: int, key: str = "") -> str:
        """The file of a set with one file an episode: where the template says, or else the only one that it can be."""
        name = self.fill(episode, chunk, episode, key)
        if name in self._tree:
            return name
        found = _of_kind(self.by_episode.get(episode, []), key)
        return found[0] if len(found) == 1 else name

    def all_files(self, key: str, is_only_camera: bool) -> list[str]:
        """The data files, or a camera's videos, whatever they are called."""
        inside = [name for name in self._tree.files if name.lower().startswith(self._top_folder)]
        videos = [name for name in inside if name.lower().endswith(_VIDEO_SUFFIXES)] if key and is_only_camera else []
        return sorted(_of_kind(inside, key) or videos, key=natural_order)

    @lazy_property
    def by_episode(self) -> dict[int, list[str]]:
        """The files under the template's top folder, by the episode number in their name."""
        files = defaultdict(list)
        for name in self._tree.files:
            if name.lower().startswith(self._top_folder) and (match := _NUMBERED_EPISODE.search(name)):
                files[int(match[1])].append(name)
        return files


def is_of_camera(path: str, key: str) -> bool:
    """Whether a path has a folder named for this camera."""
    return not {key.lower(), key.lower().rpartition(".")[2]}.isdisjoint(path.lower().split("/"))


def _of_kind(files: list[str], key: str) -> list[str]:
    if key:
        return [file for file in files if file.lower().endswith(_VIDEO_SUFFIXES) and is_of_camera(file, key)]
    return [file for file in files if file.lower().endswith(".parquet")]


def _field(name: str, width: str) -> str:
    if any(word in name for word in ("key", "cam", "name")):
        return "{key}"
    if "chunk" in name:
        return f"{{chunk{width}}}"
    return f"{{file{width}}}" if "file" in name else f"{{episode{width}}}"
