"""What the netdef and ONNX routes share: the check of the task, the labels, and the manifest."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trtx import tasks
from trtx.compiler.config import Config
from trtx.errors import TrtxError
from trtx.formats.manifest import Engine, Manifest, digest
from trtx.graph import dims
from trtx.tasks.base import MisfitError

log = logging.getLogger(__name__)

Labels = tuple[str, ...] | None


@contextmanager
def fitting(config: Config, task: str | None, output: str, shape: dims.Shape) -> Iterator[None]:
    """Reports a task's `MisfitError` at the config's `task`, with the first output's name and shape."""
    try:
        yield
    except MisfitError as needed:
        raise TrtxError(
            f"task {task} needs {needed}, and {output} is {dims.show(shape)}",
            "change the task, or leave it out to get the raw outputs",
            place=config.place("task"),
        ) from None


def choose_labels(
    config: Config, task: tasks.Task, head: tasks.Head, stated: Labels, from_weights: Labels = None
) -> Labels:
    """Returns the stated labels, else the checkpoint's or the config's `default_labels` if they are as many.

    A detector that decodes its own boxes does not show how many classes it has, so any number will do.
    """
    count, default = task.classes(head), config.read_labels("default_labels")
    if stated is not None:
        if count is not None and len(stated) != count:
            raise TrtxError(
                f"there are {len(stated)} labels for {count} classes",
                task.labels_remedy,
                place=config.place("labels"),
            )
        return stated
    uncounted = count is None and task.finds_objects
    if from_weights and (uncounted or len(from_weights) == count):
        return from_weights
    if default and (uncounted or len(default) == count):
        log.debug("the weights name no classes, so the config's default labels are used")
        return default
    return None


def class_count(task: tasks.Task, head: tasks.Head, labels: Labels) -> int | None:
    """Returns the number of classes that the outputs show, or else the number of a detector's labels."""
    count = task.classes(head)
    return len(labels) if count is None and task.finds_objects and labels else count


def engine(plan: bytes, config: Config, info: tasks.TaskInfo, **built: Any) -> Engine:
    """Gives a plan its manifest. `built` holds the entries that only the route knows, such as the tensors."""
    manifest = Manifest(
        model=config.name,
        plan_sha256=digest(plan),
        task=info.task,
        classes=info.classes,
        point_size=info.point_size,
        labels=None if info.labels is None else tuple(info.labels),
        preprocess=config.settings.preprocess,
        postprocess=config.settings.postprocess,
        **built,
    )
    return Engine(plan, manifest)
