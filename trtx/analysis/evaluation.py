"""Runs an engine over a data set, and hands its results to the metric of its task."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from trtx import tasks
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.manifest import Engine, read_engine
from trtx.runtime.predictor import load
from trtx.serve import streaming
from trtx.serve.decoders import Decoder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Score:
    metrics: dict[str, float | None]
    images: int  # those that the metrics cover
    skipped: int  # those that were missing or broken


def evaluate(
    engine: str | Path | Engine,
    images: Path,
    annotations: Path | None = None,
    *,
    conf: float = 0.001,
    iou: float | None = None,
    max_objects: int = 300,
    device: int = 0,
    driver: str | None = None,
    decoder: Decoder = "auto",
    **options: Any,
) -> Score:
    """Scores an engine. An image that is missing or broken is logged, and left out.

    `options` tell the task's metric how to read the annotations.
    """
    engine = engine if isinstance(engine, Engine) else read_engine(Path(engine))
    task = tasks.named(engine.manifest.task)
    if unread := sorted(options.keys() - task.metric_options):
        flag = "--" + unread[0].replace("_", "-")
        raise TrtxError(f"{flag} does not apply to {engine.manifest.model}'s task", "leave it out")
    metric = task.metric(engine.manifest, images, annotations, **options)
    paths = _present(metric.paths, images)
    if iou is None:  # a model that needs no NMS is scored without it
        iou = 1 if engine.manifest.postprocess.iou == 1 else 0.65
    settings = engine.manifest.postprocess.changed(conf=conf, iou=iou, max_objects=max_objects, top=5)
    engine = replace(engine, manifest=engine.manifest.model_copy(update={"postprocess": settings}))
    scored = 0
    predictor = load(engine, device=device, driver=driver)
    with closing(streaming.predict(predictor, paths, decoder=decoder)) as outcomes:
        for outcome in outcomes:
            if outcome.error:
                with tqdm.external_write_mode():
                    log.warning("%s", outcome.error)
            else:
                metric.add(outcome.source, outcome.size, outcome.results[0])
                scored += 1
    if not scored:
        raise TrtxError("none of its images could be run", "see the errors above", place=images)
    return Score(metric.summary(), scored, len(metric.paths) - scored)


def _present(paths: Sequence[Path], folder: Path) -> list[Path]:
    present = [path for path in paths if files.is_file(path)]
    if not present:
        raise TrtxError(
            f"holds none of the {len(paths):,} annotated images",
            f"looked for {paths[0]}" if paths else "",
            "give --images the folder that the annotations' file names start from",
            place=folder,
        )
    if missing := sorted(set(paths) - set(present)):
        shown = ", ".join(map(str, missing[:5])) + (", ..." if len(missing) > 5 else "")
        log.warning("%d of %d images are missing, and left out: %s", len(missing), len(paths), shown)
    return present
