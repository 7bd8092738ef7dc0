import gc
import sys

import pytest

from tests.needs import data_folder, unavailable
from trtx.nvidia import cuda, nvinfer

# At the default of 700, a sixth of the time goes to searching the objects of torch and its like for cycles.
gc.set_threshold(10_000)


@pytest.fixture(scope="session")
def data():
    """The folder of real checkpoints, images and upstream's results."""
    folder = data_folder()
    if not folder.is_dir():
        unavailable(f"no test data at {folder}; set TRTX_TEST_DATA, or run python -m tools.make_test_data")
    return folder.resolve()


@pytest.fixture(scope="session")
def upstream(tmp_path_factory):
    """Calls a function in the one process that imports YOLO's own packages."""
    from tests.upstream import process  # which imports torch

    with process(tmp_path_factory.mktemp("upstream")) as call:
        yield call


@pytest.fixture(autouse=True)
def _ultralytics_stays_out():
    """Importing it patches Pillow and torch, which would fail later tests in place of this one."""
    yield
    assert not sys.modules.pop("ultralytics", None), "import it through the fixture `upstream`"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not cuda.device_count():
        pytest.skip("no NVIDIA GPU")


@pytest.fixture(scope="session", params=cuda.DRIVERS)
def driver(request):
    pytest.importorskip("pycuda" if request.param == "pycuda" else "cuda.bindings")
    return cuda.open_driver(0, request.param)


@pytest.fixture(scope="session")
def tensorrt():
    """The backend for this machine's GPU."""
    from trtx.compiler.backend import Backend

    if not nvinfer.installed():
        pytest.skip("TensorRT is not installed")
    backend = Backend.choose("tensorrt")
    with backend.driver.current():
        builder = nvinfer.create_builder()  # while one lives, TensorRT keeps its kernels loaded
    yield backend
    del builder


@pytest.fixture(params=["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def backend(request):
    """The CPU's backend, and then the GPU's."""
    from trtx.compiler.backend import Backend

    return Backend() if request.param == "cpu" else request.getfixturevalue("tensorrt")


@pytest.fixture(scope="session")
def rtx():
    """The real TensorRT-RTX builder, which needs no GPU."""
    from trtx.compiler.backend import Backend

    if nvinfer.installed() != "tensorrt_rtx":
        unavailable("TensorRT-RTX is not the TensorRT in use")
    return Backend.choose("tensorrt", "sm_89")
