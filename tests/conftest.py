import os
from pathlib import Path

import pytest
from hypothesis import settings

from helpers import buckets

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


@pytest.fixture(scope="module")
def s3_port():
    with buckets.s3_server() as port:
        yield port


@pytest.fixture
def bucket(s3_port, tmp_path, monkeypatch):
    """A new bucket. The environment names its server and made-up keys, so that no client asks any other host."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.chdir(tmp_path)
    with buckets.Bucket(s3_port, f"bucket{os.urandom(4).hex()}").proxied() as bucket:
        for name, value in bucket.environment.items():
            monkeypatch.setenv(name, value)
        yield bucket
