import json

import cv2

from tests import models
from trtx import load


def test_python_and_the_command_line_filter_alike(trtx, tmp_path):
    trtx("build --set labels=[a,b,c]", models.detector(tmp_path))
    cv2.imwrite("x.png", models.frame())
    everything = load("detector.engine", conf=0.01, max_objects=1000)
    found = everything("x.png")
    rare = (
        found.labels[-1] if found.labels[-1] != found.labels[0] else max({*found.labels} - {found.labels[0]})
    )
    expected = found[rare].to_json()["detections"]
    with everything.queue() as queue:
        assert queue.commit("x.png", classes=rare).result().to_json()["detections"] == expected
    assert everything("x.png", classes=[rare]).to_json()["detections"] == expected
    assert len(everything("x.png")) == len(found) > len(everything("x.png", agnostic=True))

    def printed(flags):
        return json.loads(trtx(f"run detector.engine x.png --json --conf 0.01 {flags}").out)["detections"]

    assert printed(f"--max-objects 1 --classes {rare}") == expected[:1]
    agnostic = everything("x.png", agnostic=True).to_json()["detections"]
    assert printed("--agnostic --classes a,1 --classes c") == agnostic
