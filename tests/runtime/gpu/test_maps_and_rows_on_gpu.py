"""maps.cu and rows.cu against their CPU twins, alone and behind a tiny engine of each task."""

import numpy as np
import pytest

from tests.tasks import tiny
from trtx import tasks
from trtx.analysis.check.comparing import compare
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise
from trtx.formats.manifest import Preprocess, TensorInfo
from trtx.runtime.gpu.kernels import Letterbox
from trtx.runtime.gpu.staging import Staging
from trtx.runtime.predictor import load
from trtx.tasks.base import DeviceOutput
from trtx.tasks.image.placement import place
from trtx.tasks.image.preprocess import to_tensor

pytestmark = pytest.mark.gpu

ANY_SIZE = [(45, 70), (1, 1), (301, 517), (2, 200), (32, 48)]
SMALL = [(32, 48), (1, 1), (7, 45), (31, 2)]
COLOURS = {"resize": "pad", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}
# The task, one image's output, and the manifest's settings.
CASES = {
    "semantic": ("semantic", (19, 8, 12), {"preprocess": {"resize": "stretch"}}),
    "semantic-wide-letterbox": ("semantic", (300, 4, 6), {}),
    "semantic-binary": ("semantic", (1, 32, 48), {"probabilities": True}),
    "depth": ("depth", (32, 48), {"preprocess": {"resize": "stretch"}}),
    "depth-letterbox": ("depth", (1, 16, 24), {}),
    "embed": ("embed", (7,), {}),
    "embed-normalised": ("embed", (385, 1, 1), {"normalize": True}),
    "restore": ("restore", (3, 96, 144), {"preprocess": COLOURS}),
    "restore-grey": ("restore", (1, 32, 48), {"preprocess": {"resize": "pad"}}),
    "text": ("text", (26, 5), {}),
    "text-wide": ("text", (9, 1001), {"blank": "last", "probabilities": True}),
}


def arrays(result):
    return {name: x for name, x in vars(result).items() if isinstance(x, np.ndarray)}


def assert_same(found, right, message):
    assert type(found) is type(right)
    assert arrays(found).keys() == arrays(right).keys() != set()
    for name, expected in arrays(right).items():
        assert getattr(found, name).dtype == expected.dtype, message
        np.testing.assert_allclose(getattr(found, name), expected, 1e-5, 1e-6, err_msg=f"{message}: {name}")


def staged(driver, stream, preprocess, sizes):
    """Uploads a batch whose last place is blank."""
    staging = Staging(driver, stream, len(sizes) + 1, preprocess, 1 << 16)
    placements = [place(size, tiny.SIZE, preprocess) for size in sizes]
    for placement in placements:
        staging.reserve(tiny.picture(placement.frame), placement, tiny.manifest().postprocess)()
    staging.upload(len(sizes) + 1)
    return staging, placements


@pytest.mark.parametrize("case", CASES)
def test_a_kernel_equals_its_twin(driver, case):
    name, shape, settings = CASES[case]
    task, manifest = tasks.named(name), tiny.manifest(**settings)
    sizes = SMALL if task.stitches else ANY_SIZE
    output = np.random.default_rng(0).standard_normal((len(sizes) + 1, *shape), np.float32)
    output[0] = output[0].round()  # for ties
    with driver.current():
        stream, memory = driver.stream(), driver.allocate(output.nbytes)
        driver.upload(memory.pointer, output, stream)
        staging, placements = staged(driver, stream, manifest.preprocess, sizes)
        stage = task.gpu_stage(driver, manifest, [DeviceOutput(output.shape, memory.pointer)], tiny.SIZE)
        for _ in range(2):  # a map's buffer grows after the first
            stage.enqueue(staging.frames, stream)
            driver.synchronize(stream)
            results = stage.results(placements)
    for found, values, placement in zip(results, output[:-1], placements, strict=True):
        right = task.postprocess([values], manifest, placement, manifest.postprocess)
        assert_same(found, right, f"frame {placement.frame}")


def test_padding_repeats_the_frame_s_edge(driver):
    preprocess, tensor = Preprocess(**COLOURS), np.empty((len(SMALL) + 1, 3, *tiny.SIZE), np.float32)
    with driver.current():
        stream, memory = driver.stream(), driver.allocate(tensor.nbytes)
        staging, placements = staged(driver, stream, preprocess, SMALL)
        described = TensorInfo(name="x", shape=tensor.shape)
        Letterbox(driver, described, tensor.shape, memory.pointer, preprocess).enqueue(staging.frames, stream)
        driver.download(tensor, memory.pointer, stream)
        driver.synchronize(stream)
    for found, placement in zip(tensor, placements, strict=False):
        right = to_tensor(tiny.picture(placement.frame), placement, preprocess)
        np.testing.assert_allclose(found, right, atol=1e-5, err_msg=f"frame {placement.frame}")


@pytest.mark.parametrize("task", tiny.NETWORKS)
def test_an_engine_passes_its_check_and_runs_alike_every_way(tensorrt, task):
    model = tiny.model(task, precision="fp16", batch=2)
    engine = make_engine(model, optimise(model, tensorrt), tensorrt)
    assert not (verdict := compare(engine, model)).wrong, verdict
    pictures = [tiny.picture(size, seed) for seed, size in enumerate([(20, 30), (32, 48), (90, 131)])]
    with load(engine) as predictor, load(engine, nms="cpu") as twin:
        expected = twin.batch(pictures)
        for found, right in zip(predictor.batch(pictures), expected, strict=True):
            assert_same(found, right, "in a batch")
        with predictor.queue() as queue:
            futures = [queue.commit(pixels) for pixels in pictures[:2]]
            for future, right in zip(futures, expected, strict=False):
                assert_same(future.result(), right, "through the queue")
