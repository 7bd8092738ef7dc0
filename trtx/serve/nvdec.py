"""Decodes H.264 and HEVC on the GPU's NVDEC engines, through PyNvVideoCodec. Frames stay on the device."""

import ctypes
import os
import re
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import av.bitstream
import numpy as np

from trtx.errors import TrtxError
from trtx.nvidia.cuda import Driver, Memory, machine
from trtx.serve import avcodec
from trtx.serve.decoders import Surface
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.yuv import YuvFrame

_SEQUENCE_HEADERS = {
    "h264": re.compile(rb"\0\0\x01[\x27\x47\x67](.+?)\0\0[\0\x01]", re.DOTALL),
    "hevc": re.compile(rb"\0\0\x01\x42\x01(.+?)\0\0[\0\x01]", re.DOTALL),
}
_SLAB = 16  # frames that are allocated at a time
_PENDING = 128  # far more pictures than a decoder holds back
_ORIGIN = 1 << 40  # is added to timestamps, which may be negative


class UnsupportedError(Exception):
    """NVDEC cannot decode this video, for the reason given."""


@cache
def library() -> Any:
    try:
        import PyNvVideoCodec
    except ModuleNotFoundError as error:
        raise TrtxError(
            "decoding video on the GPU needs PyNvVideoCodec", "pip install 'trtx[decode]'"
        ) from error
    except (ImportError, RuntimeError) as error:
        raise TrtxError(
            f"PyNvVideoCodec cannot use the driver: {_first_line(error)}",
            "in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility,video",
        ) from error
    return PyNvVideoCodec


@cache
def engines(driver: Driver) -> int:
    """Returns how many NVDEC engines the GPU has, or 0 if they cannot be used."""
    try:
        with driver.current():
            return int(library().GetDecoderCaps(gpuid=machine.current_context()[1])["num_decoder_engines"])
    except Exception:  # the library's errors have no narrower base
        return 0


def check_codec(name: str) -> None:
    if name not in _SEQUENCE_HEADERS:
        raise UnsupportedError(f"it is {name}, and not H.264 or HEVC")


def _first_line(error: Exception) -> str:
    return " ".join(str(error).split("\n\n")[0].split())


class _Sessions:
    """Counts the open decoders, and collects C's standard output while there are any.

    PyNvVideoCodec reports a damaged picture only by `printf`, which would land in the middle of a run's JSON.
    Python's own output does not pass through C's.
    """

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.Lock()

    @contextmanager
    def opened(self, places: int | None) -> Iterator[None]:
        """Takes one of so many places, or with None, a place in any case."""
        with self._lock:
            if places is not None and self.count >= places:
                raise UnsupportedError("the GPU's decoders are busy")
            if not self.count:
                self._collect()
            self.count += 1
        try:
            yield
        finally:
            with self._lock:
                self.count -= 1
                if not self.count:
                    self._restore()

    def printed(self) -> int:
        """Returns how many bytes have been collected."""
        _libc().fflush(_stand_in()[1])
        return os.fstat(_stand_in()[0].fileno()).st_size

    def _collect(self) -> None:
        stdout = ctypes.c_void_p.in_dll(_libc(), "stdout")
        self._original, stdout.value = stdout.value, _stand_in()[1].value

    def _restore(self) -> None:
        """Whatever else was printed meanwhile is passed on."""
        ctypes.c_void_p.in_dll(_libc(), "stdout").value = self._original
        file, size = _stand_in()[0], self.printed()
        text = re.sub(rb"Decode Error occurred for picture \d+\n", b"", os.pread(file.fileno(), size, 0))
        file.truncate(0)
        _libc().fputs(text, ctypes.c_void_p(self._original))


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def _stand_in() -> tuple[Any, ctypes.c_void_p]:
    """Returns a file, and C's handle for it. It is never closed, since a thread may be about to print."""
    file, fdopen = tempfile.TemporaryFile(buffering=0), _libc().fdopen  # noqa: SIM115
    fdopen.restype = ctypes.c_void_p
    return file, ctypes.c_void_p(fdopen(os.dup(file.fileno()), b"a"))


sessions = _Sessions()


class GpuDecoder:
    """NVDEC, for a stream whose `first` frame FFmpeg has decoded. It is given packets from a key frame on."""

    def __init__(self, driver: Driver, stream: Any, first: Any, orientation: int, live: bool) -> None:
        matrix, is_full = avcodec.colours(first)
        if first.format.name not in ("yuv420p", "yuvj420p") or matrix is None:
            raise UnsupportedError("its colours are not 8-bit 4:2:0 in BT.601, BT.709 or BT.2020")
        if first.interlaced_frame:  # which the library would deinterlace
            raise UnsupportedError("it is interlaced")
        self._driver, self._size = driver, (first.height, first.width)
        self._look = (matrix, is_full, orientation)
        codec, header = stream.codec_context.name, stream.codec_context.extradata or b""
        self._filter = av.bitstream.BitStreamFilterContext(f"{codec}_mp4toannexb", stream)
        self._header = header if header.startswith(b"\0") else b""  # RTSP sends it apart from the packets
        self._length_size = avcodec.length_size(stream.codec_context)
        self._pattern, self._sequences = _SEQUENCE_HEADERS[codec], set[bytes]()
        self._pending: dict[
            int, tuple[int | None, bool]
        ] = {}  # each picture's stamp, and whether it is shown
        self._key = _ORIGIN
        self._free: deque[tuple[Memory, int]] = deque()
        nvc = library()
        self._packet = nvc.PacketData()
        if live:
            self._packet.decode_flag = int(nvc.VideoPacketFlag.ENDOFPICTURE)
        with driver.current():
            self._stream, (context, device) = driver.stream(), machine.current_context()
            try:
                self._decoder = nvc.CreateDecoder(
                    gpuid=device,
                    codec=getattr(nvc.cudaVideoCodec, codec.upper()),
                    cudacontext=context,
                    cudastream=self._stream.handle,
                    usedevicememory=True,
                    latency=getattr(nvc.DisplayDecodeLatencyType, "LOW" if live else "NATIVE"),
                )
            except Exception as error:
                raise UnsupportedError(_first_line(error)) from None

    def close(self) -> None:
        """Frees the decoder. The frames that it has given stay valid."""
        self._decoder = None

    @contextmanager
    def working(self) -> Iterator[None]:
        """Surrounds calls of `decode` and `flush`, whose frames may be read once it has ended."""
        with self._driver.current():
            yield
            self._driver.synchronize(self._stream)

    def decode(self, packet: Any) -> list[tuple[int | None, YuvFrame]] | None:
        """Returns the frames that are now ready, each with its packet's stamp.

        It gives None, and decodes nothing, for a packet that changes the video's format: the library would
        scale the new frames to the old size.
        """
        try:
            data, self._header = self._header + self._annex_b(packet), b""
        except av.FFmpegError:
            self._pending[-1] = (None, True)
            return []
        if packet.is_keyframe:
            sequences = set(self._pattern.findall(data))
            if self._sequences and (sequences - self._sequences or packet.has_sidedata("new_extradata")):
                return None
            self._sequences |= sequences
        stamp = packet.pts
        self._key = self._key + 1 if stamp is None else stamp + _ORIGIN
        self._pending[self._key] = (stamp, not packet.is_discard)
        if len(self._pending) > _PENDING:
            del self._pending[next(iter(self._pending))]
        self._packet.bsl_data = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value
        self._packet.bsl, self._packet.pts = len(data), self._key
        return self._run(self._packet)

    def _annex_b(self, packet: Any) -> bytes:
        """Returns a packet's units with a start code before each, where an MP4 has its length.

        FFmpeg's filter adds the headers to key frames. It gives up Python's lock three times a packet, which
        slows many videos at once, so the other packets are converted here.
        """
        data = bytes(packet)
        if not self._length_size:
            return data
        if packet.is_keyframe:
            return b"".join(
                map(bytes, self._filter.filter(avcodec.as_packet(data)))
            )  # it empties what it is given
        units, end = [b""], 0
        while (start := end + self._length_size) < len(data):
            end = start + int.from_bytes(data[end:start], "big")
            units.append(data[start:end])
        if end != len(data):
            self._pending[-1] = (None, True)
        return b"\0\0\0\1".join(units) or b"\0"  # no bytes at all would end the stream

    def flush(self) -> list[tuple[int | None, YuvFrame]]:
        """Returns the frames that were held back."""
        end = library().PacketData()
        end.bsl_data = end.bsl = end.decode_flag = 0
        return self._run(end)

    @property
    def has_lost_frames(self) -> bool:
        """After `flush`, whether some packet has given no frame."""
        return any(is_shown for _, is_shown in self._pending.values())

    def download(self, frame: YuvFrame) -> YuvFrame:
        return frame.download(self._driver, self._stream)

    def check(self, frame: YuvFrame, first: Any) -> None:
        """Compares the first frame with FFmpeg's. Both codecs are exact, so the two must be equal."""
        luma, chroma = self.download(frame).planes
        y, u, v = map(avcodec.pixels, first.planes)
        if not (
            np.array_equal(np.asarray(luma), y) and np.array_equal(np.asarray(chroma), np.dstack([u, v]))
        ):
            raise UnsupportedError("NVDEC's first frame differs from FFmpeg's")

    def _run(self, packet: Any) -> list[tuple[int | None, YuvFrame]]:
        frames = []
        try:
            pictures = self._decoder.Decode(packet)
        except Exception as error:
            raise UnsupportedError(_first_line(error)) from None
        for picture in pictures:
            stamp, is_shown = self._pending.pop(picture.timestamp, (None, True))
            if is_shown:
                frames.append((stamp, self._copy(picture)))
        return frames

    def _copy(self, picture: Any) -> YuvFrame:
        """Copies a picture within the device, since the library overwrites it in its next call."""
        height, width = self._size
        size = height * width * 3 // 2  # NV12, with no padding
        if picture.framesize() != size:
            raise UnsupportedError("the size of its frames changes")
        if not self._free:
            memory = self._driver.allocate(_SLAB * size)
            self._free.extend((memory, memory.pointer + index * size) for index in range(_SLAB))
        surface = Surface(*self._free.pop(), self._free)
        self._driver.copy(start := surface.pointer, picture.GetPtrToPlane(0), size, self._stream)
        luma = DeviceFrame(start, self._size, (width, 1, 1), None, surface, 1)
        chroma = DeviceFrame(
            start + height * width, (height // 2, width // 2), (width, 2, 1), None, surface, 2
        )
        return YuvFrame((luma, chroma), *self._look)
