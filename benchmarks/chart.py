"""Draws the README's chart from the saved results."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from gymreel.support.files import atomic_path

from .harness import RESULTS, Comparison

CHART = Path(__file__).parents[1] / "docs" / "images" / "speed.png"
OURS, RIVAL, INK, FAINT = "#1463b8", "#b9c0c9", "#1f2328", "#59636e"

# Each panel: its title, the benchmark, and the work as that names it. They are read row by row, two to a row.
PANELS = [
    ("Atari, DQN preprocessing, 1 env", "atari", "atari_dqn"),
    ("Atari, DQN preprocessing, 16 envs", "vector", "atari_dqn, 16 envs"),
    ("Shuffled batches, LeRobot AV1, cold epoch", "training", "Batches, AV1"),
    ("The same, later epochs with the cache", "training", "Batches, AV1, later epochs cached"),
    ("TFRecord replay, three 480×640 cameras", "replay", "TFRecord replay, full frames"),
    ("Shuffled batches, TFRecords at 224×224", "training", "Batches, AgileX TFRecords"),
    ("LeRobot replay, three AV1 cameras", "formats", "LeRobot replay, AV1"),
    ("RLDS replay", "formats", "RLDS replay"),
]


def saved(benchmark, work):
    path = RESULTS / f"{benchmark}.json"
    rows = json.loads(path.read_text()) if path.exists() else []
    return [Comparison(**row) for row in rows if row["work"] == work]


def draw_panel(axes, title, rows):
    """Bars for us and the rivals. The bare emulator is no rival but the limit, and gets a line."""
    limit = next((row.theirs for row in rows if "bare emulator" in row.rival), None)
    rivals = sorted((row for row in rows if "bare emulator" not in row.rival), key=lambda row: -row.theirs)
    speeds = [rivals[0].ours, *(row.theirs for row in rivals)]
    headline = f"{figure(speeds[0])} {rivals[0].unit}   {rivals[0].ratio:.{2 if rivals[0].ratio < 2 else 1}f}×"

    places = range(len(speeds))
    bars = axes.barh(places, speeds, height=0.72, color=[OURS] + [RIVAL] * len(rivals))
    axes.text(speeds[0] * 0.98, 0, headline, ha="right", va="center", color="white", weight="bold")
    axes.bar_label(bars, ["", *map(figure, speeds[1:])], padding=4, color=FAINT)
    axes.set_yticks(places, ["gymreel", *(row.rival.replace(" (", "\n(") for row in rivals)], color=INK)
    axes.get_yticklabels()[0].set_weight("bold")
    if limit:
        axes.axvline(limit, color=FAINT, linestyle=":", linewidth=1.2)
        axes.text(limit * 1.015, -0.36, f"bare\nemulator\n{figure(limit)}", va="top", color=FAINT)
    axes.set(xticks=[], xlim=(0, 1.2 * max(limit or 0, *speeds)), ylim=(places[-1] + 0.5, -0.5))
    axes.set_title(title, loc="left", size=11, weight="bold", color=INK)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def figure(speed):
    return f"{speed / 1e6:.1f} M" if speed >= 1e6 else f"{float(f'{speed:.3g}'):,.0f}"


def main():
    panels = [(title, saved(benchmark, work)) for title, benchmark, work in PANELS]
    if missing := {benchmark for (_, benchmark, _), (_, rows) in zip(PANELS, panels, strict=True) if not rows}:
        print(f"The chart is left as it is. It needs a full run of: {', '.join(sorted(missing))}")
        return
    chart = Figure(figsize=(12, 6.8), layout="constrained")
    chart.get_layout_engine().set(w_pad=0.15, h_pad=0.1)
    grid = chart.subplots(len(PANELS) // 2, 2, height_ratios=[1 + len(rows) for _, rows in panels[::2]])
    for axes, (title, rows) in zip(grid.flat, panels, strict=True):
        draw_panel(axes, title, rows)
    note = "Longer is faster. Each panel has its own scale; × is against its fastest rival, timed in the same run."
    chart.supxlabel(note, size=10, color=FAINT)
    with atomic_path(CHART) as draft:
        chart.savefig(draft, dpi=130)
    print(f"Drew {CHART}")


if __name__ == "__main__":
    main()
