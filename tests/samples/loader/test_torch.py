import pickle
import subprocess
import sys

import pytest

from gymreel import ConfigError
from gymreel.samples import batches, fit_io
from helpers.training_sets import assert_same, drawn, every_step, video_set

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return video_set(tmp_path_factory.mktemp("video"))


def data_loader(loader, workers, **options):
    return torch.utils.data.DataLoader(loader, batch_size=None, num_workers=workers, **options)


@pytest.mark.parametrize(
    ("workers", "options"),
    [(0, {}), (2, {}), (3, {"persistent_workers": True}), (1, {"multiprocessing_context": "spawn"})],
)
def test_each_pass_of_a_data_loader_is_the_next_epoch(dataset, workers, options):
    loader = batches(dataset, fit_io(dataset, history=2), 8)
    wrapped = data_loader(loader, workers, **options)
    first, second = list(wrapped), list(wrapped)
    assert len(first) == len(wrapped) == 14
    assert first[0].observation["top"].dtype == torch.uint8
    assert sorted(drawn(first)) == sorted(drawn(second)) == every_step(dataset)
    assert drawn(first) != drawn(second)
    assert loader.state_dict()["epoch"] == 2


def test_the_number_of_workers_may_change_and_exceed_the_batches(dataset):
    loader = batches(dataset, fit_io(dataset), 64)
    for workers in (1, 0, 3, 2):
        assert sorted(drawn(data_loader(loader, workers))) == every_step(dataset)
    assert loader.state_dict()["epoch"] == 4


def test_a_state_that_only_the_workers_know_is_refused(dataset):
    loader = batches(dataset, fit_io(dataset), 4)
    next(iteration := iter(data_loader(loader, 2)))
    with pytest.raises(ConfigError, match="StatefulDataLoader"):
        loader.state_dict()
    del iteration


def test_a_pickled_loader_goes_on_by_itself(dataset):
    list(loader := batches(dataset, fit_io(dataset), 8))
    assert_same(pickle.loads(pickle.dumps(loader)), loader)


def test_torch_is_not_imported_and_a_loader_from_before_it_says_what_to_do(dataset):
    code = f"""
import sys
from gymreel.samples import batches, fit_io
io = fit_io({str(dataset.path)!r})
list(early := batches({str(dataset.path)!r}, io))
assert "torch" not in sys.modules
from torch.utils.data import DataLoader, IterableDataset
late = batches({str(dataset.path)!r}, io)
assert IterableDataset in type(late).__mro__ and not isinstance(early, IterableDataset)
print(sum(len(batch.step) for batch in DataLoader(late, batch_size=None)))
list(DataLoader(early, batch_size=None))"""
    run = subprocess.run([sys.executable, "-c", code], text=True, capture_output=True)
    assert run.stdout == "109\n"
    assert "import torch before calling batches" in run.stderr
