"""Vector envs beside the rivals, in env steps a second with resets included.

python -m benchmarks.vector [atari] [cheap] [cameras] [--games Pong Breakout ...]
"""

import argparse
import statistics
import time
from functools import partial

import ale_py
import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import gymreel
from gymreel.support.cores import usable_cores

from .atari import GAMES, bare_emulator, gymnasium_stack, plain_game
from .harness import Comparison, rate, report, take_turns

NUM_ENVS = 16
TURNS = 12
STEPS_A_TURN = 25
EMULATOR = "cores × bare emulator"
ATARI_TARGETS = {EMULATOR: 0.8, "EnvPool": 1.1, "ALE's vector env": 1.1, "Gymnasium AsyncVectorEnv": 2}


def atari_envs(game):
    import envpool

    rom = gymnasium.spec(f"ALE/{game}-v5").kwargs["game"]
    return {
        "gymreel": gymreel.make_vec("atari_dqn", NUM_ENVS, env_id=f"ALE/{game}-v5"),
        "Gymnasium AsyncVectorEnv": AsyncVectorEnv([partial(gymnasium_stack, game)] * NUM_ENVS),
        "EnvPool": envpool.make_gymnasium(f"{game}-v5", num_envs=NUM_ENVS, episodic_life=True, reward_clip=True),
        "ALE's vector env": ale_py.AtariVectorEnv(rom, NUM_ENVS, episodic_life=True, repeat_action_probability=0.0),
    }


def atari_speeds(game):
    """The contenders take short turns at the same random actions. A step that only resets counts for all alike."""
    contenders, emulator = atari_envs(game), bare_emulator(game)
    seconds = dict.fromkeys([*contenders, EMULATOR], 0.0)
    for envs in contenders.values():
        envs.reset()
    choices = plain_game(game).action_space.n
    for actions in np.random.default_rng(0).integers(choices, size=(TURNS, STEPS_A_TURN, NUM_ENVS)):
        for name, envs in contenders.items():
            start = time.perf_counter()
            for batch in actions:
                envs.step(batch)
            seconds[name] += time.perf_counter() - start
        start = time.perf_counter()
        emulator(actions.ravel().tolist())
        seconds[EMULATOR] += (time.perf_counter() - start) / min(usable_cores(), NUM_ENVS)
    for envs in contenders.values():
        envs.close()
    speeds = {name: TURNS * STEPS_A_TURN * NUM_ENVS / total for name, total in seconds.items()}
    print(game, {name: round(speed) for name, speed in speeds.items()}, flush=True)
    return speeds


def compare_atari(games):
    by_game = [atari_speeds(game) for game in games]
    mean = {name: statistics.mean(speeds[name] for speeds in by_game) for name in by_game[0]}
    work = f"atari_dqn, {NUM_ENVS} envs"
    return [Comparison(work, rival, mean["gymreel"], mean[rival], target) for rival, target in ATARI_TARGETS.items()]


def against_gymnasium(work, function, num_envs, steps, rivals):
    """Gymnasium's vector envs get the very same env function."""
    contenders = {"gymreel": gymreel.make_vec(function, num_envs)}
    contenders |= {f"Gymnasium {rival.__name__}": rival([function] * num_envs) for rival in rivals}
    space = contenders["gymreel"].action_space
    space.seed(0)
    actions = [space.sample() for _ in range(steps)]

    def play(envs):
        for batch in actions:
            envs.step(batch)
        return steps * num_envs

    for envs in contenders.values():
        envs.reset(seed=0)
    speeds = take_turns({name: partial(rate, partial(play, envs)) for name, envs in contenders.items()}, 7)
    for envs in contenders.values():
        envs.close()
    ours = speeds.pop("gymreel")
    return [Comparison(f"{work}, {num_envs} env{'s' * (num_envs > 1)}", rival, ours, speeds[rival]) for rival in speeds]


def compare_cheap(games):
    functions = {
        "CartPole": partial(gymnasium.make, "CartPole-v1"),
        "replay, no cameras": partial(gymreel.make, "gymreel/BimanualReplay-v0", cameras=[]),
    }
    return [
        row
        for work, function in functions.items()
        for num_envs in (1, 16, 256)
        for row in against_gymnasium(work, function, num_envs, max(20, 2000 // num_envs), [SyncVectorEnv])
    ]


def compare_cameras(games):
    function = partial(gymreel.make, "gymreel/BimanualReplay-v0")
    return against_gymnasium("replay, 3 cameras", function, 4, 200, [SyncVectorEnv, AsyncVectorEnv])


PARTS = {"atari": compare_atari, "cheap": compare_cheap, "cameras": compare_cameras}


def main(parts=tuple(PARTS), games=GAMES):
    report("vector", [row for part in parts for row in PARTS[part](games)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--games", nargs="+", default=GAMES)
    main(**vars(parser.parse_args()))
