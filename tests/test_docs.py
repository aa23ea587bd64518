"""The manual's Python examples run, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gymreel.envs.replay.demo import demo_recording

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WITHOUT_PYGAME = "import sys\nsys.modules['pygame'] = None\n"  # the README's install line does not bring it


def examples_in(page):
    blocks = re.findall(r"(<!-- not run: .*?-->\n)?```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return "\n".join(code for excuse, code in blocks if not excuse)


@pytest.mark.parametrize("page", [page for page in PAGES if examples_in(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    for folder in ("recordings", "gymreel-demo/recording"):
        shutil.copytree(demo_recording(), tmp_path / folder)
    (tmp_path / "examples.py").write_text(WITHOUT_PYGAME + examples_in(page), encoding="utf-8")
    result = subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
