"""The predictor that `trtx.load` gives: the runtime's, which can also read folders, videos and cameras."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from trtx.errors import TrtxError
from trtx.runtime import predictor
from trtx.runtime.tiling import OVERLAP, Tiling
from trtx.serve.decoders import Decoder
from trtx.serve.outcomes import Outcome
from trtx.serve.sources import Source, gather
from trtx.serve.streaming import predict
from trtx.serve.video_feed import RETRY
from trtx.tasks.filtering import ClassChoice, settings_for
from trtx.tasks.image.frames import to_bgr
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.results import Result

log = logging.getLogger(__name__)

Name: TypeAlias = str | os.PathLike[str] | int


@dataclass(eq=False)
class Streamed:
    """An image or a video's frame, and what was found in it."""

    source: str  # a URL has no user name or password
    frame: int | None  # of a video, from 0
    time: float | None  # seconds since its first frame
    result: Result
    _pixels: np.ndarray | YuvFrame | None = field(repr=False)

    @cached_property
    def image(self) -> np.ndarray:
        """The pixels, in BGR order."""
        if self._pixels is None:
            raise TrtxError("the pixels were not kept", "pass images=True to `stream`", place=self.source)
        return to_bgr(self._pixels) if isinstance(self._pixels, YuvFrame) else self._pixels


class Predictor(predictor.Predictor):
    __doc__ = predictor.Predictor.__doc__

    def stream(
        self,
        sources: Name | Iterable[Name],
        *,
        together: bool = False,
        track: bool = False,
        tile: bool = False,
        overlap: float = OVERLAP,
        images: bool = False,
        decoder: Decoder = "auto",
        retry: float = RETRY,
        on_error: Callable[[TrtxError], object] | None = None,
        conf: float | None = None,
        iou: float | None = None,
        classes: ClassChoice | None = None,
        agnostic: bool | None = None,
    ) -> Generator[Streamed, None, None]:
        """Yields each image and frame of the sources that `trtx run` takes, with its result.

        `images` keeps the pixels. A source that fails raises its error, unless it is live and is being tried
        again, or `on_error` is given, which is called instead. The sources close when the generator does.
        """
        tiling = Tiling(self.manifest, overlap) if tile else None
        options: dict[str, Any] = {"conf": conf, "iou": iou, "classes": classes, "agnostic": agnostic}
        settings_for(self.manifest, **options)  # a mistake in them is not a fault of each source
        found, errors = gather(_words(sources))
        for error in errors:
            (on_error or _raise)(error)
        outcomes = predict(
            self,
            found,
            keep_frames=images,
            together=together,
            track=track,
            tiling=tiling,
            decoder=decoder,
            retry=retry,
            **options,
        )
        return _streamed(outcomes, on_error)


load = Predictor.load


def _words(sources: Any) -> list[str]:
    is_one = isinstance(sources, bytes | str | np.ndarray) or not isinstance(sources, Iterable)
    words = []
    for name in [sources] if is_one else sources:
        if not isinstance(name, str | os.PathLike | int):
            raise TrtxError(
                f"a {type(name).__name__} is not a path, a URL or a camera's number",
                "for images that are in memory, use `predictor.batch` or `predictor.queue`",
            )
        words.append(f"/dev/video{name}" if isinstance(name, int) else os.fspath(name))
    return words


def _raise(error: TrtxError) -> None:
    raise error


def _streamed(
    outcomes: Generator[Outcome[Source], None, None], on_error: Callable[[TrtxError], object] | None
) -> Generator[Streamed, None, None]:
    with closing(outcomes):
        for outcome in outcomes:
            if outcome.error:
                (on_error or (log.warning if outcome.retried else _raise))(outcome.error)
            moment = outcome.moment
            frame, time = (moment.index, moment.seconds) if moment else (None, None)
            for result in outcome.results:
                if outcome.frame is not None:
                    result._keep(outcome.frame)
                elif outcome.size and not moment:
                    result._remember(outcome.source)
                yield Streamed(str(outcome.source), frame, time, result, outcome.frame)
