"""What each version of TensorRT can do. Other code asks for a capability here, and never tests a number."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Version:
    rtx: bool
    number: str

    @property
    def major(self) -> int:
        return int(self.number.split(".")[0])

    @property
    def minor(self) -> int:
        return int(self.number.split(".")[1])

    @property
    def eight(self) -> bool:
        return not self.rtx and self.major < 10

    @property
    def supported(self) -> bool:
        return self.rtx or (self.major, self.minor) >= (8, 6)

    @property
    def newest_cuda(self) -> int:
        """The newest major CUDA for which NVIDIA builds it."""
        return 13 if self.rtx or (self.major, self.minor) >= (10, 13) else 12

    @property
    def strongly_typed(self) -> bool:
        """Whether the tensors' types say what runs in FP16. Otherwise a flag allows it, layer by layer."""
        return self.rtx or self.major >= 11

    @property
    def int64_shapes(self) -> bool:
        """Whether a shape layer gives int64. Otherwise it gives int32."""
        return not self.eight

    @property
    def plugins(self) -> bool:
        return not self.rtx

    @property
    def python_plugins(self) -> bool:
        return self.plugins and not self.eight

    @property
    def plugin_abi(self) -> int:
        """The version whose headers a plugin library must be compiled with."""
        return self.major

    @property
    def cross_builds(self) -> bool:
        """Whether it builds for named GPUs, which the machine need not have."""
        return self.rtx

    @property
    def times_kernels(self) -> bool:
        """Whether a build times kernels, so that a timing cache shortens the next."""
        return not self.rtx

    @property
    def default_opt_level(self) -> int:
        """TensorRT's own is 3. On 8.6, level 1 builds far sooner, and its engines are nearly as quick."""
        return 1 if self.eight else 3

    @property
    def checks_timing_caches(self) -> bool:
        """Whether it rejects bytes that are no timing cache. Otherwise it takes them for an empty one."""
        return not (self.eight or self.rtx)

    @property
    def reports_progress(self) -> bool:
        """Whether a build takes a progress monitor, which can also cancel it."""
        return not self.eight

    @property
    def triton(self) -> bool:
        """Whether Triton loads its engines."""
        return not self.rtx

    def loads_engines_of(self, built: Version) -> bool:
        return (self.rtx, self.major, self.minor) == (built.rtx, built.major, built.minor)

    def __str__(self) -> str:
        return f"{'TensorRT-RTX' if self.rtx else 'TensorRT'} {self.number}"
