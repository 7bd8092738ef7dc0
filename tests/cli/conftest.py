import shlex
from types import SimpleNamespace

import pytest

from trtx.cli import main
from trtx.nvidia import cuda


@pytest.fixture
def trtx(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, as on a machine with no GPU."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cuda, "device_count", lambda: 0)

    def run(line, *paths, status=0):
        found = main([*shlex.split(line), *map(str, paths)])
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err)

    return run
