"""A flight recorder for programs that work in steps. It records when `STEPTRACE` is set.

with steptrace.step(7), steptrace.region("load", category="input", rows=64):
    steptrace.counter("queue_depth", 3)

steptrace.open("steptrace.data").explain()
"""

import os as _os

from steptrace import _blocks, _children, _native, _values
from steptrace._errors import Error, Note
from steptrace._native import (
    Span,
    StepContext,
    activity,
    collective,
    counter,
    current_step,
    enabled,
    instant,
    region,
    sending,
    sent,
    step,
    transfer,
)
from steptrace._paths import get_include, get_library_dir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from steptrace.reading import Result, Run

# `open` is left out, so that `import *` does not hide the built-in one.
__all__ = [
    "Error",
    "Note",
    "Span",
    "StepContext",
    "activity",
    "collective",
    "counter",
    "current_step",
    "diff",
    "enabled",
    "get_include",
    "get_library_dir",
    "instant",
    "region",
    "sending",
    "sent",
    "step",
    "transfer",
]
__version__: str = _native.VERSION


# These import what they need, so that a program that only records does not wait for it. A module's `__getattr__` would
# slow down each `steptrace.region`.
def open(*paths: "str | _os.PathLike[str]", **choice: object) -> "Run":
    """Opens the newest run in data folders, archives or other tools' traces. The default is the tool's data folder.

    `run`, `attempt`, `all_runs` and `no_align` choose otherwise, as the tool's flags do.
    """
    from steptrace.reading import Run

    return Run(paths, choice)


def diff(*operands: "str | _os.PathLike[str] | int", **options: object) -> "Result":
    """What changed between two runs or two steps. The operands are those of `steptrace diff`."""
    from steptrace.reading import _diff

    return _diff(operands, options)


_native._connect(_os.fsencode(f"{get_library_dir()}/libsteptrace.so"), _blocks, _values)
_children.watch()
