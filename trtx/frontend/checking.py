"""Ends a build with a check of the engine, and builds it again without a plugin that is at fault."""

import json
import logging
import shlex
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtx.analysis.check.verdicts import UncheckedError, Verdict, listed
from trtx.compiler import config
from trtx.compiler.backend import Backend
from trtx.compiler.building import PluginBuildError, build_model
from trtx.compiler.model import Model
from trtx.errors import CheckError, TrtxError
from trtx.formats.manifest import Engine
from trtx.frontend.resolving import Resolved
from trtx.nvidia.cuda import Driver
from trtx.nvidia.plugins import PluginCall, built_in

log = logging.getLogger(__name__)

_UNSAVED = "no engine was saved; --no-check (in Python, check=False) skips the check"


def build_checked(resolved: Resolved, bound: Model, backend: Backend, check: bool = True) -> Engine:
    """Returns an engine that agrees with the reference, giving up trtx's plugins one by one if it must."""
    given_up: list[built_in.BuiltIn] = []
    failure: TrtxError | None = None
    while True:
        try:
            engine = build_model(bound, backend)
        except PluginBuildError as error:
            failure, suspects = error, error.plugins
        except TrtxError as error:
            if not isinstance(failure, CheckError):
                raise
            # A kernel that crashed leaves this process unable to use the GPU again.
            raise CheckError(
                failure.cause, f"building again fails: {error.cause}", f"try a build with {_flags(given_up)}"
            ) from error
        else:
            if not check or (fault := _check(engine, resolved, bound, backend)) is None:
                break
            failure, suspects = fault
        if (row := _next_to_give_up(suspects, bound.config.settings)) is None:
            raise failure
        given_up.append(row)
        log.warning("%s; building again without %s", failure.cause, row.definition.name)
        log.debug("%s", failure)
        key, value = row.setting_to_avoid
        overrides = {**resolved.overrides, key: value}
        resolved = replace(resolved, config=config.load(resolved.source, overrides), overrides=overrides)
        bound = replace(bound, config=resolved.config)
    if given_up:
        log.warning(
            "this engine has native layers in place of %s; %s builds it at the first try",
            " and ".join(row.definition.name for row in given_up),
            _flags(given_up),
        )
    return engine


def check_without_reference(engine: Engine, device: int) -> None:
    """Refuses an ONNX model's engine if it does not run, or gives NaN. Neither needs a reference."""
    from trtx.analysis.check.nan import outputs_with_nan  # which imports the runtime, as a build need not

    try:
        wrong = outputs_with_nan(engine, device)
    except UncheckedError as reason:
        log.info("not checked: %s", reason)
        return
    except CheckError as error:
        raise CheckError(error.cause, *error.hints, _UNSAVED) from error
    if wrong:
        raise CheckError(
            f"the engine gives NaN on a photograph, in {' and '.join(wrong)}",
            _UNSAVED,
            "check the export, and the config's `preprocess`"
            if engine.manifest.precision == "fp32"
            else "FP16 may overflow: build in FP32, or build from the checkpoint, which can be probed",
        )
    log.info("checked only for NaN, since an ONNX model has no reference")


def warn_of_unwritten_memory(engine: Engine, driver: Driver) -> None:
    """Warns of an engine that is right only while its scratch memory holds no NaN."""
    from trtx.analysis.check.scratch import outputs_from_unwritten_memory  # which imports the runtime

    try:
        changed = outputs_from_unwritten_memory(engine, driver)
    except (UncheckedError, CheckError) as reason:
        level = logging.WARNING if isinstance(reason, CheckError) else logging.DEBUG
        log.log(level, "not checked for reads of unwritten memory: %s", reason)
        return
    if changed:
        log.warning(
            "this engine reads memory that it has not written, so %s may be NaN or wrong on some frames. "
            "If it has a plugin of your own, check that kernel's bounds. Otherwise build again, or in FP32: "
            "TensorRT does this in some builds of a model whose channel counts are no multiple of 8",
            " and ".join(changed),
        )


def _check(
    engine: Engine, resolved: Resolved, bound: Model, backend: Backend
) -> tuple[CheckError, Collection[str]] | None:
    """Logs how far the engine is from the reference, or returns its fault and the plugins to suspect."""
    started, used = time.monotonic(), [plugin.name for plugin in engine.manifest.plugins]
    from trtx.analysis.check.comparing import compare  # which imports torch, as a build need not

    try:
        verdict = compare(engine, bound, backend.device)
    except UncheckedError as reason:
        log.warning("not checked: %s", reason)
        return None
    except CheckError as error:
        return CheckError(error.cause, *error.hints, _UNSAVED), used
    if verdict.wrong:
        disagreement = CheckError(
            f"the engine disagrees with the reference on {verdict.subject}: {listed(verdict.wrong)}",
            _UNSAVED,
            "FP16 overflows; this names the layers to keep in FP32:"
            if verdict.overflows
            else "this finds the first wrong layer (lower its --tolerance for a slight fault):",
            f"  {_probe_command(resolved, bound, backend, verdict)}",
        )
        return disagreement, () if verdict.overflows else used
    log.info("checked in %.1f s: the engine agrees with the reference", time.monotonic() - started)
    log.info("  apart on %s: %s", verdict.subject, listed(verdict.distances))
    if verdict.rounded:
        log.warning(
            "this model magnifies %s's rounding, in the CPU's simulation too: %s",
            engine.manifest.precision.upper(),
            listed(verdict.rounded),
        )
    return None


def _next_to_give_up(suspects: Collection[str], settings: config.Settings) -> built_in.BuiltIn | None:
    """Returns the table's last plugin among the suspects, leaving out any that the user asked for."""
    if settings.plugin != "auto":
        return None
    for row in reversed(built_in.BUILT_IN):
        *sections, key = row.setting_to_avoid[0].split(".")
        section = getattr(settings, sections[0]) if sections else settings
        stated = key in section.model_fields_set and getattr(section, key) not in (None, "auto")
        if row.definition.name in suspects and not stated:
            return row
    return None


def _flags(rows: Collection[built_in.BuiltIn]) -> str:
    return " ".join(row.flag_to_avoid for row in rows)


def _probe_command(resolved: Resolved, bound: Model, backend: Backend, verdict: Verdict) -> str:
    """Returns what probes the same engine on the same input."""
    given = {key: value for key, value in resolved.overrides.items() if value is not None}
    if backend.version is not None and bound.config.settings.opt_level is None:
        given["opt_level"] = backend.version.default_opt_level  # the probe's own default is 0
    if not isinstance(resolved.source, str | Path):
        keywords = given | ({"device": backend.device} if backend.device else {})
        return f"print(trtx.compare(network, {verdict.source!r}, **{json.loads(_json(keywords))}))"
    words = ["trtx", "probe", str(resolved.source), verdict.source]
    for key, value in given.items():
        words += ["--set", f"{key}={_json(value) if isinstance(value, Mapping | list | tuple) else value}"]
    if backend.device:
        words += ["--device", str(backend.device)]
    if any(isinstance(node.op, PluginCall) for node in bound.graph.nodes):
        words.append("--trust")
    return shlex.join(words)


def _json(value: Any) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)
