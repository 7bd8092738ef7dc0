"""The usual way to TensorRT: upstream's ONNX export, parsed and built in FP16 with trtx's settings.

python -m benchmarks.onnx_route MODEL.onnx ENGINE LEVEL
"""

import math
import sys
from pathlib import Path

import numpy as np

from trtx.compiler.tensorrt import plan, timing_cache
from trtx.formats import files
from trtx.nvidia import cuda, nvinfer
from trtx.nvidia.cuda import Graph, Stream
from trtx.nvidia.nvinfer import trt


def build(model: Path, output: Path, level: int) -> None:
    driver = cuda.open_driver()
    with driver.current():
        builder = nvinfer.create_builder()
        network = nvinfer.create_network(builder)
        parser = trt.OnnxParser(network, nvinfer.logger())
        if not parser.parse(model.read_bytes()):
            raise nvinfer.failure("cannot be parsed", place=model)
        config = builder.create_builder_config()
        nvinfer.configure(config, fp16=True, int8=False, pinned=False)
        settings = plan.Settings(opt_level=level, timing_cache=timing_cache.default_path(driver.gpu))
        files.write_bytes(output, plan.optimise(builder, network, config, settings))


class Loaded:
    """A plan with fixed shapes, as a CUDA graph. Its input is noise."""

    def __init__(self, path: Path, stream: Stream) -> None:
        driver = cuda.open_driver()
        self.runtime = nvinfer.create_runtime()
        self.engine = self.runtime.deserialize_cuda_engine(path.read_bytes())
        self.context = self.engine.create_execution_context()
        self.buffers = []
        for name in map(self.engine.get_tensor_name, range(self.engine.num_io_tensors)):
            count = math.prod(self.engine.get_tensor_shape(name))
            self.buffers.append(driver.allocate(4 * count))
            self.context.set_tensor_address(name, self.buffers[-1].pointer)
            if self.engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
                driver.upload(
                    self.buffers[-1].pointer, np.random.default_rng(0).random(count, np.float32), stream
                )
        self.enqueue(stream)
        driver.synchronize(stream)
        self.graph: Graph = driver.capture(self.enqueue, stream)

    def enqueue(self, stream: Stream) -> None:
        if not self.context.execute_async_v3(stream.handle):
            raise nvinfer.failure("TensorRT could not run the engine")


if __name__ == "__main__":
    build(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
