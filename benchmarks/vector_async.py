"""`send` and `recv` beside the rivals' asynchronous modes, in env steps a second with resets included.

python -m benchmarks.vector_async [--games Pong Breakout ...]
"""

import argparse
import time
from functools import partial

import numpy as np

from .harness import report
from .vector import GAMES, against_the_faster, cpp_rivals, ours, race

NUM_ENVS = 32
BATCH = 16
TURNS = 4
BATCHES_A_TURN = 50
POLICY_SECONDS = {"no policy": 0, "2 ms policy": 0.002}
TARGET = 1.2


def started(game):
    """Each contender's `recv`, its `send` of actions and env ids, and its `close`. All its envs are at work."""
    own = ours(game, NUM_ENVS, "eval")
    pool, ale = cpp_rivals(game, NUM_ENVS, "eval", batch_size=BATCH).values()
    own.reset_async()
    pool.async_reset()
    ale.reset()
    ale.send(np.zeros(BATCH, np.int64))
    return own.single_action_space.n, {
        "gymreel": (partial(own.recv, BATCH), own.send, own.close),
        "EnvPool": (pool.recv, pool.send, pool.close),
        "ALE's vector env": (ale.recv, lambda actions, env_ids: ale.send(actions), ale.close),
    }


def play(policy_seconds, contender, turn):
    recv, send, _ = contender
    for batch in turn:
        env_ids = recv()[-1]["env_id"]
        if policy_seconds:
            time.sleep(policy_seconds)
        send(batch, env_ids)


def compare_game(game):
    choices, contenders = started(game)
    actions = np.random.default_rng(0).integers(choices, size=(TURNS, BATCHES_A_TURN, BATCH))
    race(contenders, actions[:1, :4], partial(play, 0))  # the first resets are not timed
    rows = []
    for policy, seconds in POLICY_SECONDS.items():
        speeds = race(contenders, actions, partial(play, seconds))
        rows.append(against_the_faster(f"{game}, {policy}", speeds.pop("gymreel"), speeds, TARGET))
    for *_, close in contenders.values():
        close()
    return rows


def main(games=GAMES):
    report("vector_async", [row for game in games for row in compare_game(game)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=GAMES)
    main(**vars(parser.parse_args()))
