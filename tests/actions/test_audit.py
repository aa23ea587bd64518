import json

import numpy as np
import pytest
from gymnasium import spaces

from gymreel import fit_tokenizer
from gymreel.actions import KINDS
from helpers.motions import motion


@pytest.fixture
def audit():
    whole_numbers = fit_tokenizer("uniform", spaces.Box(0, 10, (2,)), 11, names=["waist", "gripper"])
    return whole_numbers.audit([[[1.25, 5], [1, 5], [3, 5]], [[3, 5], [12, 5]]])


def test_figures_worked_out_by_hand(audit):
    rms = np.sqrt((0.25**2 + 2**2) / 5)
    assert audit.to_dict() == {
        "kind": "uniform",
        "steps": 5,
        "horizon": None,
        "tokens_per_chunk": 2,
        "tokens_per_step": 2,
        "pooled_error": pytest.approx(rms / 11 / np.sqrt(2)),
        "names": ["waist", "gripper"],
        "range": [11, 0],
        "rms_error": [pytest.approx(rms), 0],
        "max_error": [2, 0],
        "clipped": [0.2, 0],
        "bins_used": [3, 1],
        "repeat_accuracy": [1 / 3, 1],  # The 3 that opens the second episode repeats nothing.
    }


def test_prints_as_a_table(audit):
    assert str(audit).splitlines() == [
        "uniform tokens on 5 steps: RMS error 5.794% of a joint's range",
        "joint    range  RMS error  max error  clipped  bins used  repeat accuracy",
        "waist       11   9.01e-01   2.00e+00    20.0%          3            33.3%",
        "gripper      0   0.00e+00   0.00e+00     0.0%          1           100.0%",
    ]


@pytest.mark.parametrize("steps", [1, 30])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_strict_json(kind, steps):
    actions, _ = motion(steps)
    audit = fit_tokenizer(kind, actions).audit(actions)
    assert json.loads(json.dumps(audit.to_dict(), allow_nan=False))["steps"] == steps
    assert len(str(audit).splitlines()) == 6
