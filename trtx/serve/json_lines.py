"""A run's results as lines of JSON, which are written ten thousand times a second."""

import json
from functools import lru_cache

from trtx.tasks.detect import Detections
from trtx.tasks.image.frames import Moment
from trtx.tasks.results import Result

_OBJECT = '{"box": [%.2f, %.2f, %.2f, %.2f], "score": %.5f, "class": %d, "label": %s}'
_quoted = lru_cache(4096)(json.dumps)


def json_line(source: str, moment: Moment | None, result: Result) -> str:
    """Returns the source, a video frame's number and time, and the entries of `result.to_json()`."""
    when = f', "frame": {moment.index}, "time": {round(moment.seconds, 3)}' if moment else ""
    entries = _plain_boxes(result) or json.dumps(result.to_json())[1:-1]
    return f'{{"source": {json.dumps(source)}{when}{", " if entries else ""}{entries}}}'


def _plain_boxes(result: Result) -> str | None:
    """Formats the commonest result directly, which is several times as fast as through dictionaries."""
    if type(result) is not Detections or result.outputs or result.tracks is not None:
        return None
    names, objects = result._info.labels or (), []
    for row in result._rows.tolist():
        index = int(row[5])
        if not 0 <= index < len(names) or sum(row) * 0:  # NaN or infinity, which `%f` spells its own way
            return None
        objects.append(_OBJECT % (*row[:5], index, _quoted(names[index])))
    return f'"detections": [{", ".join(objects)}]'
