"""`trtx list` shows the shipped configs, by task."""

import argparse
import json
import shutil
import textwrap

from trtx import tasks
from trtx.errors import TrtxError, suggest
from trtx.formats import catalog, yamlfile

_RAW = "raw"  # for a config with no task, whose results are the network's outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("word", metavar="WORD", nargs="?", default="", help="a task, or a part of a name")
    parser.add_argument("--json", action="store_true", help="print one JSON object of names by task")


def run(arguments: argparse.Namespace) -> int:
    word = arguments.word.strip().lower()
    by_task: dict[str, list[str]] = {task: [] for task in (*tasks.TASKS, _RAW)}
    # Subfolders hold the samples, which `trtx sample` lists, and older layouts, which an error names.
    shipped = {name: path for name, path in catalog.shipped("config").items() if "/" not in name}
    for name in sorted(shipped):
        task = yamlfile.read(shipped[name]).data.get("task") or _RAW
        if word == task or word in name:
            by_task[task].append(name)
    found = {task: names for task, names in by_task.items() if names}
    if not found:
        raise TrtxError(f"no task or shipped config matches {word}", suggest(word, [*by_task, *shipped]))
    sections = (f"{task}\n{_columns(names)}" for task, names in found.items())
    print(json.dumps(found) if arguments.json else "\n\n".join(sections))
    return 0


def _columns(names: list[str]) -> str:
    width = max(map(len, names)) + 2
    across = max(1, (shutil.get_terminal_size().columns - 2) // width)
    rows = (names[start : start + across] for start in range(0, len(names), across))
    return textwrap.indent(
        "\n".join("".join(name.ljust(width) for name in row).rstrip() for row in rows), "  "
    )
