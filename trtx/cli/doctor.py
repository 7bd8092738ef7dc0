"""`trtx doctor`. It is a report, so the exit status is 0 whatever is missing."""

import argparse
import json
from dataclasses import asdict

from trtx import __version__
from trtx.analysis import doctor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    if arguments.json:
        print(json.dumps({"checks": [asdict(finding) for finding in doctor.findings(__version__)]}))
        return 0
    for finding in doctor.findings(__version__):
        first = f"{'ok' if finding.ok else 'NO':4}{finding.name:10}{finding.found}"
        print(first, *finding.remedy, sep="\n" + " " * 14, flush=True)
    return 0
