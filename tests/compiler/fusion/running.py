"""Runs a fused kernel with no TensorRT, on the GPU or on an emulation of one, and checks its results."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np

from trtx import reference
from trtx.compiler.fusion import source, workers
from trtx.compiler.fusion.layer import Fused, Variant
from trtx.graph import dims, ops
from trtx.nvidia.plugins import Format, Size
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
    run(group, schedule, graph.values, inputs, outputs, shapes)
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


def on_gpu(driver):
    def run(group, schedule, values, inputs, outputs, shapes):
        cubin = workers.compile_kernel(group, schedule, driver.architecture)
        spec = Fused(group, {1: Variant(schedule, cubin)}).spec(values)
        with driver.current():
            stream = driver.stream()
            memory = [driver.allocate(array.nbytes) for array in inputs + outputs]
            for array, buffer in zip(inputs + outputs, memory, strict=True):
                driver.upload(buffer.pointer, array, stream)
            operands = [
                Operand(buffer.pointer, shape, Format.HALF_CHANNELS_LAST if len(shape) == 4 else Format.FLOAT)
                for buffer, shape in zip(memory, shapes, strict=True)
            ]
            launcher = Launcher(driver, FUSED_BLOCK, spec)
            launcher(operands[: len(inputs)], operands[len(inputs) :], stream)
            for array, buffer in zip(outputs, memory[len(inputs) :], strict=True):
                driver.download(array, buffer.pointer, stream)
            driver.synchronize(stream)

    return run


def emulated(folder):
    def run(group, schedule, values, inputs, outputs, shapes):
        text = Path(__file__).with_name("emulator.h").read_text() + source.kernel(group, schedule) + ENTRY
        library = folder / f"{len(list(folder.iterdir()))}.so"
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
        subprocess.run(command, input=text.encode(), check=True)
        spec = Fused(group, {1: Variant(schedule, b"")}).spec(values)
        weights, call = np.frombuffer(spec.weights, np.uint8), np.zeros((), _CUBIN_CALL)
        call["weights"] = weights.ctypes.data
        for name, arrays, sizes in (("inputs", inputs, shapes), ("outputs", outputs, shapes[len(inputs) :])):
            for index, array in enumerate(arrays):
                call[name][index] = (array.ctypes.data, *sizes[index][-2:])
        (launch,) = spec.launches
        grid = (Size.of(size).evaluate(shapes) for size in launch.grid)
        ctypes.CDLL(str(library)).run(ctypes.c_void_p(call.ctypes.data), *grid, launch.block, launch.shared)

    return run
