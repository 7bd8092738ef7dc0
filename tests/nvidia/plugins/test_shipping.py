"""A plugin's library travels with its source, and a script that builds it."""

import ctypes
import os
import subprocess

import pytest

import trtx
from tests import models
from tests.headers import ROOTS, needs_headers
from tests.networks import for_tensorrt
from trtx import TrtxError
from trtx.nvidia import plugins
from trtx.nvidia.plugins import compiler, shipping
from trtx.serve.deepstream import folder as deepstream
from trtx.serve.triton import repository as triton

NAMES = ("EndToEnd_TRT", "FusedBlock_TRT")


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """Its manifest names two built-in plugins and an existing library. Nothing is compiled."""
    library = tmp_path / "libother.so.1"
    library.write_bytes(b"\x7fELF")
    monkeypatch.setattr(compiler, "library", lambda *_: library)
    providers = [*map(plugins.find_built_in, NAMES), plugins.Library("Other_TRT", "7", str(library))]
    built = trtx.build(models.detector(tmp_path), backend="cpu")
    return for_tensorrt(built, plugins=tuple(plugins.record(x, "cpp") for x in providers))


@pytest.mark.parametrize(
    ("export", "home"),
    [(plugins.write_libraries, ""), (triton.export, "detector_engine"), (deepstream.export, "detector")],
)
def test_every_export_holds_each_library_with_its_source(export, home, engine, tmp_path):
    for _ in range(2):
        export(engine, tmp_path / "out")
    found = {path.name: path.read_text() for path in (tmp_path / "out" / home).glob("lib*")}
    assert set(found) == {
        "libother.so.1",
        *(f"lib{name}.{end}" for name in NAMES for end in ("so", "cu", "sh")),
    }
    assert ["--fmad=false" in found[f"lib{name}.sh"] for name in NAMES] == [True, False]


def test_a_users_own_source_is_not_replaced(engine, tmp_path):
    (tmp_path / "libFusedBlock_TRT.cu").write_text("mine")
    with pytest.raises(TrtxError, match="is in the way"):
        plugins.write_libraries(engine, tmp_path)
    assert [path.read_text() for path in tmp_path.glob("lib*_TRT*")] == ["mine"]


@needs_headers
def test_the_script_builds_the_library_anywhere(engine, tmp_path):
    folder = tmp_path / "my $plugins"
    shipping.write_libraries(engine, folder)
    command = ["sh", folder / "libFusedBlock_TRT.sh", "sm_87"]
    subprocess.run(command, env=os.environ | {"TENSORRT_ROOT": ROOTS[0]}, check=True)
    assert hasattr(ctypes.CDLL(str(folder / "libFusedBlock_TRT.so")), "trtx_alias")
