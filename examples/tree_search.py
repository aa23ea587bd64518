"""Plays an Atari game by Monte Carlo tree search over snapshots, and compares its score with random play.

python examples/tree_search.py --game Asterix --moves 100
"""

import argparse
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

import gymnasium

import gymreel

HOLD = 4  # the steps that one move holds its action for
ROLLOUT_MOVES = 3
DISCOUNT = 0.95


@dataclass
class Node:
    """A moment of the game, with the reward of the move that led to it."""

    saved: gymreel.Snapshot
    reward: float = 0.0
    is_over: bool = False
    visits: int = 0
    value: float = 0.0
    children: dict[int, "Node"] = field(default_factory=dict)


def move(env: gymnasium.Env, action: int) -> tuple[float, bool]:
    """The move's reward, and whether it ended the game."""
    total = 0.0
    for _ in range(HOLD):
        _, reward, terminated, truncated, _ = env.step(action)
        total += float(reward)
        if terminated or truncated:
            return total, True
    return total, False


def roll_out(env: gymnasium.Env, draw: random.Random) -> float:
    """The discounted reward of a few random moves."""
    total = 0.0
    for depth in range(ROLLOUT_MOVES):
        reward, is_over = move(env, draw.randrange(env.action_space.n))
        total += DISCOUNT**depth * reward
        if is_over:
            break
    return total


def simulate(env: gymnasium.Env, node: Node, draw: random.Random) -> float:
    """Add one node beneath `node`, and return the discounted reward that was found on the way."""
    untried = [action for action in range(env.action_space.n) if action not in node.children]
    if untried:
        action = draw.choice(untried)
        gymreel.restore(env, node.saved)
        reward, is_over = move(env, action)
        child = node.children[action] = Node(gymreel.snapshot(env), reward, is_over)
        later = 0.0 if is_over else roll_out(env, draw)
    else:
        scale = 1 + max(abs(child.value) for child in node.children.values())  # games differ in the size of rewards
        child = max(node.children.values(), key=lambda c: c.value / scale + math.sqrt(math.log(node.visits) / c.visits))
        later = 0.0 if child.is_over else simulate(env, child, draw)
    found = child.reward + DISCOUNT * later
    child.visits += 1
    child.value += (found - child.value) / child.visits
    return found


def search(env: gymnasium.Env, simulations: int, draw: random.Random) -> int:
    """The best action from here. The env is left as it was."""
    root = Node(gymreel.snapshot(env))
    for _ in range(simulations):
        simulate(env, root, draw)
        root.visits += 1
    gymreel.restore(env, root.saved)
    return max(root.children, key=lambda action: root.children[action].value)


def play(env: gymnasium.Env, choose: Callable[[], int], moves: int, seed: int) -> float:
    env.reset(seed=seed)
    score = 0.0
    for _ in range(moves):
        reward, is_over = move(env, choose())
        score += reward
        if is_over:
            break
    return score


def compare(game: str, moves: int, simulations: int, seed: int = 0) -> tuple[float, list[float]]:
    """The score of the search, and those of ten random players, over the first `moves` moves of a game."""
    env = gymreel.make("atari_dqn", mode="eval", env_id=f"ALE/{game}-v5")
    draw = random.Random(seed)
    searched = play(env, lambda: search(env, simulations, draw), moves, seed)
    return searched, [play(env, lambda: draw.randrange(env.action_space.n), moves, seed) for _ in range(10)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--game", default="Asterix")
    parser.add_argument("--moves", type=int, default=100)
    parser.add_argument("--simulations", type=int, default=30, help="for each move")
    parser.add_argument("--seed", type=int, default=0)
    searched, at_random = compare(**vars(parser.parse_args()))
    print(f"tree search: {searched:.0f}")
    print(f"random play: {sum(at_random) / len(at_random):.0f} on average, {max(at_random):.0f} at best")
