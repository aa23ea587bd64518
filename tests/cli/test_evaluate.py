from pathlib import Path

import numpy as np
import pytest

from gymreel import fit_io, fit_tokenizer, open_dataset
from gymreel.evaluation import load_result
from helpers.checked_recordings import sound_episode
from helpers.policy_server import serving
from helpers.recordings import numbers, write_aloha

POLICIES = """
import numpy as np

def zeros(batch):
    print("thinking")
    assert batch["top"].shape[1:] == (8, 12, 3) and batch["instruction"][0] == "fold the towel"
    return np.zeros((len(batch["state"]), 14))

def broken(batch):
    return batch["stat"]

class Lean:
    def __call__(self, batch):
        return (batch[:, 2] + batch[:, 3] > 0).astype(int)
"""


@pytest.fixture(autouse=True)
def policies(empty_folder):
    Path("mine.py").write_text(POLICIES)


def mean_error(predict):
    episodes = [sound_episode(seed, 30) for seed in range(3)]
    return pytest.approx(np.mean([np.abs(episode["actions"] - predict(episode)) for episode in episodes]), rel=1e-5)


@pytest.mark.parametrize("name", ["mine:zeros", "mine.py:zeros"])
def test_a_policy_in_the_current_folder(gymreel, recording, name):
    result = gymreel.json(f"evaluate recording --policy {name} --image-size 8x12 -o result.json")
    assert result["mae"] == load_result("result.json").mae == mean_error(lambda episode: 0)


def test_built_in_policies_on_a_recording(gymreel, recording):
    held = gymreel.json("evaluate recording -p hold")["mae"]
    assert held == mean_error(lambda episode: episode["state"])
    assert gymreel.json("evaluate recording -p hold --horizon 4")["horizon"] == 4
    first, again, other = (gymreel.json(f"evaluate recording -p random --seed {seed}")["mae"] for seed in (0, 0, 1))
    assert held < first == again != other


@pytest.mark.parametrize(("kind", "options"), [("uniform", {"relative": True}), ("fast", {"horizon": 1})])
def test_built_in_policies_speak_tokens(gymreel, recording, kind, options):
    fit_tokenizer(kind, open_dataset(recording), **options).save("tokens.json")
    result = gymreel.json("evaluate recording -p hold --tokenizer tokens.json")
    assert result["mae"] == pytest.approx(result["baselines"]["hold"]["mae"], abs=0.03)
    assert result["token_accuracy"] is not None
    played = gymreel.json("evaluate aloha --set dataset=recording -p hold --tokenizer tokens.json --workers 0")
    assert (len(played["episodes"]), played["summary"]["failure_rate"]) == (3, 0)


def test_closed_loop_on_a_yaml_file(gymreel):
    Path("pole.yaml").write_text("env_id: CartPole-v1\n")
    results = {
        name: gymreel.json(f"evaluate pole.yaml -p {name} --episodes 3 --max-steps 100 --workers 0")["episodes"]
        for name in ("mine:Lean", "hold", "random")
    }
    assert [episode["score"] for episode in results["mine:Lean"]] == [100] * 3
    assert all(8 <= episode["score"] <= 11 for episode in results["hold"])  # it always pushes left
    assert len(results["random"]) == 3


def test_videos_replace_nothing_unasked(gymreel, recording):
    line = "evaluate aloha --set dataset=recording -p random --workers 0 --videos"
    gymreel(f"{line} films")
    assert sorted(path.name for path in Path("films").iterdir()) == ["best.mp4", "median.mp4", "worst.mp4"]
    assert "--force" in gymreel.error(f"{line} films")
    assert "inside the recording" in gymreel.error(f"{line} recording")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("recording -p hlod", "did you mean 'hold'"),
        ("recording -p theirs:act", "there is no module theirs"),
        ("recording -p ./mine:zeros", "module:function"),
        ("recording -p mine:zero", "did you mean 'zeros'"),
        ("recording -p hold --max-steps 5", "--max-steps does not apply"),
        ("recording -p hold --resume recording/log", "inside the recording"),
        ("CartPole-v1 -p hold --stride 2", "--stride does not apply"),
        ("CartPole-v1 -p hold --episodes 1,2", "how many"),
        ("CartPole-v1 -p hold --set nothing", "KEY=VALUE"),
        ("atari_dqm -p hold", "did you mean 'atari_dqn'"),
        ("uneven -p hold", "the state has 3 values"),
    ],
)
def test_wrong_use(gymreel, recording, line, words):
    write_aloha("uneven/episode_0.hdf5", numbers(4), numbers(4, 3))
    assert words in gymreel.error(f"evaluate {line}")


def test_a_fault_in_the_policy_is_placed(gymreel, recording):
    assert "mine.py, line 10, in broken: KeyError: 'stat'" in gymreel.error("evaluate recording -p mine:broken", 1)
    with pytest.raises(KeyError):
        gymreel("--debug evaluate recording -p mine:broken")
    Path("needy.py").write_text("import not_installed")
    assert "needy.py, line 1" in gymreel.error("evaluate recording -p needy:act", 1)


def test_an_io_in_both_loops(gymreel, recording):
    fit_io(open_dataset(recording), cameras=[], history=2, horizon=5, relative=True).save("io.json")
    report = gymreel.json("evaluate recording -p hold --io io.json")
    assert (report["horizon"], report["mae"]) == (5, pytest.approx(report["baselines"]["hold"]["mae"], rel=1e-4))
    assert gymreel.json("evaluate recording -p random --io io.json")["mae"] > report["mae"]
    line = "evaluate gymreel/Replay-v0 --set dataset=recording -p hold"
    plain, viewed = gymreel.json(line), gymreel.json(f"{line} --io io.json --execute 1 --keys state=state")
    assert viewed["summary"]["mean"] == pytest.approx(plain["summary"]["mean"], rel=1e-4)
    assert gymreel.json(f"{line} --io io.json")["episodes"][0]["length"] == 6


def test_hold_finds_each_joint_in_the_state(gymreel):
    actions = sound_episode(0, 30)["actions"]
    write_aloha("shuffled/episode_0.hdf5", actions, np.hstack([numbers(30, 2), actions[:, ::-1]]))
    assert gymreel.json("evaluate shuffled -p hold --robot raw")["mae"] == 0
    played = gymreel.json("evaluate gymreel/Replay-v0 --set dataset=shuffled --set robot=raw -p hold")
    assert played["summary"]["mean"] == 0


def test_a_server_in_both_loops(gymreel, recording):
    with serving(lambda request: {"actions": np.zeros((10, 14))}) as (address, requests):
        report = gymreel.json(f"evaluate recording -p {address} --horizon 1 --server 'keys={{joints: state}}'")
        assert (report["mae"], set(requests[0])) == (mean_error(lambda episode: 0), {"joints", "prompt"})
        requests.clear()
        gymreel(f"evaluate gymreel/Replay-v0 --set dataset=recording -p {address} --execute 5 --server prompt=wave")
        assert [request["prompt"] for request in requests] == ["wave"] * 18


def test_a_module_does_not_name_a_checkpoint(gymreel):
    Path("dice.py").write_text("import numpy as np\nact = lambda batch: np.random.default_rng().normal(size=(1, 1))")
    line = "evaluate Pendulum-v1 -p dice:act --episodes 1 --max-steps 5 --resume"
    gymreel(f"{line} unnamed.jsonl")
    assert "--policy-name" in gymreel.error(f"{line} unnamed.jsonl")
    assert gymreel.json(f"{line} named.jsonl --policy-name a") == gymreel.json(f"{line} named.jsonl --policy-name a")


@pytest.mark.parametrize("target", ["recording", "CartPole-v1 --episodes 2"])
def test_a_journal_belongs_to_its_seed(gymreel, recording, target):
    line = f"evaluate {target} -p random --resume run.jsonl --seed"
    assert gymreel.json(f"{line} 1") == gymreel.json(f"{line} 1")
    for other in (0, 2):
        assert "other settings" in gymreel.error(f"{line} {other}")


def test_latency_and_limits_reach_the_view(gymreel, recording):
    ds = open_dataset(recording)
    fit_io(ds, horizon=4).save("io.json")
    line = "evaluate gymreel/Replay-v0 --set dataset=recording -p hold --io io.json --execute 2 --max-steps 3"
    settings = gymreel.json(f"{line} --delay 1 --overlap --max-move {ds.action_names[0]}=0.5")["settings"]
    assert (settings["delay"], settings["overlap"], settings["max_move"]) == (1, True, {ds.action_names[0]: 0.5})
    assert gymreel.json(f"{line} --max-move 0.25")["settings"]["max_move"] == 0.25
    assert "--env-fps" in gymreel.error(f"{line} --env-fps 7")
    assert "one number" in gymreel.error(f"{line} --max-move 1,2")
    assert "--delay does not apply" in gymreel.error("evaluate recording -p hold --delay 1")


def test_compare(gymreel, recording):
    gymreel("evaluate CartPole-v1 -p mine:Lean --seeds 3,10-13 --max-steps 50 -o lean.json")
    gymreel("evaluate CartPole-v1 -p hold --seeds 10-19 --max-steps 50 -o hold.json")
    gymreel("evaluate Acrobot-v1 -p hold --seeds 10-11 --max-steps 50 -o other.json")
    found = gymreel.json("compare lean.json hold.json")["differences"]["return"]
    assert (found["mean"], found["higher"]) == (50 - load_result("hold.json").returns[:4].mean(), 4)
    assert gymreel("compare hold.json lean.json").stdout.splitlines()[3].endswith("lean.json")
    assert "--allow-other-task" in gymreel.error("compare lean.json other.json")
    assert "gone.json" in gymreel.error("compare lean.json gone.json")

    held, random = (gymreel.json(f"evaluate recording -p {name} -o {name}.json -f") for name in ("hold", "random"))
    found = gymreel.json("compare hold.json random.json")["differences"]["mae"]
    assert found["mean"] == pytest.approx(held["mae"] - random["mae"])
    assert gymreel("compare hold.json random.json").stdout.splitlines()[3].endswith("hold.json")
    assert "both be closed-loop" in gymreel.error("compare lean.json hold.json")
