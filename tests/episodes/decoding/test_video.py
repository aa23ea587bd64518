import struct

import av
import numpy as np
import pytest

from gymreel import DatasetError
from gymreel.episodes import VideoTrack
from gymreel.episodes.containers.decoders import Decoders
from gymreel.episodes.containers.video import indexed_video
from gymreel.episodes.files import local_file

FRAGMENTS = {"movflags": "frag_keyframe+empty_moov"}


def write(path, planes, pixels="yuv420p", codec="libx264", muxing=None, **encoding):
    """A video of frames given in their own pixel format, so that no conversion of PyAV's comes into it."""
    with av.open(str(path), "w", container_options=muxing or {}) as container:
        encoder = (stream := container.add_stream(codec, 30)).codec_context
        frames = [av.VideoFrame.from_ndarray(plane, format=pixels) for plane in planes]
        encoder.height, encoder.width, encoder.pix_fmt = frames[0].height, frames[0].width, pixels
        encoder.options = {"g": "6", "threads": "1", **encoding}
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
    return str(path)


def yuv(y, u=128, v=128):
    return np.concatenate([np.full((rows, 96), value) for rows, value in ((64, y), (16, u), (16, v))]).astype(np.uint8)


def counting(count=24):
    frames = [yuv(20 + 8 * step) for step in range(count)]
    for step, frame in enumerate(frames):
        frame[8:24, 2 * step : 2 * step + 16] = 240
    return frames


@pytest.mark.parametrize(
    ("name", "muxing", "settings"),
    [
        ("a.mp4", {}, "bframes=3"),
        ("a.mp4", {}, "bframes=3:open-gop=1"),
        ("a.mp4", {}, "bframes=3:keyint=100"),
        ("a.mp4", FRAGMENTS, "bframes=3"),
        ("a.mp4", FRAGMENTS, "bframes=0"),
        ("a.mp4", {"use_editlist": "0"}, "bframes=3"),
        ("a.mp4", {"movflags": "negative_cts_offsets"}, "bframes=3"),
        ("a.mkv", {}, "bframes=3"),
        ("a.avi", {}, "bframes=0"),
    ],
)
def test_any_frame_from_any_other_is_that_of_plain_decoding(tmp_path, name, muxing, settings):
    path = write(tmp_path / name, counting(), muxing=muxing, **{"x264-params": f"b-adapt=0:scenecut=0:{settings}"})
    assert_any_order_is_right(path)


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"x264-params": "open-gop=1:keyint=8:bframes=3:b-adapt=0:scenecut=0"}),
        ("libx264", {"x264-params": "open-gop=1:keyint=10:bframes=2:b-adapt=0:scenecut=0"}),
        ("libx265", {"x265-params": "open-gop=1:keyint=8:bframes=3:b-adapt=0:temporal-layers=3:log-level=0"}),
        ("libsvtav1", {"g": "16"}),
        ("libvpx-vp9", {"g": "16"}),
        ("mpeg4", {"bf": "2"}),
    ],
)
def test_open_groups_and_layers_of_each_codec(tmp_path, codec, options):
    assert_any_order_is_right(write(tmp_path / "a.mp4", counting(), codec=codec, **options))


def assert_any_order_is_right(path):
    with av.open(path) as video:
        expected = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    track, decoders = VideoTrack.whole(path), Decoders(1)
    for step in range(24):
        np.testing.assert_array_equal(track.read([step])[0], expected[step])
    for step in np.random.default_rng(0).integers(24, size=150).tolist():
        np.testing.assert_array_equal(track.read([step], decoders=decoders)[0], expected[step])


def test_b_frames_without_time_stamps_are_refused(tmp_path):
    path = write(tmp_path / "a.avi", counting(), **{"x264-params": "b-adapt=0:scenecut=0:bframes=3"})
    with pytest.raises(DatasetError, match=r"a\.avi.*B-frames"):
        VideoTrack.whole(path)


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize(
    ("matrix", "red", "blue"),
    [("bt709", 0.2126, 0.0722), ("bt470bg", 0.299, 0.114), ("smpte170m", 0.299, 0.114), ("bt2020nc", 0.2627, 0.0593)],
)
@pytest.mark.parametrize("codec", ["libx264", "libvpx-vp9"])
def test_the_colour_space_and_range_of_the_source_are_heeded(tmp_path, codec, matrix, red, blue, is_full):
    r, g, b = colour = 40, 200, 60
    y = red * r + (1 - red - blue) * g + blue * b
    u, v = (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)
    stored = (y, 128 + u, 128 + v) if is_full else (16 + y * 219 / 255, 128 + u * 224 / 255, 128 + v * 224 / 255)
    tags = {"colorspace": matrix, "color_range": "pc" if is_full else "tv", "crf": "1"}
    path = write(tmp_path / "a.mkv", [yuv(*np.round(stored))] * 2, codec=codec, **tags)
    for size in (None, (16, 16)):
        assert np.abs(VideoTrack.whole(path).read([1], size)[0].astype(int) - colour).max() <= 3


@pytest.mark.parametrize(("matrix", "turns"), [((0, -1, 1, 0), 1), ((-1, 0, 0, -1), 2), ((0, 1, -1, 0), 3)])
def test_a_video_is_turned_as_its_display_matrix_says(tmp_path, matrix, turns):
    plain = write(tmp_path / "plain.mp4", counting(3))
    data, (a, b, c, d) = bytearray((tmp_path / "plain.mp4").read_bytes()), (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    (tmp_path / "turned.mp4").write_bytes(data)
    track, expected = (
        VideoTrack.whole(str(tmp_path / "turned.mp4")),
        np.rot90(VideoTrack.whole(plain).read([2])[0], turns),
    )
    assert track.shape == expected.shape
    np.testing.assert_array_equal(track.read([2])[0], expected)


def test_depth_in_a_video_comes_back_as_stored(tmp_path):
    depth = np.random.default_rng(0).integers(0, 65536, (3, 30, 50), np.uint16)
    video = indexed_video(local_file(path := write(tmp_path / "a.mkv", depth, "gray16le", "ffv1")))
    assert (video.bits, video.is_gray) == (16, True)
    track = VideoTrack(path, (*video.size, 1), video.places, dtype="uint16")
    np.testing.assert_array_equal(np.stack(track.read([2, 0])), depth[[2, 0], ..., None], strict=True)
