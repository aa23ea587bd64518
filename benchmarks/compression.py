"""What compression costs and saves in a replay memory: bytes and time a frame, beside DI-engine's two codecs."""

import pickle
import statistics
from functools import partial

import cv2
import lz4.block
import numpy as np

import gymreel
from gymreel.frames import decode
from gymreel.frames.compression import encode

from .film import atari_frames, camera_frames
from .harness import Comparison, rate, report, take_turns


def opencv_codec(quality):
    return (
        "OpenCV",
        lambda frame: cv2.imencode(".jpg", frame, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes(),
        lambda data: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED),
    )


PICKLED_LZ4 = (
    "pickle + LZ4",
    lambda frame: lz4.block.compress(pickle.dumps(frame)),
    lambda data: pickle.loads(lz4.block.decompress(data)),
)
CODECS = {"lossless": (None, PICKLED_LZ4), "JPEG 95": (95, opencv_codec(95)), "JPEG 75": (75, opencv_codec(75))}


def warped_atari_frames(count=32):
    env = gymreel.make("atari_dqn", "eval", env_id="ALE/MsPacman-v5", FrameStack=None)
    env.reset(seed=0)
    env.action_space.seed(0)
    return [env.step(env.action_space.sample())[0] for _ in range(100 + count)][100:]


def timed(function, items):
    return partial(rate, lambda: len([function(item) for item in items]))


def main():
    sources = {
        "Atari 84×84 gray": warped_atari_frames(),
        "Atari 210×160": atari_frames(),
        "camera 480×640": camera_frames(),
    }
    comparisons = []
    print("| frames | codec | bytes | of raw | encode, µs | decode, µs | mean error |\n|---|---|---|---|---|---|---|")
    for source, frames in sources.items():
        for codec, (quality, (rival, their_encode, their_decode)) in CODECS.items():
            stored = [encode(frame, quality) for frame in frames]
            speeds = take_turns(
                {
                    "encode": timed(partial(encode, quality=quality), frames),
                    "decode": timed(decode, stored),
                    "their encode": timed(their_encode, frames),
                    "their decode": timed(their_decode, [their_encode(frame) for frame in frames]),
                },
                rounds=7,
            )
            size = statistics.mean(map(len, stored))
            error = np.abs(np.array([decode(data) for data in stored], np.int16) - np.array(frames)).mean()
            print(
                f"| {source} | {codec} | {size:,.0f} | {size / frames[0].nbytes:.1%} "
                f"| {1e6 / speeds['encode']:,.0f} | {1e6 / speeds['decode']:,.0f} | {error:.2g} |"
            )
            comparisons += [
                Comparison(f"{way} {codec}, {source}", rival, speeds[way], speeds[f"their {way}"], unit="frames/s")
                for way in ("encode", "decode")
            ]
    print()
    report("compression", comparisons)


if __name__ == "__main__":
    main()
