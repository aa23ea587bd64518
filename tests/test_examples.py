"""The tutorials' scripts run from start to end, at a small size."""

import subprocess
import sys
from pathlib import Path

import pytest

import gymreel
from gymreel.evaluation import load_result

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(script, folder, *arguments):
    command = [sys.executable, EXAMPLES / script, "--output", folder, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_ppo_agent_learns(tmp_path):
    pytest.importorskip("mujoco")
    pytest.importorskip("stable_baselines3")
    run("ppo_agent.py", tmp_path, "--steps", "8000", "--episodes", "5")
    assert load_result(tmp_path / "result.json").mean > 30  # random actions last about 10 steps


def test_the_robot_policy_beats_the_baselines_and_runs_in_the_simulator(samples, tmp_path):
    pytest.importorskip("gym_pusht")
    pytest.importorskip("torch")
    printed = run("robot_policy.py", tmp_path, samples / "zarr-pusht", "--steps", "500", "--episodes", "3")
    assert "below that of the best baseline" in printed
    assert "over 3 paired episodes" in printed
    assert gymreel.load_io(tmp_path / "io.json").relative == ["action_0", "action_1"]
    assert (tmp_path / "videos/best.mp4").stat().st_size


def test_the_token_policy_always_decodes_with_the_mask(samples):
    pytest.importorskip("torch")
    command = [sys.executable, EXAMPLES / "token_policy.py", samples / "zarr-pusht", "--steps", "30"]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=900, check=True).stdout
    assert "With the mask: 0.0% of the rows do not decode" in printed
    assert "Without the mask: 0.0%" not in printed


def test_the_offline_agent_beats_the_policy_that_it_learns_from(tmp_path):
    pytest.importorskip("torch")
    run("offline_agent.py", tmp_path, "--steps", "1500", "--episodes", "5")
    assert load_result(tmp_path / "result.json").mean > 100  # the recorded policy lasts about 40 steps without noise
