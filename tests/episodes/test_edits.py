"""Random chains of edits against the same edits on plain arrays; `concat`, unions and the edits file."""

import json
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
import yaml

import gymreel
from gymreel import ConfigError, DatasetError, concat, open_dataset
from gymreel.episodes import Edits, export_lerobot
from helpers import many_episodes as many
from helpers import recordings as r

sets = pytest.importorskip("helpers.lerobot_sets")
JOINTS = ["target", "move", "speed"]


@dataclass(frozen=True)
class Plain:
    """An episode. `state` and `frames` have one row more where there is a final observation."""

    actions: np.ndarray
    state: np.ndarray
    frames: np.ndarray
    rewards: np.ndarray
    texts: list
    terminated: bool

    def __len__(self):
        return len(self.actions)

    def observed(self, steps, final):
        rows = [*steps, final] if final < len(self.state) else list(steps)
        return {"state": self.state[rows], "frames": self.frames[rows], "texts": [self.texts[step] for step in steps]}

    def trim(self, start, stop):
        changed = {"actions": self.actions[start:stop], "rewards": self.rewards[start:stop]}
        changed["terminated"] = self.terminated and stop == len(self)
        return replace(self, **changed, **self.observed(range(start, stop), stop))

    def resample(self, ratio):
        starts = sorted({int(step * ratio) for step in range(len(self))} & set(range(len(self))))
        parts = np.split(self.actions, starts[1:])
        actions = np.array([[part[-1, 0], part[:, 1].sum(), part[:, 2].mean()] for part in parts])
        return replace(
            self, actions=actions, rewards=np.add.reduceat(self.rewards, starts), **self.observed(starts, len(self))
        )

    def shift(self, offset):
        start, stop = max(-offset, 0), len(self) - max(offset, 0)
        rewards = np.append(self.rewards[start : stop - 1], self.rewards[stop - 1 :].sum())
        actions = self.actions[start + offset : stop + offset]
        return replace(self, actions=actions, rewards=rewards, **self.observed(range(start, stop), stop))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A LeRobot set whose tasks change, and an HDF5 file with final observations and its joints in another order."""
    root, random, plain = tmp_path_factory.mktemp("edits"), np.random.default_rng(0), []
    for number, steps in enumerate([24, 17, 31, 20]):
        rows = steps + (number > 1)
        texts = [f"task {step // 9 % 2}" if number < 2 else "Lift" for step in range(steps)]
        numbers = random.normal(size=(steps, 3)), random.normal(size=(rows, 2))
        plain.append(Plain(*numbers, 40 * number + np.arange(rows), random.normal(size=steps), texts, number % 2 == 0))

    def columns(e):
        frames, flags = r.numbered_frames(len(e.frames), e.frames[0]), many.at_end(len(e)) & e.terminated
        return {"observation.state": e.state, sets.TOP: frames, "reward": e.rewards, "terminated": flags}

    tasks = [{"action": e.actions, "task_index": np.arange(len(e)) // 9 % 2} for e in plain]
    sets.write_v2(root / "a", {n: columns(plain[n]) | tasks[n] for n in range(2)}, as_images=True)
    groups = {f"data/demo_{n}": columns(plain[n]) | {"actions": plain[n].actions[:, ::-1]} for n in (2, 3)}
    many.write_groups(root / "b.h5", groups, {"data": {"env_name": "Lift", "fps": 30}})
    opened = []
    for name, joints in (("a", JOINTS), ("b.h5", JOINTS[::-1])):
        profile = {"joints": joints, "targets": ["target"], "moves": ["move"], "velocities": ["speed"], "grippers": []}
        (root / "robot.yaml").write_text(yaml.safe_dump({key: value for key, value in profile.items() if value}))
        opened.append(open_dataset(root / name, root / "robot.yaml"))
    return opened, plain


def edited(ds, plain, random):
    """Both after one more edit."""
    kind, position = random.integers(7), int(random.integers(len(plain)))
    name, episode = ds.ids[position], plain[position]
    if kind == 0:
        start, stop = sorted(random.choice(len(episode) + 1, 2, replace=False).tolist())
        return ds.trim({name: (start, stop)}), [e.trim(start, stop) if e is episode else e for e in plain]
    if kind == 1:
        ratio = random.choice([1.5, 2, 3])
        return ds.resample(ds.fps / ratio), [e.resample(ratio) for e in plain]
    if kind == 2 and (most := min(2, min(map(len, plain)) - 1)):
        offset = int(random.choice([-most, most]))
        return ds.shift(offset), [e.shift(offset) for e in plain]
    if kind == 3:
        text = f"text {random.integers(99)}"
        return ds.relabel({name: text}), [replace(e, texts=[text] * len(e)) if e is episode else e for e in plain]
    if kind == 4:
        return ds.rename({ds.cameras[0]: f"{ds.cameras[0]}_", ds.action_names[1]: f"{ds.action_names[1]}_"}), plain
    if kind == 5:
        return ds.where(lambda e: len(e) >= len(episode)), [e for e in plain if len(e) >= len(episode)]
    again = [replace(e) for e in plain[position:]]
    return concat([ds[::-1], ds[position:]]), plain[::-1] + again


@pytest.mark.parametrize("seed", range(40))
def test_any_chain_of_edits_equals_the_same_edits_on_arrays(recorded, seed):
    (first, second), plain = recorded
    ds, random = concat([first, second]), np.random.default_rng(seed)
    for _ in range(1 + seed % 6):
        ds, plain = edited(ds, plain, random)
    ds = pickle.loads(pickle.dumps(ds))
    assert (ds.lengths.tolist(), ds.schema.action.names) == (list(map(len, plain)), ds.action_names)
    assert ds.terminated.tolist() == [e.terminated for e in ds] == [e.terminated for e in plain]
    assert ds.has_final_observation.tolist() == [len(e.state) > len(e) for e in plain]
    np.testing.assert_allclose(ds.last_rewards, [e.rewards[-1] for e in plain])
    np.testing.assert_allclose(ds.action_column.read(), np.concatenate([e.actions for e in plain]))
    np.testing.assert_allclose(ds.reward_column.read(), np.concatenate([e.rewards for e in plain]))
    for position, (episode, expected) in enumerate(zip(ds, plain, strict=True)):
        steps, seen, camera = range(len(expected)), range(len(expected.state)), ds.cameras[0]
        np.testing.assert_allclose(episode.actions, expected.actions)
        np.testing.assert_allclose(episode.rewards, expected.rewards)
        np.testing.assert_array_equal([episode.sensors_at(step)["state"] for step in seen], expected.state)
        np.testing.assert_array_equal(ds.sensor_columns["state"].at(position, seen), expected.state)
        assert list(map(episode.instruction_at, steps)) == ds.instructions_at(position, steps) == expected.texts
        for frames in (episode.track(camera).read(seen), episode.recorded_track(camera).read(episode.recorded_steps)):
            assert list(map(r.number_in, frames)) == expected.frames.tolist()
        assert all(action in ds.action_space for action in episode.actions)


def test_an_edited_mix_of_formats_is_batched_and_exported(recorded, tmp_path):
    ds = concat(recorded[0]).rename({"top": "above", "move": "slide"}).relabel({"1": "stack"}, success={"1": True})
    ds = ds.resample(15)
    (batch,) = gymreel.batches(ds, gymreel.fit_io(ds), 99, shuffle=False)
    assert len(batch.observation["above"]) == ds.lengths.sum()
    back = open_dataset(export_lerobot(ds, tmp_path / "out"))
    assert (back.cameras, back.action_names, back.fps) == (["above"], ["target", "slide", "speed"], 15)
    assert (back[1].instruction_at(8), back[1].metadata["success"], back[2].instruction) == ("stack", True, "Lift")
    np.testing.assert_allclose(back.action_column.read(), ds.action_column.read())
    assert [r.number_in(frame) for frame in back[3].frames("above")] == list(range(120, 140, 2))
    with pytest.raises(ConfigError, match="inside the recording"):
        export_lerobot(concat(recorded[0][::-1]), recorded[0][0].path / "out")


def aloha(root, name, width=14, cameras=("top",), size=r.SIZE, **extra):
    frames = dict.fromkeys(cameras, r.numbered_frames(3, size=size))
    return open_dataset(r.write_aloha(root / name / "0.h5", r.numbers(3, width), cameras=frames, extra=extra).parent)


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"cameras": ["above"]}, "camera top is only in monday; the camera above is only in tuesday"),
        ({"size": (16, 16)}, r"camera top is \(32, 48, 3\) of uint8 in monday, \(16, 16, 3\)"),
        ({"fps": 30}, "monday has 50 Hz, tuesday has 30 Hz"),
        ({"width": 7}, "action of tuesday has 7 joints"),
        ({"qvel": r.numbers(3)}, "sensor qvel is only in tuesday"),
        ({"reward": np.ones(3)}, "reward is only in tuesday"),
    ],
)
def test_concat_names_whatever_differs(tmp_path, other, named):
    days = [aloha(tmp_path, "monday"), aloha(tmp_path, "tuesday", **other)]
    with pytest.raises(DatasetError, match=named):
        concat(days)
    if not other.keys() & {"fps", "width"}:
        ds = concat(days, only_shared=True)
        assert (ds.ids, list(ds[1].observations), ds[1].rewards) == (["monday/0.h5", "tuesday/0.h5"], ["state"], None)
        assert ds.transitions()[3].observation in ds.observation_space()
        assert any(note.startswith("left out") for note in ds.notes)


def test_joints_without_names_are_matched_by_position(tmp_path):
    bare = open_dataset(r.write_hdf5(tmp_path / "0.h5", {"action": r.numbers(2), "state": r.numbers(2)}))
    ds = concat([bare, aloha(tmp_path, "named", cameras=())])
    assert (ds.action_names[0], ds.schema.state.names[0], ds.fps, ds.format) == ("left_waist",) * 2 + (50, "hdf5+aloha")
    assert sum("no names" in text for text in ds.assumed) == 2


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda ds: ds.rename({"tip": "a"}), "did you mean 'top'"),
        (lambda ds: ds.rename({"top": "side"}), "of another"),
        (lambda ds: ds.rename({"left_waist": "right_waist"}), "of another"),
        (lambda ds: ds.rename({"state": "joints"}), "state_key"),
        (lambda ds: ds.rename(["top"]), "dict from old"),
        (lambda ds: ds.relabel({0: 5}), "must be a text"),
        (lambda ds: ds.relabel(success="no"), "true or false"),
        (lambda ds: ds.where("success"), "function of an episode"),
        (lambda ds: concat(ds), "list of datasets"),
    ],
)
def test_a_wrong_edit_is_refused(tmp_path, edit, message):
    with pytest.raises(ConfigError, match=message):
        edit(aloha(tmp_path, "a", cameras=("top", "side")))


def test_names_can_be_swapped_and_a_long_loop_of_relabels_stays_shallow(tmp_path):
    ds = aloha(tmp_path, "a", cameras=("top", "side"))
    assert ds.rename({"top": "side", "side": "top"})[0].track("top").places[0, 0] == ds[0].track("side").places[0, 0]
    for number in range(1500):
        ds = ds.relabel(lambda episode, number=number: f"text {number}")
    assert ds[0].wordings == [["text 1499"]]


@pytest.fixture
def days(tmp_path):
    sets.write_v2(tmp_path / "days/day_10", sets.episodes_of([4, 5], ()))
    sets.write_v3(tmp_path / "days/day_2", sets.episodes_of([2, 3], ()))
    return tmp_path / "days"


def write_edits(path, episodes):
    path.write_text(json.dumps({"format": "gymreel.edits", "version": 1, "episodes": episodes}), encoding="utf-8-sig")
    return path


def test_a_folder_of_lerobot_sets_is_their_union(days):
    ds = open_dataset(days)
    assert (ds.ids, ds.lengths.tolist()) == (["day_2/0", "day_2/1", "day_10/0", "day_10/1"], [2, 3, 4, 5])
    some = open_dataset(days, episodes=["day_10/1", 0])
    assert (some.ids, some.whole.ids, some.path) == (["day_10/1", "day_2/0"], ds.ids, days)
    sets.edit_info(days / "day_2", lambda info: info.update(fps=10))
    with pytest.raises(DatasetError, match=r"several recordings.*day_2 has 10 Hz"):
        open_dataset(days)


def test_an_edits_file_drops_trims_and_relabels(days, tmp_path):
    (days / "day_10/data/chunk-000/episode_000000.parquet").write_bytes(b"damaged")
    changed = {"trim": [2, None], "instruction": "plie ☕", "success": True}
    path = write_edits(tmp_path / "edits.json", {"day_10/0": {"keep": False}, "day_10/1": changed})
    ds = open_dataset(days, edits=path)
    assert (ds.lengths.tolist(), ds[2].instruction, ds[2].metadata, ds.skipped) == (
        [2, 3, 3],
        "plie ☕",
        {"success": True},
        [],
    )
    assert open_dataset(days, edits=path, episodes=["day_2/1"]).lengths.tolist() == [3]
    assert open_dataset(days / "day_10", edits=write_edits(path, {"0": {"keep": False}})).ids == ["1"]


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ({"7": {"keep": False}}, "no episode 7"),
        ({"0": {"trim": [0, 9]}}, "beyond the 2 steps"),
        ({"0": {"trim": [1, 1]}}, "leaves none"),
        ({"0": {"trim": ["n/a", 1]}}, "must be a whole number, not 'n/a'"),
        ({"0": {"keep": "no"}}, "true or false"),
        ({"0": {"sucess": True}}, "did you mean 'success'"),
        ({"0": False}, "edits by name"),
        (["0"], "by its id"),
    ],
)
def test_an_edits_file_that_does_not_fit_is_refused(days, tmp_path, episodes, message):
    with pytest.raises((ConfigError, DatasetError), match=rf"edits\.json.*{message}"):
        open_dataset(days / "day_2", edits=write_edits(tmp_path / "edits.json", episodes))


def test_an_episode_that_is_named_twice_loses_no_decision_in_silence(days, tmp_path):
    path = write_edits(tmp_path / "edits.json", {"0": {"keep": False}, "twice": {"success": True}})
    path.write_bytes(path.read_bytes().replace(b"twice", b"0"))
    with pytest.raises(ConfigError, match=r"edits\.json.*'0' occurs more than once"):
        open_dataset(days / "day_2", edits=path)


def test_saved_edits_know_their_recording(days, tmp_path):
    ds, path = open_dataset(days / "day_2"), tmp_path / "edits.json"
    edits = Edits.load(path, missing_ok=True)
    for episode, edit in ((0, {"keep": False}), (1, {"instruction": '"\ud800'}), (0, None)):
        edits.set(ds, episode, edit)
        edits.save(path)
        assert Edits.load(path).episodes == edits.episodes
    assert edits.episodes == {"1": {"instruction": '"\ud800'}}
    Edits.load(path).check(ds[:1])
    with pytest.raises(DatasetError, match="has 5 steps, but had 3"):
        Edits.load(path).check(open_dataset(days / "day_10"))


def test_edits_for_one_split_are_not_applied_to_another(tmp_path):
    episode = r.rlds_episode(r.numbers(3), r.numbers(3), r.numbered_frames(3))
    root, edits = r.write_rlds(tmp_path, r.RLDS_FEATURES, {"train": [[episode] * 2], "val": [[episode] * 2]}), Edits()
    edits.set(open_dataset(root, split="val"), 0, {"keep": False})
    assert open_dataset(root, split="val", edits=edits).ids == ["1"]
    with pytest.raises(DatasetError, match="for the split val"):
        open_dataset(root, edits=edits)
