"""From a preset to a trained and evaluated agent: Stable-Baselines3's PPO on a MuJoCo task.

python examples/ppo_agent.py --output run/
"""

import argparse
from pathlib import Path

import numpy as np
from stable_baselines3 import PPO

import gymreel


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--env-id", default="InvertedPendulum-v5")
    parser.add_argument("--output", type=Path, default=Path("run"), help="a folder for the model and the result")
    parser.add_argument("--steps", type=int, default=50_000, help="env steps to train for")
    parser.add_argument("--episodes", type=int, default=20, help="episodes to evaluate")
    options = parser.parse_args()
    normalizers = options.output / "normalizers.json"

    # 1. Make the envs from a preset, and train.
    with gymreel.make_vec("mujoco_ppo", num_envs=8, env_id=options.env_id) as envs:
        model = PPO("MlpPolicy", envs.to_sb3(), n_steps=256, seed=0, device="cpu").learn(options.steps)

        # 2. Save the model, and the statistics that its observations were normalised with.
        gymreel.save_normalizers(envs, normalizers)
        model.save(options.output / "model.zip")
        action_shape = envs.single_action_space.shape

    # 3. Evaluate with the same preset: true rewards, and the saved statistics, frozen.
    task = {"env_id": options.env_id, "normalizers": normalizers, "episodes": options.episodes}
    result = gymreel.evaluate(PPO.load(options.output / "model.zip", device="cpu"), "mujoco_ppo", **task)
    result.save(options.output / "result.json")

    # 4. Compare with random actions, on the same seeds.
    random = np.random.default_rng(0)
    baseline = gymreel.evaluate(lambda batch: random.uniform(-1, 1, (len(batch), *action_shape)), "mujoco_ppo", **task)
    print(f"Trained agent\n{result}\n\nRandom policy\n{baseline}\n\nDifference in return: {result.compare(baseline)}")


if __name__ == "__main__":
    main()
