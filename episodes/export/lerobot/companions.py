"""What other tools read beside a LeRobot set: GR00T's `modality.json`, openpi's statistics, and the hub's card."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np
import yaml

from ....actions.layout import chunk_steps
from ....support.errors import ConfigError, listed, option
from ....support.terminal import counted, printable
from ...dataset import Dataset
from ...episode import Episode
from ...files import FileTree
from ...formats.lerobot.extension import Feature
from ...index.shapes import arms_by_name
from ...statistics import column_statistics
from .features import ACTION, STATE

MODALITY_FILE, OPENPI_FILE, CARD_FILE = "meta/modality.json", "norm_stats.json", "README.md"

_TASK = {"original_key": "task_index"}
_STEPS_AT_ONCE, _MOST_TASKS_SHOWN = 1024, 20
_SOURCE_CARD = "## Card of the source"
_CARD = re.compile(r"\A---\n(.*?)\n---\n(.*)", re.DOTALL)


def modality(dataset: Dataset, features: Sequence[Feature], kept: dict[str, Any]) -> dict[str, Any]:
    """Which columns make each part of the robot, and which videos and texts there are. `kept` is the source's."""
    made = {kind: _groups(dataset, features, kind) for kind in ("state", "action")}
    made["annotation"] = {"human.action.task_description": _TASK, "human.task_description": _TASK}  # configs use both
    videos = {feature.name: {"original_key": feature.key} for feature in features if feature.storage == "video"}
    return made | kept | {"video": videos}


def openpi_statistics(dataset: Dataset, features: Sequence[Feature], horizon: int, is_delta: bool) -> dict[str, Any]:
    """As openpi's `compute_norm_stats.py` takes them: of each step's state, and of the chunk of actions from it on.

    A chunk repeats the last action past its episode's end. A delta is an action less the same column of the state at
    the chunk's start, as `DeltaActions` makes it. Grippers, moves and velocities stay as they are.
    """
    keys = next((feature.parts or (STATE,) for feature in features if feature.key == STATE), ())
    sensors = (
        ["state"] if "state" in dataset[0].observations else [f.name for k in keys for f in features if f.key == k]
    )
    if not sensors:
        raise ConfigError(f"openpi needs a state, and the recording has none; name it with {option('state_key')}")

    def state_of(episode: Episode) -> np.ndarray:
        return np.hstack([episode.observations[name].reshape(len(episode), -1) for name in sensors], dtype=float)

    deltas = _delta_columns(dataset, state_of(dataset[0]).shape[1]) if is_delta else []

    def chunks() -> Iterator[np.ndarray]:
        for episode in dataset:
            actions, state = episode.actions.reshape(len(episode), -1).astype(float), state_of(episode)
            for starts in np.array_split(np.arange(len(episode)), -(-len(episode) // _STEPS_AT_ONCE)):
                values = actions[chunk_steps(starts, horizon, len(episode))[0]]
                values[..., deltas] -= state[starts, None][..., deltas]
                yield values.reshape(-1, actions.shape[1])

    steps = int(dataset.lengths.sum())
    found = {
        "state": column_statistics(map(state_of, dataset), steps),
        "actions": column_statistics(chunks(), steps * horizon),
    }
    names = ("mean", "std", "q01", "q99")
    return {"norm_stats": {key: {name: values[name].tolist() for name in names} for key, values in found.items()}}


def dataset_card(
    dataset: Dataset, name: str, info: dict[str, Any], features: Sequence[Feature], tasks: list[str]
) -> str:
    """The hub's page. It states a licence only if all sources state the same one, and quotes their own cards."""
    cards = [_card_in(reader.tree) for reader in dataset.readers]
    licences = [{key: value for key, value in data.items() if str(key).startswith("license")} for data, _ in cards]
    data = licences[0] if all(each == licences[0] for each in licences) else {}
    data |= {"pretty_name": name, "task_categories": ["robotics"], "tags": ["LeRobot"]}
    data["configs"] = [{"config_name": "default", "data_files": "data/*/*.parquet"}]
    steps, version = int(dataset.lengths.sum()), info["codebase_version"]
    extent = f"{counted(len(dataset), 'episode')} and {counted(steps, 'step')} at {info['fps']:g} Hz"
    declared = [(feature.key, info["features"][feature.key]) for feature in features]
    more = [f"and {len(tasks) - _MOST_TASKS_SHOWN:,} more"] if tasks[_MOST_TASKS_SHOWN:] else []
    lists = {
        "Robot": [info["robot_type"]],
        "Tasks": [*tasks[:_MOST_TASKS_SHOWN], *more],
        "Features": [f"{key}: {entry['dtype']} {entry['shape']}" for key, entry in declared],
        "Joints of the action": [", ".join(dataset.action_names)],
        "Assumed, since the source does not tell": dataset.assumed,
    }
    parts = [
        f"---\n{yaml.safe_dump(data, sort_keys=False)}---",
        f"A LeRobot {version} set of {extent}, written by gymreel.",
    ]
    for title, lines in lists.items():
        if shown := [f"    {printable(str(line))}" for line in lines if line]:  # as code, which no text breaks out of
            parts += [f"## {title}", "\n".join(shown)]
    for text in dict.fromkeys(text for _, text in cards if text):
        parts += [_SOURCE_CARD, "\n".join(f"> {line}".rstrip() for line in text.splitlines())]
    return "\n\n".join(parts) + "\n"


def _card_in(tree: FileTree) -> tuple[dict[str, Any], str]:
    """The data and the text of a recording's card. Of one that gymreel wrote, only the text that it quotes."""
    if (name := tree.spelled(CARD_FILE)) not in tree:
        return {}, ""
    text, data = tree.file(name).read().decode("utf-8-sig", "replace").replace("\r\n", "\n"), None
    if match := _CARD.match(text):
        text = match[2]
        with suppress(yaml.YAMLError):
            data = yaml.safe_load(match[1])
    if "written by gymreel." in text:
        text = re.sub(rf"(?m)^> ?|^{_SOURCE_CARD}$", "", text.partition(_SOURCE_CARD)[2])
    return data if isinstance(data, dict) else {}, text.strip()


def _delta_columns(dataset: Dataset, state_width: int) -> list[int]:
    action = dataset.schema.action
    columns = np.flatnonzero(~action.grippers & ~action.of_kind("move", "velocity", "force", "class")).tolist()
    if apart := [action[n].name for n in columns if n >= state_width or action[n].position not in (None, n)]:
        raise ConfigError(
            f"openpi takes a delta from the same column of the state, which is not the position of {listed(apart)}; "
            f"use {option('openpi_stats', 'absolute')}"
        )
    return columns


def _groups(dataset: Dataset, features: Sequence[Feature], kind: str) -> dict[str, dict[str, Any]]:
    """GR00T takes a group as a range of one column, so a group with gaps becomes several."""
    columns = [feature for feature in features if (feature.role, feature.name) == ("part", kind)]
    columns = columns or [feature for feature in features if feature.key == (ACTION if kind == "action" else STATE)]
    if len(columns) != 1 or columns[0].storage != "numbers" or len(columns[0].shape) > 1:
        return {}
    width, quantities = (*columns[0].shape, 1)[0], getattr(dataset.schema, kind)
    is_known = quantities is not None and len(quantities) == width
    names, groups, start = _group_names(dataset, kind) if is_known else [kind] * width, {}, 0
    for name, run in groupby(names):
        end = start + len(list(run))
        group = {"start": start, "end": end, "original_key": columns[0].key}
        if is_known and quantities.of_kind("move")[start:end].all():
            group["absolute"] = False
        groups[name if name not in groups else f"{name}_{start}"], start = group, end
    return groups


def _group_names(dataset: Dataset, kind: str) -> list[str]:
    """Each column's group: the recording's own, else an arm or a gripper, named as in GR00T's configs."""
    quantities, declared = getattr(dataset.schema, kind), getattr(dataset, f"{kind}_groups")
    own = {column: name for name, columns in declared.items() for column in columns}
    arms = arms_by_name(getattr(dataset, f"{kind}_names"))
    sides = {column: side for side, columns in arms.items() for column in columns}
    names = []
    for column, quantity in enumerate(quantities):
        side = sides.get(column)
        if quantity.gripper:
            name = f"{side}_gripper" if side else "gripper"
        else:
            name = f"{side}_arm" if side else "single_arm" if quantities.grippers.any() and not sides else kind
        names.append(own.get(column, name))
    return names
