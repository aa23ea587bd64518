import json
import sys

import pytest
from click.testing import CliRunner

from gymreel.cli import main
from helpers.checked_recordings import write_sound


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Each test runs in its own folder, and forgets the modules that it imported from there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for file in tmp_path.rglob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture
def recording(tmp_path):
    """Three sound episodes of 30 steps in ./recording."""
    return write_sound(tmp_path / "recording", steps=30, instruction="fold the towel")


class Gymreel:
    """Runs a command line in this process."""

    def __call__(self, line, status=0):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, line, status=0):
        return json.loads(self(f"{line} --json", status).stdout)

    def error(self, line, status=2):
        """The message, which must be one paragraph and all that is printed."""
        result = self(line, status)
        assert result.stdout == ""
        assert result.stderr.startswith("Error: ")
        assert result.stderr.count("\n") == 1
        return result.stderr


@pytest.fixture
def gymreel():
    return Gymreel()
