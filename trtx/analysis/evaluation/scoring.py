"""Runs an engine over a data set, and hands its results to the metric of its task."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from tqdm import tqdm

from trtx.analysis.evaluation.classification import Accuracy
from trtx.analysis.evaluation.coco import AveragePrecision
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.manifest import Engine, Manifest, read_engine
from trtx.runtime.predictor import load
from trtx.serve import streaming

log = logging.getLogger(__name__)


class Metric(Protocol):
    @property
    def paths(self) -> Sequence[Path]:
        """Every image that the annotations cover."""

    def add(self, outcome: streaming.Outcome) -> None: ...

    def summary(self) -> dict[str, float | None]:
        """Over the images that were added. None where there was nothing to measure."""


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
    iou: float = 0.65,
    max_objects: int = 300,
    device: int = 0,
    driver: str | None = None,
) -> Score:
    """An image that is missing or broken is logged, and left out of the score."""
    engine = engine if isinstance(engine, Engine) else read_engine(Path(engine))
    metric = _metric(engine.manifest, images, annotations)
    paths = _present(metric.paths, images)
    settings = engine.manifest.postprocess.changed(conf=conf, iou=iou, max_objects=max_objects, top=5)
    engine = replace(engine, manifest=engine.manifest.model_copy(update={"postprocess": settings}))
    scored = 0
    with closing(streaming.predict(load(engine, device=device, driver=driver), paths)) as outcomes:
        for outcome in outcomes:
            if outcome.error:
                with tqdm.external_write_mode():
                    log.warning("%s", outcome.error)
            else:
                metric.add(outcome)
                scored += 1
    if not scored:
        raise TrtxError("none of its images could be run", "see the errors above", place=images)
    return Score(metric.summary(), scored, len(metric.paths) - scored)


def _metric(manifest: Manifest, images: Path, annotations: Path | None) -> Metric:
    if manifest.task is None:
        raise TrtxError(
            f"{manifest.model} has no task, and so no measure of accuracy",
            "set `task` in its config, and rebuild",
        )
    if manifest.task == "classify":
        return Accuracy(manifest, images, annotations)
    if annotations is None:
        raise TrtxError(f"{manifest.model} is a detector", "give --annotations, a COCO JSON file")
    return AveragePrecision(manifest, images, annotations)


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
