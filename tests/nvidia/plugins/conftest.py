import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from trtx.cli import main
from trtx.nvidia import nvinfer
from trtx.nvidia.plugins import compiler

MANUAL = (Path(__file__).parents[3] / "docs/plugins.md").read_text()
POLYNOMIAL = '''\
import trtx

KERNEL = """
TRTX_KERNEL {
    const long long i = thread_index();
    if (i >= call.output.size()) return;
    const float x = call.inputs[0][i], *c = call.fields.terms;
    call.result()[i] = (c[0] + c[1] * x + c[2] * x * x) * (call.fields.negate ? -1.f : 1.f);
}
"""

@trtx.plugin(KERNEL)
def polynomial(x, *, terms=(0.5, 1, 0), negate=False):
    return (terms[0] + terms[1] * x + terms[2] * x * x) * (-1 if negate else 1)
'''


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, trusted, with the manual's subsample.py and net.yaml, and polynomial.py."""
    for name, language in (("subsample.py", "python"), ("net.yaml", "yaml")):
        (tmp_path / name).write_text(re.search(f"(?s)```{language}\n(.*?)```", MANUAL)[1])
    (tmp_path / "polynomial.py").write_text(POLYNOMIAL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRTX_TRUST", "1")
    return tmp_path


@pytest.fixture
def command(folder, capsys):
    def run(line, status=0):
        found = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert found == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def with_plugins():
    """A TensorRT that has plugins. Its registry works without a GPU."""
    if nvinfer.installed() != "tensorrt" or compiler.find_nvcc() is None:
        pytest.skip("needs TensorRT itself, not TensorRT-RTX, and nvcc")


@pytest.fixture(params=["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "tensorrt":
        request.getfixturevalue("with_plugins")
        request.getfixturevalue("tensorrt")
    return request.param
