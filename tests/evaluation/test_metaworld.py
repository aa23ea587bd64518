"""The manual's recipe for Meta-World, whose envs take their seed when they are built."""

import re
from pathlib import Path

import numpy as np
import pytest

import gymreel

pytest.importorskip("metaworld")


@pytest.mark.filterwarnings("ignore")
def test_it_is_refused_bare_and_plays_distinct_episodes_when_seeded_at_reset():
    page = (Path(__file__).parents[2] / "docs/evaluation.md").read_text("utf-8")
    exec(re.search(r"import gymnasium\nimport metaworld.*?(?=print)", page, re.DOTALL)[0], recipe := {})

    def returns(build, num_envs):
        still = lambda batch: np.zeros((len(batch), 4))  # noqa: E731
        return gymreel.evaluate(still, build, 3, num_envs, max_steps=2, workers=0).returns.tolist()

    with pytest.raises(gymreel.ConfigError, match="ignores the seed"):
        returns(lambda: recipe["push"]().env, 2)
    alone = returns(recipe["push"], 1)
    assert alone == returns(recipe["push"], 2)
    assert len(set(alone)) == 3
