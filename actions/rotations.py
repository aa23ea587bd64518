"""The maths of rotations in each of their forms. A rotation's numbers lie along the FIRST axis of an array.

NumPy is several times faster that way than along a short last axis, and than SciPy, to which the tests hold all of it.
Quaternions are in the order x, y, z, w.
"""

import math

import numpy as np

RADIANS, DEGREES = 2 * math.pi, 360.0  # a full turn
QUATERNIONS = ("xyzw", "wxyz", "quaternion")  # the last is one whose order is not known
_SIX = ("6d", "6d_rows")


def to_quaternion(values: np.ndarray, form: str, turn: float = RADIANS) -> np.ndarray:
    """Unit quaternions. Numbers that are not quite a rotation give the nearest one."""
    if form in QUATERNIONS:
        values = values[[1, 2, 3, 0]] if form == "wxyz" else values
        length = _length(values)
        quaternions = values / np.maximum(length, 1e-20)
        quaternions[3] += length == 0
        return quaternions
    if form in _SIX:
        nearest = _nearest_to_columns(values)
        return nearest if form == "6d" else inverse(nearest)
    halves = values * (math.pi / turn)
    if form == "rotvec":
        half = np.maximum(_length(halves), 1e-15)[None]
        return np.concatenate([halves * (np.sin(half) / half), np.cos(half)])
    return _euler_quaternions(halves, form)


def from_quaternion(quaternions: np.ndarray, form: str, turn: float = RADIANS) -> np.ndarray:
    """Unit quaternions in a form, each in its shortest spelling."""
    if form in _SIX:
        return _matrix_columns(quaternions if form == "6d" else inverse(quaternions), count=2)
    if len(form) == 3:
        return _euler_angles(quaternions, form) * (turn / RADIANS)
    quaternions = quaternions * np.copysign(1, quaternions[3])
    if form == "rotvec":
        sine = np.maximum(_length(quaternions[:3]), 1e-15)
        return quaternions[:3] * (np.arctan2(sine, quaternions[3]) / sine * (turn / math.pi))
    return quaternions[[3, 0, 1, 2]] if form == "wxyz" else quaternions


def compose(second: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The quaternions of turning by `first` and then by `second`, both about fixed axes."""
    (a, b, c, d), (x, y, z, w) = second, first
    return np.array(
        [
            d * x + a * w + b * z - c * y,
            d * y + b * w + c * x - a * z,
            d * z + c * w + a * y - b * x,
            d * w - a * x - b * y - c * z,
        ]
    )


def inverse(quaternions: np.ndarray) -> np.ndarray:
    return np.concatenate([-quaternions[:3], quaternions[3:]])


def rotate(quaternions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    columns = _matrix_columns(quaternions)
    return columns[:3] * vectors[0] + columns[3:6] * vectors[1] + columns[6:] * vectors[2]


def scaled(quaternions: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """That share of each rotation, about the same axis and the short way round."""
    return to_quaternion(from_quaternion(quaternions, "rotvec") * share, "rotvec")


def degrees_between(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return _length(from_quaternion(compose(left, inverse(right)), "rotvec", DEGREES))


def mean_quaternion(quaternions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of (4, N, ...) quaternions along N. Their signs do not matter."""
    return _main_axis((quaternions[:, None] * quaternions * weights).sum(axis=2))


def nearest_angle(angles: np.ndarray, reference: np.ndarray | float, turn: float) -> np.ndarray:
    """The same angles, each within half a turn of the reference. Those that are there already stay exact."""
    return angles - turn * np.rint((angles - reference) / turn)


def nearest_spelling(values: np.ndarray, reference: np.ndarray, form: str, turn: float) -> np.ndarray:
    """The same rotations in the same form, as the numbers that are nearest to the reference's."""
    if form in QUATERNIONS:
        return values * np.copysign(1, (values * reference).sum(axis=0))
    if form == "rotvec":  # it may be longer or shorter by whole turns
        length = _length(values)
        axis = values / np.maximum(length, 1e-15)
        return values - axis * (turn * np.rint((length - (axis * reference).sum(axis=0)) / turn))
    if form in _SIX:
        return values
    own, twin = (nearest_angle(angles, reference, turn) for angles in (values, euler_twin(values, form, turn)))
    return np.where(_length(twin - reference) < _length(own - reference), twin, own)


def euler_twin(angles: np.ndarray, form: str, turn: float) -> np.ndarray:
    """The other three angles of the same rotation, whose middle one lies beyond the gimbal lock."""
    middle = -angles[1] if form[0] == form[2] else turn / 2 - angles[1]
    return np.stack([angles[0] + turn / 2, middle, angles[2] + turn / 2])


def is_beyond_lock(angles: np.ndarray, form: str, turn: float) -> np.ndarray:
    """Whether the middle Euler angle has left its usual half turn."""
    wave = np.sin if form[0] == form[2] else np.cos
    return wave(angles[1] * (RADIANS / turn)) < -1e-5


def _matrix_columns(quaternions: np.ndarray, count: int = 3) -> np.ndarray:
    """The entries of each matrix's first columns, column after column."""
    x, y, z, w = quaternions * math.sqrt(2)
    xx, yy, zz, xy, xz, yz, wx, wy, wz = x * x, y * y, z * z, x * y, x * z, y * z, w * x, w * y, w * z
    first_two = [1 - yy - zz, xy + wz, xz - wy, xy - wz, 1 - xx - zz, yz + wx]
    return np.array(first_two if count == 2 else [*first_two, xz + wy, yz - wx, 1 - xx - yy])


def _agreement(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Davenport's matrix K: `q K q` is how well the matrix of q agrees with the one that has these columns."""
    return np.array(
        [
            [x[0] - y[1] - z[2], x[1] + y[0], x[2] + z[0], y[2] - z[1]],
            [x[1] + y[0], y[1] - x[0] - z[2], y[2] + z[1], z[0] - x[2]],
            [x[2] + z[0], y[2] + z[1], z[2] - x[0] - y[1], x[1] - y[0]],
            [y[2] - z[1], z[0] - x[2], x[1] - y[0], x[0] + y[1] + z[2]],
        ]
    )


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt((vectors * vectors).sum(axis=0))


def _main_axis(matrices: np.ndarray) -> np.ndarray:
    """The eigenvector with the greatest eigenvalue of each symmetric (4, 4, ...) matrix."""
    return np.linalg.eigh(matrices.T)[1][..., -1].T


def _euler_axes(form: str) -> tuple[int, int, int, int]:
    """About fixed axes: the first axis, the second, the remaining one, and 1 if they are right-handed or else -1."""
    i, j, _ = ("xyz".index(axis) for axis in (form.lower()[::-1] if form.isupper() else form))
    return i, j, 3 - i - j, 1 if (j - i) % 3 == 1 else -1


def _euler_quaternions(halves: np.ndarray, form: str) -> np.ndarray:
    i, j, k, sign = _euler_axes(form)
    halves = halves[::-1] if form.isupper() else halves
    (sin_a, sin_b, sin_c), (cos_a, cos_b, cos_c) = np.sin(halves), np.cos(halves)
    cc, cs, sc, ss, signed = cos_a * cos_c, cos_a * sin_c, sin_a * cos_c, sin_a * sin_c, sign * sin_b
    if form[0] == form[2]:
        parts = {i: cos_b * (cs + sc), j: sin_b * (cc + ss), k: signed * (cs - sc), 3: cos_b * (cc - ss)}
    else:
        parts = {i: cos_b * sc - signed * cs, j: sign * cos_b * ss + sin_b * cc, k: cos_b * cs - signed * sc}
        parts[3] = cos_b * cc + signed * ss
    return np.array([parts[axis] for axis in range(4)], halves.dtype)


def _euler_angles(quaternions: np.ndarray, form: str) -> np.ndarray:
    """By the method of Bernardes and Viollet (2022), which stays exact at the gimbal lock."""
    i, j, k, sign = _euler_axes(form)
    a, b, c, d = quaternions[3], quaternions[i], quaternions[j], quaternions[k] * sign
    if form[0] != form[2]:
        a, b, c, d = a - c, b + d, c + a, d - b
    outer, inner = np.sqrt(a * a + b * b), np.sqrt(c * c + d * d)
    half_sum, half_difference = np.arctan2(b, a), np.arctan2(d, c)
    # At the lock only one of these two counts. The other is then rounding noise, so the last angle is made 0.
    noise, side = 4 * np.finfo(quaternions.dtype).eps, 1 if form.isupper() else -1
    half_difference = np.where(inner < noise, side * half_sum, half_difference)
    half_sum = np.where(outer < noise, side * half_difference, half_sum)
    angles = [half_sum - half_difference, 2 * np.arctan2(inner, outer), half_sum + half_difference]
    if form[0] != form[2]:
        angles = [angles[0], angles[1] - math.pi / 2, angles[2] * sign]
    return nearest_angle(np.stack(angles[::-1] if form.isupper() else angles), 0, RADIANS)


def _nearest_to_columns(six: np.ndarray) -> np.ndarray:
    """The quaternions of the rotations whose first two columns have the least squared distance from these."""
    flat = six.reshape(6, -1) / np.maximum(np.abs(six).max(axis=0).ravel(), 1e-30)
    z = _cross(flat[:3], flat[3:])
    is_flat = _length(z) < 1e-3  # the two are parallel, and span no plane
    z /= np.maximum(_length(z), 1e-30)
    x = flat[:3] + _cross(flat[3:], z)
    x /= np.maximum(_length(x), 1e-30)
    # This is 4 q qᵀ, of which the column with the largest diagonal entry is the most exact.
    outer = _agreement(x, _cross(z, x), z) + np.eye(4, dtype=x.dtype)[..., None]
    quaternions, largest = outer[0], outer[0, 0]
    for n in (1, 2, 3):
        quaternions, largest = np.where(outer[n, n] > largest, outer[n], quaternions), np.maximum(outer[n, n], largest)
    if is_flat.any():
        quaternions[:, is_flat] = _main_axis(_agreement(flat[:3], flat[3:], 0 * z)[..., is_flat])
    return (quaternions / _length(quaternions)).reshape(4, *six.shape[1:])


def _cross(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left[[1, 2, 0]] * right[[2, 0, 1]] - left[[2, 0, 1]] * right[[1, 2, 0]]
