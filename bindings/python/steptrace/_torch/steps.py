"""Finds the steps of a program that does not mark them.

A **training step** begins with the first batch, model call or transfer after the step before it, and ends with an
optimizer step. An **inference step** is one call of a model that is not being trained, with the batch before it.

A step has to begin before anyone knows that it will be one, so that a hang or a crash finds it open. One that comes to
nothing, such as that after the last optimizer step, is discarded, and its id is used again.
"""

import atexit
import functools
import itertools
import multiprocessing.util
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .. import _native
from . import borrowed

_TRAINING = _native.Site("step")
_INFERENCE = _native.Site("step", options=["session"])


def remover(table: dict[int, Any], key: int) -> Callable[[Any], object]:
    """A weak reference's callback. One in Python could run a signal's handler, whose exception would then be lost."""
    return functools.partial(table.pop, key)


class Steps:
    """The steps of one thread. The hooks tell it what happens outside any model, loader or backward pass."""

    # The threads of a server share these, since each request is a step of its own.
    _inference_ids = itertools.count()

    def __init__(self) -> None:
        self.is_inside = False
        """Whether the thread is in a model, a loader or a backward pass, so that what it does starts no step."""
        self.optimizer_depth = 0
        self.is_recording = False
        """True once `may_record` has said so, which saves asking again."""
        self.module_level = 1
        """The finest level of modules that was wanted when the thread last asked."""

        self._thread = threading.get_ident()
        # Those that live. A WeakValueDictionary is written in Python, and would add a tenth to the cost of a step.
        self._optimizers: dict[int, weakref.ref[object]] = {}
        # The model that was last trained, if it was in training mode then.
        self._trained: weakref.ref[torch.nn.Module] | None = None
        # The iterator of a loader whose batches have turned out to be for evaluation.
        self._evaluated: weakref.ref[object] | None = None
        self._training_id = 0
        self._unused_inference_id: int | None = None
        # The optimizers that ended the last step. This step ends once all of them have been called.
        self._awaited: set[int] = set()
        # Those that have come after the end of their step. Some are not called in each.
        self._late: set[int] = set()

        self._step: _native.Guard | None = None
        self._inference_id: int | None = None
        self._called: set[int] = set()
        # The iterator that the step's last batch came from.
        self._batches: weakref.ref[object] | None = None
        self._has_work = False
        self._has_gradients = False
        self._failure: str | None = None

    def __del__(self) -> None:
        # A fork and the end of the program drop those of other threads, whose steps only they can end.
        if self._step is not None and self._thread == threading.get_ident():
            self.finish()

    def _is_evaluating(self) -> bool:
        model = None if self._trained is None else self._trained()
        return model is not None and not model.training

    def _is_training(self) -> bool:
        return bool(self._optimizers) and torch.is_grad_enabled() and not self._is_evaluating()

    def _begin(self, is_training: bool) -> None:
        """Has the thread be in a step of this kind. An open training step that has done work takes in anything."""
        if compiled.has_stepped:
            compiled.has_stepped = False
            self._end()
        if self._step is None:
            borrowed.release_unused()
        if _native.has_explicit_steps():
            self._discard()
        elif self._step is None:
            self._open(is_training)
        elif not self._has_work and (is_training if self._inference_id is not None else self._is_evaluating()):
            self._discard()
            self._open(is_training)
        # The program has caught it.
        self._failure = None
        self.module_level = _native.torch_follow_level()

    def _open(self, is_training: bool) -> None:
        if is_training:
            self._step = _TRAINING.begin_step(self._training_id)
        else:
            unused, self._unused_inference_id = self._unused_inference_id, None
            self._inference_id = next(Steps._inference_ids) if unused is None else unused
            self._step = _INFERENCE.begin_step(self._inference_id, "inference")

    def _end(self) -> None:
        if self._step is not None and self._inference_id is None:
            self._training_id += 1
            self._awaited = self._called
            # Only a next batch can tell that one is not coming.
            if self._late and self._batches is not None:
                self._awaited |= self._late & self._optimizers.keys()
        self._close()

    def _discard(self) -> None:
        if self._step is not None:
            self._step.discard()
            if self._inference_id is not None:
                self._unused_inference_id = self._inference_id
            self._close()

    def _close(self) -> None:
        if self._step is not None:
            self._step.end()
            # The ops between steps are not sampled.
            _native.torch_follow_level()
        self._step = self._inference_id = self._batches = self._failure = None
        self._called = set()
        self._has_work = self._has_gradients = False

    def fail(self, error: BaseException) -> None:
        """An exception has left a phase. The program may yet catch it, and go on with a training step."""
        self._failure = type(error).__name__

    def finish(self) -> None:
        """The thread or the program ends."""
        if self._step is not None and self._failure:
            self._step.fail(self._failure)
        elif not (self._called or compiled.has_stepped):
            self._discard()
        self._end()

    def batch_begins(self, iterator: object) -> None:
        # Python makes only one such reference to an object.
        batches = weakref.ref(iterator)
        if self._called and not self.optimizer_depth:
            self._end()
        elif batches is self._batches and self._has_work and not (self._has_gradients or compiled.has_stepped):
            # A call without gradients can be a teacher's, so only now is it clear that the last batch trained nothing.
            self._evaluated = batches
            self._discard()
        # A thread that only prefetches never gets to the end of a step.
        if self._optimizers or threading.current_thread() is threading.main_thread():
            self._begin(batches is not self._evaluated and self._is_training())
            self._batches = batches

    def batches_ran_out(self) -> None:
        if not self._has_work:
            self._discard()

    def model_begins(self, model: torch.nn.Module) -> None:
        is_training = self._is_training()
        if is_training and self._batches is self._evaluated:
            self._evaluated = None
        self._begin(is_training)
        if is_training:
            self._has_gradients = True
            if model.training:
                self._trained = weakref.ref(model)
        self._has_work = True

    def model_ends(self) -> None:
        if self._step is not None and self._inference_id is not None:
            if self._failure:
                self._step.fail(self._failure)
            self._end()

    def backward_begins(self) -> None:
        if self._optimizers and (self._step is None or not self._has_work or compiled.has_stepped):
            if self._is_evaluating():
                # The program goes on training it in that mode.
                self._trained = None
            self._begin(True)
            self._has_work = True
        self._has_gradients = True

    def transfer_begins(self) -> None:
        """A later stage of a pipeline starts its step with a receive, which joins its send only in the same step."""
        if self._is_training():
            self._begin(True)

    def optimizer_made(self, optimizer: object) -> None:
        self._optimizers[id(optimizer)] = weakref.ref(optimizer, remover(self._optimizers, id(optimizer)))
        self._awaited, self._late = set(), set()

    def optimizer_begins(self, optimizer: object) -> None:
        if id(optimizer) in self._called:
            self._end()
        elif id(optimizer) not in self._optimizers:
            self.optimizer_made(optimizer)
        if self._step is None or not self._has_work or _native.has_explicit_steps():
            self._begin(True)
            self._has_work = True
        self._has_gradients = True

    def optimizer_ends(self, optimizer: object) -> None:
        key = id(optimizer)
        is_unexpected = bool(self._awaited) and key not in self._awaited and not self._called
        if is_unexpected and self._batches is None:
            # It goes with the step that has ended, as a GAN's second optimizer does. Later steps will wait for it.
            self._awaited.add(key)
            self._late.add(key)
            self._discard()
            return
        self._called.add(key)
        if is_unexpected or self._called >= self._awaited:
            self._end()


class _Compiled:
    """Dynamo replays a plain assignment after its graph, which is all that a hook can do without changing that graph."""

    has_stepped = False


class _Thread(threading.local):
    def __init__(self) -> None:
        self.steps = Steps()


compiled = _Compiled()
thread = _Thread()


def _finish_program() -> None:
    # Python keeps the exception that ended the program here.
    if error := getattr(sys, "last_value", None):
        thread.steps.fail(error)
    thread.steps.finish()


def _finish_before_hard_exit(_: object) -> None:
    multiprocessing.util.Finalize(None, _finish_program, exitpriority=0)


def _forget_parent() -> None:
    Steps._inference_ids = itertools.count()
    thread.steps._step = None
    thread.steps = Steps()


def install() -> None:
    atexit.register(_finish_program)
    os.register_at_fork(after_in_child=_forget_parent)
    multiprocessing.util.register_after_fork(compiled, _finish_before_hard_exit)
