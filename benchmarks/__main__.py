"""Runs every benchmark, or those named, each in a process of its own, and then draws the chart."""

import argparse
import compileall
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def topics() -> list[str]:
    """The modules that define `main()`. They are read and not imported, since the rivals take long to load."""
    modules = sorted(path for path in FOLDER.glob("*.py") if "\ndef main(" in path.read_text(encoding="utf-8"))
    return [path.stem for path in modules if path.stem not in ("__main__", "chart")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of: {', '.join(topics())}")
    chosen = parser.parse_args().topics or topics()
    if unknown := set(chosen) - set(topics()):
        parser.error(f"unknown topic {', '.join(sorted(unknown))}; choose from: {', '.join(topics())}")
    for package in FOLDER.parent.glob("*/__init__.py"):  # as pip has done for the rivals
        compileall.compile_dir(package.parent, quiet=1)
    failed = []
    for topic in [*chosen, "chart"]:
        print(f"\n## {topic}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{topic}"], cwd=FOLDER.parent).returncode:
            failed.append(topic)
    if failed:
        sys.exit(f"\nThese did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()
