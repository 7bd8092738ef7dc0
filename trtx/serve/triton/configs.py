"""The config.pbtxt of each model that serves an engine in Triton."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from trtx import tasks
from trtx.errors import TrtxError
from trtx.formats.manifest import Manifest
from trtx.serve.triton.pbtxt import Symbol, entries

Message = dict[str, Any]
LABELS = "labels.txt"
_TYPES = {
    "float32": "FP32",
    "float16": "FP16",
    "int32": "INT32",
    "uint8": "UINT8",
    "bool": "BOOL",
    "bytes": "STRING",
}


class Configs:
    def __init__(self, manifest: Manifest, name: str) -> None:
        self.manifest, self.name = manifest, name
        self.batches = manifest.profiles[0][manifest.inputs[0].name]  # Triton uses the first profile
        self.batched = self.batches.min[0] == 1 and all(
            len(tensor.shape) > 1 and tensor.shape[0] == -1
            for tensor in (*manifest.inputs, *manifest.outputs)
        )

    @property
    def is_ensemble(self) -> bool:
        """Whether Python models must turn images into the engine's input, and its outputs into results."""
        with suppress(TrtxError):
            return bool(self.manifest.task and not self.manifest.end2end and self.manifest.image)
        return False

    def by_model(self) -> dict[str, Message]:
        """Where the engine is all there is, it bears the name itself."""
        if not self.is_ensemble:
            return {self.name: {"name": self.name} | self._engine()}
        manifest = self.manifest
        (source,), count = manifest.inputs, manifest.inputs[0].shape[0]
        image, result = (self._tensor(name, "bytes", (count, 1)) for name in ("image", "result"))
        frame, tensor = (
            self._tensor("frame", "int32", (count, 2)),
            self._tensor("tensor", source.dtype, source.shape),
        )
        outputs = [self._tensor(f"output{n}", x.dtype, x.shape) for n, x in enumerate(manifest.outputs)]
        thresholds = manifest.postprocess.model_dump(include=set(tasks.named(manifest.task).settings))
        # Within the ensemble, the engine's tensors go by our names, which none of its own can clash with.
        steps = {
            "preprocess": (
                self._python([image], [tensor, frame], stage="preprocess"),
                [image],
                [tensor, frame],
            ),
            "engine": (self._engine(), [tensor], outputs),
            "postprocess": (
                self._python([*outputs, frame], [result], stage="postprocess", **thresholds),
                [*outputs, frame],
                [result],
            ),
        }
        schedule = [
            {
                "model_name": f"{self.name}_{stage}",
                "model_version": -1,
                "input_map": _wires(config["input"], taken),
                "output_map": _wires(config["output"], given),
            }
            for stage, (config, taken, given) in steps.items()
        ]
        ensemble = {"platform": "ensemble", **self._interface([image], [result])}
        models = {f"{self.name}_{stage}": config for stage, (config, _, _) in steps.items()}
        models[self.name] = ensemble | {"ensemble_scheduling": {"step": schedule}}
        return {name: {"name": name} | config for name, config in models.items()}

    def _engine(self) -> Message:
        inputs, outputs = (
            [self._tensor(x.name, x.dtype, x.shape) for x in tensors]
            for tensors in (self.manifest.inputs, self.manifest.outputs)
        )
        # Triton labels a score by its position, which in an end2end engine is its rank.
        if (
            tasks.named(self.manifest.task).reads_logits
            and self.manifest.labels
            and not self.manifest.end2end
        ):
            outputs[0]["label_filename"] = LABELS
        return {
            "platform": "tensorrt_plan",
            **self._interface(inputs, outputs),
            "dynamic_batching": {"max_queue_delay_microseconds": 100} if self.batched else None,
            "instance_group": {"kind": Symbol("KIND_GPU"), "count": 1},  # on each GPU
        }

    def _python(self, inputs: list[Message], outputs: list[Message], **parameters: object) -> Message:
        return {
            "backend": "python",
            **self._interface(inputs, outputs),
            "instance_group": {"kind": Symbol("KIND_CPU"), "count": 2},
            "parameters": entries({key: {"string_value": str(value)} for key, value in parameters.items()}),
        }

    def _interface(self, inputs: list[Message], outputs: list[Message]) -> Message:
        return {
            "max_batch_size": self.batches.max[0] if self.batched else 0,
            "input": inputs,
            "output": outputs,
        }

    def _tensor(self, name: str, dtype: str, shape: tuple[int, ...]) -> Message:
        dims = shape[1:] if self.batched else shape
        return {"name": name, "data_type": Symbol(f"TYPE_{_TYPES[dtype]}"), "dims": dims}


def _wires(own: Sequence[Message], shared: Sequence[Message]) -> list[Message]:
    return entries({inner["name"]: outer["name"] for inner, outer in zip(own, shared, strict=True)})
