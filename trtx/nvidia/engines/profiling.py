"""What TensorRT tells of a loaded plan: its layers after optimisation, and the time that each takes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from trtx.nvidia import nvinfer
from trtx.nvidia.engines import layout
from trtx.nvidia.engines.optimised import Run
from trtx.nvidia.engines.plan import Context, Plan
from trtx.nvidia.nvinfer import trt

WARM_UP = 20  # runs; the first ones load kernels and raise the GPU's clock


def information(plan: Plan) -> str:
    """The engine inspector's JSON."""
    with plan.driver.current():
        inspector = plan.engine.create_engine_inspector()
        return inspector.get_engine_information(trt.LayerInformationFormat.JSON)


def profile(plan: Plan, inputs: Mapping[str, np.ndarray], runs: int) -> list[Run]:
    """A profiler makes its context wait for every run and bars CUDA graphs, so it gets one of its own."""
    reported: list[Run] = []

    class Profiler(trt.IProfiler):
        def __init__(self) -> None:
            trt.IProfiler.__init__(self)

        def report_layer_time(self, layer_name: str, ms: float) -> None:
            reported[-1].append((layer_name, ms))

    driver, profiler = plan.driver, Profiler()
    packed = {tensor.name: layout.pack(tensor, inputs[tensor.name]) for tensor in plan.manifest.inputs}
    with driver.current():
        stream = driver.stream()
        context = Context(plan, {name: x.shape for name, x in inputs.items()}, plan.scratch(), stream)
        context.native.profiler = profiler
        for name, array in packed.items():
            driver.upload(context.buffers[name].pointer, array, stream)
        for _ in range(WARM_UP + runs):
            reported.append([])
            context.enqueue(stream)
            driver.synchronize(stream)
        del context  # while its GPU is still the current one
    if not any(reported[WARM_UP:]):
        raise nvinfer.failure(f"{nvinfer.version()} reported no layer times", "time it with `trtx bench`")
    return reported[WARM_UP:]
