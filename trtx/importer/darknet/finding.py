"""Finds the files that go with a .cfg or a .weights, where Darknet's users keep them."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

from trtx import weights as wts
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.weights import darknet

log = logging.getLogger(__name__)

_SAVED_AS = re.compile(r"_(best|last|final|ema|\d+)$")  # what training adds to the name of the .cfg
_SHOWN = 8


def pair(named: Path, weights: Path | None = None) -> tuple[Path, Path]:
    """Return the .cfg and the weights, given one of them or both."""
    if not files.is_file(named):
        raise TrtxError("no such file", "check the path", place=named)
    if named.suffix.lower() == ".cfg":
        return named, weights or _weights_for(named)
    return _cfg_for(named), weights or named


def _cfg_for(weights: Path) -> Path:
    found = _near(weights, "cfg", ".cfg")
    for stem in (weights.stem, _SAVED_AS.sub("", weights.stem)):
        for path in found:
            if path.stem == stem:
                return path
    if not darknet.is_binary(weights):
        wts.read(weights)  # which names any other kind of file
        raise TrtxError(
            "is a hex .wts, which does not hold the model's layers",
            f"name the model too: trtx build MODEL --weights {weights}",
            place=weights,
        )
    raise TrtxError(
        "holds Darknet's weights, and no .cfg of its name is beside it to give the layers",
        _listed(found),
        f"name both files: trtx build MODEL.cfg --weights {weights}",
        place=weights,
    )


def _weights_for(cfg: Path) -> Path:
    found = [*_near(cfg, "backup", ".weights"), *_near(cfg, "weights", ".wts")]
    for path in found:
        if path.stem == cfg.stem:
            return path
    raise TrtxError(
        f"is a Darknet .cfg, and there is no {cfg.stem}.weights beside it",
        _listed(found),
        f"name both files: trtx build {cfg} --weights FILE.weights",
        place=cfg,
    )


def labels_for(cfg: Path, weights: Path, classes: int) -> tuple[str, ...] | None:
    """Return the names in the model's own .names, or else in the only one nearby that has as many."""
    found = dict.fromkeys(path for file in (cfg, weights) for path in _near(file, "data", ".names"))
    own = [path for path in found if path.stem in (cfg.stem, weights.stem)][:1]
    lists = {path: _names(path, strict=bool(own)) for path in own or found}
    fitting = {names: path for path, names in lists.items() if len(names) == classes}
    if own and not fitting:
        raise TrtxError(
            f"has {len(lists[own[0]])} names, and {cfg.name} has {classes} classes",
            "give each class one line, or move this file away",
            place=own[0],
        )
    if len(fitting) > 1:
        log.warning(
            "%s each have %d names, so none is used; copy the right one to %s",
            *(" and ".join(map(str, fitting.values())), classes, cfg.with_suffix(".names")),
        )
    if len(fitting) != 1:
        return None
    [(names, path)] = fitting.items()
    log.log(logging.INFO if own else logging.WARNING, "the classes are named from %s", path)
    return names


def _names(path: Path, strict: bool) -> tuple[str, ...]:
    """Read a .names. One that may be another model's does not stop the import if it cannot be read."""
    try:
        return tuple(filter(None, map(str.strip, files.read_text(path, 16 << 20).splitlines())))
    except TrtxError as error:
        if strict:
            raise
        log.warning("%s: %s, so it is passed over", path, error.cause)
        return ()


def _near(path: Path, subfolder: str, suffix: str) -> list[Path]:
    """List the files of a kind beside `path`, and then in their usual folder of Darknet's tree."""
    folders = [path.parent, path.parent / subfolder]
    if path.absolute().parent.name in ("cfg", "backup", "weights", "data"):
        root = path.parent.parent if path.parent.name else Path("..")
        folders += [root, root / subfolder]
    found = (each for folder in dict.fromkeys(folders) for each in sorted(folder.glob("*.*")))
    return [each for each in found if each.suffix.lower() == suffix and files.is_file(each)]


def _listed(paths: Iterable[Path]) -> str:
    names = list(map(str, paths))
    return f"nearby: {', '.join(names[:_SHOWN])}{', ...' * (len(names) > _SHOWN)}" if names else ""
