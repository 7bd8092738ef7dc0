"""What Triton's Python models do before and after the engine. It needs neither Triton, torch nor a GPU."""

import json
from collections.abc import Mapping

import numpy as np

from trtx.formats.manifest import Manifest
from trtx.nvidia.engines import layout
from trtx.tasks.image.frames import decode_image
from trtx.tasks.image.placement import Placement, place
from trtx.tasks.image.preprocess import to_tensor
from trtx.tasks.postprocess import interpret


def preprocess(manifest: Manifest, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """From image files, [batch, 1], to the engine's input and each frame's height and width."""
    tensors, sizes = [], []
    for index, data in enumerate(inputs["image"].ravel()):
        frame = decode_image(data, f"image {index}", manifest.image.opt[1])
        sizes.append(frame.shape[:2])
        placement = _placement(manifest, *frame.shape[:2])
        tensors.append(to_tensor(frame, placement, manifest.preprocess, manifest.image.opt[1]))
    return {"tensor": layout.pack(manifest.inputs[0], np.stack(tensors)), "frame": np.array(sizes, np.int32)}


def postprocess(manifest: Manifest, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """From the engine's outputs to each image's result as JSON, [batch, 1]."""
    outputs = {tensor.name: inputs[f"output{index}"] for index, tensor in enumerate(manifest.outputs)}
    results = (
        interpret(outputs, index, manifest, _placement(manifest, *size), manifest.postprocess)
        for index, size in enumerate(inputs["frame"].tolist())
    )
    return {"result": np.array([[json.dumps(result.to_json()).encode()] for result in results], object)}


def _placement(manifest: Manifest, height: int, width: int) -> Placement:
    # Always at the opt size, since Triton batches only tensors of one shape.
    _, _, rows, columns = manifest.image.opt
    return place((height, width), (rows, columns), manifest.preprocess)
