"""What all hooks share: whether to record, how a span ends in an exception, and how to say that something is missing."""

import os
import sys

import torch
from torch.utils.data import get_worker_info

from .. import _native
from .steps import thread

# These steer a program, and are no failure. Checkpointing stops a recomputation with the second.
_STEERING = ("StopIteration", "_StopRecomputationError")

_said: set[str] = set()


def say_missing(what: str, cause: object) -> None:
    if what not in _said:
        _said.add(what)
        print(f"steptrace: not recording {what} with torch {torch.__version__}: {cause}", file=sys.stderr)


def may_record() -> bool:
    """Comes before any event that can be the first, and so makes the recording's folder.

    A loader's workers record nothing unasked: they come and go with each epoch, and the rank records its wait for them.
    """
    if get_worker_info() is not None:
        return False
    if not _native.torch_has_started():
        _claim_rank()
    thread.steps.is_recording = True
    return True


def _claim_rank() -> None:
    """A job that spawns its own processes has their ranks in no variable."""
    is_given = "STEPTRACE_RANK" in os.environ or "RANK" in os.environ
    if not is_given and torch.distributed.is_available() and torch.distributed.is_initialized():
        _native.torch_start_as(torch.distributed.get_rank())


def mark_failed(span: _native.Guard, error: BaseException) -> bool:
    """Returns whether it was a failure."""
    kind = type(error).__name__
    if kind not in _STEERING:
        span.fail(kind)
    return kind not in _STEERING
