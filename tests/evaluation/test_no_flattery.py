"""Making a policy's output worse or invalid never improves a figure, a verdict or a comparison."""

import math

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gymreel import ConfigError, Evaluator, evaluate, evaluate_open_loop, fit_io, fit_tokenizer, open_dataset
from gymreel.evaluation import WithinTolerance, load_result
from helpers.labelled_recordings import oracle, write_labelled
from helpers.recordings import write_aloha
from helpers.scored_envs import Countdown, noop

KINDS = {
    "plain": {},
    "uniform": {"tokenizer": "uniform"},
    "quantile": {"tokenizer": "quantile"},
    "fast": {"tokenizer": "fast"},
}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("recording"), (7, 12, 4))


@pytest.fixture(scope="module", params=KINDS)
def io(request, ds):
    if request.param == "fast":
        pytest.importorskip("tokenizers")
    return fit_io(ds, horizon=3, **KINDS[request.param])


def policies(ds, io, seed, share):
    """A noisy policy, and one that is further off or invalid at a share of the steps."""
    rng, (low, high) = np.random.default_rng(seed), ds.bounds("action")
    noise, spoiled = rng.normal(0, rng.choice([0.02, 3]), (3, 12, 3, 14)), rng.random((3, 12)) < share

    def policy(batch, is_worse):
        state = io.denormalized(batch)["state"]
        place = tuple(np.rint(state[:, :2] * (10, 100)).astype(int).T)
        labels, spoil = oracle(ds, {"state": state}, 3), is_worse & spoiled[place]
        if io.tokenizer is None:
            return io.encode(labels + noise[place] * (1 + spoil[:, None, None]), state)
        tokens = io.encode((labels + noise[place]).clip(low, high), state)
        tokens[spoil, ..., 0] = -1
        return tokens

    return (lambda batch: policy(batch, False)), (lambda batch: policy(batch, True))


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([0.1, 0.5, 1]))
def test_in_open_loop(ds, io, seed, share):
    options = {"io": io, "metrics": [WithinTolerance(0.1)]}
    honest, worse = (evaluate_open_loop(policy, ds, **options) for policy in policies(ds, io, seed, share))
    for figure in ("per_joint", "per_arm", "per_episode", "per_horizon"):
        for name in (figure, f"mse_{figure}"):
            assert (np.asarray(getattr(worse, name)) >= np.asarray(getattr(honest, name)) - 1e-9).all(), name
    assert worse.gain <= honest.gain
    assert worse.metrics["within 0.1"] <= honest.metrics["within 0.1"]
    assert (worse.token_accuracy or 0) <= (honest.token_accuracy or 0)
    assert (worse.compare(honest).lower, worse.baselines) == (0, honest.baselines)


@settings(max_examples=5)
@given(st.integers(0, 1000), st.sampled_from([0.1, 0.5, 1]))
def test_in_a_replay_env(ds, io, seed, share):
    options = {"io": io, "dataset": ds, "execute": 2}
    honest, worse = (evaluate(policy, "gymreel/Replay-v0", **options) for policy in policies(ds, io, seed, share))
    assert (worse.returns <= honest.returns + 1e-9).all()
    assert all(worse.info[key] >= error - 1e-9 for key, error in honest.info.items())


def test_a_failed_step_is_off_by_each_joints_whole_range(tmp_path):
    write_aloha(tmp_path / "episode_0.hdf5", np.array([[0.0, 0], [0, 0], [0, 0], [0, 5]]), np.arange(4.0)[:, None])
    tokenizer = fit_tokenizer("uniform", gymnasium.spaces.Box(-1, 1, (2,)), vocab_size=1001)

    def policy(batch):
        return np.where(batch["state"] == 3, -1, [[500, 500]])

    report = evaluate_open_loop(policy, tmp_path, tokenizer=tokenizer)
    assert list(report.per_joint.values()) == pytest.approx([2 / 4, 6 / 4], abs=0.002)
    (moment,) = report.worst_moments
    assert (moment.step, moment.failed, moment.predicted) == (3, True, None)
    report.save(tmp_path / "report.json")
    assert "step 3: the tokens do not decode" in str(load_result(tmp_path / "report.json"))


@pytest.mark.parametrize("invalid_steps", [9, 99])
def test_an_env_that_is_never_stepped_spares_no_costs(tmp_path, invalid_steps):
    tokenizer = fit_tokenizer("uniform", gymnasium.make("Pendulum-v1").action_space)
    config = {"env_id": "Pendulum-v1", "wrappers": [{"TokenizedActions": {"tokenizer": tokenizer}}]}
    outputs = iter([[[-1]]] * invalid_steps + [[[0]]] * 20)
    with Evaluator(config, every=1, stop_value=-1, episodes=1, max_steps=20) as evaluator:
        valid, failing = evaluator(lambda batch: [[0]], 0), evaluator(lambda batch: next(outputs), 1)
    assert failing.mean == (valid.mean if invalid_steps == 9 else -math.inf)
    assert (failing.compare(valid).higher, evaluator.best_iteration, evaluator.should_stop) == (0, 0, False)
    assert ("never played" in str(failing), failing.compare(failing).equal) == (invalid_steps == 99, 1)
    failing.save(tmp_path / "result.json")
    assert load_result(tmp_path / "result.json") == failing


def test_reports_of_other_steps_do_not_compare(ds):
    def hold(batch):
        return batch["state"]

    report = evaluate_open_loop(hold, ds)
    trimmed = ds.trim({ds[1].id: (2, None)})
    for other in (evaluate_open_loop(hold, ds, stride=2), evaluate_open_loop(hold, trimmed[1:])):
        for rival in (other, other.baselines["hold"]):
            with pytest.raises(ConfigError, match="other steps"):
                report.compare(rival)


def test_an_earlier_report_without_its_failed_steps_is_not_ranked(ds):
    report = evaluate_open_loop(lambda batch: batch["state"], ds)
    document = {key: value for key, value in report.to_dict().items() if key != "scored_steps"}
    assert type(report).from_dict(document).compare(report).equal == 3
    earlier = type(report).from_dict(document | {"failure_rate": 0.25})
    assert "25.00% of the policy's predictions were not scored" in earlier.verdict
    with pytest.raises(ConfigError, match="leaves out its failed steps"):
        report.compare(earlier)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(1, 4))
def test_the_worst_moments_are_the_worst_and_show_their_own_figure(ds, seed, horizon):
    noise = np.random.default_rng(seed).normal(0, [[[[0.01]]], [[[1]]], [[[0.1]]]], (3, 12, horizon, 14))

    def policy(batch):
        return oracle(ds, batch, horizon) + noise[tuple(np.rint(batch["state"][:, :2] * (10, 100)).astype(int).T)]

    report = evaluate_open_loop(policy, ds)
    errors = [np.abs(noise[n, t, : len(e) - t]).mean() for n, e in enumerate(ds) for t in range(len(e))]
    assert report.worst_moments[0].mae == pytest.approx(max(errors))
    assert report.worst_joint == ds.action_names[np.argmax(report.per_joint)]
    for moment in report.worst_moments:
        joint, episode = ds.action_names.index(moment.joint), ds[ds.ids.index(moment.episode)]
        recorded = episode.actions[moment.step + moment.ahead, joint]
        assert moment.mae >= report.mae
        assert moment.joint_error == pytest.approx(abs(moment.chunk[moment.ahead][joint] - recorded))
        assert moment.baselines["hold"] == pytest.approx(
            abs(episode.observations["state"][moment.step, joint] - recorded)
        )


class SeededWhenBuilt(gymnasium.Env):
    """Draws each episode's goal from a generator of its own, as Meta-World does."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, shows_goal=True, seed=0):
        self.shows_goal, self.own = shows_goal, np.random.default_rng(seed)

    def reset(self, *, seed=None, options=None):
        self.goal = self.own.random(1, np.float32)
        return self.goal * self.shows_goal, {}

    def step(self, action):
        return self.goal.copy(), float(self.goal[0]), True, False, {}


@pytest.mark.parametrize(("shows_goal", "episodes"), [(True, 8), (False, 24)])
def test_copies_of_an_env_that_ignores_its_seed_are_refused(shows_goal, episodes):
    with pytest.raises(ConfigError, match=r"same episodes.*num_envs"):
        evaluate(noop, lambda: SeededWhenBuilt(shows_goal), episodes, workers=0)
    alone = evaluate(noop, lambda: SeededWhenBuilt(shows_goal), episodes, num_envs=1)
    without_a_fixed_seed = evaluate(noop, lambda: SeededWhenBuilt(shows_goal, None), episodes, workers=0)
    assert len(set(alone.returns)) == len(set(without_a_fixed_seed.returns)) == episodes


def test_an_env_that_always_starts_alike_is_not_refused():
    assert evaluate(noop, lambda: Countdown(lambda seed: 3), 40, workers=0).returns.tolist() == [3] * 40


@pytest.mark.parametrize("loop", ["closed", "open"])
@pytest.mark.parametrize("change", ["late in one task", "in one episode"])
def test_a_journal_is_refused_when_the_policy_changed_only_in_part(tmp_path, loop, change):
    for number in range(6):
        state = np.stack([np.full(5, number), np.arange(5)], axis=1).astype(float)
        write_aloha(tmp_path / f"data/episode_{number}.hdf5", state + 1, state, instruction="ab"[number // 3])
    ds = open_dataset(tmp_path / "data")

    def run(error):
        def policy(batch):
            number, step = batch["state"].T
            is_changed = number == 4 if change == "in one episode" else (number >= 3) & (step == 3)
            return batch["state"] + error * is_changed[:, None]

        if loop == "open":
            return evaluate_open_loop(policy, ds, output=tmp_path / "run.jsonl")
        return evaluate(policy, "gymreel/Replay-v0", dataset=ds, output=tmp_path / "run.jsonl")

    assert run(1) == run(1)
    with pytest.raises(ConfigError, match="the policy, the env or the data has changed"):
        run(0)
