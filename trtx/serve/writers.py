"""Where the outcomes of a run are saved. A writer is given each one that succeeded, in order."""

from __future__ import annotations

import itertools
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Protocol

import numpy as np

from trtx import tasks
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.categories import match
from trtx.formats.coco import read_annotations
from trtx.formats.manifest import Manifest
from trtx.serve import sources
from trtx.serve.streaming import Outcome
from trtx.tasks.detect import Detections
from trtx.tasks.drawing import annotate
from trtx.tasks.formats import coco_records, yolo_lines
from trtx.tasks.image.fonts import Fonts
from trtx.tasks.image.frames import Moment
from trtx.tasks.image.yuv import YuvFrame

if TYPE_CHECKING:
    from trtx.serve.recording import Recording

log = logging.getLogger(__name__)

_MAX_JPEG_SIDE = 65_500
_MAX_STEM_BYTES = 235  # leaves room for a number and an extension in a name of 255


class Writer(Protocol):
    needs_frames: bool

    def write(self, outcome: Outcome) -> None: ...

    def close(self) -> None:
        """Finishes whatever spans several outcomes. It is called after an interruption too."""


class _Names:
    """Paths at which there is nothing yet. A name that is taken gets a number."""

    def __init__(self) -> None:
        self._numbers: dict[Path, int] = {}  # the latest, for paths that have needed one

    def free(self, folder: Path, stem: str, suffix: str) -> Path:
        """The disk is asked, since it alone knows of earlier runs, links, and whether case matters."""
        while len(os.fsencode(stem)) > _MAX_STEM_BYTES:
            stem = stem[:-1]
        path = first = folder / f"{stem}{suffix}"
        numbers = itertools.count(self._numbers.get(first, 1) + 1)
        while os.path.lexists(path):
            self._numbers[first] = next(numbers)
            path = folder / f"{stem}-{self._numbers[first]}{suffix}"
        return path


class Pictures:
    """Each image with its results drawn, as STEM.jpg, and each video as STEM.mp4.

    A result with a file of its own, such as a depth map, has that written beside its image's drawing.
    The frames of several videos may come mixed, and `finish` says when each has ended.
    """

    needs_frames = True

    def __init__(self, folder: Path, font: Path | None = None) -> None:
        self._fonts = Fonts(font)
        files.check_writable(_Names().free(folder, "picture", ".jpg"))
        self._folder, self._names = folder, _Names()
        # By the source's identity, since one file may be named twice: its recording, its latest frame's
        # number, and the source itself, which keeps that identity from being used again.
        self._videos: dict[int, tuple[Recording, int, sources.Source]] = {}

    def write(self, outcome: Outcome) -> None:
        if outcome.frame is None:
            return
        result, moment, stem = outcome.results[0], outcome.moment, outcome.source.stem
        if result._picture_format and moment:
            self._record(outcome, outcome.frame, moment)
            return
        if result._picture_format:
            picture = annotate(outcome.frame, result, self._fonts)
            kind = result._picture_format if max(picture.size) <= _MAX_JPEG_SIDE else "PNG"
            path = self._names.free(self._folder, stem, ".jpg" if kind == "JPEG" else ".png")
            with files.replacing(path) as (file,):
                picture.save(file, kind, quality=92)
            stem = path.stem
        if data := result._data():
            stem += f"_{moment.index:06}" if moment else ""
            files.write_bytes(self._names.free(self._folder, stem, data[0]), data[1])

    def _record(self, outcome: Outcome, frame: np.ndarray | YuvFrame, moment: Moment) -> None:
        from trtx.serve.recording import Recording  # FFmpeg takes a while to load

        source = outcome.source
        recording, latest, _ = self._videos.get(id(source), (None, 0, source))
        if recording is None or moment.index <= latest:
            self.finish(source)
            path = self._names.free(self._folder, source.stem, ".mp4")
            recording = Recording(path, moment.rate, outcome.pixel_aspect, self._fonts)
        self._videos[id(source)] = recording, moment.index, source
        recording.add(frame, moment.seconds, outcome.results[0])

    def finish(self, source: sources.Source) -> None:
        """Closes this source's video, if it has one."""
        if video := self._videos.pop(id(source), None):
            video[0].close()

    def close(self) -> None:
        with ExitStack() as stack:  # one that fails does not leave the others open
            while self._videos:
                stack.callback(self._videos.popitem()[1][0].close)


class _Labels:
    """What the writers of detections share: each source's path below the folder that holds them all."""

    needs_frames = False

    def __init__(self, flag: str, manifest: Manifest, found: Sequence[sources.Source]) -> None:
        if not tasks.named(manifest.task).finds_objects:
            raise TrtxError(f"{flag} writes objects, and {manifest.model} finds none", "use --json")
        if raw := next(filter(sources.is_raw, found), None):
            raise TrtxError(f"is a tensor, and {flag} describes images", "use --json", place=raw)
        self._manifest = manifest
        folders = {_absolute(source).parent for source in found if isinstance(source, Path)}
        self._root = Path(os.path.commonpath(folders) if folders else "")

    def _name(self, source: Path | sources.Stream) -> Path:
        return _absolute(source).relative_to(self._root) if isinstance(source, Path) else Path(source.stem)

    def _unpack(self, outcome: Outcome) -> tuple[Path, Detections, int, int]:
        """A video's frame is named as if it had been saved, as STEM_000012.jpg."""
        name, (found,) = self._name(outcome.source), outcome.results
        assert isinstance(found, Detections) and outcome.size
        if outcome.moment:
            name = name.with_name(f"{name.stem}_{outcome.moment.index:06}.jpg")
        return name, found, outcome.size[0], outcome.size[1]


def _absolute(path: Path) -> Path:
    """With no `..`, and no link followed."""
    return Path(os.path.abspath(path))  # noqa: PTH100


class YoloText(_Labels):
    """STEM.txt for each image, in folders like those that the images are in."""

    def __init__(self, folder: Path, manifest: Manifest, found: Sequence[sources.Source]) -> None:
        super().__init__("--yolo", manifest, found)
        self._folder, self._names = folder, _Names()
        if earlier := next(folder.rglob("*.txt"), None):
            raise TrtxError(f"already holds labels, such as {earlier}", "choose a new folder", place=folder)
        files.check_writable(folder / "labels.txt")

    def write(self, outcome: Outcome) -> None:
        name, found, height, width = self._unpack(outcome)
        path = self._names.free(self._folder / name.parent, name.stem, ".txt")
        if path.stem != name.stem:
            log.warning("%s: its name is taken or too long, so its labels are in %s", outcome.source, path)
        lines = yolo_lines(found, height, width, self._manifest.point_size)
        files.write_bytes(path, "".join(f"{line}\n" for line in lines).encode())

    def close(self) -> None:
        """Each file is whole once it is written."""


class Coco(_Labels):
    """A COCO data set, or with `annotations` a list of results that has their ids.

    Records wait on disk, so memory does not grow. A run that gives no outcome, or fills the disk, leaves an
    older file alone.
    """

    def __init__(
        self, path: Path, manifest: Manifest, found: Sequence[sources.Source], annotations: Path | None
    ) -> None:
        super().__init__("--coco", manifest, found)
        read = [source for source in (*found, annotations) if isinstance(source, Path)]
        files.check_output(path, read, "COCO file", "--coco")
        self._path, self._image_count, self._object_count = path, 0, 0
        self._count = manifest.classes or len(manifest.labels or ())
        self._ids: dict[object, int | str] | None = None
        self._categories: dict[int, int] | None = None
        if annotations:
            self._take_ids(annotations, found)
        self._spools, self._whole = ExitStack(), True
        with files.refusing(path):  # on the file's own disk, since /tmp is often small or in memory
            folder = files.existing_parent(path)
            self._images = self._spools.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
            self._objects = self._spools.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115

    def _take_ids(self, annotations: Path, found: Sequence[sources.Source]) -> None:
        file = read_annotations(annotations)
        categories = sorted(file.categories, key=lambda category: category.id)
        positions = match(
            self._manifest.labels, self._count or None, [c.name for c in categories], annotations
        )
        self._categories = {index: categories[position].id for index, position in positions.items()}
        listed = {Path(image.file_name.replace("\\", "/")).parts: image.id for image in file.images}
        self._ids = {}
        for source in found:
            parts = _absolute(source).parts if isinstance(source, Path) else ()
            image = next((listed[parts[n:]] for n in range(len(parts)) if parts[n:] in listed), None)
            if image is None:
                raise TrtxError(f"is not an image of {annotations}", "run only those that are", place=source)
            self._ids[source] = int(image) if image.isdecimal() and str(int(image)) == image else image

    def write(self, outcome: Outcome) -> None:
        name, found, height, width = self._unpack(outcome)
        self._image_count += 1
        image = self._ids[outcome.source] if self._ids else self._image_count
        records = []
        for index, record in zip(found.classes.tolist(), coco_records(found), strict=True):
            category = index + 1 if self._categories is None else self._categories.get(index)
            if category is not None:
                self._object_count += 1
                self._count = max(self._count, index + 1)
                ids = {"id": self._object_count, "image_id": image, "category_id": category}
                records.append(ids | record | {"iscrowd": 0})
        described = {"id": image, "file_name": name.as_posix(), "height": height, "width": width}
        self._whole = False  # a full disk may take half a record
        with files.refusing(self._path):
            _append(self._images, [described])
            _append(self._objects, records)
        self._whole = True

    def close(self) -> None:
        with files.refusing(self._path), self._spools:
            if not (self._image_count and self._whole):
                return
            with files.replacing(self._path) as (file,):
                if self._ids:
                    _copy_list(self._objects, file)
                    return
                names = self._manifest.labels or map(str, range(self._count))
                categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
                file.write(b'{"info": {}, "categories": %b,\n"images": ' % json.dumps(categories).encode())
                _copy_list(self._images, file)
                file.write(b', "annotations": ')
                _copy_list(self._objects, file)
                file.write(b"}\n")


def _append(spool: IO[bytes], records: Iterable[dict[str, Any]]) -> None:
    spool.write("".join(f",\n{json.dumps(record)}" for record in records).encode())


def _copy_list(spool: IO[bytes], file: IO[bytes]) -> None:
    file.write(b"[")
    spool.seek(1)  # past the first comma
    shutil.copyfileobj(spool, file)
    file.write(b"\n]\n")
