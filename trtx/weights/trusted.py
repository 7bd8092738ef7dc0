"""Loads a checkpoint's model with the code that defines it, for `--trust`. This runs the user's code."""

import ast
import os
import pathlib
import pickle
import re
import symtable
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import torch

from trtx.errors import TrtxError, lack_of_memory
from trtx.weights.checkpoint import Checkpoint, Record
from trtx.weights.convert import open_checkpoint

_SEARCH_DEPTH = 4  # folders below the working one


class MissingCodeError(TrtxError):
    """The code of some of the model's classes is neither installed nor in the working folder."""


def load_module(checkpoint: str | Path | Checkpoint) -> torch.nn.Module:
    """Return the model whose weights trtx reads from the checkpoint, in evaluation mode and FP32 on the CPU.

    Its classes are imported from the working folder, or else from the installed packages.
    """
    loaded = checkpoint if isinstance(checkpoint, Checkpoint) else open_checkpoint(checkpoint)
    if loaded.model is None:
        raise TrtxError(
            "holds weights alone, and no model to run",
            "give the checkpoint that training saved, such as best.pt",
            place=loaded.path,
        )
    finder = _Finder()
    with users_code("loading it with your code", loaded.path):
        model = torch.load(loaded.path, "cpu", pickle_module=finder.pickle_module(), weights_only=False)
    for key in filter(None, loaded.key.split(".")):
        model = model[key] if isinstance(model, dict) else getattr(model, key)
    while list(_children(model)) in (["module"], ["_orig_mod"]) and not vars(model).get("_parameters"):
        (model,) = _children(model).values()
    if isinstance(_children(model).get("criterion"), Record):  # only training uses the loss
        del _children(model)["criterion"]
    if missing := dict.fromkeys(_stand_ins(model)):
        raise MissingCodeError(
            "needs code that trtx cannot import",
            *(f"{name}: {finder.failures[name]}" for name in missing),
            "run trtx in the folder that you trained in, with the packages that training used",
            place=loaded.path,
        )
    for module in model.modules():
        if isinstance(module, torch.nn.Upsample):  # PyTorch 1.11 added an attribute
            vars(module).setdefault("recompute_scale_factor", None)
    return model.float().eval().requires_grad_(False)


@contextmanager
def users_code(doing: str, place: object = None) -> Iterator[None]:
    """Let the user's code import from the working folder, and report what it raises without a traceback."""
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):
            yield
    except TrtxError:
        raise
    except (Exception, SystemExit) as error:
        raise lack_of_memory(error, place) or TrtxError(
            f"{doing} fails: {_describe(error)}",
            "run trtx in the folder that you trained in, with the packages that training used",
            place=place,
        ) from error
    finally:
        sys.path.remove(folder)


class _Finder:
    """Finds what a pickle names. What cannot be found gets a stand-in, since the model may not need it."""

    def __init__(self) -> None:
        self.failures: dict[str, str] = {}
        self._script = cache(_run_definitions)

    def pickle_module(self) -> Any:
        finder = self

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                if module.startswith("pathlib") and name in ("WindowsPath", "PosixPath"):
                    return pathlib.PurePath  # the concrete classes refuse to exist on the other system
                try:
                    return super().find_class(module, name)
                except Exception as error:
                    return finder.search(module, name, error)

        return types.SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)

    def search(self, module: str, name: str, error: Exception) -> Any:
        """Look in the working folder for a class that a script defined, or that was added to a package."""
        why = _describe(error)
        if module == "__main__" or isinstance(error, AttributeError):
            why = "no file in the working folder defines it"
            found = _files_defining(name)
            if len({*found.values()}) > 1:
                why = f"{' and '.join(map(str, found))} define it differently; keep the one that you trained"
            elif found:
                path = next(iter(found))
                try:
                    return self._script(path)[name]
                except Exception as failure:
                    why = f"{path}: {_describe(failure)}"
        self.failures[f"{module}.{name}"] = why
        return type("Record", (Record,), {"class_name": f"{module}.{name}"})


def _files_defining(name: str) -> dict[Path, str]:
    """Return each Python file under the working folder that has this class, with the class's syntax tree."""
    found = {}
    for folder, below, names in os.walk("."):
        is_last = len(Path(folder).parts) >= _SEARCH_DEPTH or "pyvenv.cfg" in names
        below[:] = [] if is_last else sorted(each for each in below if not each.startswith("."))
        for path in (Path(folder, each) for each in sorted(names) if each.endswith(".py")):
            try:
                source = path.read_bytes()
                has_it = re.search(rb"class\s+%b\b" % re.escape(name.encode()), source)
                statements = ast.parse(source).body if has_it else []
            except (OSError, SyntaxError, ValueError):
                continue
            for statement in statements:
                if isinstance(statement, ast.ClassDef) and statement.name == name:
                    found[path] = ast.dump(statement)
    return found


def _run_definitions(path: Path) -> dict[str, Any]:
    """Run a script's classes, and only the statements that they need, so that it does not start training."""
    statements = ast.parse(path.read_bytes(), path).body
    kept: list[ast.stmt] = [each for each in statements if isinstance(each, ast.ClassDef)]
    kept += [each for each in statements if isinstance(each, ast.ImportFrom) and _is_blanket(each)]
    for statement in kept:  # which grows
        needed = _free_names(statement)
        kept += [each for each in statements if each not in kept and needed & _bound_names(each)]
    script = types.ModuleType(f"trtx_trusted_{path.stem}")
    script.__file__, sys.modules[script.__name__] = str(path), script
    tree = ast.Module([each for each in statements if each in kept], [])
    exec(compile(tree, path, "exec"), vars(script))
    return vars(script)


def _is_blanket(statement: ast.ImportFrom) -> bool:
    return statement.module == "__future__" or statement.names[0].name == "*"


def _free_names(statement: ast.stmt) -> set[str]:
    """Return the globals that a statement reads, including those that its functions read."""
    pending = [symtable.symtable(ast.unparse(statement), "", "exec")]
    for table in pending:
        pending += table.get_children()
    symbols = (symbol for table in pending for symbol in table.get_symbols())
    return {symbol.get_name() for symbol in symbols if symbol.is_global() and symbol.is_referenced()}


def _bound_names(statement: ast.stmt) -> set[str]:
    """Return the globals that a statement sets, unless it is the script's `if __name__ == "__main__"`."""
    if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
        return set()
    symbols = symtable.symtable(ast.unparse(statement), "", "exec").get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def _children(module: Any) -> dict[str, Any]:
    return (module.attributes if isinstance(module, Record) else vars(module)).get("_modules", {})


def _stand_ins(module: Any) -> Iterator[str]:
    if isinstance(module, Record):
        yield module.class_name
    for child in _children(module).values():
        if child is not None:
            yield from _stand_ins(child)


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
