"""An engine, loaded and ready for images."""

from __future__ import annotations

import logging
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from yaml.representer import Representer, SafeRepresenter

from trtx.errors import TrtxError
from trtx.formats.manifest import Engine, Postprocess, read_engine
from trtx.nvidia import cuda
from trtx.runtime.backend import Backend, Lane
from trtx.runtime.batching import Queue
from trtx.runtime.crops import pixel_boxes, views
from trtx.runtime.tiling import OVERLAP, Tiling
from trtx.tasks.filtering import ClassChoice, settings_for
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.frames import Frame, as_frame, check_several, frame_channels
from trtx.tasks.image.placement import unmoved
from trtx.tasks.postprocess import interpret
from trtx.tasks.results import Labels, Outputs, Result

log = logging.getLogger(__name__)

# PyYAML writes a subclass of list only if it is told how. `trtx.tasks` cannot tell it: Triton has no PyYAML.
SafeRepresenter.add_representer(Labels, SafeRepresenter.represent_list)
Representer.add_representer(Labels, Representer.represent_list)

P = TypeVar("P", bound="Predictor")


class Predictor:
    """Call it with an image: a path, encoded bytes, a BGR uint8 array on the host or the GPU, or a PIL image.

    Threads may share it; their calls take turns. For throughput, use `queue`.
    Close it, or use it in a `with` block, to free the GPU's memory at a time of your choosing.
    """

    def __init__(self, engine: Engine, backend: Backend) -> None:
        self.manifest = engine.manifest
        self._open: Backend | None = backend
        self._queues: weakref.WeakSet[Queue] = weakref.WeakSet()
        self._channels = frame_channels(self.manifest)
        self._tiling = Tiling.by_default(self.manifest)
        self._lock = threading.Lock()
        self._lane: Lane | None = None

    @classmethod
    def load(
        cls: type[P],
        engine: str | Path | Engine,
        *,
        device: int = 0,
        conf: float | None = None,
        iou: float | None = None,
        max_objects: int | None = None,
        classes: ClassChoice | None = None,
        agnostic: bool | None = None,
        nms: Literal["gpu", "cpu"] = "gpu",
        driver: str | None = None,
    ) -> P:
        """Loads an engine's file, or what `trtx.build` returned. Thresholds default to its manifest's.

        `classes` keeps only these names or numbers. With `agnostic`, a box suppresses those of any class.
        """
        if not isinstance(engine, Engine):
            engine = read_engine(Path(engine))
        if nms not in ("gpu", "cpu"):
            raise TrtxError(f"nms is {nms!r}", "choose gpu or cpu")
        if nms == "cpu" and engine.manifest.end2end:
            raise TrtxError(f"{engine.manifest.model} runs NMS itself, in layout end2end", "leave out `nms`")
        settings = settings_for(
            engine.manifest, conf=conf, iou=iou, max_objects=max_objects, classes=classes, agnostic=agnostic
        )
        engine = replace(engine, manifest=engine.manifest.model_copy(update={"postprocess": settings}))
        backend: Backend
        if engine.manifest.tensorrt is None and engine.manifest.end2end:
            from trtx.runtime.cpu_end2end import EndToEndCpuBackend

            backend = EndToEndCpuBackend(engine)
        elif engine.manifest.tensorrt is None:
            from trtx.runtime.cpu import CpuBackend

            backend = CpuBackend(engine)
        else:
            from trtx.runtime.gpu.backend import GpuBackend

            backend = GpuBackend(engine, cuda.open_driver(device, driver), gpu_nms=nms == "gpu")
        log.info("running %s on %s", engine.manifest.model, backend.device)
        return cls(engine, backend)

    @property
    def _backend(self) -> Backend:
        return self._check_open()

    def _check_open(self) -> Backend:
        if (backend := self._open) is None:
            raise TrtxError("the predictor is closed", "load the engine again")
        return backend

    def __call__(
        self,
        image: Any,
        *,
        conf: float | None = None,
        iou: float | None = None,
        classes: ClassChoice | None = None,
        agnostic: bool | None = None,
    ) -> Result:
        return self.batch([image], conf=conf, iou=iou, classes=classes, agnostic=agnostic)[0]

    def batch(
        self,
        images: Iterable[Any],
        *,
        conf: float | None = None,
        iou: float | None = None,
        classes: ClassChoice | None = None,
        agnostic: bool | None = None,
    ) -> list[Result]:
        """Each image's result. They run in batches as large as the engine takes."""
        check_several(images, "call `predictor(image)`", self._channels)
        settings = settings_for(self.manifest, conf=conf, iou=iou, classes=classes, agnostic=agnostic)
        given = [(image, as_frame(image, self._channels)) for image in images]
        frames = [frame for _, frame in given]
        if self._tiling:
            results = self._in_tiles(frames, self._tiling, settings)
        else:
            results = self._run(frames, settings)
        for result, (image, _) in zip(results, given, strict=True):
            result._remember(image)
        return results

    def _in_tiles(self, frames: Sequence[Frame], tiling: Tiling, settings: Postprocess) -> list[Result]:
        grids = [tiling.tiles((frame.shape[0], frame.shape[1])) for frame in frames]
        parts = [part for each in zip(frames, grids, strict=True) for part in views(*each, self._upload)]
        results = iter(self._run(parts, settings))
        return [tiling.merged([next(results) for _ in tiles], tiles, settings) for tiles in grids]

    def _run(self, frames: Sequence[Frame], settings: Postprocess) -> list[Result]:
        results: list[Result] = []
        with self._lock:
            # A call that is interrupted leaves its lane half filled, and does not put it back.
            lane, self._lane = self._lane or self._backend.lane(), None
            for frame in frames:
                while (fill := lane.reserve(frame, settings)) is None:
                    results += lane.run()
                fill()
            if frames:
                results += lane.run()
            self._lane = lane
        return results

    def tiled(self, image: Any, *, overlap: float = OVERLAP, **options: Any) -> Any:
        """Finds a large image's objects in tiles of the engine's size and in the whole, and merges them.

        An engine that restores images gives one image, stitched from its tiles.
        Neighbouring tiles share at least `overlap` of their side. `options` are those of `batch`.
        """
        tiling, frame = Tiling(self.manifest, overlap), as_frame(image, self._channels)
        (found,) = self._in_tiles([frame], tiling, settings_for(self.manifest, **options))
        found._remember(image)
        return found

    def crops(self, image: Any, boxes: Any, **options: Any) -> list[Result | None]:
        """Returns the result of each box's region, as if it were cut out, from one upload of the image.

        `boxes` is a detector's result, or rows of x1, y1, x2, y2. One that holds no pixel of the image gives
        None. `options` are those of `batch`.
        """
        frame = as_frame(image, self._channels)
        regions = pixel_boxes(boxes, (frame.shape[0], frame.shape[1]))
        has_pixels = regions[:, 2] > regions[:, 0]
        results = iter(self.batch(views(frame, regions[has_pixels], self._upload), **options))
        return [next(results) if ran else None for ran in has_pixels]

    def queue(self, *, streams: int = 2, buffers: int = 4) -> Queue:
        """A queue for throughput. It runs `streams` batches at once, and holds at most `buffers` in all."""
        return self._queue(streams, buffers)

    def _queue(
        self, streams: int = 2, buffers: int = 4, *, prepared: bool = True, short_switch_interval: bool = True
    ) -> Queue:
        """One that is not `prepared` opens sooner, and makes each batch size's buffers on first use."""
        choose = partial(settings_for, self.manifest)
        with self._lock:
            queue = Queue(
                self._backend, choose, streams, buffers, self._channels, prepared, short_switch_interval
            )
            self._queues.add(queue)
        return queue

    def _upload(self, frame: Frame) -> np.ndarray | DeviceFrame:
        """Puts a frame where the engine reads it, so that its regions run with no further upload."""
        return self._backend.upload(frame)

    def infer(self, inputs: np.ndarray | Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The network alone: tensors in, by name if there are several, and every output back."""
        named = inputs if isinstance(inputs, Mapping) else {self.manifest.inputs[0].name: inputs}
        types = {tensor.name: tensor.dtype for tensor in self.manifest.inputs}
        arrays = {name: _as_input(name, array, types.get(name)) for name, array in named.items()}
        self.manifest.profile_for({name: array.shape for name, array in arrays.items()})
        with self._lock:
            return self._backend.infer(arrays)

    def empty_frame(self, height: int, width: int) -> np.ndarray:
        """A frame to decode into. On a GPU it is pinned, which saves a copy each time that it is run."""
        return self._backend.empty_frame(height, width)

    def close(self, *, cancel: bool = False) -> None:
        """Closes its queues, as `Queue.close` does, and frees the engine. Results stay valid."""
        # The queues close first, and outside the lock, since their callbacks may still call the predictor.
        while True:
            with self._lock:
                queues = list(self._queues)
                self._queues.clear()
                if not queues:
                    self._lane = self._open = None
                    return
            for queue in queues:
                queue.close(cancel=cancel)

    def __enter__(self: P) -> P:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(cancel=kind is not None)


load = Predictor.load


def _as_input(name: str, array: np.ndarray, dtype: str | None) -> np.ndarray:
    if dtype != "uint8":
        return np.asarray(array, np.float32)
    if (array := np.asarray(array)).dtype != dtype:
        raise TrtxError(f"{name} must be uint8, and is {array.dtype}", "give BGR pixels from 0 to 255")
    return array


def results_of_tensors(
    predictor: Predictor, inputs: Mapping[str, np.ndarray], settings: Postprocess
) -> list[Result]:
    """Results for inputs that are already preprocessed. Boxes are in the tensor's pixels."""
    outputs, manifest = predictor.infer(inputs), predictor.manifest
    if manifest.task is None:
        return [Outputs(outputs)]
    shape = inputs[manifest.inputs[0].name].shape
    height, width = shape[1:3] if manifest.end2end else shape[-2:]
    return [
        interpret(outputs, index, manifest, unmoved((height, width)), settings) for index in range(shape[0])
    ]
