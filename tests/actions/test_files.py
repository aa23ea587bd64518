import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from gymreel import ConfigError, fit_tokenizer, load_tokenizer
from gymreel.actions import KINDS
from helpers.motions import OURS, motion

FIXTURES = Path(__file__).parent / "fixtures"
ANSWERS = json.loads((FIXTURES / "v1_answers.json").read_text())
UNIFORM = (FIXTURES / "v1/uniform.json").read_text()


def edited(name, **changes):
    fields = {**json.loads((FIXTURES / f"v1/{name}.json").read_text()), **changes}
    return json.dumps({key: value for key, value in fields.items() if value is not ...})


def test_every_kind_has_a_fixture():
    assert set(KINDS) <= set(ANSWERS)


@pytest.mark.parametrize("name", ANSWERS)
def test_files_of_version_1_keep_their_meaning(name):
    tokenizer, answer = load_tokenizer(FIXTURES / f"v1/{name}.json"), ANSWERS[name]
    assert tokenizer.encode(answer["action"], answer["state"]).tolist() == answer["tokens"]
    np.testing.assert_equal(tokenizer.decode(answer["tokens"], answer["state"]), answer["decoded"])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("kind", "relative"), [*((kind, False) for kind in KINDS), *((kind, True) for kind in OURS)])
def test_saved_and_pickled_tokenizers_are_exact(tmp_path, kind, relative, dtype):
    actions, states = (array.astype(dtype).reshape(-1, 10, 4) / 3 for array in motion(200))
    tokenizer = fit_tokenizer(kind, actions[:15], relative=relative, state=states[:15], names=list("aßcd"))
    tokens = tokenizer.encode(actions, states)
    tokenizer.save(tmp_path / "new/tokens.json")
    for copy in (load_tokenizer(tmp_path / "new/tokens.json"), pickle.loads(pickle.dumps(tokenizer))):
        assert (copy, copy.names, copy.token_space) == (tokenizer, list("aßcd"), tokenizer.token_space)
        np.testing.assert_array_equal(copy.encode(actions, states), tokens)
        np.testing.assert_array_equal(copy.decode(tokens, states), tokenizer.decode(tokens, states), strict=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_may_pass_through_an_editor_or_a_formatter(tmp_path, encoding):
    text = json.dumps(json.loads(edited("rt1_dict")), sort_keys=True, indent="\t").replace("\n", "\r\n")
    (tmp_path / "TOKENS.JSON").write_bytes(text.encode(encoding))
    assert load_tokenizer(tmp_path / "TOKENS.JSON") == load_tokenizer(FIXTURES / "v1/rt1_dict.json")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        (UNIFORM[:-20], "not valid JSON"),
        ("[1]", "no JSON object"),
        ('{"model": 3}', "neither a saved tokenizer"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (edited("uniform", version=3), "upgrade gymreel"),
        (edited("uniform", kind="even"), "unknown kind"),
        (edited("uniform", vocab_size=...), "'vocab_size' is missing"),
        (edited("uniform_relative", relative_joints=...), "'relative_joints' is missing"),
        (edited("uniform", low=[0, 1]), "low must hold"),
        (edited("uniform", low=[9, 9, 9]), "low is above high"),
        (edited("fitted", levels=[[0, 1], [2, 1], [0]]), "levels of elbow"),
        (edited("rt1", clip_tokens="false"), "clip_tokens"),
        (edited("fast", bpe={}), "'model' is missing"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(ConfigError, match=rf"bad\.json.*{cause}"):
        load_tokenizer(tmp_path / "bad.json")


def test_a_missing_file_an_empty_folder_and_needless_options(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.json.*No such file"):
        load_tokenizer(tmp_path / "absent.json")
    with pytest.raises(ConfigError, match="has neither"):
        load_tokenizer(tmp_path)
    with pytest.raises(ConfigError, match="no options"):
        load_tokenizer(FIXTURES / "v1/fast.json", horizon=3)
