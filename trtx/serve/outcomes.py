"""What a run gives for each image, frame or tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Generic, TypeVar

import numpy as np

from trtx.errors import TrtxError
from trtx.serve.sources import Source
from trtx.tasks.image.frames import Moment
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.results import Result

S = TypeVar("S", bound=Source)


@dataclass  # not frozen, which takes four times as long to make
class Outcome(Generic[S]):
    """What became of one source, or of one frame of a video: its results, or else an error that names it."""

    source: S
    results: Sequence[Result] = ()  # a tensor has one for each image of its batch
    size: tuple[int, ...] | None = None  # an image's height and width
    frame: np.ndarray | YuvFrame | None = None
    moment: Moment | None = None
    error: TrtxError | None = None
    pixel_aspect: Fraction = Fraction(1)  # a pixel's width over its height, which anamorphic video sets
    retried: bool = False  # whether the error is of a live source that is being tried again


def failed(source: S, error: TrtxError) -> Outcome[S]:
    """Makes the error anew, since its traceback holds the file's bytes."""
    return Outcome(source, error=TrtxError(error.cause, *error.hints, place=error.place or source))
