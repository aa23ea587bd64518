"""Rotations, chunks that start early or late, mixtures and latency, in both loops."""

import csv
import time

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gymreel
from gymreel import ConfigError, Evaluator, evaluate, evaluate_open_loop, fit_io, open_dataset
from gymreel.evaluation import WithinTolerance, load_result
from gymreel.wrappers import PolicyView
from helpers.joint_envs import Arm
from helpers.labelled_recordings import write_labelled
from helpers.poses import FORMS, hand, profile_of, read, recording, waves, written
from helpers.recordings import write_hdf5


def hold(batch):
    return batch["state"]


def test_an_angle_on_the_cut_is_scored_the_short_way_round(tmp_path):
    ds = recording(tmp_path, [hand("xyz", seed) for seed in range(3)])
    actions = np.concatenate([episode.actions for episode in ds])[:, 3].astype(float)
    states = np.concatenate([episode.observations["state"] for episode in ds])[:, 3]
    assert np.abs(actions - states).max() > 6

    def short(values):
        return np.abs(np.angle(np.exp(1j * (values - actions)))).mean()

    report = evaluate_open_loop(hold, ds, metrics=[WithinTolerance(1.5)])
    assert report.per_joint[3] == report.baselines["hold"].per_joint[3] == pytest.approx(short(states), rel=1e-5)
    assert report.baselines["previous"].per_joint[3] == pytest.approx(short(states), rel=1e-5)
    assert report.baselines["mean"].per_joint[3] == pytest.approx(
        short(np.angle(np.exp(1j * actions).mean())), rel=0.02
    )
    assert (report.metrics["within 1.5"], report.degrees_per_hand) == (1, {})
    assert max(max(moment.joint_error, *moment.baselines.values()) for moment in report.worst_moments) <= 1
    turned = evaluate_open_loop(lambda batch: hold(batch) + 2 * np.pi * (np.arange(7) == 3), ds)
    assert turned.mae == pytest.approx(report.mae)
    assert turned.worst_moments[0].predicted == pytest.approx(report.worst_moments[0].predicted)


@pytest.mark.parametrize("form", FORMS)
def test_each_hands_error_is_scipys(tmp_path, form):
    paths = [np.c_[hand(form, seed, 30), hand(form, seed + 9, 30)] for seed in range(2)]
    ds, width = recording(tmp_path, paths, profile_of(form, ["left_", "right_"])), paths[0].shape[1] // 2

    def policy(batch):
        """The left hand stays, and the right is 5 cm and 20 degrees off where it is. Quaternions change their sign."""
        left, right = np.split(batch["state"].astype(float), 2, axis=1)
        turned = written(Rotation.from_euler("y", 20, degrees=True) * read(right[:, 3:-1], form), form)
        return np.c_[left, right[:, :3] + [0.03, 0, 0.04], turned * (-1 if len(form) == 4 else 1), right[:, -1]]

    report = evaluate_open_loop(policy, ds)
    states, actions = (np.concatenate([path[part] for path in paths]) for part in (slice(-1), slice(1, None)))
    for errors, predicted in ((report, policy({"state": states})), (report.baselines["hold"], states)):
        for number, start in enumerate((0, width)):
            ours, theirs = (values[:, start : start + width] for values in (predicted, actions))
            angles = (read(ours[:, 3:-1], form) * read(theirs[:, 3:-1], form).inv()).magnitude()
            assert errors.degrees_per_hand[number] == pytest.approx(np.degrees(angles).mean(), rel=1e-4)
            distances = np.linalg.norm(ours[:, :3] - theirs[:, :3], axis=1)
            assert errors.distance_per_hand[number] == pytest.approx(distances.mean(), rel=1e-4)
    assert report.mae < 0.2
    report.save(tmp_path / "report.json")
    assert str(load_result(tmp_path / "report.json")) == str(report)
    assert f"degrees, {ds.schema.action.poses[1].name}" in str(report)


@pytest.mark.parametrize("form", ["xyz", "xyzw", "rotvec"])
@pytest.mark.parametrize("coding", [{}, {"rotation": "6d", "relative": True, "frame": "tool"}])
def test_failed_tokens_are_worse_than_any_for_a_pose(tmp_path, form, coding):
    ds = recording(tmp_path, [hand(form, 0, 40)], profile_of(form))
    io, rng = fit_io(ds, horizon=2, tokenizer="uniform", **coding), np.random.default_rng(0)
    shape = (1, *io.action_space.shape)
    wild = evaluate_open_loop(lambda batch: rng.choice([0, 255], shape), ds, io=io)
    failed = evaluate_open_loop(lambda batch: np.full(shape, -1), ds, io=io)
    assert (np.asarray(failed.per_joint) >= np.asarray(wild.per_joint)).all()
    assert failed.degrees_per_hand[0] == 180 > wild.degrees_per_hand[0]
    assert failed.distance_per_hand[0] > wild.distance_per_hand[0]


def test_what_is_no_rotation_is_not_left_out(tmp_path):
    ds = recording(tmp_path, [hand("xyzw", 0, 20)], profile_of("xyzw"))
    assert evaluate_open_loop(lambda batch: 0 * hold(batch), ds).degrees_per_hand[0] > 170


@pytest.mark.parametrize("start", [-1, 2])
@pytest.mark.parametrize("tokenizer", [None, "uniform"])
def test_only_actions_from_the_observation_on_are_scored(tmp_path, start, tokenizer):
    ds = write_labelled(tmp_path, (9, 6))
    io = fit_io(ds, horizon=4, action_start=start, normalize=None, tokenizer=tokenizer)

    def policy(batch):
        places = np.rint(batch["state"][:, :2] * (10, 100)).astype(int)
        chunks = np.array([ds[int(n)].actions.take(np.arange(4) + t + start, 0, mode="clip") for n, t in places])
        chunks[:, : max(0, -start)] = 0.5
        return io.encode(chunks, batch["state"])

    report = evaluate_open_loop(policy, ds, io=io, metrics=[WithinTolerance(0.02)], traces=[0])
    assert report.mae == pytest.approx(0, abs=0.004)
    assert np.isnan(report.per_horizon).tolist() == [True] * max(start, 0) + [False] * min(4, 4 + start)
    assert (report.failure_rate, report.metrics["within 0.02"]) == (0, 1)
    np.testing.assert_allclose(report.traces[0].predicted[1, 2], ds[0].actions[3], atol=0.01)
    assert evaluate_open_loop(policy, ds, io=io, horizon=3).per_horizon[2] == report.per_horizon[2]


def test_a_mixture_is_scored_by_source(tmp_path):
    sets = [
        recording(tmp_path / f"{width}", [scale * waves(40, width, n) for n in range(2)])
        for width, scale in ((3, 1), (5, 90))
    ]
    mixture = gymreel.mix(sets, weights=[3, 1])
    io = fit_io(mixture, horizon=2)

    def policy(batch):
        return batch["state"][:, None].repeat(2, axis=1)

    report = evaluate_open_loop(policy, mixture, io=io, output=tmp_path / "run.jsonl")
    assert list(report) == [evaluate_open_loop(policy, ds, io=io.source(n)) for n, ds in enumerate(sets)]
    assert [len(each.per_joint) for each in report.sources] == [3, 5]
    assert report.gain == pytest.approx(0.75 * report[0].gain + 0.25 * report[1].gain)
    assert sorted(path.name for path in tmp_path.glob("run*")) == ["run-0.jsonl", "run-1.jsonl"]
    assert evaluate_open_loop(policy, mixture, io=io, output=tmp_path / "run.jsonl") == report
    for name in ("report.json", "report.csv"):
        report.save(tmp_path / name)
    loaded = load_result(tmp_path / "report.json")
    assert (str(loaded), [difference.equal for difference in loaded.compare(report)]) == (str(report), [2, 2])
    assert [row["source"] for row in csv.DictReader((tmp_path / "report.csv").read_text().splitlines())] == list("0011")
    evaluator = Evaluator(mixture, every=1, io=io)
    evaluator(policy, 0), evaluator(lambda batch: 0 * policy(batch), 1)
    assert (evaluator.best_iteration, evaluator.best_value) == (0, report.gain)
    with pytest.raises(ConfigError, match="fitted to 2 datasets"):
        evaluate_open_loop(policy, gymreel.mix(sets[:1]), io=io)


def test_recordings_of_one_robot_may_name_a_sensor_otherwise(tmp_path):
    for name in ("force", "load"):
        columns = {
            "action": waves(9, 2, 0),
            "observations/qpos": waves(9, 2, 1),
            f"observations/{name}": waves(9, 2, 2),
        }
        write_hdf5(tmp_path / name / "episode_0.hdf5", columns)
    mixture = gymreel.mix([tmp_path / "force", tmp_path / "load"], keys=[None, {"force": "load"}])
    io = fit_io(open_dataset(tmp_path / "force"), sensors=["force"])
    first, second = evaluate_open_loop(lambda batch: batch["force"], mixture, io=io)
    assert first.mae == second.mae


@pytest.fixture(scope="module")
def arm_io(tmp_path_factory):
    ds = recording(tmp_path_factory.mktemp("arm"), [waves(60, 3, 0)], {"joints": list("abc"), "fps": 50})
    return fit_io(ds, horizon=5, normalize=None)


def ramp(batch):
    return batch["state"][:, None] + np.arange(1, 6)[:, None] / 10


@pytest.mark.parametrize("max_steps", [None, 2])
@pytest.mark.parametrize(
    "timing", [{"delay": 2}, {"delay": 2, "overlap": True}, {"env_fps": 100}, {"max_move": np.array([0.01, 1, 1])}]
)
def test_evaluate_plays_what_the_view_plays(arm_io, timing, max_steps):
    view = {"io": arm_io, "execute": 2, "keys": {"state": "joints"}}
    arm = Arm(length=11)
    result = evaluate(ramp, lambda: arm, seeds=[3, 3], num_envs=1, workers=0, max_steps=max_steps, **view, **timing)
    env = PolicyView(Arm(length=11), **view, **timing | {"overlap": False})
    (observation, _), total, is_over = env.reset(seed=3), 0, False
    for _ in range(max_steps or 99):
        observation, reward, is_over, _, _ = env.step(ramp({"state": observation["state"][None]})[0])
        total += reward
        if is_over:
            break
    np.testing.assert_array_equal(arm.received, env.unwrapped.received)
    assert (result.returns.tolist(), result.truncated) == ([total] * 2, 0 if is_over else 2)
    assert timing.keys() <= result.settings.keys()


def test_late_outputs_are_counted_saved_and_journalled(arm_io, tmp_path):
    def slow(batch):
        time.sleep(0.2)
        return ramp(batch)

    options = {"io": arm_io, "execute": 2, "keys": {"state": "joints"}, "workers": 0, "output": tmp_path / "run.jsonl"}
    result = evaluate(slow, lambda: Arm(length=6), 1, delay=1, overlap=True, **options)
    assert (result.late_outputs, result.held_steps, result.info) == (2, 0, {"steps": 6})
    assert "2 of 3; 0 steps held" in str(result)
    result.save(tmp_path / "result.json")
    assert load_result(tmp_path / "result.json").late_outputs == 2
    with pytest.raises(ConfigError, match="delay was 1 and is now 2"):
        evaluate(slow, lambda: Arm(length=6), 1, delay=2, overlap=True, **options)
    with pytest.raises(ConfigError, match="delay= needs io="):
        evaluate(slow, Arm, delay=1)
