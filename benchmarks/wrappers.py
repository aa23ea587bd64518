"""Each wrapper and adapter beside its nearest rivals, over an env that costs next to nothing; and start-up."""

import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

import cv2
import gym
import gymnasium
import lz4.block
import numpy as np
import shimmy
from gymnasium import wrappers as theirs
from stable_baselines3.common import atari_wrappers as sb3
from stable_baselines3.common.monitor import Monitor

import gymreel
from gymreel import wrappers as ours

from .film import EPISODE_STEPS, JOINTS, Film, atari_frames, camera_frames
from .harness import Comparison, rate, report, take_turns

SECONDS = 0.02
ROUNDS = 9


def transformed(function):
    """What a Gymnasium user writes where Gymnasium has no wrapper."""
    return lambda env: theirs.TransformObservation(env, function, None)


class Masked(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        mask = np.ones(self.action_space.n, np.int8)
        return observation, reward, terminated, truncated, {**info, "action_mask": mask}


class Gym26Film(gym.Env):
    def __init__(self, film):
        self.film = film
        self.observation_space = gym.spaces.Box(0, 255, film.observation_space.shape, np.uint8)
        self.action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        return self.film.reset(seed=seed)

    def step(self, action):
        return self.film.step(action)


class Gym21Film(Gym26Film):
    def seed(self, seed=None):
        return [seed]

    def reset(self):
        return self.film.reset()[0]

    def step(self, action):
        observation, reward, terminated, truncated, info = self.film.step(action)
        return observation, reward, terminated or truncated, info


# Each entry: our wrapper, and its rivals by name. The fastest rival is reported.
PIXEL_WRAPPERS = {
    "FrameSkip, pooled": (
        partial(ours.FrameSkip, max_pool=True),
        {"SB3 MaxAndSkipEnv": sb3.MaxAndSkipEnv, "Gymnasium MaxAndSkipObservation": theirs.MaxAndSkipObservation},
    ),
    "WarpFrame": (
        ours.WarpFrame,
        {
            "SB3 WarpFrame": sb3.WarpFrame,
            "Gymnasium Grayscale + Resize": lambda env: theirs.ResizeObservation(
                theirs.GrayscaleObservation(env), (84, 84)
            ),
        },
    ),
    "WarpFrame, colour": (
        partial(ours.WarpFrame, grayscale=False),
        {"Gymnasium ResizeObservation": partial(theirs.ResizeObservation, shape=(84, 84))},
    ),
    "ScaleFrame": (
        ours.ScaleFrame,
        {
            "Gymnasium Dtype + Rescale": lambda env: theirs.RescaleObservation(
                theirs.DtypeObservation(env, np.float32), np.float32(0), np.float32(1)
            ),
            "NumPy astype, divide": transformed(lambda frame: frame.astype(np.float32) / 255),
        },
    ),
    "ChannelFirst": (
        ours.ChannelFirst,
        {"NumPy transpose, copy": transformed(lambda frame: np.ascontiguousarray(frame.transpose(2, 0, 1)))},
    ),
    "FrameStack": (
        ours.FrameStack,
        {"Gymnasium FrameStackObservation": partial(theirs.FrameStackObservation, stack_size=4)},
    ),
    "JpegCompression": (
        ours.JpegCompression,
        {"OpenCV imencode, as DI-engine": transformed(lambda frame: cv2.imencode(".jpg", frame)[1].tobytes())},
    ),
    "LosslessCompression": (
        ours.LosslessCompression,
        {"pickle + LZ4, as DI-engine": transformed(lambda frame: lz4.block.compress(pickle.dumps(frame)))},
    ),
}
OTHER_WRAPPERS = {
    "FrameSkip": (ours.FrameSkip, {"Gymnasium RepeatAction": partial(theirs.RepeatAction, num_repeats=4)}),
    "NoopReset": (ours.NoopReset, {"SB3 NoopResetEnv": sb3.NoopResetEnv}),
    "EpisodicLife": (ours.EpisodicLife, {"SB3 EpisodicLifeEnv": sb3.EpisodicLifeEnv}),
    "FireReset": (ours.FireReset, {"SB3 FireResetEnv": sb3.FireResetEnv}),
    "TimeLimit": (
        partial(ours.TimeLimit, max_episode_steps=150),
        {"Gymnasium TimeLimit": partial(theirs.TimeLimit, max_episode_steps=150)},
    ),
    "ClipReward": (
        ours.ClipReward,
        {
            "SB3 ClipRewardEnv": sb3.ClipRewardEnv,
            "Gymnasium ClipReward": partial(theirs.ClipReward, min_reward=-1, max_reward=1),
        },
    ),
    "StickyActions": (
        ours.StickyActions,
        {
            "SB3 StickyActionEnv": partial(sb3.StickyActionEnv, action_repeat_probability=0.25),
            "Gymnasium StickyAction": partial(theirs.StickyAction, repeat_action_probability=0.25),
        },
    ),
    "EpisodeStatistics": (
        ours.EpisodeStatistics,
        {"SB3 Monitor": Monitor, "Gymnasium RecordEpisodeStatistics": theirs.RecordEpisodeStatistics},
    ),
    "LegalActions": (ours.LegalActions, {"a plain wrapper that adds a mask": Masked}),
    "GymnasiumToGym": (
        ours.GymnasiumToGym,
        {"Gym StepAPICompatibility": partial(gym.wrappers.StepAPICompatibility, output_truncation_bool=False)},
    ),
    "GymToGymnasium, 0.21": (
        lambda env: ours.GymToGymnasium(Gym21Film(env)),
        {"Shimmy": lambda env: shimmy.GymV21CompatibilityV0(env=Gym21Film(env))},
    ),
    "GymToGymnasium, 0.26": (
        lambda env: ours.GymToGymnasium(Gym26Film(env)),
        {"Shimmy": lambda env: shimmy.GymV26CompatibilityV0(env=Gym26Film(env))},
    ),
}
ACTION_WRAPPERS = {
    "TokenizedActions, 14 joints": (
        lambda env: ours.TokenizedActions(env, gymreel.fit_tokenizer("uniform", np.stack([JOINTS.low, JOINTS.high]))),
        {"Gymnasium DiscretizeAction": partial(theirs.DiscretizeAction, bins=256, multidiscrete=True)},
    ),
    "ActionChunks of 8": (
        partial(ours.ActionChunks, horizon=8),
        {"Gymnasium RepeatAction": partial(theirs.RepeatAction, num_repeats=8)},
    ),
}

FIRST_STEP = "\nenv.reset()\nenv.step(0)"
STARTS = {
    "gymreel": "import gymreel\nenv = gymreel.make('atari_dqn', env_id='ALE/Pong-v5')",
    "Gymnasium AtariPreprocessing": """
import ale_py, gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
env = FrameStackObservation(AtariPreprocessing(gymnasium.make('PongNoFrameskip-v4')), 4)""",
    "SB3 AtariWrapper": """
import ale_py, gymnasium
from stable_baselines3.common.atari_wrappers import AtariWrapper
env = AtariWrapper(gymnasium.make('PongNoFrameskip-v4'))""",
}


def stepper(env):
    """A function that measures `env`'s steps a second, resets included."""
    env.action_space.seed(0)
    action = env.action_space.sample()
    env.reset()

    def play():
        steps, deadline = 0, time.perf_counter() + SECONDS
        while time.perf_counter() < deadline:
            for _ in range(20):
                result = env.step(action)
                if result[2] or result[3] is True:  # under the old Gym API, the fourth value is the info
                    env.reset()
            steps += 20
        return steps

    return partial(rate, play)


def against_fastest(work, speeds, unit="steps/s"):
    ours = speeds.pop("gymreel")
    rival = max(speeds, key=speeds.get)
    return Comparison(work, rival, ours, speeds[rival], unit=unit)


def compare(table, film, suffix=""):
    for name, (wrapper, rivals) in table.items():
        contenders = {who: stepper(wrap(film())) for who, wrap in {"gymreel": wrapper, **rivals}.items()}
        yield against_fastest(name + suffix, take_turns(contenders, ROUNDS))


def compare_video(frames, suffix):
    def film_an_episode(wrapper):
        with tempfile.TemporaryDirectory() as folder:
            env = wrapper(Film(frames), folder)
            env.reset()
            for _ in range(EPISODE_STEPS):
                env.step(0)
            env.close()
        return EPISODE_STEPS

    wrappers = {"gymreel": ours.RecordVideo, "Gymnasium RecordVideo": theirs.RecordVideo}
    contenders = {who: partial(rate, partial(film_an_episode, wrapper)) for who, wrapper in wrappers.items()}
    return against_fastest("RecordVideo" + suffix, take_turns(contenders, 3))


def compare_start_up():
    """From a new interpreter to the first step; then one more env in a process that has made one."""

    def new_process(code):
        subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
        return 1

    def same_process(code):
        exec(code, {})
        return 1

    for work, start in {"Atari env, from a new process": new_process, "Atari env, one more": same_process}.items():
        contenders = {who: partial(rate, partial(start, code + FIRST_STEP)) for who, code in STARTS.items()}
        yield against_fastest(work, take_turns(contenders, 3), unit="starts/s")


def main():
    warnings.simplefilter("ignore")  # the rivals' notices
    atari = atari_frames()
    rows = [
        *compare(OTHER_WRAPPERS, partial(Film, atari)),
        *compare(ACTION_WRAPPERS, partial(Film, atari, JOINTS)),
    ]
    for suffix, frames in {", Atari": atari, ", 480×640": camera_frames()}.items():
        rows += [*compare(PIXEL_WRAPPERS, partial(Film, frames), suffix), compare_video(frames, suffix)]
    report("wrappers", [*rows, *compare_start_up()])


if __name__ == "__main__":
    main()
