"""The CPU backend: the reference between the CPU's pre- and post-processing."""

import time
from collections.abc import Callable, Mapping

import numpy as np

from trtx.errors import TrtxError
from trtx.formats.manifest import Engine, Postprocess
from trtx.nvidia.cuda import Driver
from trtx.reference import interpreter, plugin_calls, stored
from trtx.runtime.sizing import Sizing
from trtx.runtime.usage import Span
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.frames import Frame, frame_channels, is_on_device
from trtx.tasks.image.placement import Placement
from trtx.tasks.image.preprocess import to_tensor
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.postprocess import interpret
from trtx.tasks.results import Result


class CpuBackend:
    device = "the CPU, in PyTorch"
    driver: Driver | None = None

    def __init__(self, engine: Engine) -> None:
        self.manifest = engine.manifest
        self.graph = stored.loads(engine.plan)
        plugin_calls.load_references(self.graph, engine.path)

    def lane(self) -> "CpuLane":
        return CpuLane(self)

    def infer(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return interpreter.run(self.graph, inputs)

    def upload(self, frame: Frame) -> np.ndarray:
        frame = _on_host(frame)
        return frame.to_bgr() if isinstance(frame, YuvFrame) else frame

    def empty_frame(self, height: int, width: int) -> np.ndarray:
        return np.empty((height, width, frame_channels(self.manifest)), np.uint8)


def _on_host(frame: Frame) -> np.ndarray | YuvFrame:
    if isinstance(frame, DeviceFrame) or is_on_device(frame):
        raise TrtxError("a CPU engine cannot read a CUDA array", "copy it to the host, or build for TensorRT")
    return frame


class CpuLane:
    def __init__(self, backend: CpuBackend) -> None:
        self._backend, self._manifest = backend, backend.manifest
        self._sizing = Sizing(self._manifest)
        self._slots: list[tuple[Placement, Postprocess, np.ndarray]] = []
        self.full = False
        self.span: Span | None = None

    def prepare(self) -> None:
        """It keeps nothing between batches."""

    def reserve(self, frame: Frame, settings: Postprocess) -> Callable[[], None] | None:
        pixels = _on_host(frame)
        placement = self._sizing.place((frame.shape[0], frame.shape[1]))
        if self._slots and not self._sizing.joins(placement, self._slots[0][0], len(self._slots)):
            return None
        tensor, fill = self._input(pixels, placement)
        self._slots.append((placement, settings, tensor))
        self.full = len(self._slots) == self._sizing.capacity(placement.network)
        return fill

    def _input(
        self, pixels: np.ndarray | YuvFrame, placement: Placement
    ) -> tuple[np.ndarray, Callable[[], None]]:
        """Returns a blank array for one frame of the graph's input, and what fills it."""
        channels, preprocess = self._sizing.channels, self._manifest.preprocess
        tensor = np.zeros((channels, *placement.network), np.float32)
        return tensor, lambda: np.copyto(tensor, to_tensor(pixels, placement, preprocess, channels))

    def vacancies(self) -> None:
        """It offers none, since it converts each frame."""

    def occupy(self, count: int) -> None:
        raise NotImplementedError

    def run(self) -> list[Result]:
        slots, self._slots, self.full = self._slots, [], False
        started = time.perf_counter()
        placement, _, first = slots[0]
        batch = np.zeros((self._sizing.shape(len(slots), placement.network)[0], *first.shape), first.dtype)
        batch[: len(slots)] = [tensor for _, _, tensor in slots]
        outputs = self._backend.infer(self._named(batch, [settings for _, settings, _ in slots]))
        self.span = Span(len(slots), len(batch), started, time.perf_counter())
        return [interpret(outputs, index, self._manifest, *slot[:2]) for index, slot in enumerate(slots)]

    def _named(self, batch: np.ndarray, settings: list[Postprocess]) -> Mapping[str, np.ndarray]:
        """Returns the graph's inputs by name, for a batch and each of its frames' settings."""
        return {self._manifest.inputs[0].name: batch}
