"""`evaluate` against SB3's `evaluate_policy`, and `evaluate_open_loop` against plain replay."""

import argparse
from contextlib import ExitStack, closing
from functools import partial

import gymnasium
import numpy as np

import gymreel

from .harness import Comparison, rate, report, samples, take_turns

NUM_ENVS = 8
GAMES = {"Pong": 8, "Breakout": 32}
RECORDINGS = [
    {"name": "agilex-tfrecord"},
    {"name": "agilex-tfrecord", "repeats": 6},
    {"name": "agilex-tfrecord", "repeats": 4, "size": 224},
    {"name": "lerobot-v30"},
    {"name": "lerobot-v30", "repeats": 5},
    {"name": "aloha-hdf5"},
    {"name": "aloha-hdf5", "repeats": 8, "cameras": []},
]
FRAMES_A_STEP = 4


class RandomPlay:
    """A policy that costs nothing, under both libraries' names."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, batch):
        return self.rng.integers(4, size=len(batch))

    def predict(self, batch, **_):
        return self(batch), None


def atari(game, episodes):
    """Steps of the scored games a second. Our time includes building the envs and workers; SB3's does not."""
    import ale_py
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

    gymnasium.register_envs(ale_py)

    def ours(episodes=episodes):
        result = gymreel.evaluate(RandomPlay(), "atari_dqn", episodes, NUM_ENVS, env_id=f"ALE/{game}-v5")
        return result.info["episode_frame_number"] * episodes / FRAMES_A_STEP

    def theirs(envs):
        _, frames = evaluate_policy(RandomPlay(), envs, episodes, return_episode_rewards=True)
        return sum(frames) / FRAMES_A_STEP

    ours(1)  # imports and compilation
    contenders = {"gymreel": partial(rate, ours)}
    with ExitStack() as cleanup:
        for kind, options in ((DummyVecEnv, {}), (SubprocVecEnv, {"start_method": "fork"})):
            envs = make_atari_env(f"{game}NoFrameskip-v4", NUM_ENVS, 0, vec_env_cls=kind, vec_env_kwargs=options)
            envs = cleanup.enter_context(closing(VecFrameStack(envs, 4)))
            contenders[kind.__name__] = partial(rate, partial(theirs, envs))
        speeds = take_turns(contenders, rounds=3)
    speed, faster = speeds.pop("gymreel"), max(speeds, key=speeds.get)
    return Comparison(f"{game}, {episodes} games", f"SB3 evaluate_policy, {faster}", speed, speeds[faster], 1.5)


def open_loop(name, repeats=1, size=None, cameras=None):
    """Both sides go through every episode once, from an open dataset, and decode every frame."""
    ds = gymreel.open_dataset(samples() / name)
    ds = ds.select([*range(len(ds))] * repeats)

    def ours():
        return gymreel.evaluate_open_loop(lambda batch: batch["state"], ds, cameras=cameras, image_size=size).samples

    def play(env):
        for _ in ds:
            observation, _ = env.reset()
            over = False
            while not over:
                observation, _, terminated, truncated, _ = env.step(observation["state"])
                over = terminated or truncated
        return ds.lengths.sum()

    def replay():
        """A new env, so that it has decoded nothing ahead. Building it is off the clock."""
        with gymnasium.make("gymreel/Replay-v0", dataset=ds, cameras=cameras, image_size=size, cache_mb=0) as env:
            return rate(partial(play, env))

    speeds = take_turns({"ours": partial(rate, ours), "replay": replay})
    shown = "no cameras" if cameras == [] else f"{size}×{size}" if size else "full size"
    work = f"open loop, {name}, {ds.lengths.sum():,} steps, {shown}"
    return Comparison(work, "plain replay", speeds["ours"], speeds["replay"], 0.9)


def main(parts=("atari", "open-loop")):
    rows = []
    if "atari" in parts:
        rows += [atari(game, episodes) for game, episodes in GAMES.items()]
    if "open-loop" in parts:
        rows += [open_loop(**recording) for recording in RECORDINGS]
    report("evaluation", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("atari", "open-loop"))
    only = parser.parse_args().only
    main([only]) if only else main()
