"""A plugin file runs only with the user's consent."""

import numpy as np
import pytest

from trtx.nvidia import plugins
from trtx.nvidia.plugins import scripts


@pytest.fixture
def mark(folder, monkeypatch):
    """The file that subsample.py makes when it is run. Nothing is trusted."""
    with (folder / "subsample.py").open("a") as file:
        file.write("open('ran', 'w').close()\n")
    np.save(folder / "x.npy", np.ones((1, 3, 8, 12), np.float32))
    monkeypatch.setenv("TRTX_TRUST", "0")
    monkeypatch.setattr(scripts, "_declared", {})
    return folder / "ran"


def forget(monkeypatch):
    """As a new process would."""
    monkeypatch.setenv("TRTX_TRUST", "")
    scripts._declared.clear()


@pytest.mark.parametrize("line", ["build {} --backend cpu", "inspect {}", "probe {} noise:1 --backend cpu"])
@pytest.mark.parametrize("netdef", ["net.yaml", "user.yaml"])
def test_a_netdef_runs_no_file_unasked(command, mark, folder, line, netdef):
    (folder / "user.yaml").write_text(
        "netdef: 1\nuse: net\ninputs: {x: [2]}\nlayers: {y: x + 1}\noutputs: y\n"
    )
    refusal = command(line.format(netdef), status=2).err
    assert "net.yaml:2: this needs the plugin code in" in refusal
    assert "--trust" in refusal
    assert not mark.exists()


def test_a_cpu_engine_runs_no_file_unasked(command, mark, monkeypatch):
    command("build net.yaml --backend cpu -o net.engine --trust")
    mark.unlink()
    forget(monkeypatch)
    assert "net.engine: this needs the plugin code in subsample.py" in command("run net.engine x.npy", 2).err
    assert "small" in command("inspect net.engine").out
    assert not mark.exists()
    assert "0.5" in command("run net.engine x.npy --json --trust").out
    assert mark.exists()


def test_shipped_plugins_need_no_trust_but_a_file_of_the_same_name_does(command, mark, folder, monkeypatch):
    text = "netdef: 1\nplugins: {}\ninputs: {{x: [3, 8, 12]}}\nlayers:\n  y: Equal(x, x)\noutputs: y\n"
    (folder / "Equal.py").write_text(plugins.shipped()["Equal"].read_text() + "open('ran', 'w').close()\n")
    for name, listed, flag in (("shipped", "Equal", ""), ("own", "Equal.py", "--trust")):
        (folder / f"{name}.yaml").write_text(text.format(listed))
        assert not mark.exists()
        command(f"build {name}.yaml --backend cpu -o {name}.engine {flag}")
    forget(monkeypatch)
    command("run shipped.engine x.npy")
    command("run own.engine x.npy", status=2)
