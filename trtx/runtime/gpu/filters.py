"""Keeps in device memory the tables of classes that NMS lets through."""

from functools import lru_cache

from trtx.formats.manifest import Postprocess
from trtx.nvidia.cuda import Driver, Memory, Stream
from trtx.tasks.nms import class_table


class Filters:
    """Uploads each choice of classes once, on the stream that its frames will follow."""

    def __init__(self, driver: Driver, stream: Stream) -> None:
        @lru_cache(64)
        def upload(classes: tuple[int, ...]) -> tuple[Memory, int]:
            table = class_table(classes)
            with driver.current():
                memory = driver.allocate(table.nbytes)
                driver.upload(memory.pointer, table, stream)
            return memory, len(table)

        self._upload = upload
        self._in_use: list[Memory] = []  # a batch may hold more choices than the cache does

    def fields(self, settings: Postprocess) -> tuple[float, float, bool, int, int]:
        """Returns the last fields of frame.cu's Frame, from `conf` on. They are valid until `release`."""
        if settings.classes is None:
            return settings.conf, settings.iou, settings.agnostic, 0, 0
        memory, count = self._upload(settings.classes)
        self._in_use.append(memory)
        return settings.conf, settings.iou, settings.agnostic, memory.pointer, count

    def release(self) -> None:
        self._in_use.clear()
