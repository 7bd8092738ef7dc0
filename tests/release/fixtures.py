"""The files that release 17b28aa stored, and what it recorded of itself. make.py makes both."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent

with tarfile.open(HERE / "stored.tar.xz") as archive:
    STORED = {entry.name: archive.extractfile(entry).read() for entry in archive}
RELEASE = json.loads(STORED["release.json"])


def unpack(folder):
    shutil.copytree(HERE / "written", folder, dirs_exist_ok=True)
    for name, data in STORED.items():
        (folder / name).write_bytes(data)


def assert_holds(actual, released, where=""):
    """Checks that JSON data has all that the release's had. An object may have gained keys."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in actual, f"{where}/{key} is gone"
            assert_holds(actual[key], value, f"{where}/{key}")
    elif isinstance(released, list):
        assert len(actual) == len(released), where
        for index, value in enumerate(released):
            assert_holds(actual[index], value, f"{where}/{index}")
    elif released is not None:
        assert actual == released, where


def assert_same_results(actual, released):
    """Compares two of `cases.results`, value by value."""
    assert list(actual["outputs"]) == list(released["outputs"])
    assert_holds(actual.get("text"), released.get("text"))
    for part in ("outputs", "result"):
        for name, expected in released.get(part, {}).items():
            found = actual[part][name]
            assert (found["shape"], found["dtype"]) == (expected["shape"], expected["dtype"]), name
            np.testing.assert_allclose(found["values"], expected["values"], 5e-4, 1e-4, False, name)


def assert_near_results(actual, released):
    """Compares the raw outputs of FP16 or INT8, of which another CPU may round a few the other way."""
    assert list(actual["outputs"]) == list(released["outputs"])
    for name, expected in released["outputs"].items():
        found = actual["outputs"][name]
        assert (found["shape"], found["dtype"]) == (expected["shape"], expected["dtype"]), name
        assert np.isclose(found["values"], expected["values"], 5e-3, 2e-3).mean() > 0.9, name
