"""Offline RL from a recorded set: record a mediocre policy, learn from its steps alone with IQL, and evaluate both.

python examples/offline_agent.py --output run/

IQL is implicit Q-learning (Kostrikov et al. 2021). It never asks for the value of an action that was not recorded.
"""

import argparse
import copy
from pathlib import Path

import gymnasium
import numpy as np
import torch

import gymreel

ENV_ID = "CartPole-v1"
GAMMA, N_STEP = 0.99, 3
EXPECTILE, INVERSE_TEMPERATURE, MOST_WEIGHT, TARGET_RATE = 0.7, 3.0, 100.0, 0.02


def recorded_policy(states):
    """Pushes towards the side to which the pole leans. It ignores the speeds, so it soon swings out of control."""
    return (states[:, 2] > 0).astype(np.int64)


def record(folder, episodes):
    """Half of the recorded actions are random, so that the set shows what other actions lead to."""
    random = np.random.default_rng(0)
    with gymreel.wrappers.RecordEpisodes(gymnasium.make(ENV_ID), folder) as env:
        for seed in range(episodes):
            (state, _), is_over = env.reset(seed=seed), False
            while not is_over:
                action = recorded_policy(state[None])[0] if random.random() < 0.5 else random.integers(2)
                state, _, terminated, truncated, _ = env.step(action)
                is_over = terminated or truncated


def network(inputs, outputs):
    layers = torch.nn.Linear(inputs, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64), torch.nn.ReLU()
    return torch.nn.Sequential(*layers, torch.nn.Linear(64, outputs))


def train(dataset, steps):
    """The learnt policy, as a function of a batch of states."""
    torch.manual_seed(0)
    buffer = dataset.transitions(n_step=N_STEP, gamma=GAMMA, seed=0)
    mean, std, actions = dataset.stats.state.mean, dataset.stats.state.std, int(dataset.action_space.n)
    critic, value, actor = network(len(mean), actions), network(len(mean), 1), network(len(mean), actions)
    target = copy.deepcopy(critic).requires_grad_(False)
    optimizer = torch.optim.Adam([*critic.parameters(), *value.parameters(), *actor.parameters()], 1e-3)

    def features(states):
        return torch.as_tensor((states - mean) / std, dtype=torch.float32)

    for _ in range(steps):
        batch = buffer.sample(256)
        state, following = features(batch.observation["state"]), features(batch.next_observation["state"])
        action = torch.from_numpy(batch.action)[:, None]
        reward, discount = (torch.as_tensor(x, dtype=torch.float32)[:, None] for x in (batch.reward, batch.discount))

        # `discount` is 0 after a termination and not after a time-out, so the target needs no flag.
        critic_loss = (reward + discount * value(following).detach() - critic(state).gather(1, action)).square()
        advantage = target(state).gather(1, action) - value(state)
        value_loss = torch.where(advantage > 0, EXPECTILE, 1 - EXPECTILE) * advantage.square()
        weight = (INVERSE_TEMPERATURE * advantage.detach()).exp().clamp(max=MOST_WEIGHT)
        actor_loss = -weight * actor(state).log_softmax(1).gather(1, action)

        optimizer.zero_grad()
        (critic_loss + value_loss + actor_loss).mean().backward()
        optimizer.step()
        for slow, fast in zip(target.parameters(), critic.parameters(), strict=True):
            slow.lerp_(fast.detach(), TARGET_RATE)
    return lambda states: actor(features(states)).argmax(1).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("run"), help="a folder for the recording and the result")
    parser.add_argument("--recorded", type=int, default=200, help="episodes to record")
    parser.add_argument("--steps", type=int, default=3000, help="gradient steps")
    parser.add_argument("--episodes", type=int, default=20, help="episodes to evaluate")
    arguments = parser.parse_args()

    if not (folder := arguments.output / "recording").exists():
        record(folder, arguments.recorded)
    dataset = gymreel.open_dataset(folder)
    print(dataset, f"with a mean return of {dataset.reward_column.read().sum() / len(dataset):.1f}")

    learnt = gymreel.evaluate(train(dataset, arguments.steps), ENV_ID, episodes=arguments.episodes)
    learnt.save(arguments.output / "result.json")
    print(learnt)
    print("Cloning the recorded actions would at best give the recorded policy without its noise:")
    print(gymreel.evaluate(recorded_policy, ENV_ID, episodes=arguments.episodes))


if __name__ == "__main__":
    main()
