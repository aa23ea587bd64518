import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps tests out of the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def samples():
    """The folder of real recordings and the original programs' answers."""
    folder = os.environ.get("GYMREEL_SAMPLES")
    if not folder:
        pytest.skip("GYMREEL_SAMPLES does not name a folder of sample recordings")
    return Path(folder).resolve()
