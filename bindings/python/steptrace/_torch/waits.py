"""Records the time for which a thread waits for collectives, which would otherwise count as computation."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from .. import _native
from .hooking import mark_failed

_WAIT = _native.Site("region", "wait", category="wait")


class _Backward(threading.local):
    # Whether this thread is in a backward pass that has yet to issue a collective.
    is_before_collectives = False
    wait: _native.Guard | None = None


_backward = _Backward()


def run_backward(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        _backward.is_before_collectives = True
        return run(*args, **kwargs)
    finally:
        _backward.is_before_collectives = False
        if _backward.wait is not None:
            _backward.wait.end()
            _backward.wait = None


def collective_is_issued() -> None:
    """DDP waits in C++, in a callback that it queues after its last collective. One that is queued now runs before it."""
    if not _backward.is_before_collectives or torch._C._current_graph_task_id() == -1:
        return
    _backward.is_before_collectives = False
    caller = threading.get_ident()

    def begin() -> None:
        # A device's thread can be the one that runs the callbacks.
        if threading.get_ident() == caller:
            _backward.wait = _WAIT.begin()

    torch.autograd.Variable._execution_engine.queue_callback(begin)


def install() -> None:
    if not torch.distributed.is_available():
        return
    work = torch.distributed.Work
    block = work.wait

    @functools.wraps(block)
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or not _native.torch_has_started():
            return block(self, *args, **kwargs)
        span = _WAIT.begin()
        try:
            return block(self, *args, **kwargs)
        except BaseException as error:
            mark_failed(span, error)
            raise
        finally:
            span.end()

    work.wait = wait
