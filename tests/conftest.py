import gc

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


@pytest.fixture(scope="session")
def rtx():
    """The real TensorRT-RTX builder, which needs no GPU."""
    from trtx.compiler.backend import Backend

    if nvinfer.installed() != "tensorrt_rtx":
        unavailable("TensorRT-RTX is not the TensorRT in use")
    return Backend.choose("tensorrt", "sm_89")
