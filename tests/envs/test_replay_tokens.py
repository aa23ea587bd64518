"""Every kind of tokenizer drives the replay envs, by itself and through the action wrappers."""

import gymnasium
import numpy as np
import pytest

import gymreel
from gymreel import ConfigError, fit_tokenizer
from gymreel.actions import KINDS
from gymreel.wrappers import ActionChunks, FrameSkip, TokenizedActions
from helpers.motions import OURS, motion
from helpers.recordings import rlds_tensor, write_aloha, write_rlds

LENGTHS = (9, 1, 30)
EPISODES = [motion(length, 14, seed) for seed, length in enumerate(LENGTHS)]
CHOICES = [
    *((kind, {}) for kind in KINDS if kind != "fast"),
    *((kind, {"relative": True}) for kind in OURS),
    ("fast", {"horizon": 4, "vocab_size": 200}),
]
by_kind = pytest.mark.parametrize(("kind", "options"), CHOICES, ids=lambda value: "".join(value))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arms")
    for number, (actions, states) in enumerate(EPISODES):
        write_aloha(folder / f"episode_{number}.hdf5", actions, states)
    return gymreel.open_dataset(folder, robot="aloha")


@pytest.fixture(scope="module")
def dict_dataset(tmp_path_factory):
    features = {
        "action/move": rlds_tensor("float32", 3),
        "action/stop": rlds_tensor("int32", 2),
        "observation/state": rlds_tensor("float32", 14),
    }
    episodes = []
    for actions, states in EPISODES:
        stop = np.eye(2, dtype=np.int64)[[0] * (len(actions) - 1) + [1]]
        episodes.append({"action/move": actions[:, :3], "action/stop": stop, "observation/state": states})
    return gymreel.open_dataset(write_rlds(tmp_path_factory.mktemp("named"), features, {"train": [episodes]}))


def plain(dataset):
    return gymnasium.make("gymreel/Replay-v0", dataset=dataset, cameras=[])


def tokenized(dataset, tokenizer):
    return gymnasium.make("gymreel/BimanualReplay-v0", dataset=dataset, cameras=[], tokenizer=tokenizer)


def follow(env, episode=0, label="recorded_tokens"):
    """Step with the labels. Gives the info before each step, the rewards, and the info after each step."""
    infos, rewards, is_over = [env.reset(options={"episode": episode})[1]], [], False
    while not is_over:
        assert infos[-1][label] in env.action_space
        _, reward, terminated, truncated, info = env.step(infos[-1][label])
        infos.append(info)
        rewards.append(reward)
        is_over = terminated or truncated
    return infos[:-1], rewards, infos[1:]


def most_error(kind):
    return 0.1 if kind == "openvla" else 0.02  # OpenVLA clips the outermost values.


def real_rows(infos, label):
    return np.concatenate([info[label][info["recorded_mask"]] for info in infos])


@by_kind
@pytest.mark.parametrize("form", ["fitted", "object", "saved"])
def test_every_kind_drives_both_envs(dataset, tmp_path, kind, options, form):
    tokenizer = fit_tokenizer(kind, dataset, **options)
    tokenizer.save(tmp_path / "tokens.json")
    if form == "fitted":
        envs = tokenized(dataset, {"kind": kind, **options}), TokenizedActions(plain(dataset), kind, **options)
    else:
        given = tokenizer if form == "object" else str(tmp_path / "tokens.json")
        envs = tokenized(dataset, given), TokenizedActions(plain(dataset), given)
    for episode, (actions, states) in enumerate(EPISODES):
        if kind == "fast":
            actions = np.pad(actions, ((0, -len(actions) % 4), (0, 0)), "edge").reshape(-1, 4, 14)
        built_in, wrapped = (follow(env, episode) for env in envs)
        for before, _, after in (built_in, wrapped):
            np.testing.assert_array_equal(
                [info["recorded_tokens"] for info in before], tokenizer.encode(actions, states)
            )
            assert max(info["action_error"] for info in after) < most_error(kind)
        assert built_in[1] == pytest.approx(wrapped[1] if kind == "fast" else [1] * len(actions), rel=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_dict_actions(dict_dataset, kind):
    for env in (tokenized(dict_dataset, kind), TokenizedActions(plain(dict_dataset), kind)):
        tokenizer = env.get_wrapper_attr("tokenizer")
        before, _, after = follow(env)
        assert max(info["action_error"] for info in after) < most_error(kind)
        for info in before:
            decoded = tokenizer.decode(info["recorded_tokens"])
            np.testing.assert_array_equal(decoded["stop"], info["recorded_action"]["stop"])


def test_rt1_may_leave_an_entry_out(dict_dataset):
    env = tokenized(dict_dataset, gymreel.RT1Tokenizer(dict_dataset.action_space, order=["stop"]))
    before, rewards, _ = follow(env)
    assert ([info["recorded_tokens"].item() for info in before], rewards) == ([0] * 8 + [1], [1] * 9)


@pytest.mark.parametrize("episode", range(3))
def test_chunk_labels_hold_each_action_once_and_mark_the_padding(dataset, episode):
    before, rewards, after = follow(ActionChunks(plain(dataset), 4), episode, "recorded_action")
    assert rewards == [0] * -(-LENGTHS[episode] // 4)
    np.testing.assert_array_equal(real_rows(before, "recorded_action"), EPISODES[episode][0])
    assert not after[-1]["recorded_mask"].any()


@pytest.mark.parametrize(("kind", "options"), CHOICES[:-1], ids=lambda value: "".join(value))
@pytest.mark.parametrize("form", ["kind", "object"])
def test_chunks_of_tokens_in_every_order(dataset, kind, options, form):
    tokenizer = fit_tokenizer(kind, dataset, **options, **({"horizon": 4} if options else {}))
    given = tokenizer if form == "object" else {"kind": kind, **options}
    actions, states = EPISODES[0]
    for env in (
        ActionChunks(tokenized(dataset, given), 4),
        ActionChunks(TokenizedActions(plain(dataset), given), 4),
        TokenizedActions(ActionChunks(plain(dataset), 4), given),
    ):
        before, rewards, after = follow(env)
        assert env.get_wrapper_attr("tokenizer") == tokenizer
        assert len(rewards) == 3
        np.testing.assert_array_equal(real_rows(before, "recorded_action"), actions)
        first_states = states[np.arange(9) // 4 * 4]
        np.testing.assert_array_equal(real_rows(before, "recorded_tokens"), tokenizer.encode(actions, first_states))
        assert max(info["action_error"] for info in after) < most_error(kind)
    assert follow(ActionChunks(tokenized(dataset, given), 4))[1] == [4, 4, 1]


@pytest.mark.parametrize("make", [tokenized, lambda dataset, tokenizer: TokenizedActions(plain(dataset), tokenizer)])
def test_labels_that_a_tokenizer_clips_are_marked_and_warned_of(dataset, make, recwarn):
    assert not any(info["label_clipped"] for info in follow(make(dataset, fit_tokenizer("uniform", dataset)))[0])
    assert not recwarn
    narrow = fit_tokenizer("uniform", EPISODES[0][0][:4])
    with pytest.warns(UserWarning, match="clipped: left_waist"):
        env = make(dataset, narrow)
    outside = ~np.array([action in narrow.action_space for action in EPISODES[0][0]])
    assert [info["label_clipped"] for info in follow(env)[0]] == outside.tolist()
    report = gymreel.evaluate_open_loop(lambda batch: narrow.encode(batch["state"]), dataset[:1], tokenizer=narrow)
    assert 0 < report.clipped_label_rate == outside.mean()


def test_rt1_may_leave_an_entry_out_in_open_loop(dict_dataset):
    tokenizer = gymreel.RT1Tokenizer(dict_dataset.action_space, order=["stop"])
    report = gymreel.evaluate_open_loop(lambda batch: [[0]] * len(batch["state"]), dict_dataset, tokenizer=tokenizer)
    assert report.token_accuracy == 1 - 3 / sum(LENGTHS)


def test_fast_takes_its_horizon_from_the_chunks_beneath(dataset):
    before, rewards, _ = follow(TokenizedActions(ActionChunks(plain(dataset), 5), "fast"))
    assert [info["recorded_mask"].sum() for info in before] == [5, 4]
    assert -0.1 < min(rewards) < 0


def test_fast_by_default_codes_a_second_or_the_longest_episode(dataset):
    assert fit_tokenizer("fast", dataset, 100).horizon == 30
    assert fit_tokenizer("fast", gymreel.open_dataset(dataset.path, robot="agilex"), 100).horizon == 25


def test_a_chunk_that_lacks_its_last_token_is_never_played_as_zeros(dataset):
    env = tokenized(dataset, {"kind": "fast", "horizon": 10, "vocab_size": 200})
    tokens, pad = env.reset(options={"episode": 2})[1]["recorded_tokens"], env.unwrapped.tokenizer.pad_token
    with pytest.raises(ValueError, match="token"):
        env.step(tokens[tokens != pad][:-1])
    tokens[np.count_nonzero(tokens != pad) - 1] = pad
    assert env.step(tokens)[4]["invalid_tokens"]


@pytest.mark.parametrize(("kind", "token"), [("openvla", 5), ("rt1", -1), ("rt1", 256)])
def test_a_token_outside_the_space_is_refused_unless_clipping_is_asked_for(dataset, kind, token):
    strict, lenient = (tokenized(dataset, {"kind": kind, "clip_tokens": clip}) for clip in (False, True))
    for env in (strict, lenient):
        env.reset(options={"episode": 0})
    with pytest.raises(ValueError, match="not a token of left_waist"):
        strict.step(np.full(14, token))
    assert lenient.step(np.full(14, token))[4]["step"] == 1


@pytest.mark.parametrize("make", [tokenized, lambda dataset, tokenizer: TokenizedActions(plain(dataset), tokenizer)])
def test_a_tokenizer_of_another_robot_is_refused(dataset, make):
    actions = EPISODES[2][0]
    with pytest.raises(ConfigError, match=r"\(7,\).*\(14,\)"):
        make(dataset, fit_tokenizer("uniform", actions[:, :7]))
    with pytest.raises(ConfigError, match="joints right_gripper"):
        make(dataset, fit_tokenizer("uniform", actions, names=dataset.action_names[::-1]))
    assert len(follow(make(dataset, fit_tokenizer("uniform", actions)))[1]) == 9


def test_joints_that_are_only_numbered_count_as_unnamed(dict_dataset):
    assert fit_tokenizer("uniform", dict_dataset).names is None
    fit_tokenizer("uniform", dict_dataset, names=["x", "y", "z", "go", "stop"]).check_fits(dict_dataset)


def test_chunks_of_several_steps_at_a_time_are_refused(dataset):
    for env in (FrameSkip(plain(dataset), 2), ActionChunks(plain(dataset), 2), tokenized(dataset, "fast")):
        with pytest.raises(ConfigError, match="steps at a time"):
            ActionChunks(env, 4)


@pytest.mark.parametrize("kind", ["uniform", "rt1"])
def test_a_kind_that_needs_only_bounds_reads_no_episode(dataset, kind, monkeypatch):
    expected = fit_tokenizer(kind, [actions for actions, _ in EPISODES], names=dataset.action_names)
    monkeypatch.setattr(gymreel.Dataset, "__getitem__", None)
    assert fit_tokenizer(kind, dataset) == expected


@by_kind
def test_a_dataset_gives_the_same_fit_and_audit_as_its_arrays(dataset, kind, options):
    actions, states = map(list, zip(*EPISODES, strict=True))
    tokenizer = fit_tokenizer(kind, dataset, **options)
    assert tokenizer == fit_tokenizer(kind, actions, state=states, names=dataset.action_names, **options)
    assert tokenizer.audit(dataset).to_dict() == tokenizer.audit(actions, states).to_dict()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("folder", ["agilex-tfrecord", "lerobot-v20-gr1", "rlds-bridge"])
def test_real_recordings(samples, folder, kind):
    _, _, after = follow(tokenized(gymreel.open_dataset(samples / folder), kind))
    assert np.mean([info["action_error"] for info in after]) < 0.02
