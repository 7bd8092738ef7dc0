"""Runs the stages of `from_module` in order."""

import glob
import logging
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trtx.compiler import config
from trtx.errors import TrtxError
from trtx.formats import catalog, files, yamlfile
from trtx.graph import dims
from trtx.importer import preprocessing
from trtx.importer.output import block_name, write_model
from trtx.importer.traced import definitions, tracing
from trtx.importer.traced.checking import Check
from trtx.importer.traced.outline import Outline
from trtx.importer.traced.steps import MASK_LIMIT, Constant
from trtx.importer.traced.translation import Trace
from trtx.importer.traced.unknown import refuse_unknown, with_blocks

log = logging.getLogger(__name__)


def from_module(
    module: torch.nn.Module,
    example: torch.Tensor | Sequence[torch.Tensor],
    folder: str | Path | None = None,
    *,
    use: str | Path | None = None,
    tolerance: float | None = None,
    task: str | None = None,
    labels: Iterable[str] | None = None,
    preprocess: Any = None,
) -> Path:
    """Write a netdef, a config and weights, check them against the module, and return the config's path.

    `example` is the input, or a tuple of inputs. `folder` is by default named after the module's class. `use`
    is a file of your own blocks, each of which stands for the modules of the class that has its name.
    `tolerance` is the probe's. The rest go into the config. `preprocess` holds the config's keys, or is a
    description of timm's, torchvision's or Hugging Face's; by default it is the module's own.
    """
    inputs = tracing.as_inputs(example)
    blocks_file = None if use is None else catalog.find("netdef", use)
    with tracing.evaluating(module) as model:
        is_image = len(inputs) == 1 and dims.is_image(tuple(inputs[0].shape))
        if not isinstance(preprocess, Mapping) and (is_image or preprocess is not None):
            preprocess = preprocessing.choose(model, preprocess, inputs[0].shape[1], task is not None)
        settings = _settings(task=task, labels=labels, preprocess=preprocess, batch=len(inputs[0]))
        name = block_name(type(model).__name__)
        target = files.locate(name.lower() if folder is None else folder)
        path = trace_into(target, model, inputs, settings, blocks_file, tolerance)
    log.info("wrote %s, which agrees with the module", path)
    return path


@torch.no_grad()
def trace_into(
    target: Path,
    model: torch.nn.Module,
    inputs: tracing.Tensors,
    settings: Mapping[str, Any],
    blocks_file: Path | None,
    tolerance: float | None = None,
) -> Path:
    """Write and check the files of a model that is in evaluation mode, and return the config's path."""
    own = _defined(blocks_file) if blocks_file else set()
    wanted = [output for output, _ in tracing.results(model, inputs)]
    used = [os.path.relpath(blocks_file.resolve(), target.resolve())] if blocks_file else []
    for free_sides in (True, False):
        any_batch = tracing.trace_any_batch(model, inputs, free_sides)
        trace = with_blocks(any_batch or tracing.trace_one_batch(model, inputs, free_sides), model, own)
        refuse_unknown(trace, model)
        written, arrays = _written(trace, model, wanted, own, used, None if any_batch else len(inputs[0]))
        path = write_model(target, written.text, settings, arrays)
        check = Check(path, model, written, tolerance)
        others = tracing.doubled(inputs) if any_batch else inputs
        if not trace.takes_other_sizes:
            check.at_own_size(inputs, others)
            break
        if check.passes_at_other_size(inputs, others, [x.shape for x in trace.inputs.values()]):
            break
    return path


def _written(
    trace: Trace,
    model: torch.nn.Module,
    outputs: list[str],
    own: set[str],
    used: list[str],
    batch: int | None,
) -> tuple[definitions.Written, dict[str, np.ndarray]]:
    """Return the netdef and its weights. `own` holds the user's blocks, which are in the files of `used`."""
    outline = Outline(trace, model)
    made = [key for key, weight in outline.weights.items() if key not in weight.keys]
    notes = [f"{block_name(type(model).__name__)}, traced with torch.export."]
    notes += [f"The module takes only a batch of {batch}."] if batch else []
    notes += [f"Weights that were computed or renamed: {len(made)}, from {made[0]}."] if made else []
    unused = unused_globs([key for key in model.state_dict() if key not in outline.weights], outline.weights)
    # A block of the user's may leave some of its module's weights unused.
    unused += [f"{glob.escape(x.stack[-1].path)}.*" for x in trace.steps if x.function in own and x.weights]
    taken = own and own | _defined(catalog.shipped("netdef")["blocks/core"])  # which theirs may call
    written = definitions.write(outline, list(trace.inputs), outputs, taken, used, unused)
    text = "".join(f"# {note}\n" for note in notes) + written.text
    return replace(written, text=text), {key: weight_array(weight) for key, weight in outline.weights.items()}


def _settings(**given: Any) -> dict[str, Any]:
    """Return the config's settings as plain data, checked before the slow work of tracing."""
    settings = {key: value for key, value in given.items() if value is not None and value != 1}
    if not isinstance(settings.get("labels", ""), str):
        settings["labels"] = [str(label) for label in settings["labels"]]
    config.load(catalog.shipped("netdef")["mlp"], settings)
    return settings


def _defined(path: Path) -> set[str]:
    data = yamlfile.read(path).data
    defined = data.get("define") if isinstance(data, dict) else None
    if not isinstance(defined, dict):
        raise TrtxError("defines no block", "write `define:`, and your blocks under it", place=path)
    return {signature.partition("(")[0].strip() for signature in defined}


def weight_array(weight: Constant) -> np.ndarray:
    values = weight.tensor.float()
    is_mask = values.abs() > 1e38 if not weight.keys or values.isneginf().any() else torch.tensor(False)
    return np.atleast_1d(torch.where(is_mask, values.sign() * MASK_LIMIT, values).contiguous().numpy())


def unused_globs(unused: Iterable[str], used: Collection[str]) -> list[str]:
    """Return few globs that cover the unused keys, so that the netdef accepts the whole state dict."""
    parents = {key.rsplit(".", depth)[0] for key in used for depth in range(key.count(".") + 1)}
    globs = []
    for key in unused:
        if not key.endswith("num_batches_tracked"):
            prefixes = (key.rsplit(".", depth)[0] for depth in range(key.count("."), -1, -1))
            prefix = next((each for each in prefixes if each not in parents), key)
            globs.append(glob.escape(prefix) + ("" if prefix == key else ".*"))
    return globs
