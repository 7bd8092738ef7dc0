import pytest

from tests.release import fixtures


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    fixtures.unpack(folder)
    return folder


@pytest.fixture(autouse=True)
def among_the_fixtures(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)
    monkeypatch.setenv("TRTX_TRUST", "1")
