"""Children of `multiprocessing` that are forked leave by `_exit`, which would read as a death."""

import os
import sys

from steptrace import _native

# Finalizers run from the highest priority down. This one is the last.
_LAST = -sys.maxsize


def _finish_at_exit(_: object = None) -> None:
    sys.modules["multiprocessing.util"].Finalize(None, _native._finish, exitpriority=_LAST)


def _expect_start() -> None:
    """A child drops its finalizers as it starts, and then calls the functions that are registered here."""
    if util := sys.modules.get("multiprocessing.util"):
        util.register_after_fork(_native, _finish_at_exit)


def watch() -> None:
    """Covers this process, which can be a child that has started or is about to, and all its forks."""
    os.register_at_fork(after_in_child=_expect_start)
    _expect_start()
    process = sys.modules.get("multiprocessing.process")
    if process and process.parent_process():
        _finish_at_exit()
