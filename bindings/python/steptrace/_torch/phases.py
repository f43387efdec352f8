"""Records the phases around a model's call: the wait for a batch, the backward pass and the optimizer's step."""

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import torch
from torch.compiler import is_compiling, is_dynamo_compiling

from .. import _native
from . import waits
from .hooking import mark_failed, may_record
from .steps import compiled, thread

_LOADER = _native.Site("region", "DataLoader", category="input")
_BACKWARD = _native.Site("region", "backward", category="backward")
_OPTIMIZER = _native.Site("region", "optimizer", category="optimization", fields=["class"])
_CLOSURE = _native.Site("region", "closure")


def _run_inside(span: _native.Guard, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    steps = thread.steps
    was_inside = steps.is_inside
    try:
        steps.is_inside = True
        return function(*args, **kwargs)
    except BaseException as error:
        if mark_failed(span, error):
            steps.fail(error)
        raise
    finally:
        steps.is_inside = was_inside
        span.end()


def install_in_loader() -> None:
    iterator = torch.utils.data.dataloader._BaseDataLoaderIter
    fetch = iterator.__next__

    @functools.wraps(fetch)
    def __next__(self: Any) -> Any:
        if is_dynamo_compiling() or not may_record():
            return fetch(self)
        steps = thread.steps
        if steps.is_inside:
            return _run_inside(_LOADER.begin(), fetch, self)
        steps.batch_begins(self)
        try:
            return _run_inside(_LOADER.begin(), fetch, self)
        except StopIteration:
            steps.batches_ran_out()
            raise

    iterator.__next__ = __next__


def install_in_backward() -> None:
    # Both `backward` and `grad` call this. They stay themselves, since tensor subclasses and Dynamo compare them.
    run = torch.autograd.graph._engine_run_backward

    @functools.wraps(run)
    def _engine_run_backward(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or torch._C._current_graph_task_id() != -1 or not _native.torch_has_started():
            return run(*args, **kwargs)
        if not thread.steps.is_inside:
            thread.steps.backward_begins()
        _native.torch_share_step()
        result = _run_inside(_BACKWARD.begin(), waits.run_backward, run, *args, **kwargs)
        while _stepped_in_backward:
            thread.steps.optimizer_ends(_stepped_in_backward.pop())
        return result

    torch.autograd._engine_run_backward = torch.autograd.graph._engine_run_backward = _engine_run_backward


# A program can have an optimizer for each parameter, which a hook steps during backward. They all count as one.
_stepped_in_backward: set[None] = set()


def _wrap_closure(closure: Any) -> Any:
    """A closure computes the loss inside the optimizer's step, and is no work of the optimizer."""
    if not isinstance(closure, (FunctionType, MethodType, functools.partial)):
        return closure

    @functools.wraps(closure)
    def recorded_closure(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return closure(*args, **kwargs)
        span = _CLOSURE.begin()
        try:
            return closure(*args, **kwargs)
        except BaseException as error:
            mark_failed(span, error)
            raise
        finally:
            span.end()

    return recorded_closure


def _run_step(step: Callable[..., Any], self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling():
        # Dynamo mostly gives up inside a step, and then calls this function for real.
        result = step(self, *args, **kwargs)
        compiled.has_stepped = True
        return result
    steps = thread.steps
    # A step calls another if its class derives from an optimizer, or wraps one.
    if steps.optimizer_depth or not (steps.is_recording or may_record()):
        return step(self, *args, **kwargs)
    if torch._C._current_graph_task_id() != -1:
        _stepped_in_backward.add(None)
        return step(self, *args, **kwargs)
    if args:
        args = (_wrap_closure(args[0]), *args[1:])
    elif "closure" in kwargs:
        kwargs["closure"] = _wrap_closure(kwargs["closure"])
    steps.optimizer_begins(self)
    span = _OPTIMIZER.begin(type(self).__name__)
    try:
        steps.optimizer_depth += 1
        result = step(self, *args, **kwargs)
    except BaseException as error:
        mark_failed(span, error)
        steps.fail(error)
        raise
    finally:
        steps.optimizer_depth -= 1
        span.end()
    compiled.has_stepped = False
    steps.optimizer_ends(self)
    return result


def _wrap_step(step: Callable[..., Any]) -> Callable[..., Any]:
    # Cloudpickle copies this function with a class of the main script, so it may name only what can be imported.
    @functools.wraps(step)
    def recorded_step(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _run_step(step, self, *args, **kwargs)

    return recorded_step


def install_in_optimizers() -> None:
    """Torch wraps `step` when it makes the first optimizer of a class. Its own hooks miss a step that raises."""
    base = torch.optim.Optimizer
    wrap, prepare = base.profile_hook_step, base._patch_step_function

    @functools.wraps(wrap)
    def profile_hook_step(step: Callable[..., Any]) -> Callable[..., Any]:
        recorded = _wrap_step(wrap(step))
        # Libraries take this to be the step without torch's wrapper.
        recorded.__wrapped__ = step  # type: ignore[attr-defined]
        return recorded

    @functools.wraps(prepare)
    def _patch_step_function(self: Any) -> None:
        prepare(self)
        if not is_dynamo_compiling():
            thread.steps.optimizer_made(self)

    base.profile_hook_step, base._patch_step_function = staticmethod(profile_hook_step), _patch_step_function
