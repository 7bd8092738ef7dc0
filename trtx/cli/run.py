"""`trtx run`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from os.path import realpath
from pathlib import Path

from tqdm import tqdm

from trtx.cli.signals import uninterrupted
from trtx.errors import TrtxError
from trtx.formats.manifest import Manifest, read_engine
from trtx.nvidia import cuda
from trtx.runtime.predictor import load
from trtx.runtime.tiling import OVERLAP, Tiling
from trtx.serve import cluster, nvjpeg, sources, streaming, tracking
from trtx.serve.decoders import DECODERS, Decoding
from trtx.serve.json_lines import json_line
from trtx.serve.outcomes import Outcome
from trtx.serve.video_feed import RETRY
from trtx.serve.writers import Coco, Pictures, Writer, YoloText
from trtx.tasks.filtering import settings_for
from trtx.tasks.results import describe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("engine", metavar="ENGINE", type=Path)
    add(
        "sources",
        metavar="SOURCE",
        nargs="+",
        help="an image, a folder, a glob, a video, a camera's number or a URL; "
        "or tensors to feed as they are: a .npy, an .npz, or NAME=FILE for each input",
    )
    add("--json", action="store_true", help="print one line of JSON for each image or frame")
    add("--save", metavar="DIR", type=Path, help="write the images and videos with their results drawn")
    add(
        "--font", metavar="FILE", type=Path, help="a .ttf, .otf or .ttc font for the labels that --save draws"
    )
    add("--yolo", metavar="DIR", type=Path, help="write a YOLO label file for each image or frame")
    add("--coco", metavar="FILE", type=Path, help="write the results as a COCO data set")
    add(
        "--annotations", metavar="FILE", type=Path, help="make --coco a list of results, with this file's ids"
    )
    add("--conf", metavar="X", type=float, help="keep objects that score more than this")
    add("--iou", metavar="X", type=float, help="of two boxes whose IoU is above this, drop the weaker")
    add("--max-objects", metavar="N", type=int)
    add("--classes", metavar="LIST", action="append", help="keep only these names or numbers: person,car")
    add("--agnostic", action="store_true", help="let a box suppress those of other classes too")
    add(
        "--tile", action="store_true", help="find small objects in a large image, by also running it in tiles"
    )
    add(
        "--overlap",
        metavar="X",
        type=float,
        help=f"the share of a tile's side that the next shows: {OVERLAP}",
    )
    add("--track", action="store_true", help="give each object of a video an id that it keeps")
    add("--together", action="store_true", help="run all the sources at once; a live one implies this")
    add(
        "--retry",
        metavar="SECONDS",
        type=float,
        default=RETRY,
        help="how long lost live sources are tried again once no other plays: 0 is never, inf is for ever",
    )
    where = parser.add_mutually_exclusive_group().add_argument
    where("--device", metavar="N", type=int, default=0)
    where("--ray", metavar="ADDRESS", help="spread the images over a Ray cluster: HOST:PORT, or auto")
    add(
        "--decoder",
        choices=DECODERS,
        default="auto",
        help="where images and videos are decoded; by default, where it is fastest",
    )
    add("--driver", metavar="cuda-bindings|pycuda")


def run(arguments: argparse.Namespace) -> int:
    if arguments.annotations and not arguments.coco:
        raise TrtxError("--annotations gives the ids for --coco", "add --coco FILE, or use `trtx eval`")
    if arguments.font and not arguments.save:
        raise TrtxError("--font is for the labels that --save draws", "add --save DIR, or leave it out")
    if arguments.overlap is not None and not arguments.tile:
        raise TrtxError("--overlap is for tiles", "add --tile, or leave it out")
    if arguments.ray is not None and arguments.decoder != "auto":
        raise TrtxError("with --ray, each node chooses its own decoder", "leave --decoder out")
    for folder in filter(None, (arguments.save, arguments.yolo)):
        if arguments.coco and Path(realpath(folder)).is_relative_to(realpath(arguments.coco)):
            remedy = f"give --coco a file's name, such as {folder / 'coco.json'}"
            raise TrtxError("is a folder of this run's results", remedy, place=arguments.coco)
    found, errors = sources.gather(arguments.sources, outside=arguments.save)
    for error in errors:
        print(error, file=sys.stderr)
    if not found:
        return 2
    failures, successes = len(errors), 0
    engine = read_engine(arguments.engine)
    given = {name: getattr(arguments, name) for name in ("conf", "iou", "max_objects", "classes", "agnostic")}
    settings = settings_for(engine.manifest, **given)  # so that a mistake shows before any file is written
    options = {name: getattr(settings, name) for name in given} | {"driver": arguments.driver}
    overlap = OVERLAP if arguments.overlap is None else arguments.overlap
    tiling = Tiling(engine.manifest, overlap) if arguments.tile else None
    if arguments.track:
        tracking.check(engine.manifest, found)
    with ExitStack() as stack:
        writers = [stack.enter_context(_finishing(w)) for w in _writers(arguments, engine.manifest, found)]
        printer = _Printer(arguments.json)
        stack.callback(printer.flush)
        keep_frames = any(writer.needs_frames for writer in writers)
        if arguments.ray is None:
            if engine.manifest.tensorrt and cuda.device_count():
                driver = cuda.open_driver(arguments.device, arguments.driver)
                stack.enter_context(nvjpeg.starting(found, Decoding(arguments.decoder, driver, keep_frames)))
            predictor = load(engine, device=arguments.device, **options)
            chunks = streaming.predict_in_chunks(
                predictor,
                found,
                keep_frames=keep_frames,
                decoder=arguments.decoder,
                together=arguments.together,
                track=arguments.track,
                tiling=tiling,
                retry=arguments.retry,
                on_end=partial(_finish_video, writers),
            )
            stack.enter_context(closing(chunks))
        else:
            outcomes = cluster.predict(
                arguments.ray, engine, found, options, keep_frames=keep_frames, tiling=tiling
            )
            chunks = ([outcome] for outcome in stack.enter_context(closing(outcomes)))
        for chunk in chunks:
            for outcome in chunk:
                if outcome.error:
                    printer.flush()
                    tqdm.write(str(outcome.error), sys.stderr)
                    failures += 1
                    continue
                if writers:
                    with uninterrupted():
                        for writer in writers:
                            writer.write(outcome)
                printer.add(outcome)  # last, so that what has been printed has been saved
                successes += 1
            printer.flush()
    return 0 if not failures else 1 if successes else 2


def _writers(
    arguments: argparse.Namespace, manifest: Manifest, found: list[sources.Source]
) -> Iterator[Writer]:
    if arguments.save:
        yield Pictures(arguments.save, arguments.font)
    if arguments.yolo:
        yield YoloText(arguments.yolo, manifest, found)
    if arguments.coco:
        yield Coco(arguments.coco, manifest, found, arguments.annotations)


@contextmanager
def _finishing(writer: Writer) -> Iterator[Writer]:
    try:
        yield writer
    finally:
        with uninterrupted():
            writer.close()


def _finish_video(writers: list[Writer], source: sources.Source) -> None:
    for writer in writers:
        if isinstance(writer, Pictures):
            with uninterrupted():
                writer.finish(source)


class _Printer:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._file = sys.stdout  # Ray's own printing is turned away from it later
        # A terminal shows the progress bar too.
        self._print = partial(tqdm.write if self._file.isatty() else print, file=self._file)
        self._lines: list[str] = []

    def add(self, outcome: Outcome) -> None:
        name, moment = str(outcome.source), outcome.moment
        for result in outcome.results:
            if self._as_json:
                self._lines.append(json_line(name, moment, result))
            else:
                self._lines.append(describe(f"{name}, frame {moment.index}" if moment else name, result))

    def flush(self) -> None:
        """Prints the lines that have been added, in one write."""
        lines, self._lines = self._lines, []
        if lines:
            self._print("\n".join(lines) + "\n", end="")
            self._file.flush()  # a program may be reading a live source's results through a pipe
