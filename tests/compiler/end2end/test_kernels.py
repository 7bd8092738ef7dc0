"""The plugin's kernels, and the one that feeds its engine, against the CPU: emulated, and on a GPU."""

import ctypes
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import trtx
from tests import models
from tests.compiler.end2end import cases
from tests.compiler.end2end.cases import OPTIONS, write
from tests.runtime.gpu.simulated import HostDriver
from trtx.errors import TrtxError
from trtx.formats.manifest import Preprocess, TensorInfo
from trtx.graph import TensorSpec
from trtx.nvidia import cuda
from trtx.nvidia.cuda import Memory
from trtx.nvidia.engines import layout
from trtx.nvidia.plugins import Format, LayerSpec, Size
from trtx.nvidia.plugins.end2end import END_TO_END, LetterboxCall, NmsCall
from trtx.nvidia.plugins.launch import Launcher, Operand
from trtx.reference import interpreter
from trtx.runtime.gpu import backend, pipeline
from trtx.runtime.gpu.kernels import Feeding
from trtx.runtime.gpu.staging import Staging
from trtx.runtime.predictor import Predictor
from trtx.tasks import end2end, kernels
from trtx.tasks.image.placement import unmoved
from trtx.tasks.image.yuv import YuvFrame

CONVERSIONS = {  # the kernels' PTX
    'asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));': "bits = to_halves(value, 0);",
    'asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(': "(value = to_float(",
}
ENTRY = """
extern "C" void launch_{0}(const Call* call, int columns, int rows, int count, bool wait) {{
    const auto kernel = [](const Call* call) {{ {0}(*reinterpret_cast<const {1}*>(call)); }};
    run_kernel(kernel, call, columns, rows, count, wait);
}}"""


class Emulator(HostDriver):
    outside_capture = staticmethod(HostDriver.current)

    def __init__(self, folder):
        super().__init__()
        source = END_TO_END.device_source + Path(kernels.__file__).with_name("feed.cu").read_text()
        for ptx, plain in CONVERSIONS.items():
            source = source.replace(ptx, plain)
        source += "".join(ENTRY.format(name, "Call") for name in END_TO_END.kernels)
        (folder / "kernels.cpp").write_text(source + ENTRY.format("feed", "Feeding"))
        options = ["-std=c++17", "-O1", "-w", "-ffp-contract=off", "-shared", "-fPIC", "-o", "kernels.so"]
        header = Path(__file__).with_name("host.h")
        subprocess.run(["g++", *options, "-include", header, "kernels.cpp"], cwd=folder, check=True)
        self._library = ctypes.PyDLL(str(folder / "kernels.so"))  # which keeps the GIL: one launch at a time

    def launch(self, kernel, grid, block, struct, stream, shared=0, dependent=False):
        wait = kernel in ("end2end_suppress", "end2end_masks")  # which take any number of threads
        columns, block = (min(grid[0], 2), 64) if wait else (grid[0], block)
        getattr(self._library, f"launch_{kernel}")(struct, columns, grid[1], block, wait)

    def capture(self, work, stream):
        return work

    def download(self, target, source, stream):
        ctypes.memmove(target.ctypes.data, source, target.nbytes)


@pytest.fixture(scope="module", params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def device(request, tmp_path_factory):
    if request.param == "real":
        return cuda.open_driver(0)
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    return Emulator(tmp_path_factory.mktemp("emulated"))


def uploaded(driver, array, stream):
    memory = driver.allocate(array.nbytes)
    driver.upload(memory.pointer, np.ascontiguousarray(array), stream)
    driver.synchronize(stream)
    return memory


def launched(driver, op, inputs, stored=None):
    """Runs a layer. Its outputs and workspace start as garbage, as TensorRT's may."""
    shapes = [x.shape for x in inputs]
    use = op.use(shapes, {}, False)
    spec = LayerSpec.from_fields(use.fields)
    shapes += [x.shape for x in op.results(*map(TensorSpec, shapes))]
    formats = [spec.format(index, len(inputs)) for index in range(len(shapes))]
    outputs = [
        np.empty(stored or s, f.dtype) for s, f in list(zip(shapes, formats, strict=True))[len(inputs) :]
    ]
    sizes = [*(x.nbytes for x in outputs), Size.of(spec.workspace).evaluate(shapes)]
    arrays = [x.astype(f.dtype) for x, f in zip(inputs, formats, strict=False)]
    with driver.current():
        stream = driver.stream()
        memory = [uploaded(driver, x, stream) for x in (*arrays, *(np.full(n, 255, np.uint8) for n in sizes))]
        operands = [Operand(m.pointer, s, f) for m, s, f in zip(memory, shapes, formats, strict=False)]
        launcher = Launcher(driver, END_TO_END, spec, use.fields)
        launcher(operands[: len(inputs)], operands[len(inputs) :], stream, memory[-1].pointer)
        for array, operand in zip(outputs, operands[len(inputs) :], strict=True):
            driver.download(array, operand.pointer, stream)
        driver.synchronize(stream)
    return outputs


def twin(op, inputs):
    found = interpreter.compute(op, None, *map(torch.from_numpy, inputs))
    return [x.numpy() for x in (found if isinstance(found, tuple) else [found])]


@pytest.mark.parametrize("interpolation", ["linear", "pil-bicubic"])
@pytest.mark.parametrize("resize", ["letterbox", "letterbox-corner", "crop", "stretch"])
@pytest.mark.parametrize(("channels", "half"), [(3, True), (3, False), (1, True)])
def test_the_letterbox_equals_the_cpus(resize, interpolation, channels, half, device):
    mean = (0.4, 0.5, 0.6)[:channels]
    preprocess = Preprocess(resize=resize, interpolation=interpolation, crop=0.875, mean=mean, std=0.5)
    formats = (2, Format.HALF, Format.HALF_CHANNELS_LAST) if half else (1, Format.FLOAT, Format.FLOAT)
    op = LetterboxCall(preprocess, (channels, 16, 24), *formats)
    tensor = TensorInfo(name="x", shape=(), dtype=op.layout.dtype, channels_last=half, fold=op.fold)
    for size in [(16, 24), (1, 1), (5, 48), (61, 30), (33, 90), (32, 48), (7, 9)]:
        frames = np.stack([models.frame(*size, seed) for seed in range(2)])
        (expected,) = twin(LetterboxCall(preprocess, op.network), [frames])
        expected = layout.pack(tensor, expected)
        (found,) = launched(device, op, [frames], expected.shape)
        levels = 0.2 if interpolation == "linear" else 2.2  # Pillow's weights are in fixed point
        np.testing.assert_allclose(found, expected, atol=levels * 2 / 255, err_msg=str(size))


@pytest.mark.parametrize(
    ("extras", "settings"),
    [(0, {}), (6, {"point_size": 3}), (4, {"point_size": 2}), (1, {"rotated": True}), (4, {"mask_words": 1})],
)
@pytest.mark.parametrize("size", [(90, 70), (12, 9)])  # the second has no room for every mask
def test_nms_equals_the_cpus(extras, settings, size, device):
    random, batch, count = np.random.default_rng(0), 4, 300
    corners = random.uniform(-8, 56, (batch, count, 2))
    columns = [corners, corners + random.uniform(4, 30, corners.shape), random.random((batch, count, 1))]
    columns += [random.integers(0, 3, (batch, count, 1)), random.normal(0, 20, (batch, count, extras))]
    inputs = [
        np.zeros((batch, *size, 3), np.uint8),
        np.concatenate(columns, 2, dtype=np.float32),
        np.float32([[0.25], [0.5], [0.9], [1]]),
        np.float32([[0.7], [0.1], [0.45], [0.45]]),
        np.int32([[0], [1], [0], [0]]),
        np.int32([[1, 1, 1], [1, 1, 1], [0, 5, 1], [1, 1, 1]]),
        *[random.normal(size=(batch, extras, 12, 16)).astype(np.float32)] * ("mask_words" in settings),
    ]
    op = NmsCall(LetterboxCall(Preprocess(), (3, 48, 64)), 100, **settings)
    expected = twin(op, inputs)
    assert expected[0][0] > expected[0][1] > expected[0][3] == 0
    for index, (found, right) in enumerate(zip(launched(device, op, inputs), expected, strict=True)):
        np.testing.assert_array_equal(found, right, f"output {index}", strict=True)


def test_frames_of_any_kind_and_their_settings_reach_the_engines_inputs(device, tmp_path):
    manifest = trtx.build(write(tmp_path, "detect"), backend="cpu", batch=4, **OPTIONS).manifest
    plain, other = models.frame(20, 30), models.frame(20, 30, 1)
    frames = [plain, other[:, ::-1], YuvFrame.of(plain[..., 0].copy(), other[:10, :15, :2].copy())]
    choices = [{}, {"conf": 0.5, "classes": (1,)}, {"iou": 0.2, "agnostic": True}]
    settings = [manifest.postprocess.changed(**choice) for choice in choices]
    pixels = np.stack([plain, frames[1], frames[2].to_bgr(), np.zeros_like(plain)])
    expected = end2end.inputs_for(manifest, pixels, settings)
    expected["conf"][3], expected["iou"][3] = np.inf, 0  # the place that no frame takes
    with device.current():
        stream = device.stream()
        staging = Staging(device, stream, 4, manifest.preprocess, 20 * 30)
        for frame, chosen in zip(frames, settings, strict=True):
            staging.reserve(frame, unmoved((20, 30)), chosen)()
        staging.upload(4)
        buffers = {name: uploaded(device, np.full_like(x, 7), stream) for name, x in expected.items()}
        Feeding(device, (4, 3, 20, 30), buffers, 3).enqueue(staging.frames, stream)
        for name, right in expected.items():
            device.download(found := np.empty_like(right), buffers[name].pointer, stream)
            device.synchronize(stream)
            np.testing.assert_array_equal(found, right, name)


def test_the_gpu_backends_host_side_gives_the_cpu_backends_results(device, tmp_path, monkeypatch):
    """The CPU's graph stands in for TensorRT, between the emulated feed and the downloads."""
    if not isinstance(device, Emulator):
        pytest.skip("test_on_gpu.py runs the real thing")
    engine = trtx.build(write(tmp_path, "pose"), backend="cpu", batch="1:2:4", **OPTIONS)
    manifest, on_cpu = engine.manifest, trtx.load(engine)

    class Context:
        def __init__(self, plan, shapes, scratch, stream):
            manifest.profile_for(shapes)
            self.shapes = shapes | {x.name: (shapes["frames"][0], *x.shape[1:]) for x in manifest.outputs}
            self.arrays = {
                x.name: np.zeros(self.shapes[x.name], x.dtype) for x in manifest.inputs + manifest.outputs
            }
            self.buffers = {name: Memory(x.ctypes.data, x.nbytes) for name, x in self.arrays.items()}

        def enqueue(self, stream):
            for name, x in on_cpu.infer({x.name: self.arrays[x.name] for x in manifest.inputs}).items():
                self.arrays[name][...] = x

    plan = SimpleNamespace(manifest=manifest, driver=device, scratch=lambda: None)
    monkeypatch.setattr(backend, "Plan", lambda *_: plan)
    monkeypatch.setattr(backend, "nvinfer", SimpleNamespace(version=lambda: "a stand-in"))
    monkeypatch.setattr(pipeline, "Context", Context)
    faults = [TrtxError("CUDA failed with CUDA_ERROR_STREAM_CAPTURE_INVALIDATED")] * 2

    def capture(work, stream):
        """The first batches must give their results although another thread has spoilt their captures."""
        if faults:
            raise faults.pop()
        return work

    monkeypatch.setattr(device, "capture", capture)
    with Predictor(engine, backend.GpuBackend(engine, device)) as predictor, predictor.queue() as queue:
        chosen = (
            predictor.batch(cases.frames(), classes=1, conf=0.6) + queue._commit_all(cases.frames()).result()
        )
    assert not faults
    expected = on_cpu.batch(cases.frames(), classes=1, conf=0.6) + on_cpu.batch(cases.frames())
    for found, right in zip(chosen, expected, strict=True):
        cases.assert_same(found, right, 0.001)
