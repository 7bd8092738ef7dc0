"""What each rewrite is worth: trtx's default engine, and the same with one setting changed.

FOLDER holds MODEL.wts and, for INT8, images in calibration/. Engines are kept there and built only if
missing. Level 1 with a warm timing cache gives every variant the same kernels for the layers that they share,
so that small differences show.
"""

import argparse
import json
from functools import partial
from pathlib import Path

from benchmarks import harness

INT8 = ["precision=int8", "calibration={folder}/calibration"]
VARIANTS = {
    "trtx": [],
    "no-fuse": [],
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
    "all-rows": ["preprocess.skip_rows=off"],
    "int8": INT8,
    "int8-no-fuse": INT8,
    "int8-no-split": [*INT8, "tuning.split_slices=off"],
    "decode-layers": ["decode=layers"],
}
FUSED = ("trtx", "int8")  # the rest are compared with no-fuse


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument("cases", nargs="+", metavar="MODEL:VARIANT", help=f"variants: {', '.join(VARIANTS)}")
    parser.add_argument("--level", type=int, default=1)
    parser.add_argument("--batch", default="1", help="N or MIN:OPT:MAX")
    parser.add_argument("--builds", type=int, default=1)
    parser.add_argument("--no-build", action="store_true", help="time only the engines that are there")
    arguments = parser.parse_args()
    folder, level, batch = arguments.folder, arguments.level, arguments.batch
    cases, commands = {}, {}
    for case in arguments.cases:
        model, variant = case.split(":")
        cases[case] = harness.engines(folder, variant, model, batch, level, arguments.builds)
        unfused = ["tuning.fuse=off"] if variant not in FUSED else []
        settings = [f"batch={batch}", *VARIANTS[variant], *unfused]
        flags = [f"--set={setting.format(folder=folder)}" for setting in settings]
        commands |= {path: harness.trtx_build(model, folder, path, level, *flags) for path in cases[case]}
    if not arguments.no_build:
        harness.build_missing(commands)
    timers = {"engine": harness.engine_alone, "engine at batch 1": partial(harness.engine_alone, batch=1)}
    if not batch.startswith("1:"):
        del timers["engine at batch 1"]
    for width, height in harness.FRAMES if batch == "1" else ():
        timer = partial(harness.frame_to_boxes, picture=harness.frame(arguments.image, width, height))
        timers |= {f"{width}x{height}": timer, f"{width}x{height} pinned": partial(timer, pinned=True)}
    for case, paths in cases.items():
        figures = {name: harness.over(paths, timer) for name, timer in timers.items()}
        print(json.dumps({"case": case} | figures), flush=True)


if __name__ == "__main__":
    main()
