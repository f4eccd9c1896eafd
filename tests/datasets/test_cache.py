import hashlib
import re

import pooch
import pytest
import requests

from nnci.datasets import cache, fetch
from nnci.exceptions import InputError

CONTENT = b"a,b\n1,2\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Mock a one-file registry and its downloader, which returns or raises ``server.response``."""

    class MockDownloader:
        response = CONTENT
        call_count = 0

        def __call__(self, url, target, _):
            self.call_count += 1
            if isinstance(self.response, Exception):
                raise self.response
            with open(target, "wb") as stream:  # noqa: PTH123
                stream.write(self.response)

    def load_registry(self, _):
        self.registry["toy/a.csv"] = hashlib.sha256(CONTENT).hexdigest()
        self.urls["toy/a.csv"] = "https://data.invalid/a.csv"

    mock = MockDownloader()
    monkeypatch.setenv("NNCI_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(pooch.Pooch, "load_registry", load_registry)
    monkeypatch.setattr(pooch.core, "choose_downloader", lambda *_, **__: mock)
    return mock


def test_a_file_is_downloaded_once(server, tmp_path):
    assert fetch("toy/a.csv") == fetch("toy/a.csv") == tmp_path / "toy/a.csv"
    assert (tmp_path / "toy/a.csv").read_bytes() == CONTENT
    assert server.call_count == 1


def test_cache_hit_does_not_write(server, monkeypatch):
    fetch("toy/a.csv")
    monkeypatch.setattr(pooch.core, "make_local_storage", pytest.fail)
    assert fetch("toy/a.csv").read_bytes() == CONTENT


def test_corrupt_file_is_downloaded_again(server):
    fetch("toy/a.csv").write_bytes(b"a,b\n1,")
    assert fetch("toy/a.csv").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (requests.ConnectionError(), "download failed"),
        (b"<html>Sign in</html>", "does not match the published hash"),
        (PermissionError(), "not writable"),
    ],
)
def test_a_failed_download_names_cause_and_remedy(server, tmp_path, response, cause):
    server.response = response
    with pytest.raises(OSError, match=f"{cause}.*https://data.invalid/a.csv.*NNCI_DATA_HOME"):
        fetch("toy/a.csv")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_unknown_file_raises(server):
    with pytest.raises(InputError, match="not a known data file"):
        fetch("../secret")


def test_every_file_is_pinned_to_a_hash_and_a_commit():
    files = cache._create_cache()
    assert len(files.registry) == 130
    for name, digest in files.registry.items():
        assert re.fullmatch("[0-9a-f]{64}", digest)
        assert re.match("https://.*/[0-9a-f]{40}/", files.get_url(name))
