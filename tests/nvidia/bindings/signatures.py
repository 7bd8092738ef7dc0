"""Holds calls against the signatures that the bindings publish. Nothing is computed, and nothing is built."""

import re
from functools import cache
from numbers import Integral, Real

ANSWERS = {
    "None": None,
    "bool": True,
    "int": 2,
    "float": 1.0,
    "str": "",
    "object": None,
    "capsule": None,
    "CapsuleType": None,
}  # 2, for TopK's outputs
CONVERSIONS = {  # those that the bindings make unasked
    "Dims": ("list", "tuple"),
    "Permutation": ("list", "tuple"),
    "PluginFieldCollection_": ("PluginFieldCollection",),
}


class Mismatch(AttributeError):
    """An AttributeError, so that `hasattr` tells the truth about the real class."""


def real(name):
    import tensorrt

    return getattr(tensorrt, name.rpartition(".")[2])


@cache
def overloads(documentation):
    """For each signature: its parameters after `self`, as (type, has a default), and its result's type."""
    found = []
    for listed, result in re.findall(r"^(?:\d+\. )?\w*\(((?:self|arg0): .*)\) -> (.+)$", documentation, re.M):
        parameters = [text.partition(" = ") for text in re.split(r"(?:^|, )\w+: ", listed)[2:]]
        found.append(([(kind, bool(default)) for kind, _, default in parameters], result))
    return found


def fits(value, kind):
    if items := re.fullmatch(r"(?:List|list|collections\.abc\.Sequence)\[(.+)\]", kind):
        return isinstance(value, list | tuple) and all(fits(item, items[1]) for item in value)
    if kind in ("int", "typing.SupportsInt"):
        return isinstance(value, Integral)
    if kind in ("float", "typing.SupportsFloat"):
        return isinstance(value, Real)
    if kind in ("bool", "str", "list", "tuple"):
        return type(value).__name__ == kind
    if kind.lower().endswith("buffer"):
        return isinstance(value, bytes | bytearray | memoryview)
    wanted = real(kind)
    if type(value).__name__ in CONVERSIONS.get(wanted.__name__, ()):
        value = wanted(value)  # which raises if the items do not fit
    return isinstance(value, wanted)


def check(name, function, arguments):
    for parameters, result in overloads(function.__doc__):
        if (
            len(arguments) <= len(parameters)
            and all(optional for _, optional in parameters[len(arguments) :])
            and all(fits(value, kind) for value, (kind, _) in zip(arguments, parameters, strict=False))
        ):
            return answer(result)
    raise Mismatch(f"{name} does not take {arguments}: {overloads(function.__doc__)}")


def answer(kind):
    if kind.rpartition(".")[2] in ANSWERS:
        return ANSWERS[kind.rpartition(".")[2]]
    return {"Dims": (1,), "IHostMemory": b"plan"}.get(kind.rpartition(".")[2]) or Checked(real(kind))


class Checked:
    """Takes the place of an object of a real class, and refuses whatever that class would."""

    seen = set()  # noqa: RUF012 - every member that this process has used

    def __init__(self, kind, **answers):
        vars(self).update(answers, kind=kind)

    @property
    def __class__(self):
        return self.kind

    def __repr__(self):
        return f"<{self.kind.__name__}>"

    def _member(self, name):
        label = f"{self.kind.__name__}.{name}"
        if not hasattr(self.kind, name):
            raise Mismatch(f"there is no {label}")
        self.seen.add(label)
        return label, getattr(self.kind, name)

    def __getattr__(self, name):
        label, member = self._member(name)
        if isinstance(member, property):
            return check(label, member.fget, ())
        return lambda *arguments: check(label, member, arguments)

    def __setattr__(self, name, value):
        label, member = self._member(name)
        if getattr(member, "fset", None) is None:
            raise Mismatch(f"{label} cannot be set")
        check(label, member.fset, (value,))
