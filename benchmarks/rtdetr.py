"""Times RT-DETR's engine beside the ONNX route's, in FP16 at one level, with their errors against PyTorch.

python -m benchmarks.rtdetr prepare FOLDER     # needs transformers, and no GPU
python -m benchmarks.rtdetr run FOLDER [LEVEL]

The model is rtdetr_r18vd with random weights. Both engines end in the same choice of the best 300 rows.
"""

import json
import sys
import zlib
from pathlib import Path

import numpy as np
import torch

import trtx
from benchmarks import harness
from trtx import weights
from trtx.analysis.photograph import PHOTOGRAPH
from trtx.compiler import config, model
from trtx.tasks.detect import nearest

MODEL, SIDE = "rtdetr_r18vd", 640
BEST = 30  # rows whose boxes are compared


def drawn(name: str, shape: tuple[int, ...]) -> np.ndarray:
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if len(shape) > 1:
        gain = 2 if ".backbone." in name else 1
        return random.normal(0, (gain / np.prod(shape[1:])) ** 0.5, shape).astype(np.float32)
    is_shift = name.endswith(("bias", "running_mean"))
    return (random.normal(0, 0.1, shape) if is_shift else random.uniform(0.8, 1.2, shape)).astype(np.float32)


def image() -> np.ndarray:
    return harness.frame(PHOTOGRAPH, SIDE, SIDE).transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255


class _Exported(torch.nn.Module):
    def __init__(self, detector: torch.nn.Module) -> None:
        super().__init__()
        self.model = detector.get_submodule("model")

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        found = self.model(images)
        return found.intermediate_logits[:, -1], found.intermediate_reference_points[:, -1]


@torch.no_grad()
def prepare(folder: Path) -> None:
    """Writes transformers' model as a .wts and as ONNX, and PyTorch's rows for the image."""
    import transformers

    widths = [64, 128, 256, 512]
    backbone = transformers.RTDetrResNetConfig(
        hidden_sizes=widths, depths=[2] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    settings = transformers.RTDetrConfig(
        backbone_config=backbone, encoder_in_channels=widths[1:], hidden_expansion=0.5, decoder_layers=3,
        num_labels=80, freeze_backbone_batch_norms=False, anchor_image_size=[SIDE, SIDE],
    )  # fmt: skip
    detector, images = transformers.RTDetrForObjectDetection(settings).eval(), torch.from_numpy(image())
    for name, tensor in detector.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.from_numpy(drawn(name, tuple(tensor.shape))))
    processor = transformers.RTDetrImageProcessor()
    (found,) = processor.post_process_object_detection(detector(images), 0.0, [(SIDE, SIDE)])
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "rows.npy", np.column_stack([found[key] for key in ("boxes", "scores", "labels")]))
    used = model.unbound(config.load(MODEL)).graph.parameters
    state = {name: tensor.numpy() for name, tensor in detector.state_dict().items() if name in used}
    weights.write(folder / "weights.wts", state)
    torch.onnx.export(
        _Exported(detector).eval(), (images,), folder / "model.onnx", dynamo=False,
        input_names=["images"], output_names=["logits", "pred_boxes"], opset_version=17,
    )  # fmt: skip


def sources(folder: Path) -> dict[str, list[object]]:
    """Returns what `trtx build` is given for each route."""
    return {
        "trtx": [MODEL, "--weights", folder / "weights.wts", "--no-check"],
        "onnx": [folder / "model.onnx", "--set", "task=detect", "--set", "onnx_head=rtdetr-logits"],
    }


def errors(rows: np.ndarray, expected: np.ndarray) -> dict[str, float]:
    """Compares the sorted scores, and the best boxes with the nearest, since rounding reorders the rows."""
    best = expected[:BEST]
    pixels = np.abs(rows[nearest(best, rows), :4] - best[:, :4]).max(1)
    return {
        "largest_score_error": float(np.abs(rows[:, 4] - expected[:, 4]).max()),
        "median_box_error_px": float(np.median(pixels)),
        "largest_box_error_px": float(pixels.max()),
    }


def run(folder: Path, level: int) -> None:
    for route, source in sources(folder).items():
        engine = folder / f"{route}-l{level}.engine"
        options = ["-o", engine, "--precision", "fp16", "--opt-level", level]
        harness.build_missing({engine: [sys.executable, "-m", "trtx", "build", *source, *options]})
        if engine.exists():
            (rows,) = trtx.load(engine).infer({"images": image()}).values()
            figures = {"route": route, "level": level, "ms": round(harness.engine_alone(engine), 4)}
            print(json.dumps(figures | errors(rows[0], np.load(folder / "rows.npy"))), flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["prepare", place]:
            prepare(Path(place))
        case ["run", place, *given]:
            run(Path(place), int(given[0]) if given else 1)
        case _:
            sys.exit(__doc__)
