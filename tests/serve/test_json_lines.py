import json
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from trtx.serve.json_lines import json_line
from trtx.tasks.detect import Detections
from trtx.tasks.image.frames import Moment
from trtx.tasks.results import Outputs

NAMES = ("person", 'a "100%" \\ 猫')
ROWS = (np.random.default_rng(0).random((200, 6)) * [4000, -9, 640, 1, 1, 2]).astype(np.float32)


def boxes(rows=ROWS, labels=NAMES, **fields):
    return Detections(np.float32(rows), SimpleNamespace(labels=labels), **fields)


@pytest.mark.parametrize(
    "result",
    [
        boxes(),
        boxes(ROWS[:0]),
        boxes(labels=None),
        boxes(labels=NAMES[:1]),
        boxes([[0, 0, np.inf, 1, 1, 0]]),
        boxes(tracks=np.arange(200) - 1),
        boxes(outputs={"y": np.ones((1, 2))}),
        Outputs({}),
    ],
    ids=["plain", "empty", "no names", "few names", "infinite", "tracks", "outputs", "nothing"],
)
def test_a_line_holds_what_to_json_gives(result):
    source = 'a "b"\n\udcff.jpg'
    assert json.loads(json_line(source, None, result)) == {"source": source, **result.to_json()}
    line = json.loads(json_line(source, Moment(7, 7 / 30, Fraction(30)), result))
    assert line == {"source": source, "frame": 7, "time": 0.233, **result.to_json()}
