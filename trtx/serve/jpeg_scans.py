"""Finds damage in baseline JPEG files on the GPU, with jpeg_scans.cu. The GPU's decoder notices none."""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trtx.nvidia.cuda import Driver
from trtx.serve.jpeg_files import SCAN, SLOT_BYTES, Header

SOURCE = Path(__file__).with_suffix(".cu")
_THREADS = 512  # as in the kernel


class ScanChecker:
    """Checks up to `capacity` files at a time, which lie in one of a reader's slots."""

    def __init__(self, driver: Driver, capacity: int) -> None:
        self._driver = driver
        self._files_at = capacity * (4 + SCAN.size)  # in both buffers, after the Scan structs
        with driver.current():
            self._kernel = driver.kernel(SOURCE.read_text(encoding="utf-8"), "check_scans")
            self._stream = driver.stream()
            self._host = driver.pin(self._files_at + SLOT_BYTES).array
            self._device = driver.allocate(len(self._host))
            self._verdicts = driver.pin(4 * capacity)

    def whole(self, shared: np.ndarray, headers: Sequence[Header | None]) -> list[Header | None]:
        """Returns the headers, with None for each whose scan does not hold exactly its picture."""
        due = [header for header in headers if header and header.scan]
        if not due:
            return list(headers)
        driver, stream, device = self._driver, self._stream, self._device.pointer
        first = due[0].start
        scans = b"".join(struct.pack("<I", header.start - first) + header.scan for header in due)
        used = self._host[: self._files_at + due[-1].end - first]
        used.data[: len(scans)] = scans
        used[self._files_at :] = shared[first : due[-1].end]
        call = struct.pack("<3Q", device, device + self._files_at, self._verdicts.pointer)
        with driver.current():
            driver.upload(device, used, stream)
            driver.launch(self._kernel, (len(due), 1), _THREADS, call, stream)
            driver.synchronize(stream)
        verdicts = iter(self._verdicts.array.view(np.uint32).tolist())
        return [None if header and header.scan and not next(verdicts) else header for header in headers]
