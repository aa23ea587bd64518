"""Vector envs beside the rivals, in env steps a second with resets included.

python -m benchmarks.vector [atari] [mujoco] [cheap] [cameras] [--games Pong Breakout ...]
"""

import argparse
import math
import statistics
import time
from functools import partial

import ale_py
import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import gymreel

from .atari import gymnasium_stack
from .harness import Comparison, rate, report, take_turns

# Nothing was tuned on the last four.
GAMES = ("Pong", "Breakout", "Asterix", "Boxing", "MsPacman", "Seaquest", "Assault", "Freeway")
TASKS = ("HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid")
NUM_ENVS = 16
TURNS = 10
STEPS_A_TURN = 25
LONG_TURNS = (3, 400)  # where a step is quick: threads need time to spread over the cores
TARGET = 1.1
DEFAULTS = ("EnvPool", "ALE's vector env")
MATCHED = tuple(f"{name}, matched" for name in DEFAULTS)
SB3 = "SB3's VecNormalize over DummyVecEnv"
GYMNASIUM = "Gymnasium AsyncVectorEnv"


def ours(game, num_envs, mode):
    return gymreel.make_vec("atari_dqn", num_envs, mode=mode, env_id=f"ALE/{game}-v5")


def cpp_rivals(game, num_envs, mode, **options):
    """The rivals' defaults play whole games, as mode "eval" does. For "train" they end episodes with each life."""
    import envpool

    rom = gymnasium.spec(f"ALE/{game}-v5").kwargs["game"]
    is_training = mode == "train"
    return {
        "EnvPool": envpool.make_gymnasium(
            f"{game}-v5", num_envs=num_envs, episodic_life=is_training, reward_clip=is_training, **options
        ),
        "ALE's vector env": ale_py.AtariVectorEnv(rom, num_envs, episodic_life=is_training, **options),
    }


def race(contenders, actions, play):
    """Steps a second. The contenders take short turns at the same actions, which are shaped (turn, batch, env)."""
    seconds = dict.fromkeys(contenders, 0.0)
    for turn in actions:
        for name, envs in contenders.items():
            time.sleep(0.01)  # the last contender's threads come to rest
            start = time.perf_counter()
            play(envs, turn)
            seconds[name] += time.perf_counter() - start
    return {name: math.prod(actions.shape[:3]) / total for name, total in seconds.items()}


def against_the_faster(work, our_speed, rivals, target):
    fastest = max(rivals, key=rivals.get)
    print(work, round(our_speed), {name: round(speed) for name, speed in rivals.items()}, flush=True)
    return Comparison(work, fastest, our_speed, rivals[fastest], target)


def play_in_lockstep(envs, turn):
    """A step that only resets counts for all alike."""
    for batch in turn:
        envs.step(batch)


def game_speeds(game):
    contenders = {mode: ours(game, NUM_ENVS, mode) for mode in ("eval", "train")}
    contenders[GYMNASIUM] = AsyncVectorEnv([partial(gymnasium_stack, game)] * NUM_ENVS)
    contenders |= cpp_rivals(game, NUM_ENVS, "eval")
    contenders |= dict(zip(MATCHED, cpp_rivals(game, NUM_ENVS, "train").values(), strict=True))
    for envs in contenders.values():
        envs.reset()
    choices = contenders["eval"].single_action_space.n
    actions = np.random.default_rng(0).integers(choices, size=(TURNS, STEPS_A_TURN, NUM_ENVS))
    speeds = race(contenders, actions, play_in_lockstep)
    for envs in contenders.values():
        envs.close()
    return speeds


def compare_atari(games):
    """Each game in each mode against the fastest rival, with default or matched settings; then the mean of all."""
    by_game = {game: game_speeds(game) for game in games}
    rows = [
        against_the_faster(f"{game}, {mode}", speeds[mode], {name: speeds[name] for name in rivals}, TARGET)
        for game, speeds in by_game.items()
        for mode, rivals in (("eval", DEFAULTS), ("train", DEFAULTS + MATCHED))
    ]
    mean = {name: statistics.mean(speeds[name] for speeds in by_game.values()) for name in by_game[games[0]]}
    targets = dict.fromkeys(DEFAULTS, TARGET) | {GYMNASIUM: 2}
    work = f"atari_dqn, {NUM_ENVS} envs"
    return rows + [Comparison(work, rival, mean["eval"], mean[rival], target) for rival, target in targets.items()]


def task_speeds(task):
    """Ours and SB3 reset within the step. EnvPool's steps that only reset count as steps, and it does not normalise."""
    import envpool
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env_id = f"{task}-v5"
    contenders = {
        preset: gymreel.make_vec(preset, NUM_ENVS, autoreset_mode="SameStep", env_id=env_id)
        for preset in ("mujoco_ppo", "mujoco_sb3")
    }
    contenders[SB3] = VecNormalize(DummyVecEnv([partial(gymnasium.make, env_id)] * NUM_ENVS))
    contenders["EnvPool"] = envpool.make_gymnasium(env_id, num_envs=NUM_ENVS)
    for envs in contenders.values():
        envs.reset()
    space = contenders[SB3].action_space
    actions = np.random.default_rng(0).uniform(space.low, space.high, (*LONG_TURNS, NUM_ENVS, *space.shape))
    speeds = race(contenders, actions.astype(np.float32), play_in_lockstep)
    for envs in contenders.values():
        envs.close()
    print(task, {name: round(speed) for name, speed in speeds.items()}, flush=True)
    return speeds


def compare_mujoco(games):
    by_task = [task_speeds(task) for task in TASKS]
    mean = {name: statistics.mean(speeds[name] for speeds in by_task) for name in by_task[0]}
    targets = (("mujoco_ppo", SB3, 1.2), ("mujoco_sb3", SB3, 1.7), ("mujoco_sb3", "EnvPool", 0.8))
    return [
        Comparison(f"{preset}, {NUM_ENVS} envs, mean of {len(TASKS)} tasks", rival, mean[preset], mean[rival], target)
        for preset, rival, target in targets
    ]


def against_native_cartpoles(num_envs=256):
    """These rivals have CartPole written again, in C++ and for whole arrays. We have no target against them."""
    import envpool

    contenders = {
        "gymreel": gymreel.make_vec("CartPole-v1", num_envs),
        "EnvPool": envpool.make_gymnasium("CartPole-v1", num_envs=num_envs),
        "Gymnasium's native vector env": gymnasium.make_vec("CartPole-v1", num_envs, "vector_entry_point"),
    }
    for envs in contenders.values():
        envs.reset()
    actions = np.random.default_rng(0).integers(2, size=(*LONG_TURNS, num_envs))
    speeds = race(contenders, actions, play_in_lockstep)
    for envs in contenders.values():
        envs.close()
    own = speeds.pop("gymreel")
    return [Comparison(f"CartPole, {num_envs} envs", rival, own, speeds[rival], 0) for rival in speeds]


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
    own = speeds.pop("gymreel")
    return [Comparison(f"{work}, {num_envs} env{'s' * (num_envs > 1)}", rival, own, speeds[rival]) for rival in speeds]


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
    ] + against_native_cartpoles()


def compare_cameras(games):
    function = partial(gymreel.make, "gymreel/BimanualReplay-v0")
    return against_gymnasium("replay, 3 cameras", function, 4, 200, [SyncVectorEnv, AsyncVectorEnv])


PARTS = {"atari": compare_atari, "mujoco": compare_mujoco, "cheap": compare_cheap, "cameras": compare_cameras}


def main(parts=tuple(PARTS), games=GAMES):
    report("vector", [row for part in parts for row in PARTS[part](games)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--games", nargs="+", default=GAMES)
    main(**vars(parser.parse_args()))
