"""A model for Triton's Python backend, from `trtx export triton`. config.pbtxt says which stage it is."""

import json
import sys
from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton  # type: ignore[import-not-found]

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE / "trtx.zip"))  # the release that exported it


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        from trtx.formats.manifest import Manifest
        from trtx.serve.triton import stages

        given = json.loads(args["model_config"])["parameters"]
        settings = {name: value["string_value"] for name, value in given.items()}
        manifest = Manifest.model_validate_json((HERE / "manifest.json").read_bytes())
        thresholds = {name: settings.get(name) for name in type(manifest.postprocess).model_fields}
        self.manifest = manifest.model_copy(
            update={"postprocess": manifest.postprocess.changed(**thresholds)}
        )
        self.stage = {"preprocess": stages.preprocess, "postprocess": stages.postprocess}[settings["stage"]]

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.respond(request) for request in requests]

    def respond(self, request: Any) -> Any:
        from trtx.errors import TrtxError

        try:
            outputs = self.stage(self.manifest, {x.name(): x.as_numpy() for x in request.inputs()})
        except TrtxError as error:  # one bad image must not fail the requests that were batched with it
            return triton.InferenceResponse([], triton.TritonError(str(error)))
        return triton.InferenceResponse([triton.Tensor(name, array) for name, array in outputs.items()])
