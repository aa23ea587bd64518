import zlib

import cv2
import numpy as np
import pytest

from gymreel import DatasetError
from gymreel.episodes import EncodedTrack, RawTrack, Track
from gymreel.frames.resize import Framing


def stored(kind, path, rows, shape, **fields):
    path.write_bytes(b"".join(rows))
    sizes = np.array([len(row) for row in rows])
    return kind(str(path), shape, np.stack([sizes.cumsum() - sizes, sizes], axis=1), **fields)


def png(image):
    return cv2.imencode(".png", image)[1].tobytes()


DEPTH = np.random.default_rng(0).integers(0, 65536, (3, 12, 18, 1)).astype(np.uint16)
METRES = (DEPTH / 7).astype(np.float32)
METRES[0, 0, 0] = np.nan


@pytest.mark.parametrize(
    ("kind", "values", "encode", "key"),
    [
        (EncodedTrack, DEPTH, png, ""),
        (EncodedTrack, METRES, lambda frame: png(frame.view(np.uint8)[..., [2, 1, 0, 3]]), ""),
        (EncodedTrack, METRES, lambda frame: cv2.imencode(".tiff", frame)[1].tobytes(), ""),
        (RawTrack, DEPTH, np.ndarray.tobytes, ""),
        (RawTrack, METRES, lambda frame: zlib.compress(frame), "zlib"),
    ],
)
def test_depth_comes_back_exactly_and_is_never_averaged(tmp_path, kind, values, encode, key):
    track = stored(kind, tmp_path / "f", [*map(encode, values)], (12, 18, 1), key=key, dtype=values.dtype.name)
    np.testing.assert_array_equal(np.stack(track.read([2, 0])), values[[2, 0]], strict=True)
    np.testing.assert_array_equal(track.read([1], (4, 6))[0], values[1, 1::3, 1::3], strict=True)
    padded = track.read([1], Framing((6, 6), "pad"))[0]
    np.testing.assert_array_equal(padded, np.pad(values[1, 1::3, 1::3], [(1, 1), (0, 0), (0, 0)]), strict=True)


@pytest.mark.parametrize("shape", [(), (5,), (9000, 6), (2, 3, 4, 5)])
@pytest.mark.parametrize("dtype", ["float64", "uint8", "bool"])
def test_arrays_of_any_shape(tmp_path, shape, dtype):
    values = np.random.default_rng(0).integers(0, 2, (2, *shape)).astype(dtype)
    track = stored(RawTrack, tmp_path / "f", [row.tobytes() for row in values], shape, dtype=dtype)
    np.testing.assert_array_equal(np.stack(track.read([0, 1])), values, strict=True)


def test_a_depth_image_of_another_type_is_refused(tmp_path):
    track = stored(EncodedTrack, tmp_path / "f", [png(DEPTH[0])], (12, 18, 1), dtype="int16")
    with pytest.raises(DatasetError, match=r"frame 0.*uint16"):
        track.read([0])


@pytest.mark.parametrize("mode", ["stretch", "pad", "crop"])
def test_a_framing_gives_the_same_bytes_in_new_and_in_given_memory(tmp_path, mode):
    image = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)
    track, framing = stored(RawTrack, tmp_path / "f", [image.tobytes()], image.shape), Framing((16, 16), mode)
    room = np.full((16, 16, 3), 7, np.uint8)
    track.read([0], framing, [room])
    np.testing.assert_array_equal(room, framing.fit(image))
    np.testing.assert_array_equal(track.read([0], framing)[0], room)


def test_frames_stored_bottom_row_first_are_turned_before_they_are_padded(tmp_path):
    image, framing = np.random.default_rng(0).integers(0, 256, (5, 8, 3), np.uint8), Framing((8, 8), "pad")
    track = stored(EncodedTrack, tmp_path / "f", [png(image[::-1, :, ::-1])], image.shape, upside_down=True)
    np.testing.assert_array_equal(track.read([0], None, [np.empty_like(image)])[0], image)
    np.testing.assert_array_equal(track.read([0], framing)[0], framing.fit(image))


def test_a_users_track_class_does_not_replace_a_built_in_of_its_name():
    namesake = type("RawTrack", (Track,), {})
    assert Track.kinds[RawTrack.kind] is RawTrack
    assert Track.kinds[namesake.kind] is namesake
