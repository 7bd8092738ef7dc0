"""Gives each object of a video an id that it keeps from frame to frame, by ByteTrack from `trackers`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from trtx import tasks
from trtx.errors import TrtxError
from trtx.formats.manifest import Manifest
from trtx.serve import sources
from trtx.serve.outcomes import Outcome
from trtx.tasks.detect import Detections
from trtx.tasks.image.frames import Moment

_STARTING_SCORE = 0.25  # a weaker object continues a track, and starts none
_MEMORY_SECONDS, _MEMORY_FRAMES = 1.0, 8  # an unseen object keeps its id for the longer of these


def check(manifest: Manifest, found: Sequence[sources.Source]) -> None:
    """Refuses a run in which nothing could be tracked."""
    if not tasks.named(manifest.task).finds_objects:
        raise TrtxError(f"tracking follows objects, and {manifest.model} finds none", "run without tracking")
    if not any(map(sources.is_video, found)):
        remedy = "run without tracking, or make a video of the images"
        raise TrtxError("tracking follows objects through a video, and no source is one", remedy)
    _byte_track()


def _byte_track() -> Any:
    try:
        from trackers import ByteTrackTracker
    except ImportError as error:
        raise TrtxError(f"tracking needs trackers: {error}", 'pip install "trtx[track]"') from error
    return ByteTrackTracker


class Tracker:
    """The tracks of one video."""

    def __init__(self) -> None:
        self._tracker: Any = None
        self._memory = _MEMORY_SECONDS
        self._seconds = self._clock = 0.0  # the latest frame's time: in the video, and as the tracker saw it

    def follow(self, outcomes: Iterable[Outcome[Any]]) -> None:
        """Adds ids to the results of the video's next frames."""
        for outcome in outcomes:
            if outcome.retried:  # whatever is in view when it comes back is new
                self._clock += 2 * self._memory
            elif outcome.moment and not outcome.error:
                (found,) = outcome.results
                assert isinstance(found, Detections)
                outcome.results = [found._with_tracks(self._ids(found, outcome.moment))]

    def _ids(self, found: Detections, moment: Moment) -> np.ndarray:
        if self._tracker is None:
            self._memory = max(_MEMORY_SECONDS, _MEMORY_FRAMES / float(moment.rate))
            self._tracker = _byte_track()(
                lost_track_buffer=round(30 * self._memory),  # which it counts in thirtieths of a second
                frame_rate=float(moment.rate),
                track_activation_threshold=_STARTING_SCORE,
                high_conf_det_threshold=_STARTING_SCORE,
            )
        # An engine that is far slower than its camera must not find every track expired.
        self._clock += min(moment.seconds - self._seconds, self._memory / 2)
        self._seconds = moment.seconds
        given = found._boxes_to_supervision()
        given.data = {"position": np.arange(len(found))}  # they come back in another order
        tracked = self._tracker.update(given, timestamp=self._clock)
        ids = np.full(len(found), -1)
        if len(tracked):
            ids[tracked.data["position"]] = tracked.tracker_id
        return ids
