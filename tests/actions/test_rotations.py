"""The arithmetic of `Quantities`, held to SciPy: anywhere, near the gimbal lock, and near half turns."""

import itertools

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from gymreel.actions import Quantities, Quantity, quantities
from gymreel.actions.rotations import from_quaternion, to_quaternion
from helpers.poses import FORMS, hard_rotations, read, written

EULERS = ["".join(axes) for axes in itertools.product("xyz", repeat=3) if axes[0] != axes[1] != axes[2]]
pytestmark = pytest.mark.filterwarnings("ignore:Gimbal lock")


def one_pose(form, kind="target", turn=2 * np.pi):
    """A rotation alone, as a robot keeps it in SciPy's ranges."""
    width, is_euler = written(Rotation.identity(1), form).shape[1], len(form) == 3
    columns = [Quantity(str(n), kind, turn=turn if is_euler else None, low=-turn / 2) for n in range(width)]
    positive = form.index("w") if len(form) == 4 else None
    pose = quantities.Rotation("hand", tuple(range(width)), form, (), "profile", turn, positive, is_short=True)
    return Quantities(tuple(columns), (pose,))


def assert_same(found, expected, within=1e-6):
    assert np.max((found * expected.inv()).magnitude()) < within


@pytest.mark.parametrize("form", [*EULERS, *map(str.upper, EULERS), *FORMS[3:]])
@pytest.mark.parametrize(("dtype", "turn", "within"), [(float, 2 * np.pi, 1e-6), (np.float32, 360, 5e-6)])
def test_each_form_is_read_and_written_as_in_scipy(form, dtype, turn, within):
    rotations = hard_rotations(form)
    values = written(rotations, form, turn == 360).astype(dtype)
    found = to_quaternion(values.T, form, turn)
    assert_same(Rotation.from_quat(found.T), rotations, within)
    spelled = from_quaternion(rotations.as_quat().astype(dtype).T, form, turn).T
    assert found.dtype == spelled.dtype == dtype
    assert_same(read(spelled, form, turn == 360), rotations, within)
    np.testing.assert_allclose(spelled[:20], values[:20], atol=2 * turn * within)  # the first are not hard


def test_imperfect_6d_gives_the_nearest_rotation():
    rng = np.random.default_rng(0)
    six = written(hard_rotations("xyz"), "6d")
    six = six * rng.uniform(0.01, 3, (len(six), 1)) + rng.normal(0, 0.3, six.shape)
    for row, found in zip(six, to_quaternion(six.T, "6d").T, strict=True):
        assert_same(Rotation.from_quat(found), Rotation.align_vectors(row.reshape(2, 3), np.eye(3)[:2])[0])


@pytest.mark.parametrize("six", [[0] * 6, [1, 0, 0, 1, 0, 0], [0, 0, 2, 0, 0, 0], [1e30, 0, 0, 0, 1e-30, 0]])
def test_6d_that_spans_no_plane_still_gives_a_best_rotation(six):
    six = np.float32(six)
    columns = from_quaternion(to_quaternion(six, "6d"), "6d").astype(float)
    assert columns @ six == pytest.approx(np.linalg.svd(six.reshape(2, 3).astype(float))[1].sum(), rel=1e-5)
    np.testing.assert_allclose(columns.reshape(2, 3) @ columns.reshape(2, 3).T, np.eye(2), atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_means_and_interpolation(form):
    pose, rng = one_pose(form), np.random.default_rng(0)
    for around in hard_rotations(form)[::4]:
        group, weights = Rotation.from_rotvec(rng.normal(0, 0.2, (5, 3))) * around, rng.uniform(0.1, 1, 5)
        values, shares = written(group, form), np.linspace(0, 1, 5)
        expected = written(Rotation.concatenate([group.mean(weights)]), form)[0]
        np.testing.assert_allclose(pose.mean(values, weights), expected, atol=1e-6)
        between = pose.interpolate(values[0], values[1], shares[:, None])
        np.testing.assert_allclose(between, written(Slerp([0, 1], group[:2])(shares), form), atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_errors_and_branches(form):
    pose, rotations = one_pose(form), hard_rotations(form)
    others = Rotation.random(len(rotations), random_state=1)
    ours, theirs = written(rotations, form), written(others, form)
    distance, degrees = pose.pose_errors(ours, theirs)["hand"]
    np.testing.assert_allclose(degrees, np.degrees((rotations * others.inv()).magnitude()), atol=1e-4)
    assert np.isnan(distance).all()
    moved = pose.nearest(ours, theirs)
    assert_same(read(moved, form), rotations)
    assert (np.linalg.norm(moved - theirs, axis=1) <= np.linalg.norm(ours - theirs, axis=1) + 1e-9).all()
    np.testing.assert_allclose(pose.in_range(moved)[:20], ours[:20], atol=1e-9)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("axis", [(0, 1, 0), (0.6, 0, 0.8)])
def test_two_whole_turns_are_made_continuous(form, axis):
    spin = Rotation.from_rotvec(np.linspace(0.1, 12, 200)[:, None] * axis) * Rotation.from_euler("y", 0.3 * axis[1])
    spin = spin if form != "zyz" or axis[1] else spin * Rotation.from_euler("y", 0.5)
    steps = one_pose(form).continuous(np.stack([written(spin, form)] * 2))
    assert np.abs(np.diff(steps, axis=1)).max() < 0.9
    assert_same(read(steps[1], form), spin)


@pytest.mark.parametrize("form", FORMS)
def test_moves_are_composed_and_divided(form):
    move = one_pose(form, "move")
    steps = Rotation.from_rotvec(np.random.default_rng(0).normal(0, 0.4, (3, 3)))
    whole = move.combined(written(steps, form))
    assert_same(read(whole, form), steps[2] * steps[1] * steps[0])
    assert_same(read(move.divided(whole, 2.5), form), Rotation.from_rotvec(read(whole, form).as_rotvec() / 2.5))


def test_plain_columns_and_lone_angles():
    kinds = ["target", "move", "velocity", None]
    columns = [*(Quantity(str(kind), kind) for kind in kinds), Quantity("roll", "target", turn=360, low=0)]
    action, steps = Quantities(tuple(columns)), np.array([[1, 1, 1, 1, 350], [3, 3, 3, 3, 20]], np.float32)
    assert action.difference(steps[1], steps[0]).tolist() == [2, 2, 2, 2, 30]
    assert action.combined(steps).tolist() == [3, 4, 2, 3, 20]
    assert action.divided(steps[1], 2).tolist() == [3, 1.5, 3, 3, 20]
    assert action.interpolate(*steps, 0.5).tolist() == [2, 2, 2, 2, 5]
    np.testing.assert_allclose(action.mean(steps, [1, 2]), [7 / 3] * 4 + [10], atol=1e-9)
    assert action.continuous(steps)[:, 4].tolist() == [350, 380]
    assert steps[1, 4] == 20


def test_without_rotations_nothing_is_copied():
    plain, steps = Quantities.plain("ab"), np.ones((3, 2))
    assert plain.nearest(steps, 0) is plain.continuous(steps) is plain.in_range(steps) is steps
