"""Runs a fused kernel with no TensorRT, on the GPU or on an emulation of one, and checks its results."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np

from trtx import reference
from trtx.compiler.fusion import source, workers
from trtx.compiler.fusion.layer import Fused, Variant
from trtx.graph import dims, ops
from trtx.nvidia.plugins import Size
from trtx.nvidia.plugins.fused import FUSED_BLOCK
from trtx.nvidia.plugins.launch import _CUBIN_CALL, Launcher, Operand

ENTRY = """
extern "C" void run(const Call* call, int columns, int rows, int count, int bytes) {
    run_grid([](const Call* call) { trtx_kernel(*call); }, call, columns, rows, count, bytes);
}
"""


def expected_values(graph, symbols, seed=0):
    """Every node's result on the reference, for noise."""
    (x,) = graph.inputs
    assert isinstance(x.op, ops.Input)
    noise = np.random.default_rng(seed).random(dims.evaluate(x.op.size, symbols), np.float32)
    return {node.name: value.numpy() for node, value in reference.results(graph.pruned(), {x.name: noise})}


def check(run, graph, group, schedule, expected):
    """Gives the kernel the reference's inputs. Its outputs, and the inputs' padding, start as NaN."""
    inputs = [_stored(expected[node.name]) for node in group.inputs]
    outputs = [np.full_like(_stored(expected[node.name]), np.nan) for node in group.outputs]
    shapes = [expected[node.name].shape for node in (*group.inputs, *group.outputs)]
    spec = Fused(group, {1: Variant(schedule, run.compile(source.kernel(group, schedule)))}).spec(
        graph.values
    )
    run(spec, inputs, outputs, shapes)
    for node, output in zip(group.outputs, outputs, strict=True):
        wanted, where = expected[node.name], f"{node.name} of {group.names}, with {schedule}"
        if group.decode:
            # A class may lose to another that is level with it after rounding.
            assert np.mean(output[..., 5] == wanted[..., 5]) > 0.97, where
            output[..., 5] = wanted[..., 5]
        else:
            assert not output[..., wanted.shape[1] :].any(), where
            output = output[..., : wanted.shape[1]].transpose(0, 3, 1, 2)
        scale = np.abs(wanted).max(axis=(0, 1) if group.decode else None) + 0.1
        error = np.abs(output - wanted) / scale
        assert error.max() < 0.01, f"{where}: {np.mean(~(error < 0.01)):.1%} are wrong, by {error.max()}"


def _stored(value):
    if value.ndim != 4:
        return value.copy()
    padding = [(0, 0), (0, 0), (0, 0), (0, -value.shape[1] % 8)]
    return np.pad(value.transpose(0, 2, 3, 1), padding, constant_values=np.nan).astype(np.float16, order="C")


class OnGpu:
    """`compile` makes a launch's kernel, and a call runs a layer on arrays that are laid out as it states."""

    def __init__(self, driver):
        self.driver = driver

    def compile(self, text):
        return workers.compile_source(text, self.driver.architecture)

    def __call__(self, spec, inputs, outputs, shapes):
        driver = self.driver
        with driver.current():
            stream = driver.stream()
            arrays = [*inputs, *outputs, _workspace(spec, shapes)]
            memory = [driver.allocate(array.nbytes) for array in arrays]
            for array, buffer in zip(arrays, memory, strict=True):
                driver.upload(buffer.pointer, array, stream)
            operands = [
                Operand(memory[index].pointer, shape, spec.format(index, len(inputs)))
                for index, shape in enumerate(shapes)
            ]
            launcher = Launcher(driver, FUSED_BLOCK, spec)
            launcher(operands[: len(inputs)], operands[len(inputs) :], stream, memory[-1].pointer)
            for array, buffer in zip(outputs, memory[len(inputs) : -1], strict=True):
                driver.download(array, buffer.pointer, stream)
            driver.synchronize(stream)


class Emulated:
    """As OnGpu, with a library's path in place of a cubin."""

    def __init__(self, folder):
        self.folder = folder

    def compile(self, text):
        library = self.folder / f"{len(list(self.folder.iterdir()))}.so"
        command = [
            "g++",
            "-std=c++17",
            "-w",
            "-shared",
            "-fPIC",
            "-fno-gnu-unique",
            "-xc++",
            "-",
            "-o",
            library,
        ]
        text = Path(__file__).with_name("emulator.h").read_text() + text + ENTRY
        subprocess.run(command, input=text.encode(), check=True)
        return bytes(library)

    def __call__(self, spec, inputs, outputs, shapes):
        weights, workspace = np.frombuffer(spec.weights, np.uint8), _workspace(spec, shapes)
        call = np.zeros((), _CUBIN_CALL)
        call["workspace"] = workspace.ctypes.data
        for name, arrays, sizes in (("inputs", inputs, shapes), ("outputs", outputs, shapes[len(inputs) :])):
            for index, array in enumerate(arrays):
                call[name][index] = (array.ctypes.data, *sizes[index][-2:])
        for launch in spec.launches:
            call["weights"] = weights.ctypes.data + launch.weights_offset
            grid = (Size.of(size).evaluate(shapes) for size in launch.grid)
            library = ctypes.CDLL(launch.kernel.decode())
            library.run(ctypes.c_void_p(call.ctypes.data), *grid, launch.block, launch.shared)


def _workspace(spec, shapes):
    """It starts as NaN."""
    return np.full(max(Size.of(spec.workspace).evaluate(shapes), 1), 0xFF, np.uint8)
