"""What each rewrite is worth: the tuned engine, and the same with one setting changed.

FOLDER holds MODEL.wts. Engines are kept there and built only if missing. Level 1 with a warm timing cache
gives every variant the same kernels for the layers that they share, so that small differences show.
"""

import argparse
import json
from pathlib import Path

from benchmarks import harness

VARIANTS = {
    "tuned": [],
    "untuned": ["tuning=off", "tuning.pin_fp16=on"],
    "no-merge": ["tuning.merge_siblings=off"],
    "split": ["tuning.split_slices=on"],
    "no-fold": ["tuning.fold_stem=off"],
    "no-fold-fp32-input": ["tuning.fold_stem=off", "tuning.half_input=off"],
    "no-channels-last": ["tuning.channels_last=off"],
    "no-pin": ["tuning.pin_fp16=off"],
    "no-aux": ["tuning.aux_streams=0"],
    "aux-3": ["tuning.aux_streams=3"],
    "aux-7": ["tuning.aux_streams=7"],
    "aux-7-no-merge": ["tuning.aux_streams=7", "tuning.merge_siblings=off"],
    "decode-layers": ["decode=layers"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument("cases", nargs="+", metavar="MODEL:VARIANT", help=f"variants: {', '.join(VARIANTS)}")
    parser.add_argument("--level", type=int, default=1)
    arguments = parser.parse_args()
    commands = {}
    for model, variant in (case.split(":") for case in arguments.cases):
        path = arguments.folder / f"{model}-{variant}-l{arguments.level}.engine"
        flags = (f"--set={setting}" for setting in VARIANTS[variant])
        commands[path] = harness.trtx_build(model, arguments.folder, path, arguments.level, *flags)
    harness.build_missing(commands)
    picture = harness.frame(arguments.image, 640, 480)
    for path in filter(Path.exists, commands):
        figures = {"engine": harness.engine_alone(path), "frame": harness.frame_to_boxes(path, picture)}
        print(
            json.dumps({"case": path.stem} | {name: round(ms, 4) for name, ms in figures.items()}), flush=True
        )


if __name__ == "__main__":
    main()
