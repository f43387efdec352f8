"""A flight recorder for programs that work in steps. It records when `STEPTRACE` is set.

with steptrace.step(7), steptrace.region("load", category="input", rows=64):
    steptrace.counter("queue_depth", 3)

steptrace.open("steptrace.data").explain()
"""

import os as _os

from steptrace import _blocks, _children, _native, _values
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
    from steptrace._reading import Record as Record
    from steptrace._reading import Result as Result
    from steptrace._reading import Run as Run
    from steptrace._reading import diff as diff
    from steptrace._reading import open as open
    from steptrace._tables import Table as Table
    from steptrace._tool import Error as Error
    from steptrace._tool import Note as Note

# The names for reading are left out, so that `import *` does not hide the built-in `open`.
__all__ = [
    "Span",
    "StepContext",
    "activity",
    "collective",
    "counter",
    "current_step",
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

# A program that only records does not wait for these modules.
_LAZY = {
    **dict.fromkeys(("Record", "Result", "Run", "diff", "open"), "_reading"),
    **dict.fromkeys(("Error", "Note"), "_tool"),
    "Table": "_tables",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'steptrace' has no attribute {name!r}")
        return getattr(__import__(f"steptrace.{_LAZY[name]}", fromlist=[name]), name)


def __dir__() -> list[str]:
    return [*__all__, *_LAZY]


_native._connect(_os.fsencode(f"{get_library_dir()}/libsteptrace.so"), _blocks, _values)
_children.watch()
