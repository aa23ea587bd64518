"""A snapshot and a restore together, beside one step of the same env."""

import statistics
import time

import gymnasium

import gymreel

from .harness import Comparison, report

MOMENTS = 500
# The config, its env, and how many times faster than a step the pair is to be.
CASES = (
    ("atari_dqn", "ALE/Pong-v5", 2.0),
    ("atari_dqn", "ALE/Breakout-v5", 2.0),
    ("atari_dqn", "ALE/MsPacman-v5", 2.0),
    ("atari_dopamine", "ALE/Seaquest-v5", 0.5),
    ("mujoco_ppo", "HalfCheetah-v5", 0.5),
)


def measure(env: gymnasium.Env) -> tuple[float, float]:
    """The median seconds of the pair and of a step, along random play. Each restore goes one step back."""
    env.reset(seed=0)
    env.action_space.seed(0)
    pairs, steps = [], []
    for _ in range(MOMENTS):
        action = env.action_space.sample()
        start = time.perf_counter()
        saved = gymreel.snapshot(env)
        captured = time.perf_counter()
        env.step(action)
        stepped = time.perf_counter()
        gymreel.restore(env, saved)
        pairs.append(time.perf_counter() - stepped + captured - start)
        steps.append(stepped - captured)
        if any(env.step(action)[2:4]):
            env.reset()
    return statistics.median(pairs), statistics.median(steps)


def main() -> None:
    rows = []
    for config, env_id, target in CASES:
        pair, step = measure(gymreel.make(config, env_id=env_id))
        work = f"snapshot and restore, {config}, {env_id}"
        rows.append(Comparison(work, "one step of the env", 1 / pair, 1 / step, target, "calls/s"))
    report("snapshots", rows)


if __name__ == "__main__":
    main()
