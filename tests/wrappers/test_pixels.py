"""Warping, scaling, stacking and compressing."""

import copy
from functools import partial

import cv2
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import gymreel
from gymreel.frames import decode
from gymreel.wrappers import ChannelFirst, FrameStack, JpegCompression, LosslessCompression, ScaleFrame, WarpFrame
from helpers.games import Game, NoisyGame, OneBuffer, Still


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def first(env):
    observation, _ = env.reset(seed=0)
    assert observation in env.observation_space
    return observation


@pytest.mark.parametrize("rows", [210, 250])
@pytest.mark.parametrize("grayscale", [True, False])
def test_warp_is_opencvs_gray_then_area_resize(rows, grayscale):
    frame = noise(rows, 160, 3)
    warped = first(WarpFrame(Still(frame), width=96, height=64, grayscale=grayscale))
    source = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if grayscale else frame
    assert warped.shape == (64, 96, 1 if grayscale else 3)
    assert np.array_equal(warped.squeeze(), cv2.resize(source, (96, 64), interpolation=cv2.INTER_AREA))


@pytest.mark.parametrize(
    ("shape", "arguments", "warped"),
    [
        ((20, 20), {}, (84, 84, 1)),
        ((20, 20, 1), {"grayscale": False}, (84, 84, 1)),
        ((20, 20, 4), {"keep_channel": False}, (84, 84)),
        ((20, 20, 3), {"keep_channel": False, "grayscale": False}, (84, 84, 3)),
    ],
)
def test_warp_shapes(shape, arguments, warped):
    assert first(WarpFrame(Still(noise(*shape)), **arguments)).shape == warped


@pytest.mark.parametrize("keys", ["top", ["top"]])
def test_warping_one_key_leaves_the_rest(keys):
    inner = NoisyGame(cameras=True)
    space, plain = copy.deepcopy(inner.observation_space), first(inner)
    env = WarpFrame(inner, keys=keys)
    warped = first(env)
    assert inner.observation_space == space
    assert list(env.observation_space) == list(warped) == ["top", "state", "wrists"]
    assert warped["top"].shape == (84, 84, 1)
    assert np.array_equal(warped["state"], plain["state"])
    assert np.array_equal(warped["wrists"]["left"], plain["wrists"]["left"])
    with pytest.raises(gymreel.ConfigError, match="did you mean 'top'"):
        WarpFrame(inner, keys=["tpo"])


def test_the_inner_observation_is_left_as_it_was():
    box = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    inner = Still({"cameras": {"top": noise(8, 8, 3)}}, spaces.Dict({"cameras": spaces.Dict({"top": box})}))
    assert first(WarpFrame(inner))["cameras"]["top"].shape == (84, 84, 1)
    assert inner.observation["cameras"]["top"].shape == (8, 8, 3)


def test_scale():
    frame = np.arange(256, dtype=np.uint8).reshape(16, 16)
    scaled = first(ScaleFrame(Still(frame)))
    assert scaled.dtype == np.float32
    assert np.array_equal(scaled, (frame / 255).astype(np.float32))


@pytest.mark.parametrize(
    ("frame", "axes"),
    [
        (noise(6, 8, 3), (2, 0, 1)),
        (noise(6, 8, 1), (2, 0, 1)),
        (noise(6, 8, 3)[::-1, :, ::-1], (2, 0, 1)),
        (noise(2, 6, 8, 3), (0, 3, 1, 2)),
    ],
)
def test_channel_first(frame, axes):
    moved = first(ChannelFirst(Still(frame)))
    assert moved.flags.c_contiguous
    assert np.array_equal(moved, frame.transpose(axes))


@pytest.mark.parametrize(("padding", "padded"), [("first", [7, 7, 7, 7]), ("zero", [0, 0, 0, 7])])
def test_a_stack_holds_nothing_of_the_episode_before(padding, padded):
    env = FrameStack(Game(), 4, padding=padding)
    env.reset()
    assert [env.step(0)[0][:, 0, 0, 0].tolist() for _ in range(5)][-1] == [2, 3, 4, 5]
    assert env.reset(options={"frame": 7})[0][:, 0, 0, 0].tolist() == padded


def test_a_stack_shares_nothing_with_the_env_or_the_agent():
    env = FrameStack(OneBuffer(), 3)
    env.reset()[0][:] = 0
    env.step(0)[0][:] = 0
    assert env.step(0)[0][:, 0, 0, 0].tolist() == [200, 199, 198]


def test_stacking_a_dict_takes_the_images_or_the_named_keys():
    images = first(FrameStack(NoisyGame(cameras=True)))
    assert (images["top"].shape, images["state"].shape) == ((4, 12, 16, 3), (3,))
    state = first(FrameStack(NoisyGame(cameras=True), keys=["state"]))
    assert (state["top"].shape, state["state"].shape) == ((12, 16, 3), (4, 3))


def test_red_stays_red_in_any_viewer():
    data = first(JpegCompression(Still(np.full((32, 32, 3), (255, 0, 0), np.uint8))))
    assert np.allclose(decode(data), (255, 0, 0), atol=2)
    assert np.allclose(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR), (0, 0, 255), atol=2)


def test_each_camera_may_have_its_own_compression():
    observation = first(LosslessCompression(JpegCompression(NoisyGame(cameras=True), keys=["top"])))
    assert observation["top"].startswith(b"\xff\xd8")
    assert np.array_equal(decode(observation["wrists"]["left"]), first(NoisyGame(cameras=True))["wrists"]["left"])


def test_the_space_of_bytes():
    space = JpegCompression(Game()).observation_space
    assert space.sample() in space
    assert all(
        other not in space for other in (b"", "text", noise(12, 16, 3), first(JpegCompression(Still(noise(8, 8)))))
    )


def compressed(wrapper, cameras):
    return wrapper(NoisyGame(cameras=cameras))


VECTOR_ENVS = {
    "sync": lambda make: gymnasium.vector.SyncVectorEnv([make] * 2),
    "async": lambda make: gymnasium.vector.AsyncVectorEnv([make] * 2),
    "async-piped": lambda make: gymnasium.vector.AsyncVectorEnv([make] * 2, shared_memory=False),
    "ours": lambda make: gymreel.make_vec(make, 2, workers=0),
    "ours-workers": lambda make: gymreel.make_vec(make, 2, workers=2),
}


@pytest.mark.parametrize("kind", VECTOR_ENVS)
@pytest.mark.parametrize(
    ("wrapper", "cameras"), [(partial(JpegCompression, quality=100), True), (LosslessCompression, False)]
)
def test_compressed_envs_work_in_vector_envs(kind, wrapper, cameras):
    make = partial(compressed, wrapper, cameras)
    envs = VECTOR_ENVS[kind](make)
    batches = [envs.reset(seed=5)[0], envs.step(np.array([0, 0]))[0]]
    envs.close()
    for index in range(2):
        env = make()
        for batch, alone in zip(batches, (env.reset(seed=5 + index)[0], env.step(0)[0]), strict=True):
            assert batch["top"][index] == alone["top"] if cameras else batch[index] == alone


def test_replay_cameras_are_warped_and_compressed():
    env = gymreel.make("agilex", WarpFrame={"grayscale": False}, JpegCompression={"quality": 90})
    observation = first(env)
    assert decode(observation["cam_high"]).shape == (84, 84, 3)
    assert observation["state"].shape == (14,)
    env.close()
