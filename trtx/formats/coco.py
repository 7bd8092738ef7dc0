"""Reads COCO's annotation files."""

from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from trtx.errors import TrtxError
from trtx.formats import files

MAX_BYTES = 1 << 30


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)


class _Image(_Entry):
    id: str
    file_name: str
    height: int | None = None
    width: int | None = None


class _Category(_Entry):
    id: int
    name: str


class _Object(_Entry):
    image_id: str
    category_id: int
    bbox: tuple[float, float, float, float]  # left, top, width, height
    area: float | None = None
    iscrowd: bool = False
    # These two are checked only by a metric that reads them.
    segmentation: Any = None
    keypoints: Any = None


class Annotations(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Object] = []  # a test set has none


def read_annotations(path: Path) -> Annotations:
    try:
        file = Annotations.model_validate_json(files.read_text(path, MAX_BYTES))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"]))
        raise TrtxError(
            "is not a COCO annotation file",
            f"{where}: {first['msg']}" if where else first["msg"],
            "give a JSON file with `images`, `annotations` and `categories`",
            place=path,
        ) from None
    unique: dict[str, list[Any]] = {
        "image id": [image.id for image in file.images],
        "file name": [Path(image.file_name.replace("\\", "/")) for image in file.images],
        "category id": [category.id for category in file.categories],
    }
    for what, values in unique.items():
        for value, times in Counter(values).most_common(1):
            if times > 1:
                raise TrtxError(f"lists the {what} {value} {times} times", "keep one of them", place=path)
    images, categories = set(unique["image id"]), set(unique["category id"])
    for index, entry in enumerate(file.annotations):
        if entry.image_id not in images or entry.category_id not in categories:
            what = f"category {entry.category_id}" if entry.image_id in images else f"image {entry.image_id}"
            raise TrtxError(
                f"annotation {index} is of {what}, which is not listed",
                "list it, or remove its annotations",
                place=path,
            )
    return file
