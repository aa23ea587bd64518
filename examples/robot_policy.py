"""From a PushT recording to a score in the simulator: check, clean, fit an io, train, and evaluate in both loops.

python examples/robot_policy.py pusht.zarr --output run/
"""

import argparse
from pathlib import Path

import gym_pusht  # noqa: F401 (registers the env)
import gymnasium
import numpy as np
import torch

import gymreel
from gymreel.episodes import check_dataset, clean_dataset

HISTORY, HORIZON, EXECUTE = 2, 16, 4


def features(io, observations):
    """The normalised positions of the agent and the block, and the block's angle as a sine and a cosine.

    The recording's angle runs on past a full turn, and the simulator's wraps around. Sine and cosine agree in both.
    """
    positions, angle = observations["state"][..., :4], io.denormalized(observations)["state"][..., 4:]
    pose = np.concatenate([positions, np.sin(angle), np.cos(angle)], axis=-1, dtype=np.float32)
    return torch.from_numpy(pose).flatten(1)


def train(dataset, io, steps):
    torch.manual_seed(0)
    hidden = [layer for _ in range(3) for layer in (torch.nn.LazyLinear(384), torch.nn.SiLU())]
    model = torch.nn.Sequential(*hidden, torch.nn.Linear(384, HORIZON * 2), torch.nn.Unflatten(1, (HORIZON, 2)))
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _, batch in zip(range(steps), gymreel.batches(dataset, io, batch_size=256, epochs=None), strict=False):
        errors = (model(features(io, batch.observation)) - torch.from_numpy(batch.action)).abs()
        optimizer.zero_grad()
        errors[torch.from_numpy(batch.mask)].mean().backward()  # padding past an episode's end is no label
        optimizer.step()
        schedule.step()
    return model


class MovedGoal(gymnasium.Wrapper):
    """PushT with its goal at another pose."""

    def __init__(self, env, pose):
        super().__init__(env)
        self.pose = pose

    def reset(self, **arguments):
        start = self.env.reset(**arguments)
        self.unwrapped.goal_pose = self.pose
        return start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording", help="a PushT recording in Diffusion Policy's Zarr format")
    parser.add_argument("--output", type=Path, default=Path("run"), help="a folder for the io, the weights and videos")
    parser.add_argument("--steps", type=int, default=20_000, help="training steps")
    parser.add_argument("--episodes", type=int, default=100, help="episodes in the simulator")
    parser.add_argument("--delays", type=int, nargs="*", default=[], help="latencies to try as well, in steps")
    options = parser.parse_args()

    # 1. Check and clean.
    dataset = gymreel.open_dataset(options.recording)
    verdict = check_dataset(dataset).verdict
    print(verdict.headline, verdict.usable, end="\n\n")
    dataset = clean_dataset(dataset).dataset
    training, held_out = dataset.split(0.9)

    # 2. Say once what the policy sees and gives.
    io = gymreel.fit_io(training, cameras=[], history=HISTORY, horizon=HORIZON, relative=True)
    io.save(options.output / "io.json")

    # 3. Train.
    model = train(training, io, options.steps)
    torch.save(model.state_dict(), options.output / "weights.pt")

    @torch.no_grad()
    def policy(observations):
        return model(features(io, observations))

    # 4. Score it against the episodes that it has not seen.
    print(gymreel.evaluate_open_loop(policy, held_out, io=io), end="\n\n")

    # 5. Run it in the simulator, with the goal where the demonstrations end.
    ends = np.array([episode.observations["state"][-1, 2:] for episode in training])
    goal = np.median(ends % [np.inf, np.inf, 2 * np.pi], axis=0)

    def simulator():
        return MovedGoal(gymnasium.make("gym_pusht/PushT-v0", obs_type="state", render_mode="rgb_array"), goal)

    result = gymreel.evaluate(
        policy, simulator, options.episodes, io=io, execute=EXECUTE, videos=options.output / "videos"
    )
    random = np.random.default_rng(0)
    baseline = gymreel.evaluate(lambda batch: random.uniform(0, 512, (len(batch), 2)), simulator, options.episodes)
    print(f"Trained policy\n{result}\n\nRandom policy\n{baseline}\n\nDifference in return: {result.compare(baseline)}")

    # 6. See what it costs if the policy takes some steps to answer, as it will on a robot.
    for delay in options.delays:
        late = gymreel.evaluate(policy, simulator, options.episodes, io=io, execute=EXECUTE, delay=delay)
        print(f"\nWith a delay of {delay} steps\n{late}\nDifference in return: {late.compare(result)}")


if __name__ == "__main__":
    main()
