"""The CUDA source of the kernels that run before and after an engine."""

from functools import cache
from pathlib import Path

BLOCK = 256  # threads


@cache
def source(*names: str) -> str:
    """Returns the text of files in this folder, after the `Frame` struct that every kernel reads."""
    return "\n".join(
        Path(__file__).with_name(part).read_text(encoding="utf-8") for part in ("frame.cu", *names)
    )
