"""Generated recordings of a hand, whose rotations are written by SciPy in any form."""

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

import gymreel
from helpers.recordings import write_hdf5

FORMS = ("xyz", "ZYX", "zyz", "xyzw", "wxyz", "rotvec", "6d", "6d_rows")
DOWN = Rotation.from_euler("xyz", [np.pi, 0, 0.7])  # a gripper that points down: half a turn from the base


def written(rotations, form, degrees=False):
    """As a robot writes them: angles from -π to π, and quaternions with a positive w."""
    if form in ("xyzw", "wxyz"):
        return np.roll(rotations.as_quat(canonical=True), form == "wxyz", axis=-1)
    if form.startswith("6d"):
        matrices = rotations.as_matrix() if form == "6d_rows" else rotations.inv().as_matrix()
        return matrices[:, :2].reshape(-1, 6)
    return rotations.as_rotvec(degrees) if form == "rotvec" else rotations.as_euler(form, degrees)


def read(values, form, degrees=False):
    values = np.array(values, float).reshape(-1, np.shape(values)[-1])
    if form in ("xyzw", "wxyz"):
        return Rotation.from_quat(np.roll(values, -(form == "wxyz"), axis=-1))
    if form.startswith("6d"):
        rows = Rotation.from_matrix(np.stack([values[:, :3], values[:, 3:], np.cross(values[:, :3], values[:, 3:])], 1))
        return rows if form == "6d_rows" else rows.inv()
    return Rotation.from_rotvec(values, degrees) if form == "rotvec" else Rotation.from_euler(form, values, degrees)


def hard_rotations(form, seed=0):
    """20 of any kind, and then some at and near the form's gimbal lock, half a turn and no turn."""
    rng, form = np.random.default_rng(seed), form if len(form) == 3 else "xyz"
    near = np.array([0, 1e-9, -1e-7, 1e-5, -1e-3, 1e-2])
    locks = np.add.outer([0, np.pi] if form[0] == form[2] else [-np.pi / 2, np.pi / 2], near).ravel()
    locked = Rotation.from_euler(form, np.c_[rng.uniform(-3, 3, 12), locks, rng.uniform(-3, 3, 12)])
    axes = np.r_[np.eye(3), Rotation.random(9, random_state=seed).apply([1, 0, 0])]
    turns = Rotation.from_rotvec(axes * np.r_[np.pi + near, near][:, None])
    return Rotation.concatenate([Rotation.random(20, random_state=seed), locked, turns])


def waves(steps, width, seed):
    rng = np.random.default_rng(seed)
    return np.sin(np.arange(steps)[:, None] * rng.uniform(0.03, 0.09, width) + rng.uniform(0, 6, width))


def hand(form, seed=0, steps=120, around=DOWN, degrees=False):
    """(steps + 1) rows of a position, a rotation that sways about `around`, and a gripper that opens and closes."""
    sway = waves(steps + 1, 7, seed)
    rotations = written(Rotation.from_rotvec(0.3 * sway[:, 3:6]) * around, form, degrees)
    return np.hstack([0.1 * sway[:, :3] + [0.5, 0, 0.3], rotations, sway[:, 6:] > 0]).astype(np.float32)


def recording(folder, paths, profile=None, **options):
    """Each path's rows are the states, and the next row is each one's target."""
    return recording_of(folder, [(path[1:], path[:-1]) for path in paths], profile, **options)


def recording_of(folder, pairs, profile=None, **options):
    for number, (actions, states) in enumerate(pairs):
        write_hdf5(folder / f"data/episode_{number}.hdf5", {"action": actions, "observations/qpos": states})
    if profile:
        (folder / "robot.yaml").write_text(yaml.safe_dump(profile))
    return gymreel.open_dataset(folder / "data", robot=folder / "robot.yaml" if profile else None, **options)


def profile_of(form, hands=("",), **keys):
    """The profile of `hand`'s columns, once for each of these prefixes."""
    width = 4 if form in ("xyzw", "wxyz") else 6 if form.startswith("6d") else 3
    names = [[side + name for name in ["x", "y", "z", *"abcdef"[:width], "gripper"]] for side in hands]
    poses = [{"position": own[:3], "rotation": own[3:-1], "form": form} for own in names]
    return {"joints": [name for own in names for name in own], "poses": poses, **keys}
