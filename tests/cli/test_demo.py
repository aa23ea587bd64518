from pathlib import Path

import cv2


def files(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


def test_the_demo_runs_again_and_spares_the_users_files(gymreel):
    result = gymreel.json("demo")
    assert [(episode["steps"], episode["return"]) for episode in result["episodes"]] == [(100, 100)] * 4
    assert result["steps_per_second"] > 0
    blue, green, red = cv2.imread(result["picture"]).transpose(2, 0, 1)
    assert ((red > 190) & (green < 70) & (blue < 70)).sum() > 1000  # the block
    assert gymreel.json(f"check {result['recording']} --quick")["findings"] == []

    Path("gymreel-demo/notes.txt").write_text("mine")
    before = files(".")
    assert "steps/s" in gymreel("demo").stdout
    assert files(".") == before

    Path("gymreel-demo/recording/episode_0.tfrecord").write_text("mine too")
    before = files("gymreel-demo")
    assert Path(gymreel.json("demo")["picture"]) == Path("gymreel-demo-2/demo.png")
    assert files("gymreel-demo") == before
    assert sorted(path.name for path in Path().iterdir()) == ["gymreel-demo", "gymreel-demo-2"]
