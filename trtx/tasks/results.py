"""What a predictor returns for one image. Each task's module has its own kind of result."""

from __future__ import annotations

import io
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from PIL import Image

from trtx.errors import TrtxError
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.frames import as_frame, is_on_device
from trtx.tasks.image.yuv import YuvFrame

if TYPE_CHECKING:
    from trtx.tasks.drawing import Canvas


RankedT = TypeVar("RankedT", bound="Ranked")


class Labels(list[str]):
    """A list of names. Compared with one name it gives a mask, as an array would."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([label == other for label in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)

    __hash__ = None

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)  # so that what is stored opens without trtx


class Result:
    """The methods with an underscore are for trtx alone, since a result's other names are public API."""

    outputs: dict[str, np.ndarray]  # those that the task does not read, each with its batch axis
    _image: Path | Callable[[], Any] | None = None  # what `plot` draws on by default
    _picture_format: str | None = "JPEG"  # in which `--save` writes its drawing, if it has one

    def to_json(self) -> dict[str, Any]:
        listed = {name: finite(x) for name, x in self.outputs.items()}
        return self._json() | ({"outputs": listed} if listed else {})

    def plot(self, image: Any = None) -> np.ndarray:
        """Returns a copy of the image with this result drawn on it, as [height, width, 3] in BGR order.

        A result keeps no pixels. So give the image, unless it was a file, or is an array that you still hold.
        """
        from trtx.tasks.drawing import annotate

        if image is None:
            image = self._image() if callable(self._image) else self._image
        if image is None:
            raise TrtxError("this result does not keep its image", "give the image: `plot(image)`")
        frame = as_frame(image)
        if isinstance(frame, DeviceFrame) or is_on_device(frame):
            raise TrtxError("`plot` cannot draw on a CUDA array", "give it a copy on the host")
        return np.ascontiguousarray(np.asarray(annotate(frame, self))[..., ::-1])

    def _remember(self, image: object) -> None:
        """Notes where the image is, for `plot`, without keeping its pixels alive."""
        if isinstance(image, np.ndarray | YuvFrame | Image.Image):
            object.__setattr__(self, "_image", weakref.ref(image))
        elif isinstance(image, str | os.PathLike):
            object.__setattr__(self, "_image", Path(image).absolute())

    def _keep(self, frame: np.ndarray | YuvFrame) -> None:
        """Holds the pixels for `plot`, as one who streams with `images=True` has asked."""
        object.__setattr__(self, "_image", lambda: frame)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_image": None} if callable(self._image) else vars(self)

    def _json(self) -> dict[str, Any]:
        """Returns the task's own entries of the JSON."""
        return {}

    def _lines(self) -> list[str]:
        """Returns what `trtx run` prints."""
        raise NotImplementedError

    def _backdrop(self, frame: np.ndarray | YuvFrame) -> np.ndarray | YuvFrame:
        """Returns the picture that `_draw` draws on. It may be of another size than the frame."""
        return frame

    def _draw(self, canvas: Canvas) -> None:
        """Draws itself on its backdrop."""

    def _data(self) -> tuple[str, bytes] | None:
        """Returns the extension and contents of a file that `--save` writes, besides any drawing."""
        return None


class Ranked(Result):
    """A result that lists objects or classes, best first. Any part of it is a result of the same kind."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self: RankedT, key: Any) -> RankedT:
        """Selects by a slice, a mask, a position or a class's name, or by a list of positions or names."""
        return self._changed(**self._fields_at(self._indices(key)))

    def __iter__(self: RankedT) -> Iterator[RankedT]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        """Makes a result one element of an array. NumPy would otherwise index it again and again."""
        holder = np.empty((), object)
        holder[()] = self
        return holder

    def _indices(self, key: Any) -> np.ndarray:
        positions = np.arange(len(self))
        if isinstance(key, slice):
            return positions[key]
        chosen = np.asarray(list(key) if isinstance(key, set | frozenset) else key)
        if chosen.dtype.kind == "U":
            return positions[self._is_named(chosen.ravel().tolist())]
        if chosen.shape == (0,) and chosen.dtype != bool:  # NumPy takes an empty list for floats
            return positions[:0]
        is_mask = chosen.dtype == bool and chosen.shape == positions.shape
        if isinstance(key, tuple) or not (is_mask or (chosen.dtype.kind in "iu" and chosen.ndim < 2)):
            raise IndexError(
                f"give a position, a slice, a mask of {len(self)} values, a class's name, "
                f"or a list of positions or names; not {key!r}"
            )
        return positions[chosen].reshape(-1)

    def _is_named(self, names: list[str]) -> np.ndarray:
        """Returns a mask of the entries whose class has one of these names."""
        raise NotImplementedError

    def _fields_at(self, indices: np.ndarray) -> dict[str, Any]:
        """Returns the fields that have a value for each entry, with only the entries at these indices."""
        raise NotImplementedError

    def _changed(self: RankedT, **fields: Any) -> RankedT:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **fields)
        return changed


@dataclass(frozen=True, eq=False)
class Outputs(Result):
    """The raw outputs of a network with no task, each with its batch axis."""

    outputs: dict[str, np.ndarray]

    def _lines(self) -> list[str]:
        return [
            f"{name} {list(x.shape)}: {np.array2string(x.ravel(), threshold=12)}"
            for name, x in self.outputs.items()
        ]


def finite(values: np.ndarray) -> Any:
    """Returns the values as lists, with None for NaN and infinity, which JSON lacks."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def npy(values: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def png(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def describe(source: object, result: Result) -> str:
    """Returns the result as text, under the name of its source."""
    return "\n  ".join([f"{source}:", *(result._lines() or ["nothing found"])])


def labels_of(classes: np.ndarray, names: Sequence[str] | None) -> Labels:
    """Returns each class's name, or its number if it has none."""
    return Labels([names[i] if names and 0 <= i < len(names) else str(i) for i in classes.tolist()])


def import_supervision() -> ModuleType:
    try:
        import supervision
    except ModuleNotFoundError as error:
        raise TrtxError(f"`to_supervision` needs {error.name}", 'pip install "trtx[supervision]"') from error
    return supervision


def score_lines(labels: Sequence[str], scores: np.ndarray) -> list[str]:
    """Returns a line for each label and its score, in columns."""
    width = max(map(len, labels), default=0)
    return [f"{label:{width}}  {score:.3f}" for label, score in zip(labels, scores, strict=True)]


def __getattr__(name: str) -> Any:
    if name != "Detections":
        raise AttributeError(name)
    from trtx.tasks.detect import Detections

    return Detections
