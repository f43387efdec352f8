"""Records what makes a program pause now and then: garbage collection, compilation and checkpoints."""

import atexit
import functools
import gc
import threading
from typing import Any

import torch

from .. import _native
from .hooking import mark_failed
from .steps import thread

_COLLECTION = _native.Site("region", "gc", category="memory", fields=["generation"])
_COMPILATION = _native.Site("region", "compile")
_SAVE = _native.Site("region", "torch.save")


def install_in_collector() -> None:
    on_collection = functools.partial(_native.torch_on_collection, _COLLECTION)

    def uninstall() -> None:
        gc.callbacks[:] = [callback for callback in gc.callbacks if callback is not on_collection]

    gc.callbacks.append(on_collection)
    # Python goes on collecting while it takes modules apart.
    atexit.register(uninstall)


class _Compilations(threading.local):
    def __init__(self) -> None:
        # Each with whether the thread was inside a model before it.
        self.open: list[tuple[_native.Guard | None, bool]] = []


def install_in_compiler() -> None:
    """This wraps what runs Dynamo's callbacks, since `torch.compiler.reset` removes the callbacks themselves."""
    from torch._dynamo.callback import callback_handler as handler

    start, end, compilations = handler.run_start_callbacks, handler.run_end_callbacks, _Compilations()

    def run_start_callbacks(*args: Any) -> None:
        steps = thread.steps
        compilations.open.append((_COMPILATION.begin() if _native.torch_has_started() else None, steps.is_inside))
        # The compiler calls modules and backward to trace them.
        steps.is_inside = True
        start(*args)

    def run_end_callbacks(*args: Any) -> None:
        if compilations.open:
            span, thread.steps.is_inside = compilations.open.pop()
            if span is not None:
                span.end()
        end(*args)

    handler.run_start_callbacks, handler.run_end_callbacks = run_start_callbacks, run_end_callbacks


def install_in_save() -> None:
    save = torch.save

    @functools.wraps(save)
    def recorded_save(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or not _native.torch_has_started():
            return save(*args, **kwargs)
        span = _SAVE.begin()
        try:
            return save(*args, **kwargs)
        except BaseException as error:
            mark_failed(span, error)
            raise
        finally:
            span.end()

    # Pickle looks for the function under the second name.
    torch.save = torch.serialization.save = recorded_save
