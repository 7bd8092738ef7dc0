"""The pycuda driver. It has no CUDA graphs, and compiles kernels with nvcc."""

import ctypes
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pycuda.compiler
import pycuda.driver as cu

from trtx.errors import TrtxError
from trtx.nvidia.cuda import nvcc
from trtx.nvidia.cuda.interface import COMPILE_OPTIONS, Driver, Kernel, Memory, Pinned, Stream

_NON_BLOCKING = 1


class PycudaDriver(Driver):
    name = "pycuda"

    def __init__(self, index: int) -> None:
        super().__init__()
        cu.init()
        device = cu.Device(index)
        self._context = device.retain_primary_context()
        self.gpu = device.name()
        self.architecture = "sm_{}{}".format(*device.compute_capability())

    @contextmanager
    def current(self) -> Iterator[None]:
        self._context.push()
        try:
            yield
        except cu.Error as error:
            raise TrtxError(f"CUDA failed: {error}") from error
        finally:
            cu.Context.pop()

    def compiler(self) -> str:
        path = shutil.which("nvcc")
        if path is None:
            raise TrtxError("nvcc was not found", "the pycuda driver needs nvcc on the PATH")
        nvcc.check_driver(path)
        return f"nvcc {nvcc.version(path)}"

    def compile(self, source: str, architecture: str) -> bytes:
        try:
            return pycuda.compiler.compile(
                source, options=list(COMPILE_OPTIONS), no_extern_c=True, arch=architecture, cache_dir=False
            )
        except (cu.CompileError, OSError) as error:
            raise TrtxError(f"nvcc failed: {error}", "the pycuda driver needs nvcc on the PATH") from error

    def load(self, cubin: bytes, name: str) -> Kernel:
        module = cu.module_from_buffer(cubin)
        return Kernel(module.get_function(name), module)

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
        if shared:
            limit = cu.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
            kernel.native.set_attribute(limit, max(shared, kernel.native.get_attribute(limit)))
        parameter = np.frombuffer(struct, np.uint8)
        kernel.native(parameter, grid=grid, block=(block, 1, 1), stream=stream.native, shared=shared)

    def allocate(self, size: int) -> Memory:
        allocation = cu.mem_alloc(max(size, 1))
        stream = cu.Stream(_NON_BLOCKING)
        cu.memset_d8_async(allocation, 0, size, stream)
        stream.synchronize()
        return self.released_with(Memory(int(allocation), size), cu.DeviceAllocation.free, allocation)

    def pin(self, size: int) -> Pinned:
        flags = cu.host_alloc_flags.PORTABLE | cu.host_alloc_flags.DEVICEMAP
        array = cu.pagelocked_empty(size, np.uint8, mem_flags=flags)
        buffer = (ctypes.c_uint8 * size).from_address(array.ctypes.data)
        self.released_with(buffer, lambda allocation: allocation.free(), array.base)
        return Pinned(np.frombuffer(memoryview(buffer), np.uint8), int(array.base.get_device_pointer()))

    def free_memory(self) -> int:
        return cu.mem_get_info()[0]

    def stream(self) -> Stream:
        native = cu.Stream(_NON_BLOCKING)
        return Stream(native.handle, native)

    def upload(self, target: int, source: np.ndarray, stream: Stream) -> None:
        cu.memcpy_htod_async(target, source, stream.native)

    def download(self, target: np.ndarray, source: int, stream: Stream) -> None:
        cu.memcpy_dtoh_async(target, source, stream.native)

    def copy(self, target: int, source: int, size: int, stream: Stream) -> None:
        cu.memcpy_dtod_async(target, source, size, stream.native)

    def synchronize(self, stream: Stream) -> None:
        stream.native.synchronize()

    def wait_for_producer(self, handle: int) -> None:
        cu.Context.synchronize()  # pycuda cannot name another library's stream

    def time(self, work: Callable[[Stream], None], stream: Stream) -> float:
        start, end = cu.Event(), cu.Event()
        start.record(stream.native)
        work(stream)
        end.record(stream.native)
        end.synchronize()
        return end.time_since(start)
