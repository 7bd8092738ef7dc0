import pytest

from tests.compiler.fusion import running
from trtx.compiler.fusion import timing
from trtx.nvidia import cuda


@pytest.fixture(scope="module")
def real():
    """What runs a kernel on the GPU, and that GPU's description."""
    driver = cuda.open_driver()
    if int(driver.architecture[3:]) < 80:
        pytest.skip("fused kernels need compute capability 8.0")
    return running.OnGpu(driver), timing.describe_gpu(driver, 0)
