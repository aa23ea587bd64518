"""lerobot's real Diffusion Policy trains on `gymreel.batches`, and is not a step off when it is run."""

import numpy as np
import pytest

import gymreel
from gymreel import ConfigError, batches, fit_io
from gymreel.evaluation import LeRobotPolicy
from helpers.recordings import numbered_frames, write_aloha

diffusion = pytest.importorskip("lerobot.policies.diffusion.modeling_diffusion")
torch = pytest.importorskip("torch")

RAMP = np.arange(22, dtype=np.float32)[:, None] * np.float32([1, 2])


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ramp")
    path = write_aloha(folder / "0.hdf5", RAMP[1:], RAMP[:-1], {"top": numbered_frames(21)}, "climb")
    return gymreel.open_dataset(gymreel.episodes.export_lerobot(gymreel.open_dataset(path), folder / "set"))


@pytest.fixture(scope="module")
def policy():
    from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature

    config = diffusion.DiffusionConfig(
        input_features={
            "observation.state": PolicyFeature(FeatureType.STATE, (2,)),
            "observation.images.top": PolicyFeature(FeatureType.VISUAL, (3, 32, 48)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (2,))},
        normalization_mapping=dict.fromkeys(["VISUAL", "STATE", "ACTION"], NormalizationMode.IDENTITY),
        horizon=8,
        n_action_steps=4,
        n_obs_steps=2,
        down_dims=(16, 32),
        crop_shape=None,
        pretrained_backbone_weights=None,
        device="cpu",
    )
    return diffusion.DiffusionPolicy(config)


def test_a_training_batch_is_what_lerobots_own_dataset_gives(ds, policy):
    from lerobot.datasets.factory import resolve_delta_timestamps
    from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata

    deltas = resolve_delta_timestamps(policy.config, LeRobotDatasetMetadata("local/set", ds.path))
    theirs = LeRobotDataset("local/set", ds.path, delta_timestamps=deltas, video_backend="pyav")
    [expected] = torch.utils.data.DataLoader(theirs, batch_size=21)
    io = fit_io(ds, history=2, horizon=8, action_start=-1, normalize=None)
    [batch] = batches(ds, io, shuffle=False)
    ours = LeRobotPolicy(policy).training_batch(batch, io)
    assert ours.pop("task") == expected["task"]
    assert len(ours) == 6
    for name, tensor in ours.items():
        torch.testing.assert_close(tensor, expected[name], atol=0.02 if "images" in name else 0, rtol=0)
    assert policy.forward(ours)[0].isfinite()


@pytest.mark.parametrize(("horizon", "start"), [(8, -1), (4, -1), (4, 0)])
def test_a_policy_that_has_learned_its_labels_makes_no_error(ds, policy, monkeypatch, tmp_path, horizon, start):
    adapter = LeRobotPolicy(policy)
    if start == 0:  # only a checkpoint of lerobot's own training may take such an io
        from lerobot.policies.factory import make_pre_post_processors

        for part in (policy, *make_pre_post_processors(policy.config)):
            part.save_pretrained(tmp_path)
        with pytest.raises(ConfigError, match="action_start=-1"):
            gymreel.evaluate_open_loop(tmp_path, ds, io=fit_io(ds, history=2, horizon=4))
        (tmp_path / "train_config.json").write_text("{}")
        adapter = LeRobotPolicy(tmp_path)
        policy = adapter.policy
        with pytest.raises(ConfigError, match="normalize=None"):  # its processors would normalise a second time
            gymreel.evaluate_open_loop(adapter, ds, io=fit_io(ds, history=2, horizon=4))
    trained = fit_io(ds, history=2, horizon=8, action_start=-1, normalize=None)
    [batch] = batches(ds, trained, shuffle=False)
    labels = LeRobotPolicy(policy).training_batch(batch, trained)["action"]
    # The network is replaced by a table from the newest state, whose first number is the step, to its label.
    monkeypatch.setattr(policy.diffusion, "_prepare_global_conditioning", lambda seen: seen["observation.state"])
    monkeypatch.setattr(
        policy.diffusion, "conditional_sample", lambda _, global_cond, noise: labels[global_cond[:, -1, 0].long()]
    )
    io, errors = fit_io(ds, history=2, normalize=None, horizon=horizon, action_start=start), []
    assert gymreel.evaluate_open_loop(adapter, ds, io=io).mae == 0

    def note(action, recorded):
        errors.append(np.abs(action - recorded).max())
        return 0

    gymreel.evaluate(adapter, "gymreel/Replay-v0", dataset=ds, reward=note, io=io, workers=0)
    assert errors == [0] * 21
    assert policy.config.n_action_steps == 4


def test_an_io_that_would_be_a_step_off_is_refused(ds, policy):
    io = fit_io(ds, history=2, horizon=8, normalize=None)
    with pytest.raises(ConfigError, match="action_start=-1"):
        LeRobotPolicy(policy).training_batch(next(iter(batches(ds, io))), io)
    with pytest.raises(ConfigError, match="action_start=-1"):
        gymreel.evaluate_open_loop(policy, ds, io=io)
    for played in ({"history": 2, "horizon": 4}, {}):  # its n_action_steps, or one action at a time
        with pytest.raises(ConfigError, match=r"1 step off.*action_start=-1"):
            gymreel.evaluate(policy, "gymreel/Replay-v0", dataset=ds, io=fit_io(ds, **played), workers=0)
    io = fit_io(ds, history=[-5, 0], horizon=8, action_start=-1)
    with pytest.raises(ConfigError, match=r"observations \[-1, 0\]"):
        LeRobotPolicy(policy).training_batch(next(iter(batches(ds, io))), io)
