import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_the_tree_search_beats_every_random_player():
    pytest.importorskip("ale_py")
    searched, at_random = runpy.run_path(str(EXAMPLES / "tree_search.py"))["compare"]("Asterix", 35, 12)
    assert searched > max(at_random)
