"""Checks that snapshots and copies of an env go on exactly as the env does."""

import copy
import pickle
import random

from gymnasium.utils.env_checker import data_equivalence

from gymreel import restore, snapshot


def random_actions(env, count, seed=0):
    env.action_space.seed(seed)
    return [env.action_space.sample() for _ in range(count)]


def future(env, actions, has_ended=False):
    """All that `env` returns for `actions`, with a reset after each end, and without wall times."""
    results = []
    for action in actions:
        if has_ended:
            results.append(copy.deepcopy(env.reset()))
        results.append(copy.deepcopy(env.step(action)))  # an env may write into what it has returned
        results[-1][4].get("episode", {}).pop("t", None)
        has_ended = any(results[-1][2:4])
    return results


def assert_same(results, expected):
    for index, (one, two) in enumerate(zip(results, expected, strict=True)):
        assert data_equivalence(one, two, exact=True), f"call {index} differs"


def assert_same_futures(make, steps=60, chance=0.2, copies=True, ahead=12):
    """Snapshot at the start, at each end of an episode or life, and at random moments.

    The future of an env that was never captured is the right one.
    """
    env, other, untouched = make(), make(), make()
    actions = random_actions(env, steps + ahead)
    untouched.reset(seed=3)
    truth = future(untouched, actions)
    env.reset(seed=3)
    draw, has_ended, done = random.Random(0), False, 0
    for step in range(steps):
        if step == 0 or has_ended or draw.random() < chance:
            saved = pickle.loads(pickle.dumps(snapshot(env)))
            twins = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))] if copies and step % 3 == 0 else []
            restore(other, saved)
            for twin in (env, other, *twins):
                results = future(twin, actions[step : step + ahead], has_ended)
                assert_same(results, truth[done : done + len(results)])
            if draw.random() < 0.5:
                other.reset()
            restore(env, saved)
        results = future(env, actions[step : step + 1], has_ended)
        assert_same(results, truth[done : done + len(results)])
        done, has_ended = done + len(results), any(results[-1][2:4])
    for each in (env, other, untouched):
        each.close()
