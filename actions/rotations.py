"""The maths of rotations in each of their forms. A rotation's numbers lie along the FIRST axis of an array.

NumPy is several times faster that way than along a short last axis, and than SciPy, to which the tests hold all of it.
Quaternions are in the order x, y, z, w.
"""

import math
from functools import cache

import numpy as np

RADIANS, DEGREES = 2 * math.pi, 360.0  # a full turn
QUATERNIONS = ("xyzw", "wxyz", "quaternion")  # the last is one whose order is not known


def _product_table() -> np.ndarray:
    """`table[k, i, j]`: how much `left[i] * right[j]` adds to number k of the product of two quaternions."""
    table = np.zeros((4, 4, 4))
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        table[k, i, j], table[k, j, i], table[3, i, i] = 1, -1, -1
    table[range(4), range(4), 3] = table[range(4), 3, range(4)] = 1
    return table


_PRODUCT = _product_table()
_INVERSE = np.array([-1, -1, -1, 1])
# `_MATRIX[3 * column + row]` gives that entry of the matrix from a quaternion's products: q times an axis times q⁻¹.
_MATRIX = np.einsum("rmj,mic,j->crij", _PRODUCT, _PRODUCT, _INVERSE)[:3, :3].reshape(9, 4, 4)
_MATRIX = (_MATRIX + _MATRIX.transpose(0, 2, 1)) / 2
_SIX = {"6d": _MATRIX[:6], "6d_rows": _MATRIX[[0, 3, 6, 1, 4, 7]]}


def to_quaternion(values: np.ndarray, form: str, turn: float = RADIANS) -> np.ndarray:
    """Unit quaternions. Numbers that are not quite a rotation give the nearest one."""
    if form in QUATERNIONS:
        values = values[[1, 2, 3, 0]] if form == "wxyz" else values
        length = _length(values)
        quaternions = values / np.maximum(length, 1e-20)
        quaternions[3] += length == 0
        return quaternions
    if form in _SIX:
        nearest = _nearest_to_columns(values.astype(float)).astype(values.dtype)
        return nearest if form == "6d" else inverse(nearest)
    halves = values * (math.pi / turn)
    if form == "rotvec":
        half = np.maximum(_length(halves), 1e-15)[None]
        return np.concatenate([halves * (np.sin(half) / half), np.cos(half)])
    waves = np.empty((3, 2, *halves.shape[1:]), halves.dtype)
    np.sin(halves, out=waves[:, 0])
    np.cos(halves, out=waves[:, 1])
    return _summed(_euler_table(form), waves[0][:, None, None] * (waves[1][:, None] * waves[2]))


def from_quaternion(quaternions: np.ndarray, form: str, turn: float = RADIANS) -> np.ndarray:
    """Unit quaternions in a form, each in its shortest spelling."""
    if form in _SIX:
        return _summed(_SIX[form], quaternions[:, None] * quaternions)
    if len(form) == 3:
        return _euler_angles(quaternions, form) * (turn / RADIANS)
    quaternions = quaternions * np.copysign(1, quaternions[3])
    if form == "rotvec":
        sine = np.maximum(_length(quaternions[:3]), 1e-15)
        return quaternions[:3] * (np.arctan2(sine, quaternions[3]) / sine * (turn / math.pi))
    return quaternions[[3, 0, 1, 2]] if form == "wxyz" else quaternions


def compose(second: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The quaternions of turning by `first` and then by `second`, both about fixed axes."""
    return _summed(_PRODUCT, second[:, None] * first)


def inverse(quaternions: np.ndarray) -> np.ndarray:
    return np.concatenate([-quaternions[:3], quaternions[3:]])


def rotate(quaternions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    columns = _summed(_MATRIX, quaternions[:, None] * quaternions)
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


def _summed(table: np.ndarray, products: np.ndarray) -> np.ndarray:
    """The table's weighted sums of the products, as one matrix multiplication."""
    rows = table.reshape(len(table), -1).astype(products.dtype)
    return (rows @ products.reshape(rows.shape[1], -1)).reshape(len(table), *products.shape[table.ndim - 1 :])


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt((vectors * vectors).sum(axis=0))


def _main_axis(matrices: np.ndarray) -> np.ndarray:
    """The eigenvector with the greatest eigenvalue of each symmetric (4, 4, ...) matrix."""
    return np.linalg.eigh(matrices.T)[1][..., -1].T


@cache
def _euler_table(form: str) -> np.ndarray:
    """How the sines and cosines of three half angles multiply into a quaternion."""
    first, second, third = (np.eye(4)[["xyz".index(axis), 3]] for axis in form.lower())
    order = "ai,bj,cl" if form.isupper() else "al,bj,ci"
    return np.einsum(f"kml,mij,{order}->kabc", _PRODUCT, _PRODUCT, first, second, third)


def _euler_angles(quaternions: np.ndarray, form: str) -> np.ndarray:
    """By the method of Bernardes and Viollet (2022), which stays exact at the gimbal lock."""
    i, j, last = ("xyz".index(axis) for axis in (form.lower()[::-1] if form.isupper() else form))
    k = 3 - i - j
    sign = (i - j) * (j - k) * (k - i) // 2
    a, b, c, d = quaternions[3], quaternions[i], quaternions[j], quaternions[k] * sign
    if last != i:
        a, b, c, d = a - c, b + d, c + a, d - b
    outer, inner = np.sqrt(a * a + b * b), np.sqrt(c * c + d * d)
    half_sum, half_difference = np.arctan2(b, a), np.arctan2(d, c)
    # At the lock only one of these two counts. The other is then rounding noise, so the last angle is made 0.
    noise, side = 4 * np.finfo(quaternions.dtype).eps, 1 if form.isupper() else -1
    half_difference = np.where(inner < noise, side * half_sum, half_difference)
    half_sum = np.where(outer < noise, side * half_difference, half_sum)
    angles = [half_sum - half_difference, 2 * np.arctan2(inner, outer), half_sum + half_difference]
    if last != i:
        angles = [angles[0], angles[1] - math.pi / 2, angles[2] * sign]
    return nearest_angle(np.stack(angles[::-1] if form.isupper() else angles), 0, RADIANS)


def _nearest_to_columns(six: np.ndarray) -> np.ndarray:
    """The quaternions of the rotations whose first two columns have the least squared distance from these."""
    flat = six.reshape(6, -1) / np.maximum(np.abs(six).max(axis=0).ravel(), 1e-300)
    z = _cross(flat[:3], flat[3:])
    is_flat = _length(z) < 1e-6  # the two are parallel, and span no plane
    z /= np.maximum(_length(z), 1e-300)
    x = flat[:3] + _cross(flat[3:], z)
    x /= np.maximum(_length(x), 1e-300)
    # This is 4 q qᵀ, of which the column with the largest diagonal entry is the most exact.
    outer = _summed(_MATRIX.reshape(9, 16).T, np.concatenate([x, _cross(z, x), z])).reshape(4, 4, -1)
    outer += np.eye(4)[..., None]
    quaternions = outer[:, outer.diagonal().argmax(axis=1), np.arange(flat.shape[1])]
    if is_flat.any():
        quaternions[:, is_flat] = _main_axis(np.tensordot(_SIX["6d"], flat[:, is_flat], (0, 0)))
    return (quaternions / _length(quaternions)).reshape(4, *six.shape[1:])


def _cross(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left[[1, 2, 0]] * right[[2, 0, 1]] - left[[2, 0, 1]] * right[[1, 2, 0]]
