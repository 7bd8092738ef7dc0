"""Messages for what the machine refuses any command: room on a disk, and memory."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO, cast

from trtx.errors import TrtxError, lack_of_memory

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def explained() -> Iterator[None]:
    """Turn a full disk or a lack of memory into a TrtxError, wherever it is met."""
    output = _StandardOutput(sys.stdout or io.StringIO())
    try:
        with redirect_stdout(cast(TextIO, output)):
            try:
                yield
            finally:
                output.flush()
    except (TrtxError, BrokenPipeError):
        raise
    except Exception as error:
        if message := lack_of_memory(error) or _lack_of_space(error):
            raise message from error
        raise


def report(error: TrtxError) -> None:
    try:
        print(error, file=sys.stderr, flush=True)
    except OSError:  # it is on the full disk too, and only the exit status can tell
        _abandon(sys.stderr)


def _lack_of_space(error: Exception) -> TrtxError | None:
    if isinstance(error, OSError) and (error.errno in _FULL or "No usable temporary" in str(error)):
        return TrtxError(
            f"a file cannot be written: {error.strerror}",
            "make sure of enough free space for the output, the cache (TRTX_CACHE) and TMPDIR",
            place=error.filename,
        )
    return None


def _abandon(stream: TextIO) -> None:
    """Discard what the stream holds, or Python would fail again when it flushed at exit."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


class _StandardOutput:
    """A stream whose errors name it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._writing():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._writing():
            self._stream.flush()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            _abandon(self._stream)
            if isinstance(error, BrokenPipeError):
                raise
            raise TrtxError(
                f"cannot be written: {error.strerror}",
                "send it to a disk with enough free space",
                place="standard output",
            ) from error
