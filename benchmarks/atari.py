"""One Atari env, in agent steps a second with resets included, beside the bare emulator and the rivals.

python -m benchmarks.atari [dqn] [presets] [--games Pong Breakout ...]
"""

import argparse
import gc
import random
import statistics
import time
from collections.abc import Callable
from functools import cache, partial

import ale_py
import gymnasium
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TransformObservation

import gymreel

from .harness import Comparison, report

# The fast path was tuned on the first three.
GAMES = ("Pong", "Breakout", "MsPacman", "Seaquest", "SpaceInvaders", "Qbert", "BeamRider", "Enduro")
STEPS_A_TURN = 100

Play = Callable[[list[int]], None]


def bare_emulator(game: str) -> Play:
    env = plain_game(game).unwrapped
    env.reset(seed=0)
    ale, buttons = env.ale, env.ale.getMinimalActionSet()

    def play(actions: list[int]) -> None:
        for action in actions:
            button = buttons[action]
            ale.act(button), ale.act(button), ale.act(button), ale.act(button)
            if ale.game_over():
                ale.reset_game()

    return play


def player(env: gymnasium.Env) -> Play:
    env.reset(seed=0)

    def play(actions: list[int]) -> None:
        for action in actions:
            if any(env.step(action)[2:-1]):  # two flags, or Gym's one
                env.reset()

    return play


def batch_player(envs) -> Play:
    """The C++ rivals, with a batch of one. They reset by themselves."""
    envs.reset()

    def play(actions: list[int]) -> None:
        for action in np.array(actions)[:, None]:
            envs.step(action)

    return play


def plain_game(game: str, sticky: float = 0.0, **kwargs) -> gymnasium.Env:
    return gymnasium.make(f"ALE/{game}-v5", frameskip=1, repeat_action_probability=sticky, **kwargs)


@cache
def action_count(game: str) -> int:
    return plain_game(game).action_space.n


def gymnasium_stack(game: str, sticky: float = 0.0, stack: int = 4, **options) -> gymnasium.Env:
    """AtariPreprocessing reads the screen itself, so the env beneath it gives the cheapest picture that fits."""
    obs_type = "grayscale" if options.get("grayscale_obs", True) else "rgb"
    env = AtariPreprocessing(plain_game(game, sticky, obs_type=obs_type), **options)
    return FrameStackObservation(env, stack) if stack else env


def sb3_stack(game: str, size: int = 84, fire: bool = True) -> gymnasium.Env:
    from stable_baselines3.common import atari_wrappers as sb3

    env = sb3.EpisodicLifeEnv(sb3.MaxAndSkipEnv(sb3.NoopResetEnv(plain_game(game))))
    if fire and "FIRE" in env.unwrapped.get_action_meanings():
        env = sb3.FireResetEnv(env)
    return sb3.ClipRewardEnv(sb3.WarpFrame(env, size, size))


def lightzero_stack(game: str) -> gymnasium.Env:
    """LightZero's wrappers come from Baselines, as Stable-Baselines3's do."""
    space = gymnasium.spaces.Box(0, 1, (96, 96, 1))
    return TransformObservation(sb3_stack(game, 96, fire=False), lambda frame: frame.astype(np.float32) / 255, space)


def dqn_contenders(game: str) -> dict[str, Play]:
    import envpool

    rom = gymnasium.spec(f"ALE/{game}-v5").kwargs["game"]
    return {
        "gymreel": player(gymreel.make("atari_dqn", env_id=f"ALE/{game}-v5")),
        "bare emulator": bare_emulator(game),
        "Gymnasium": player(FrameStackObservation(AtariPreprocessing(plain_game(game)), 4)),
        "Gymnasium over a gray env": player(gymnasium_stack(game)),
        "Stable-Baselines3": player(FrameStackObservation(sb3_stack(game), 4)),
        "EnvPool": batch_player(envpool.make_gymnasium(f"{game}-v5", num_envs=1, episodic_life=True, reward_clip=True)),
        "ALE's vector env": batch_player(
            ale_py.AtariVectorEnv(rom, num_envs=1, episodic_life=True, repeat_action_probability=0.0)
        ),
    }


# Rivals play whole games: AtariPreprocessing's own life rule restarts the game at each lost life, which is slower.
PRESET_RIVALS = {
    "atari_dopamine": ("Gymnasium over a gray env", partial(gymnasium_stack, sticky=0.25, noop_max=0)),
    "atari_100k": ("Gymnasium over a gray env", gymnasium_stack),
    "atari_efficientzero": ("Gymnasium", partial(gymnasium_stack, screen_size=96, grayscale_obs=False)),
    "atari_dreamer": ("Gymnasium", partial(gymnasium_stack, screen_size=64, grayscale_obs=False, stack=0)),
    "atari_lightzero": ("Stable-Baselines3", lightzero_stack),
    "wrap_lightzero": ("Stable-Baselines3", lightzero_stack),
}


def preset_contenders(name: str, game: str) -> dict[str, Play]:
    env_id = f"ALE/{game}-v5"
    if name == "wrap_lightzero":
        ours = gymreel.wrap_lightzero({"env_id": env_id}, episode_life=True, clip_rewards=True)
    else:
        ours = gymreel.make(name, env_id=env_id)
    rival, build = PRESET_RIVALS[name]
    return {"gymreel": player(ours), rival: player(build(game))}


def race(contenders: Callable[[str], dict[str, Play]], games: list[str], turns: int) -> dict[str, float]:
    """Each contender's mean speed over the games. They take short turns, in shuffled order, at the same actions."""
    speeds, order = [], random.Random(0)
    for game in games:
        players = contenders(game)
        for play in players.values():
            play([0] * STEPS_A_TURN)  # a warm-up, while the C++ rivals' threads start
        gc.collect()  # or one contender pays for a sweep through all that the rivals import
        seconds = dict.fromkeys(players, 0.0)
        choices = action_count(game)
        for actions in np.random.default_rng(0).integers(choices, size=(turns, STEPS_A_TURN)).tolist():
            for name in order.sample(list(players), len(players)):
                start = time.perf_counter()
                players[name](actions)
                seconds[name] += time.perf_counter() - start
        speeds.append({name: turns * STEPS_A_TURN / total for name, total in seconds.items()})
        print(game, {name: round(speed) for name, speed in speeds[-1].items()}, flush=True)
    return {name: statistics.mean(speed[name] for speed in speeds) for name in speeds[0]}


def compare_dqn(games: list[str]) -> list[Comparison]:
    speeds = race(dqn_contenders, games, turns=12)
    ours = speeds.pop("gymreel")
    targets = {"bare emulator": 0.85, "Gymnasium": 1.5}
    return [Comparison("atari_dqn", rival, ours, speed, targets.get(rival, 1.2)) for rival, speed in speeds.items()]


def compare_presets(games: list[str]) -> list[Comparison]:
    rows = []
    for name, (rival, _) in PRESET_RIVALS.items():
        speeds = race(partial(preset_contenders, name), games, turns=8)
        rows.append(Comparison(name, rival, speeds["gymreel"], speeds[rival], 1.3))
    return rows


PARTS = {"dqn": compare_dqn, "presets": compare_presets}


def main(parts: tuple[str, ...] = tuple(PARTS), games: tuple[str, ...] = GAMES) -> None:
    report("atari", [row for part in parts for row in PARTS[part](list(games))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--games", nargs="+", default=GAMES)
    main(**vars(parser.parse_args()))
