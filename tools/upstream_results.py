"""What Ultralytics' and YOLOv5's own code makes of their checkpoints, in FP32 on the CPU.

The tests hold trtx to these results, so nothing here may come from trtx. `tests.upstream.isolate` must
have run before this module is imported.
"""

import contextlib
import io
import json
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import yolov5
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from ultralytics.data.augment import LetterBox
from ultralytics.utils import nms, ops
from yolov5.utils import general

SIZE = (640, 640)
NMS_SECONDS = 600  # upstream's NMS has a time limit, which a busy machine must not reach


def load(checkpoint: Path) -> Any:
    """Return the checkpoint's model. YOLO26 is set to its one-to-many head, which needs NMS."""
    sys.path.append(str(Path(yolov5.__file__).parent))  # YOLOv5 pickles its classes as `models.yolo.*`
    saved = torch.load(checkpoint, map_location="cpu", weights_only=False)
    model = (saved.get("ema") or saved["model"]).float().eval().requires_grad_(False)
    if hasattr(model.model[-1], "one2one_cv2"):
        model.model[-1].end2end = False
    return model


def _has_anchors(model: Any) -> bool:
    return hasattr(model.model[-1], "anchor_grid")


def _tensor(image: Any) -> torch.Tensor:
    """Turn BGR bytes into a batch of one RGB image, from 0 to 1."""
    return torch.from_numpy(image[..., ::-1].transpose(2, 0, 1).copy())[None].float() / 255


def _run(model: Any, images: torch.Tensor) -> tuple[torch.Tensor, Any]:
    """Return the decoded candidates, and the mask prototypes or None."""
    result = model(images)[0]
    return result if isinstance(result, tuple) else (result, None)


def layers(model: Any, photograph: Path) -> dict[str, Any]:
    """Return a small input, the output of each layer that has weights, and the head's decoded output."""
    image: Any = cv2.imread(str(photograph))
    images = _tensor(cv2.resize(image, (96, 64), interpolation=cv2.INTER_AREA))
    arrays = {"input": images.numpy()}

    def keep(layer: Any, _: object, output: torch.Tensor) -> None:
        arrays[f"model.{layer.i}"] = output.numpy().copy()

    with contextlib.ExitStack() as hooks:
        for layer in model.model[:-1]:
            if list(layer.parameters()):
                hooks.enter_context(layer.register_forward_hook(keep))
        arrays["decoded"] = _run(model, images)[0].numpy()
    return arrays


def detect(model: Any, photograph: Path, conf: float, iou: float, masks: bool = True) -> list[dict[str, Any]]:
    """Return the objects in a photograph, in its own pixels, by falling score."""
    image: Any = cv2.imread(str(photograph))
    shape, head = image.shape[:2], model.model[-1]
    candidates, prototypes = _run(model, _tensor(LetterBox(SIZE)(image=image)))
    if _has_anchors(model):
        (rows,) = general.non_max_suppression(candidates, conf, iou)
    else:
        (rows,) = nms.non_max_suppression(candidates, conf, iou, nc=head.nc, max_time_img=NMS_SECONDS)
    boxes, extras = ops.scale_boxes(SIZE, rows[:, :4].clone(), shape), rows[:, 6:]
    objects = [
        {"box": box.tolist(), "score": row[4].item(), "class": int(row[5])}
        for box, row in zip(boxes, rows, strict=True)
    ]
    if hasattr(head, "kpt_shape"):
        keypoints = ops.scale_coords(SIZE, extras.reshape(len(rows), *head.kpt_shape), shape)
        for found, points in zip(objects, keypoints, strict=True):
            found["keypoints"] = points.tolist()
    if prototypes is not None and masks:
        bitmaps = ops.process_mask_native(prototypes[0], extras, boxes, shape)
        for found, bitmap in zip(objects, bitmaps, strict=True):
            encoded = run_lengths.encode(np.asfortranarray(bitmap.numpy()))
            found["mask"] = {"size": encoded["size"], "counts": encoded["counts"].decode()}
    return objects


def box_map(model: Any, folder: Path, conf: float, iou: float) -> dict[str, float]:
    """Return COCO's box mAP on a folder in COCO's layout. A pose model is scored on the people alone."""
    kind = "person_keypoints" if hasattr(model.model[-1], "kpt_shape") else "instances"
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints as it goes
        truth = COCO(folder / f"annotations/{kind}_val2017.json")
        truth.dataset.setdefault("info", {})  # which some releases of loadRes require
        categories = sorted(truth.getCatIds())
        results = [
            {
                "image_id": image["id"],
                "category_id": categories[found["class"]],
                "bbox": ops.xyxy2ltwh(np.array(found["box"])).tolist(),
                "score": found["score"],
            }
            for image in truth.imgs.values()
            for found in detect(model, folder / "val2017" / image["file_name"], conf, iou, masks=False)
        ]
        scoring = COCOeval(truth, truth.loadRes(results), "bbox")
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
    return {"box_map": round(scoring.stats[0], 4), "box_map50": round(scoring.stats[1], 4)}


def write_expected(checkpoint: Path, images: Path, target: Path) -> None:
    """Write NAME.json and NAME-layers.npz in the folder `target`."""
    model = load(checkpoint)
    np.savez_compressed(target / f"{checkpoint.stem}-layers.npz", **layers(model, images / "zidane.jpg"))
    shown, scored = {"conf": 0.25, "iou": 0.45}, {"conf": 0.001, "iou": 0.65}
    samples = {path.name: detect(model, path, shown["conf"], shown["iou"]) for path in images.glob("*.jpg")}
    results = shown | {
        "images": dict(sorted(samples.items())),
        "coco50": scored | box_map(model, images / "coco50", **scored),
    }
    (target / f"{checkpoint.stem}.json").write_text(json.dumps(results))


def tensorrtx_wts(checkpoint: Path) -> bytes:
    """Return a YOLOv5 checkpoint as a .wts file with the entries and the spacing of tensorrtx's."""
    model = load(checkpoint)
    head = model.model[-1]
    added = {"anchor_grid": head.anchors * head.stride.view(-1, 1, 1), "strides": head.stride}
    entries = {}
    for name, values in model.state_dict().items():
        entries[name] = values
        if name == f"model.{head.i}.anchors":
            entries |= {f"model.{head.i}.{key}": value for key, value in added.items()}
    lines = [
        f"{name} {values.numel()}  {values.numpy().astype('>f4').tobytes().hex(' ', 4)}\n"
        for name, values in entries.items()
    ]
    return f"{len(lines)}\n{''.join(lines)}".encode()
