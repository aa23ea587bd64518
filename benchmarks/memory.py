"""Memory over a million steps. It should not grow once the first tenth has warmed the caches."""

import sys
from contextlib import closing

import numpy as np
import psutil

import gymreel
from gymreel import wrappers

from .film import Film

STEPS = 1_000_000
MOST_GROWTH_MB = 5


def every_wrapper():
    frames = list(np.random.default_rng(0).integers(0, 256, (8, 24, 24, 3), np.uint8))
    names = ["NoopReset", "StickyActions", {"FrameSkip": {"skip": 2, "max_pool": True}}, "EpisodeStatistics"]
    names += [{"TimeLimit": {"max_episode_steps": 80}}, "EpisodicLife", "FireReset", "ClipReward", "LegalActions"]
    names += [{"WarpFrame": {"width": 12, "height": 12}}, "ChannelFirst", "FrameStack", "LosslessCompression"]
    return wrappers.GymToGymnasium(gymreel.make({"wrappers": names}, env=Film(frames), api="gym"))


# Each case: a vector env, and how many of the million steps one step of an env counts for.
CASES = {
    "13 wrappers and both adapters": (lambda: gymreel.make_vec(every_wrapper, 16, workers=2), 1),
    "CartPole, 2 workers": (lambda: gymreel.make_vec("CartPole-v1", 64, workers=2, autoreset_mode="SameStep"), 1),
    "replay, no cameras": (lambda: gymreel.make_vec("gymreel/Replay-v0", 16, cameras=[]), 1),
    "atari_dqn, counted in frames": (lambda: gymreel.make_vec("atari_dqn", 16, env_id="ALE/Breakout-v5"), 4),
}


def resident_mb():
    """Of this process and its workers."""
    process = psutil.Process()
    return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]) / 1e6


def memory_at_each_tenth(envs, steps):
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(10):
        for _ in range(steps // 10 // envs.num_envs):
            envs.step(envs.action_space.sample())
        yield resident_mb()


def main():
    print("| env | after 100,000 steps | after 1,000,000 | growth |\n|---|---|---|---|")
    for name, (make, weight) in CASES.items():
        if sys.argv[1:] and sys.argv[1] not in name:
            continue
        with closing(make()) as envs:
            first, *_, last = memory_at_each_tenth(envs, STEPS // weight)
        verdict = " (missed)" if last - first > MOST_GROWTH_MB else ""
        print(f"| {name} | {first:.1f} MB | {last:.1f} MB | {last - first:+.1f} MB{verdict} |", flush=True)


if __name__ == "__main__":
    main()
