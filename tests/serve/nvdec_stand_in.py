"""Stand-ins for PyNvVideoCodec and a CUDA driver, made of FFmpeg and host memory.

They exercise the reader's own logic where there is no GPU, and prove nothing about NVDEC. Like the library,
the decoder takes Annex B only, overwrites its pictures in the next call, and reports damage by `printf`.
"""

import ctypes
from contextlib import nullcontext
from types import SimpleNamespace

import av
import numpy as np

from trtx.serve.avcodec import as_packet


class HostDriver:
    current = nullcontext

    def stream(self):
        return SimpleNamespace(handle=0)

    def allocate(self, size):
        array = np.zeros(size, np.uint8)
        return SimpleNamespace(pointer=array.ctypes.data, array=array)

    def copy(self, target, source, size, stream):
        ctypes.memmove(target, source, size)

    def download(self, target, source, stream):
        ctypes.memmove(target.ctypes.data, source, target.nbytes)

    def synchronize(self, stream):
        pass


class Decoder:
    def __init__(self, codec, **_):
        self.context, self.pictures = av.CodecContext.create(codec, "r"), []
        self.context.thread_count = 1

    def Decode(self, given):
        for picture in self.pictures:
            picture.fill(0)
        packet = as_packet(ctypes.string_at(given.bsl_data, given.bsl)) if given.bsl else None
        if packet:
            packet.pts = given.pts
        try:
            frames = self.context.decode(packet)
        except av.InvalidDataError:
            frames = []
        if any(frame.is_corrupt for frame in frames):
            ctypes.CDLL(None).printf(b"Decode Error occurred for picture %d\n", 7)
        self.pictures = [nv12(frame) for frame in frames]
        return [
            SimpleNamespace(timestamp=f.pts, framesize=p.__len__, GetPtrToPlane=lambda _, p=p: p.ctypes.data)
            for f, p in zip(frames, self.pictures, strict=True)
        ]


def nv12(frame):
    y, u, v = (np.frombuffer(p, np.uint8).reshape(-1, p.line_size)[:, : p.width] for p in frame.planes)
    return np.concatenate([y.ravel(), np.dstack([u, v]).ravel()])


LIBRARY = SimpleNamespace(
    CreateDecoder=Decoder,
    PacketData=SimpleNamespace,
    GetDecoderCaps=lambda gpuid: {"num_decoder_engines": 2},
    cudaVideoCodec=SimpleNamespace(H264="h264", HEVC="hevc"),
    VideoPacketFlag=SimpleNamespace(ENDOFPICTURE=8),
    DisplayDecodeLatencyType=SimpleNamespace(NATIVE=0, LOW=1),
)
