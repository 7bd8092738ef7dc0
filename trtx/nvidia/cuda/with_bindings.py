"""The default driver: NVIDIA's cuda-bindings, with NVRTC and CUDA graphs."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from trtx.errors import TrtxError
from trtx.nvidia.cuda import machine, nvrtc
from trtx.nvidia.cuda.interface import Driver, Graph, Kernel, Memory, Pinned, Stream

_REMEDIES = {
    "CUDA_ERROR_OUT_OF_MEMORY": "free some GPU memory, or use a smaller batch",
    "CUDA_ERROR_INVALID_IMAGE": "delete `kernels` in the cache folder, which `trtx doctor` names",
}


def _check(result: tuple[Any, ...]) -> Any:
    """Every binding returns a status and then its values."""
    if result[0]:
        raise TrtxError(f"CUDA failed with {result[0].name}", _REMEDIES.get(result[0].name, ""))
    return result[1] if len(result) > 1 else None


def compile_source(source: str, architecture: str) -> bytes:
    """A cubin from NVRTC, which needs no GPU."""
    return nvrtc.find(architecture).compile(source, architecture)


def current_device() -> int:
    """The GPU on which the calling thread is working."""
    return int(_check(cu.cuCtxGetDevice()))


def _elapsed(start: Any, end: Any) -> float:
    """The milliseconds between two events. cuda-bindings 13 would ask for a call that came in CUDA 12.8."""
    library, milliseconds = machine.libcuda(), ctypes.c_float()
    assert library is not None
    events = (ctypes.c_void_p(int(event)) for event in (start, end))
    _check((cu.CUresult(library.cuEventElapsedTime(ctypes.byref(milliseconds), *events)),))
    return milliseconds.value


@cache
def _copy_call() -> Callable[[int, int, int, int], int]:
    """Returns cuMemcpyDtoDAsync as a call that keeps the GIL, which would take longer to get back."""
    library = machine.libcuda()
    assert library is not None
    types = (ctypes.c_int, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_size_t, ctypes.c_void_p)
    return ctypes.PYFUNCTYPE(*types)(("cuMemcpyDtoDAsync_v2", library))


def dependent_launch(grid: tuple[int, int], block: int, shared: int, stream: Stream) -> Any:
    """Returns the CUlaunchConfig of a programmatic dependent launch."""
    attribute, config = cu.CUlaunchAttribute(), cu.CUlaunchConfig()
    attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    config.gridDimX, config.gridDimY, config.gridDimZ = *grid, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = block, 1, 1
    config.sharedMemBytes, config.hStream = shared, cu.CUstream(stream.handle)
    config.attrs, config.numAttrs = [attribute], 1
    return config


class BindingsDriver(Driver):
    name = "cuda-bindings"

    def __init__(self, index: int) -> None:
        super().__init__()
        _check(cu.cuInit(0))
        device = _check(cu.cuDeviceGet(index))
        self._dedicated: set[int] = set()  # the threads in which the context stays current
        self._context = _check(cu.cuDevicePrimaryCtxRetain(device))
        self.gpu = _check(cu.cuDeviceGetName(256, device)).split(b"\0")[0].decode()
        attribute = cu.CUdevice_attribute
        major, minor = (
            _check(cu.cuDeviceGetAttribute(part, device))
            for part in (
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.architecture = f"sm_{major}{minor}"
        self._has_dependent_launch = major >= 9 and (machine.driver_version() or (0, 0)) >= (12, 3)

    @contextmanager
    def dedicated(self) -> Iterator[None]:
        with self.current():
            self._dedicated.add(threading.get_ident())
            try:
                yield
            finally:
                self._dedicated.discard(threading.get_ident())

    @contextmanager
    def current(self) -> Iterator[None]:
        if threading.get_ident() in self._dedicated:  # each call to CUDA would give the GIL away
            yield
            return
        _check(cu.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            cu.cuCtxPopCurrent()

    @contextmanager
    def outside_capture(self) -> Iterator[None]:
        _, mode = cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            yield
        finally:
            cu.cuThreadExchangeStreamCaptureMode(mode)

    def compiler(self) -> str:
        return str(nvrtc.find(self.architecture))

    def compile(self, source: str, architecture: str) -> bytes:
        return compile_source(source, architecture)

    def load(self, cubin: bytes, name: str) -> Kernel:
        module = _check(cu.cuModuleLoadData(cubin))
        kernel = Kernel(_check(cu.cuModuleGetFunction(module, name.encode())), module)
        return self.released_with(kernel, cu.cuModuleUnload, module)

    def launch(
        self,
        kernel: Kernel,
        grid: tuple[int, int],
        block: int,
        struct: bytes,
        stream: Stream,
        shared: int = 0,
        dependent: bool = False,
    ) -> None:
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if shared and shared > _check(cu.cuFuncGetAttribute(limit, kernel.native)):
            _check(cu.cuFuncSetAttribute(kernel.native, limit, shared))
        parameters = (ctypes.c_char_p * 1)(struct)
        address = ctypes.addressof(parameters)
        if dependent and self._has_dependent_launch:
            config = dependent_launch(grid, block, shared, stream)
            _check(cu.cuLaunchKernelEx(config, kernel.native, address, 0))
        else:
            _check(cu.cuLaunchKernel(kernel.native, *grid, 1, block, 1, 1, shared, stream.native, address, 0))

    def allocate(self, size: int) -> Memory:
        pointer = _check(cu.cuMemAlloc(max(size, 1)))
        memory = self.released_with(Memory(int(pointer), size), cu.cuMemFree, pointer)
        stream = cu.CUstream(cu.CU_STREAM_PER_THREAD)
        _check(cu.cuMemsetD8Async(pointer, 0, size, stream))
        _check(cu.cuStreamSynchronize(stream))
        return memory

    def pin(self, size: int) -> Pinned:
        address = _check(cu.cuMemHostAlloc(size, cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP))
        buffer = self.released_with((ctypes.c_uint8 * size).from_address(address), cu.cuMemFreeHost, address)
        return Pinned(
            np.frombuffer(memoryview(buffer), np.uint8), int(_check(cu.cuMemHostGetDevicePointer(address, 0)))
        )

    def free_memory(self) -> int:
        return _check(cu.cuMemGetInfo())

    def stream(self) -> Stream:
        native = _check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
        return self.released_with(Stream(int(native), native), cu.cuStreamDestroy, native)

    def upload(self, target: int, source: np.ndarray, stream: Stream) -> None:
        _check(cu.cuMemcpyHtoDAsync(target, source.ctypes.data, source.nbytes, stream.native))

    def download(self, target: np.ndarray, source: int, stream: Stream) -> None:
        _check(cu.cuMemcpyDtoHAsync(target.ctypes.data, source, target.nbytes, stream.native))

    def copy(self, target: int, source: int, size: int, stream: Stream) -> None:
        if status := _copy_call()(target, source, size, stream.handle):
            _check((cu.CUresult(status),))

    def synchronize(self, stream: Stream) -> None:
        _check(cu.cuStreamSynchronize(stream.native))

    def wait_for_producer(self, handle: int) -> None:
        _check(cu.cuStreamSynchronize(handle))

    def time(self, work: Callable[[Stream], None], stream: Stream) -> float:
        start, end = _check(cu.cuEventCreate(0)), _check(cu.cuEventCreate(0))
        try:
            _check(cu.cuEventRecord(start, stream.native))
            work(stream)
            _check(cu.cuEventRecord(end, stream.native))
            _check(cu.cuEventSynchronize(end))
            return _elapsed(start, end)
        finally:
            cu.cuEventDestroy(start)
            cu.cuEventDestroy(end)

    def capture(self, work: Callable[[Stream], None], stream: Stream) -> Graph:
        # Thread-local, so that other threads may go on allocating and waiting meanwhile.
        _check(
            cu.cuStreamBeginCapture(stream.native, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        )
        try:
            work(stream)
        finally:
            ended = cu.cuStreamEndCapture(stream.native)
        graph = _check(ended)
        executable = _check(cu.cuGraphInstantiate(graph, 0))
        cu.cuGraphDestroy(graph)

        def replay(stream: Stream) -> None:
            _check(cu.cuGraphLaunch(executable, stream.native))

        return self.released_with(replay, cu.cuGraphExecDestroy, executable)
