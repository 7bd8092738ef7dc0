import pytest

from tests.primitives import written
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise

DETECTOR = (
    "a: Conv(c=16, k=6, s=2, p=2)",
    "b: Conv(silu(a), c=16, k=3, s=2)",
    "head as y: AnchorHead([b, maxpool(b, k=2)], classes=3)",
)


@pytest.fixture(scope="session")
def detector(tensorrt):
    """A small FP16 engine with random weights, for batches of up to 4."""
    built = written([3, 64, 96], *DETECTOR, precision="fp16", batch="1:2:4")
    return make_engine(built, optimise(built, tensorrt), tensorrt)
