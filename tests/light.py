"""A pytest plugin, `-p tests.light`, for an environment that leaves out PyTorch and the other heavy packages.

It skips each test that turns out to need one of them, so no list of tests has to be kept.
"""

import importlib.util
import re
import sys

import pytest

HEAVY = ("build", "mypy", "ray", "spandrel", "timm", "torch", "torchvision", "transformers", "tritonclient")
LEFT_OUT = [name for name in HEAVY if not importlib.util.find_spec(name)]
SLOW_FIXTURES = {"bindings", "data", "lean", "rtx"}


def skip_if_left_out(report):
    """The report's text is searched, since the import may have failed in a subprocess."""
    if report.failed:
        for name in re.findall(r"No module named \W*(\w+)", report.longreprtext + report.capstderr):
            if name in LEFT_OUT:
                report.outcome, report.longrepr = "skipped", (__file__, 1, f"Skipped: needs {name}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = skip_if_left_out((yield))
    if report.skipped:  # pytest keeps the half-run module, which would confuse a test that imports it
        sys.modules.pop(collector.nodeid.removesuffix(".py").replace("/", "."), None)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    error = call.excinfo and call.excinfo.value
    if isinstance(error, ModuleNotFoundError) and error.name in LEFT_OUT:  # spares formatting a traceback
        call.excinfo = pytest.CallInfo.from_call(
            lambda: pytest.skip(f"needs {error.name}"), call.when
        ).excinfo
    return skip_if_left_out((yield))


def pytest_collection_modifyitems(items):
    items[:] = [
        item
        for item in items
        if SLOW_FIXTURES.isdisjoint(item.fixturenames) and not item.get_closest_marker("slow")
    ]
