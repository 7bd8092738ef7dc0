"""Parses .wts text a piece at a time, so that no whole line is ever in memory."""

import codecs
import os
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from trtx.errors import Place, TrtxError
from trtx.formats.files import reading
from trtx.weights import hexwords

PIECE = 1 << 16  # bytes of text; small enough that its temporaries stay in the processor's cache
LFS_POINTER = b"version https://git-lfs"
EXPORT_COMMAND = "`python tools/gen_wts.py CHECKPOINT` (or `trtx wts CHECKPOINT`)"
_AGAIN = f"copy the file again, or make it anew with {EXPORT_COMMAND}"


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    # With the default buffer, finding the ends of lines takes longer than decoding them.
    with reading(path) as file, open(file.fileno(), "rb", buffering=4 * PIECE, closefd=False) as buffered:
        return _Reader(buffered, path).arrays()


def is_darknet_header(start: bytes) -> bool:
    """Say whether a file starts with a Darknet version: three small int32, the first 0 or 1."""
    if len(start) < 12:
        return False
    major, minor, revision = struct.unpack("<3I", start[:12])
    return major < 2 and 0 < major + minor < 10 and revision < 1000


def is_finite(array: np.ndarray) -> bool:
    # NaN spreads to both extremes, and finding them needs no temporary of the array's size.
    return not array.size or bool(np.isfinite(array.min()) and np.isfinite(array.max()))


def refuse_not_finite(names: list[str], place: object) -> None:
    if names:
        more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
        raise TrtxError(
            f"NaN or infinity in {', '.join(names[:20])}{more}",
            "training diverged or overflowed FP16; export an earlier checkpoint",
            place=place,
        )


class _Reader:
    def __init__(self, file: BinaryIO, path: Path) -> None:
        self.file = file
        self.path = path
        self.size = os.fstat(file.fileno()).st_size  # 0 for a pipe
        self.line = 0

    def error(self, cause: str, remedy: str = _AGAIN, line: int | None = None) -> TrtxError:
        return TrtxError(cause, remedy, place=Place(str(self.path), line or max(self.line, 1)))

    def next_line(self) -> bytes:
        """Return the first piece of the next line that is not blank, or nothing at the end of the file."""
        while piece := self.file.readline(PIECE):
            self.line += 1
            if piece.removeprefix(codecs.BOM_UTF8).strip():
                break
        return piece

    def arrays(self) -> dict[str, np.ndarray]:
        promised = self.header()
        header_line = self.line
        arrays: dict[str, np.ndarray] = {}
        lines: dict[str, int] = {}
        while piece := self.next_line():
            name, count, text = self.start_entry(piece)
            if name in lines:
                raise self.error(f"{name} is a duplicate of the entry on line {lines[name]}")
            lines[name] = self.line
            arrays[name] = self.values(name, count, text, piece)
        if len(arrays) != promised:
            cause = f"the header says {promised:,} entries, but the file has {len(arrays):,}"
            if len(arrays) < promised:
                cause += f"; it may be truncated after line {self.line}"
            raise self.error(cause, line=header_line)
        if not arrays:
            raise self.error("holds no weights")
        broken = [name for name, array in arrays.items() if not is_finite(array)]
        if broken:
            place = Place(str(self.path), lines[broken[0]])
            refuse_not_finite([f"{name} (line {lines[name]})" for name in broken], place)
        return arrays

    def header(self) -> int:
        text = self.next_line().removeprefix(codecs.BOM_UTF8)
        if is_darknet_header(text):
            raise self.error(
                "holds Darknet's binary weights, which only the model's .cfg can describe",
                f"name both files: trtx build MODEL.cfg --weights {self.path}",
            )
        if text.strip().isdigit() and len(text.strip()) < 19:
            return int(text)
        if not text:
            raise self.error("is empty")
        if text.partition(b"\r")[0].strip().isdigit() and b"\r" in text.strip():
            raise self.error("has carriage returns alone as its line ends", "save it with LF or CRLF")
        if text.startswith(LFS_POINTER):
            raise self.error("is a Git LFS pointer, not the weights", "fetch them with `git lfs pull`")
        if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise self.error("is UTF-16 text", "save it as UTF-8")
        if text.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"BZh", b"\x28\xb5\x2f\xfd")):
            raise self.error("is compressed", "unpack it first")
        # A zip archive, a bare pickle, or safetensors' length and JSON header.
        is_checkpoint = text.startswith((b"PK\x03\x04", b"\x80")) or text[8:10] == b'{"'
        if is_checkpoint or self.path.suffix == ".safetensors":
            raise self.error("is a checkpoint, not a .wts file", f"convert it with {EXPORT_COMMAND}")
        raise self.error(
            f"is not a .wts file: it starts with {repr(text.strip()[:24])[1:]}, not the number of entries",
            f"make one with {EXPORT_COMMAND}",
        )

    def start_entry(self, piece: bytes) -> tuple[str, int, bytes]:
        name, count, text = [*piece.split(None, 2), b"", b""][:3]
        if not count.isdigit() or len(count) > 18:
            found = repr(piece.strip()[:60])[1:]
            cut = "the file is truncated: " if self.is_last(piece) else ""
            raise self.error(f"{cut}expected a name, a count and values, but found {found}")
        try:
            return name.decode(), int(count), text
        except UnicodeDecodeError:
            raise self.error("the name is not UTF-8 text") from None

    def is_last(self, piece: bytes) -> bool:
        """Say whether the file ends in this piece, with no line break."""
        return len(piece) < PIECE and not piece.endswith(b"\n")

    def values(self, name: str, count: int, text: bytes, piece: bytes) -> np.ndarray:
        """Decode `text`, which is the end of `piece`, and the rest of its line."""
        # A value takes two bytes at least, so a wild count cannot claim more memory than the file could fill.
        try:
            array = np.empty(min(count, self.size // 2) if self.size else count, np.float32)
        except MemoryError:
            raise self.error(f"{name} has a count of {count:,}, which does not fit in memory") from None
        found = 0
        while True:
            ended = len(piece) < PIECE or piece.endswith(b"\n")
            # The last word may go on in the next piece.
            unfinished = text[-16:].split()[-1] if text[-1:].strip() else b""
            if not ended:
                text = text[: len(text) - len(unfinished)]
            elif unfinished.lower() != b"0x0" and 0 < len(unfinished.lower().replace(b"0x", b"", 1)) < 8:
                raise self.error(f"the file is truncated in the middle of a value of {name}")
            try:
                decoded = hexwords.decode(text)
            except ValueError as error:
                raise self.error(f"{name} holds {error}, which is not a float32 as 8 hex digits") from None
            if found + len(decoded) <= len(array):
                array[found : found + len(decoded)] = decoded
            found += len(decoded)
            if ended:
                break
            piece = self.file.readline(PIECE)
            text = unfinished + piece
        if found == count:
            return array
        if found < count and self.is_last(piece):
            raise self.error(f"the file is truncated: {name} has {found:,} of its {count:,} values")
        if not found:
            raise self.error(f"{name} has a count of {count:,} but no values")
        raise self.error(f"{name} has a count of {count:,}, but its line holds {found:,} values")
