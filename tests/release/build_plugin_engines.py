"""Builds the engines that hold plugins, and notes their results. The release runs it, among the fixtures."""

import json
import sys
from pathlib import Path

import cases

import trtx

if __name__ == "__main__":
    backend, release = sys.argv[1:]
    assert Path(trtx.__file__).is_relative_to(release), f"{trtx.__file__} is not the release"
    for name, (model, settings) in cases.PLUGIN_ENGINES.items():
        engine = cases.build(model, f"fresh-{name}.engine", backend=backend, opt_level=0, **settings)
        Path(f"fresh-{name}.json").write_text(json.dumps(cases.results(engine)))
