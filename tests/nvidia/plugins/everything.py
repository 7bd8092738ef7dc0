"""A plugin that uses all of LayerSpec. Run as a program, this loads a plan of it and saves its results."""

import sys
from pathlib import Path

import numpy as np

from trtx.nvidia import cuda, nvinfer, plugins
from trtx.nvidia.plugins import Definition, Format, Launch, LayerSpec, Output, Size
from trtx.nvidia.plugins.definition import Field

CHANNELS, IDS, SHARED = 5, 4, 65_536
TABLE = np.arange(500_000, dtype=np.float32) % 61  # 2 MB of weights
GAINS_FOR_ONE, GAINS_FOR_MORE = 3, len(TABLE) - 8  # where each cubin's gains start

KERNELS = """
// Passes each id through the far end of 64 KB of shared memory, on its way to the workspace.
TRTX_NAMED_KERNEL(stage) {
    extern __shared__ int tile[];
    const int count = call.inputs[1].shape[1], first = blockIdx.y * count;
    tile[16383 - threadIdx.x] = call.inputs[1].as<int>()[first + threadIdx.x];
    __syncthreads();
    static_cast<int*>(call.workspace)[first + threadIdx.x] = tile[16384 - count + threadIdx.x];
}

TRTX_NAMED_KERNEL(look_up) {
    const long long i = thread_index();
    if (i >= call.outputs[1].size()) return;
    const int id = static_cast<int*>(call.workspace)[i];
    call.outputs[1].as<int>()[i] = id + call.fields.shift;
    call.outputs[2].as<float>()[i] = reinterpret_cast<const float*>(call.weights)[id];
}
"""
CUBIN = """
struct Tensor { unsigned short* data; int height, width; };
struct Call { const float* gains; Tensor inputs[16], outputs[4]; void* workspace; long long batch; };

// Scales each channel of an HWC8 map with up to 8 channels.
extern "C" __global__ void trtx_kernel(const Call call) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    const int count = call.inputs[0].height * call.outputs[0].width * 8;
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count || blockIdx.y >= call.batch || !call.workspace) return;
    float value;
    unsigned short result;
    asm volatile("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(call.inputs[0].data[blockIdx.y * count + i]));
    asm volatile("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value * call.gains[i % 8]));
    call.outputs[0].data[blockIdx.y * count + i] = result;
}
"""
DEFINITION = Definition(
    "Everything", "trtx-1", KERNELS, 2, (Field("shift", "int32"),), outputs=3, kernels=("stage", "look_up")
)
FIELDS = {"shift": np.int32([7])}


def spec(cubin):
    batch, height, width, ids = Size.input(0, 0), Size.input(0, 2), Size.input(0, 3), Size.input(1, 1)
    grid = ((height * width * 8).ceil_div(64), batch)
    return LayerSpec(
        inputs=(Format.HALF_CHANNELS_LAST, Format.INT32),
        outputs=(
            Output(Format.HALF_CHANNELS_LAST, (batch, CHANNELS, height, width)),
            Output(Format.INT32, (batch, ids)),
            Output(Format.FLOAT, (batch, (ids + 1) // 2, 2)),
        ),
        launches=(
            Launch(0, (1, batch), IDS, shared=SHARED),
            Launch(1, ((batch * ids).ceil_div(32), 1), 32),
            Launch(cubin, grid, 64, weights_offset=4 * GAINS_FOR_ONE, batches=(1, 1)),
            Launch(cubin, grid, 64, SHARED, 4 * GAINS_FOR_MORE, batches=(2, 32), dependent=True),
        ),
        workspace=batch * ids * 4,
        weights=TABLE.tobytes(),
    )


def inputs(batch):
    random = np.random.default_rng(batch)
    x = random.integers(-8, 9, (batch, CHANNELS, 3, 2 + batch)).astype(np.float16)
    return {"x": x, "ids": random.integers(0, len(TABLE), (batch, IDS)).astype(np.int32)}


def expected(batch):
    x, ids = inputs(batch).values()
    gains = TABLE[GAINS_FOR_ONE if batch == 1 else GAINS_FOR_MORE :][:CHANNELS, None, None]
    ids = ids[:, ::-1]
    return {"y": (x * gains).astype(np.float16), "shifted": ids + 7, "found": TABLE[ids].reshape(-1, 2, 2)}


def run_in_a_graph(driver, engine, batch):
    context, stream, given = engine.create_execution_context(), driver.stream(), inputs(batch)
    results = {name: np.zeros(x.shape, x.dtype) for name, x in expected(batch).items()}
    memory = {name: driver.allocate(x.nbytes) for name, x in (given | results).items()}
    for name, array in given.items():
        assert context.set_input_shape(name, array.shape)
        driver.upload(memory[name].pointer, array, stream)
    for name, buffer in memory.items():
        assert context.set_tensor_address(name, buffer.pointer)
    for name, array in results.items():
        assert tuple(context.get_tensor_shape(name)) == array.shape

    def enqueue(stream):
        assert context.execute_async_v3(stream.handle)

    enqueue(stream)  # TensorRT itself needs one run at each shape before a capture
    for name, array in results.items():
        driver.upload(memory[name].pointer, array, stream)  # zeros, so that only the graph's results count
    driver.synchronize(stream)
    graph = driver.capture(enqueue, stream)
    graph(stream)
    for name, array in results.items():
        driver.download(array, memory[name].pointer, stream)
    driver.synchronize(stream)
    return results


def main(plan, kind):
    driver = cuda.open_driver(0, "cuda-bindings")
    with driver.current():
        runtime = nvinfer.create_runtime()
        plugins.register(DEFINITION, driver.architecture, kind)
        engine = runtime.deserialize_cuda_engine(plan.read_bytes())
        for batch in (1, 3):
            np.savez(plan.with_name(f"{batch}.npz"), **run_in_a_graph(driver, engine, batch))
        del engine


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
