import av
import cv2
import numpy as np
import pytest

import gymreel
from gymreel.frames import VideoWriter, side_by_side
from helpers import recordings as r


@pytest.mark.parametrize("size", [(224, 224), (240, 320), (128, 128), (96, 96), (300, 200), (600, 800)])
def test_fast_resizing_stays_near_a_full_decode_and_area_resize(samples, size):
    for name in ("agilex-tfrecord", "aloha-hdf5", "lerobot-v30"):
        ds = gymreel.open_dataset(samples / name)
        for camera in ds.cameras:
            exact = cv2.resize(ds[0].frames(camera)[20], size[::-1], interpolation=cv2.INTER_AREA)
            assert cv2.PSNR(ds[0].frames(camera, size)[20], exact) >= 38


def test_an_image_that_claims_a_huge_size_is_refused(tmp_path):
    image = bytearray(r.png(r.numbered_frames(1)[0]))
    image[16:24] = (60_000).to_bytes(4, "big") * 2
    r.write_aloha(tmp_path / "0.hdf5", r.numbers(1), extra={"observations/images/top": np.array([bytes(image)])})
    with pytest.raises(gymreel.DatasetError, match="60000×60000 pixels is outside the limit"):
        gymreel.open_dataset(tmp_path)


def test_a_video_appears_whole_or_not_at_all(tmp_path):
    with VideoWriter(tmp_path / "a.mp4", 30) as writer:
        for frame in r.numbered_frames(6, size=(33, 49)):
            writer.write(frame)
        assert not (tmp_path / "a.mp4").exists()
    with av.open(str(tmp_path / "a.mp4")) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert [(r.number_in(frame), r.is_red(frame)) for frame in frames] == [(number, True) for number in range(6)]
    with pytest.raises(ValueError, match="uint8"), VideoWriter(tmp_path / "b.mp4", 30) as writer:
        writer.write(frames[0])
        writer.write(frames[0] / 255)
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]


def test_side_by_side_keeps_each_images_proportions():
    picture = side_by_side([np.full((10, 20), 7, np.uint8), np.full((20, 10, 3), 9, np.uint8)])
    assert picture.shape == (20, 50, 3)
    assert picture[0, :, 0].tolist() == [7] * 40 + [9] * 10
