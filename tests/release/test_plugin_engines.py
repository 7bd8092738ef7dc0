"""Engines that the release built with plugins load with this code, and give the same results.

A TensorRT plan suits only one GPU and one TensorRT, so none can be stored: the checkout of 17b28aa that
TRTX_TEST_RELEASE names builds them here. Its cache is its own, so that no compiled plugin is shared.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import trtx
from tests.release import cases
from tests.release.fixtures import HERE, RELEASE, assert_same_results


@pytest.fixture(scope="module", params=["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def backend(request, unpacked):
    if not os.environ.get("TRTX_TEST_RELEASE"):
        pytest.skip("no checkout of the release; set TRTX_TEST_RELEASE")
    # The first path wins, and the others may be where TensorRT is.
    given = [os.environ["TRTX_TEST_RELEASE"], *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    paths = [str((request.config.invocation_params.dir / path).resolve()) for path in given if path]
    own = {"PYTHONPATH": os.pathsep.join(paths), "TRTX_CACHE": str(unpacked / "cache"), "TRTX_TRUST": "1"}
    command = [sys.executable, HERE / "build_plugin_engines.py", request.param, paths[0]]
    done = subprocess.run(command, cwd=unpacked, env=os.environ | own, capture_output=True, text=True)
    if "has no plugins" in done.stderr:
        pytest.skip("TensorRT-RTX has no plugins")
    assert done.returncode == 0, done.stderr
    return request.param


# One test, so that parallel workers do not each repeat the builds.
def test_they_load_and_give_the_same_results(backend):
    versions = {"detector": "trtx-1", "pose": "trtx-1", "plugin": RELEASE["plugin version"]}
    for name in cases.PLUGIN_ENGINES:
        engine = f"fresh-{name}.engine"
        assert_same_results(cases.results(engine), json.loads(Path(f"fresh-{name}.json").read_text()))
        if backend == "tensorrt":
            assert [plugin.version for plugin in trtx.load(engine).manifest.plugins] == [versions[name]]
