"""A scanned episode checked and packed for the index, and unpacked again."""

import base64
import json
from typing import Any, NamedTuple

import numpy as np

from ...actions.layout import ActionLayout, stored_parts
from ..formats.reader import Scan
from ..storage.tracks import Track

ACTION, REWARD, OBSERVATION, LABEL, CAMERA = "action", "reward", "observation/", "label/", "camera/"
ARRAY = "array/"
STATE = f"{OBSERVATION}state"
_WIDEST_BOUNDED_LABEL = 64


class Summary(NamedTuple):
    """What is known of an episode without reading it."""

    id: str
    steps: int
    instruction: str
    terminated: bool
    has_final_observation: bool
    schema: str  # JSON, and the same text for most episodes of a recording
    bounds: dict[str, str]  # by column, packed
    absent_cameras: dict[str, str]


class Content(NamedTuple):
    """The rest of an episode."""

    columns: dict[str, np.ndarray]
    tracks: dict[str, Track]
    rewordings: list[list[str]]
    later_instructions: list[tuple[int, str]]
    metadata: dict[str, Any]

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it takes, Python's objects included."""
        arrays = [*self.columns.values(), *(track.places for track in self.tracks.values())]
        return sum(array.nbytes + 1000 for array in arrays) + 200 * sum(map(len, self.rewordings))


def pack(scan: Scan) -> tuple[Summary, bytes]:
    """Check a scan, the same way for every format. What is wrong with it is a ValueError."""
    parts = stored_parts(scan.actions)
    columns = _checked_columns(scan)
    shapes: dict[str, Any] = {f"{ACTION} {name}".strip(): shape for name, shape, _ in parts}
    shapes |= {name: values.shape[1:] for name, values in columns.items() if name.startswith((OBSERVATION, REWARD))}
    shapes |= {CAMERA + name: track.shape for name, track in scan.cameras.items()}
    shapes |= {CAMERA + name: None for name in scan.absent_cameras}
    shapes |= {ARRAY + name: track.shape for name, track in scan.arrays.items()}
    tracks = {CAMERA + name: track for name, track in scan.cameras.items()}
    tracks |= {ARRAY + name: track for name, track in scan.arrays.items()}
    schema = {
        "assumed": scan.assumed,
        "groups": (scan.action_groups, scan.state_groups),
        "shapes": shapes,
        "dtypes": {name: values.dtype.name for name, values in columns.items()}
        | {name: track.dtype for name, track in tracks.items()},
        "action_parts": parts,
        "action_names": scan.action_names,
        "state_names": scan.state_names,
        "left_out": scan.left_out,
    }
    bounds = {name: _pack_bounds(values) for name, values in columns.items() if _needs_bounds(name, values)}
    flags = bool(scan.terminated), bool(scan.has_final_observation)
    summary = Summary(
        scan.id, len(columns[ACTION]), scan.instruction, *flags, json.dumps(schema), bounds, scan.absent_cameras
    )
    arrays = columns | {name: np.asarray(track.places, np.int64) for name, track in tracks.items()}
    header = {
        "arrays": [(name, values.dtype.name, values.shape) for name, values in arrays.items()],
        "tracks": {name: (type(track).__name__, vars(track) | {"places": None}) for name, track in tracks.items()},
        "texts": (scan.rewordings, scan.later_instructions, scan.metadata),
    }
    pieces = [f"{json.dumps(header)}\n".encode(), *(values.tobytes() for values in arrays.values())]
    return summary, b"".join(piece.ljust(_aligned(len(piece)), b"\0") for piece in pieces)


def unpack(packed: bytes) -> Content:
    """The arrays are read-only views of `packed`."""
    offset = packed.index(b"\n") + 1
    header, columns = json.loads(packed[:offset]), {}
    for name, dtype, shape in header["arrays"]:
        columns[name] = np.ndarray(shape, dtype, packed, _aligned(offset))
        offset = _aligned(offset) + columns[name].nbytes
    tracks = {
        name: Track.kinds[kind](**fields | {"shape": tuple(fields["shape"]), "places": columns.pop(name)})
        for name, (kind, fields) in header["tracks"].items()
    }
    return Content(columns, tracks, *header["texts"])


def joint_bounds(summaries: list[Summary], column: str) -> np.ndarray:
    """A column's (low, high) over these episodes, as a (2, width) array."""
    packed = b"".join(base64.b64decode(summary.bounds[column]) for summary in summaries)
    bounds = np.frombuffer(packed, np.float64).reshape(len(summaries), 2, -1)
    return np.stack([bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)])


def _checked_columns(scan: Scan) -> dict[str, np.ndarray]:
    actions = scan.actions if isinstance(scan.actions, dict) else {"": scan.actions}
    steps = min((len(values) for values in actions.values()), default=0)
    if not steps or not any(values.size for values in actions.values()):
        raise ValueError("the episode has no steps")
    observed = steps + scan.has_final_observation
    counts = [(f"the action {name}", len(values), steps) for name, values in actions.items()]
    counts += [(name, len(values), observed) for name, values in scan.observations.items()]
    counts += [(f"the camera {name}", len(track.places), observed) for name, track in scan.cameras.items()]
    counts += [(name, len(values), steps) for name, values in scan.labels.items()]
    counts += [] if scan.rewards is None else [("the reward", len(scan.rewards), steps)]
    for name, found, needed in counts:
        if found != needed:
            raise ValueError(f"{name} has {found} rows, but {steps} actions need {needed}")
    layout = ActionLayout.recorded(stored_parts(scan.actions))
    flat = layout.flatten(actions) if layout.is_dict else actions[""]
    columns = {ACTION: flat if layout.is_discrete else flat.reshape(steps, layout.width)}
    columns |= {OBSERVATION + name: values for name, values in scan.observations.items()}
    columns |= {} if scan.rewards is None else {REWARD: scan.rewards.reshape(steps)}
    if STATE in columns and columns[STATE].ndim == 1 and columns[STATE].dtype.kind == "f":
        columns[STATE] = columns[STATE][:, None]
    for name, values in columns.items():
        _check_finite(name.removeprefix(OBSERVATION), values)
    columns |= {LABEL + name: values for name, values in scan.labels.items()}
    return {name: values.astype(values.dtype.name, copy=False) for name, values in columns.items()}  # native order


def _check_finite(name: str, values: np.ndarray) -> None:
    if values.dtype.kind not in "fiub":
        raise ValueError(f"{name} holds {values.dtype}, not numbers")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        step, column = np.argwhere(~np.isfinite(values.reshape(len(values), -1)))[0]
        found = "NaN" if np.isnan(values[step].flat[column]) else "infinite"
        raise ValueError(f"{name} is {found} at record (step) {step}, column {column}")


def _needs_bounds(name: str, values: np.ndarray) -> bool:
    # A robot profile may append a label to the action.
    is_narrow_label = name.startswith(LABEL) and values.ndim == 2 and 0 < values.shape[1] <= _WIDEST_BOUNDED_LABEL
    return name == ACTION or (name == STATE and values.ndim <= 2) or is_narrow_label


def _pack_bounds(values: np.ndarray) -> str:
    return base64.b64encode(np.array([values.min(axis=0), values.max(axis=0)], np.float64).tobytes()).decode()


def _aligned(offset: int) -> int:
    return -(-offset // 8) * 8
