"""Has the children of `multiprocessing` read as exited when they end in their ordinary ways.

One that was forked leaves by `_exit`. A worker of a `Pool` gets SIGTERM when the pool's `with` block ends.
"""

import os
import sys

from steptrace import _native


def _in_child(_: object = None) -> None:
    if not _native._is_switched_on():
        return
    leave = os._exit

    def finish_and_leave(status: int) -> None:
        # No finalizer comes late enough: the child's other threads can still record then.
        caller = sys._getframe().f_back
        if caller and caller.f_globals.get("__name__", "").startswith("multiprocessing."):
            _native._finish()
        leave(status)

    os._exit = finish_and_leave  # type: ignore[assignment]
    process = sys.modules["multiprocessing.process"]
    if "PoolWorker" in process.current_process().name:
        parent = process.parent_process()
        _native._expect_termination(parent.pid if parent else os.getppid())


def _expect_start() -> None:
    if util := sys.modules.get("multiprocessing.util"):
        util.register_after_fork(_native, _in_child)


def watch() -> None:
    """Covers all forks of this process, and itself: it can be a child that has started, or that is importing its program."""
    os.register_at_fork(after_in_child=_expect_start)
    _expect_start()
    process = sys.modules.get("multiprocessing.process")
    if process and process.current_process().name != "MainProcess":
        _in_child()
