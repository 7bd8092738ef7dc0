"""A plan loaded on a GPU, and contexts of it that are bound to buffers."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from trtx.errors import TrtxError
from trtx.formats.manifest import Engine, Target
from trtx.nvidia import nvinfer, plugins
from trtx.nvidia.cuda import Driver, Memory, Stream
from trtx.nvidia.cuda.interrupts import interruptible
from trtx.nvidia.engines import layout
from trtx.nvidia.nvinfer import trt

_REBUILD = "rebuild it on this machine with `trtx build`"


class Plan:
    def __init__(self, engine: Engine, driver: Driver) -> None:
        self.manifest = engine.manifest
        self.driver = driver
        assert self.manifest.tensorrt is not None
        check_target(self.manifest.tensorrt, nvinfer.version(), driver.architecture, engine.path)
        with driver.current():
            self._runtime = nvinfer.create_runtime()  # must outlive the engine
            for plugin in self.manifest.plugins:
                plugins.recall(plugin, driver.architecture, engine.path)
            if any(layer.kind.startswith("plugin_v") for layer in self.manifest.layers):
                trt.init_libnvinfer_plugins(nvinfer.logger(), "")  # ONNX's parser may use NVIDIA's own
            self.engine = interruptible(lambda: self._runtime.deserialize_cuda_engine(engine.plan))
        if self.engine is None:
            raise nvinfer.failure(
                f"{nvinfer.version()} cannot load it on {driver.gpu}", _REBUILD, place=engine.path
            )

    def scratch(self) -> Memory:
        return self.driver.allocate(nvinfer.scratch_size(self.engine))


def check_target(target: Target, found: nvinfer.Version, architecture: str, place: object) -> None:
    built = nvinfer.Version(target.rtx, target.version)
    if not found.loads_engines_of(built):
        raise TrtxError(f"was built with {built}, and this is {found}", _REBUILD, place=place)
    if architecture not in target.capabilities:
        wanted = f"{target.gpu or 'another GPU'} ({', '.join(target.capabilities)})"
        raise TrtxError(f"was built for {wanted}, and this GPU is {architecture}", _REBUILD, place=place)


class Context:
    """The engine at one set of input shapes. A CUDA graph is valid only while its context keeps them."""

    def __init__(
        self, plan: Plan, shapes: Mapping[str, tuple[int, ...]], scratch: Memory, stream: Stream
    ) -> None:
        self._plan, self.scratch = plan, scratch  # which must outlive the context
        manifest, profile = plan.manifest, plan.manifest.profile_for(shapes)
        context = nvinfer.create_context(plan.engine, scratch.pointer)
        if context is None or (
            profile and not context.set_optimization_profile_async(profile, stream.handle)
        ):
            raise nvinfer.failure("TensorRT cannot create a context", "free some GPU memory")
        self.native = context
        self.shapes: dict[str, tuple[int, ...]] = {}  # as stored
        for tensor in manifest.inputs:
            if -1 in tensor.shape and not context.set_input_shape(
                tensor.name, layout.engine_shape(tensor, shapes[tensor.name])
            ):
                raise nvinfer.failure(f"TensorRT refuses {tensor.name} {list(shapes[tensor.name])}")
            self.shapes[tensor.name] = layout.stored_shape(tensor, shapes[tensor.name])
        self.shapes |= {
            tensor.name: tuple(context.get_tensor_shape(tensor.name)) for tensor in manifest.outputs
        }
        self.buffers: dict[str, Memory] = {}
        for tensor in (*manifest.inputs, *manifest.outputs):
            size = math.prod(self.shapes[tensor.name]) * np.dtype(tensor.dtype).itemsize
            self.buffers[tensor.name] = plan.driver.allocate(size)
            context.set_tensor_address(tensor.name, self.buffers[tensor.name].pointer)

    def enqueue(self, stream: Stream) -> None:
        if not self.native.execute_async_v3(stream.handle):
            raise nvinfer.failure("TensorRT could not run the engine")
