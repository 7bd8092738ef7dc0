"""What trtx needs of CUDA. Every call but `Driver.current` must be made inside `Driver.current()`."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from trtx.formats import files

# Fused multiply-adds are off so that kernels round as NumPy does, and NMS decides alike on both.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")

Owner = TypeVar("Owner")
Graph = Callable[["Stream"], None]  # launches what was captured


@dataclass(frozen=True)
class Memory:
    """Zeroed device memory, freed with this object."""

    pointer: int
    size: int


@dataclass(frozen=True)
class Pinned:
    """Page-locked bytes, freed with the last view of `array`. Kernels reach them at `pointer`."""

    array: np.ndarray
    pointer: int


@dataclass(frozen=True)
class Stream:
    handle: int
    native: Any


@dataclass(frozen=True)
class Kernel:
    """A kernel whose only parameter is one struct."""

    native: Any
    module: object


def cached_cubin(source: str, architecture: str, compiler: str, make: Callable[[str, str], bytes]) -> bytes:
    """Returns `make(source, architecture)`, which is kept on disk under the compiler's name and version."""
    path = files.cache_path("kernels", source, architecture, compiler, COMPILE_OPTIONS, suffix=".cubin")
    if not path.exists():
        files.write_bytes(path, make(source, architecture))
    return path.read_bytes()


class Driver(ABC):
    name: str
    gpu: str  # the device's name
    architecture: str  # as in "sm_90"

    def __init__(self) -> None:
        self._kernels: dict[tuple[str, str], Kernel] = {}

    def kernel(self, source: str, name: str) -> Kernel:
        """A kernel of this CUDA source, compiled once for each GPU and compiler, and kept on disk."""
        if (source, name) not in self._kernels:
            cubin = cached_cubin(source, self.architecture, self.compiler(), self.compile)
            self._kernels[source, name] = self.load(cubin, name)
        return self._kernels[source, name]

    def released_with(self, owner: Owner, release: Callable[[Any], object], handle: object) -> Owner:
        """`release(handle)` is called when the owner is collected, in whichever thread that is."""

        def finalise() -> None:
            with self.current(), self.outside_capture():  # the collector may interrupt a capture
                release(handle)

        weakref.finalize(owner, finalise).atexit = False  # the system takes it all back at exit
        return owner

    def outside_capture(self) -> AbstractContextManager[None]:
        """Lets this thread allocate, free and wait even though it is capturing a graph."""
        return nullcontext()

    def dedicated(self) -> AbstractContextManager[None]:
        """Promises that this thread uses no other GPU, so that `current` need not call CUDA each time."""
        return nullcontext()

    @abstractmethod
    def current(self) -> AbstractContextManager[None]:
        """Makes this GPU the calling thread's, and then restores the one before."""

    @abstractmethod
    def compiler(self) -> str:
        """The name and version of what compiles kernels."""

    @abstractmethod
    def compile(self, source: str, architecture: str) -> bytes: ...

    @abstractmethod
    def load(self, cubin: bytes, name: str) -> Kernel:
        """Loads a kernel, which must outlive its launches and any graph that holds them."""

    @abstractmethod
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
        """Enqueues a kernel with `shared` bytes of dynamic shared memory, which may pass 48 KB.

        `dependent` asks for a programmatic dependent launch: the kernel may start before the previous one
        ends, and must run `griddepcontrol.wait` before it touches that one's memory. It takes sm_90, a driver
        for CUDA 12.3 and cuda-bindings; otherwise the launch is a plain one.
        """

    @abstractmethod
    def allocate(self, size: int) -> Memory: ...

    @abstractmethod
    def pin(self, size: int) -> Pinned: ...

    @abstractmethod
    def free_memory(self) -> int: ...

    @abstractmethod
    def stream(self) -> Stream:
        """A stream that does not wait for the default one."""

    @abstractmethod
    def upload(self, target: int, source: np.ndarray, stream: Stream) -> None: ...

    @abstractmethod
    def download(self, target: np.ndarray, source: int, stream: Stream) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, size: int, stream: Stream) -> None:
        """Enqueues a copy within the device."""

    @abstractmethod
    def synchronize(self, stream: Stream) -> None: ...

    @abstractmethod
    def wait_for_producer(self, handle: int) -> None:
        """Waits for another library's stream, numbered as `__cuda_array_interface__` does."""

    @abstractmethod
    def time(self, work: Callable[[Stream], None], stream: Stream) -> float:
        """The milliseconds that the GPU spends on what `work` enqueues."""

    def capture(self, work: Callable[[Stream], None], stream: Stream) -> Graph:
        """What `work` enqueues, as one CUDA graph. A driver without graphs enqueues it anew each time."""
        return work
