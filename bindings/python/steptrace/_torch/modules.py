"""Records calls of modules, by their paths in the model.

This wraps `Module._call_impl`. Global hooks cost three times as much and break `fullgraph=True`, and hooks on a module
turn off the fast path of `TransformerEncoderLayer`. Nothing is stored on a module, which may be copied or pickled.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn import Module
from torch.nn.utils.parametrize import ParametrizationList

from .. import _native
from .hooking import mark_failed, may_record, say_missing
from .steps import Steps, remover, thread

# For each wrapper that has no place in a path, the child that it wraps.
_WRAPPED = {
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "AveragedModel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "ActivationWrapper": "_checkpoint_wrapped_module",
    "OptimizedModule": "_orig_mod",
}
# A model is named again when a module turns up in it that has no path, unless it makes new ones in every call.
_MOST_NAMINGS = 4
_NEVER = 5

_FORWARD = _native.Site("region", "forward", category="forward")


@functools.cache
def _site(name: str, class_name: str, level: int) -> _native.Site:
    return _native.Site("activity", name, op_type=class_name, category="forward", level=level)


class _Label(weakref.ref[Module]):
    """How a module's calls are recorded. It leaves `_labels` with its module."""

    __slots__ = ("inner", "is_model", "level", "namings", "outermost")

    outermost: _native.Site
    inner: _native.Site
    # That of `inner`.
    level: int
    # Whether a call from outside any other module is a forward pass.
    is_model: bool
    # How often it has been named as a model, or 0 if it is a part of one.
    namings: int


_labels: dict[int, _Label] = {}
_has_met_stranger = False


def _class_name(module: Module) -> str:
    # FSDP2 gives a module a class that derives from FSDPModule and from its own.
    bases = type(module).__bases__
    is_sharded = len(bases) == 2 and bases[0].__name__.startswith("FSDP")
    return (bases[1] if is_sharded else type(module)).__name__


def _layers_of_wrapping(module: Module) -> list[Module]:
    """The module, and what it wraps down to the user's own."""
    attribute = next((_WRAPPED[kind.__name__] for kind in type(module).__mro__ if kind.__name__ in _WRAPPED), None)
    wrapped = module._modules.get(attribute) if attribute else None
    return [module] if wrapped is None else [module, *_layers_of_wrapping(wrapped)]


def _name(module: Module, path: str, depth: int, seen: set[int]) -> bool:
    """Labels a module and all below it, and returns whether they have parameters. The model's depth is 0."""
    layers = _layers_of_wrapping(module)
    seen.update(map(id, layers))
    own, class_name = layers[-1], _class_name(layers[-1])
    # Nobody calls a list or a dictionary of modules, so its members are children of what holds it.
    child_depth = depth if isinstance(own, (torch.nn.ModuleList, torch.nn.ModuleDict)) else depth + 1
    has_parameters = any(layer._parameters for layer in layers)
    for name, child in own._modules.items():
        if child is not None and id(child) not in seen:
            # The children of a Sequential are numbered, and a number alone reads as no name.
            parent = path or (class_name if name.isdigit() else "")
            has_parameters |= _name(child, f"{parent}.{name}" if parent else name, child_depth, seen)
    # Reading a parametrized weight calls one of these.
    is_model = has_parameters and not isinstance(own, ParametrizationList)
    level = 1 if depth <= 1 else 2
    for layer in layers:
        label = _Label(layer, remover(_labels, id(layer)))
        label.is_model, label.namings = is_model, 0
        label.outermost = _site(path or class_name, class_name, 1)
        label.inner = _site(path or class_name, class_name, level)
        # What is wrapped has the span of its outermost wrapper.
        label.level = level if layer is module else _NEVER
        _labels[id(layer)] = label
    return has_parameters


def _label_of_outermost(module: Module) -> _Label | None:
    global _has_met_stranger
    label = _labels.get(id(module))
    if label is None or (_has_met_stranger and 0 < label.namings < _MOST_NAMINGS):
        namings, _has_met_stranger = 0 if label is None else label.namings, False
        try:
            _name(module, "", 0, set())
        except Exception as error:  # noqa: BLE001 - the program must run on.
            say_missing(f"the module {type(module).__name__}", error)
            return None
        label = _labels[id(module)]
        label.namings = namings + 1
    return label


def _site_of_stranger(module: Module) -> _native.Site:
    global _has_met_stranger
    _has_met_stranger |= bool(module.__dict__.get("_parameters") or module.__dict__.get("_modules"))
    return _site(type(module).__name__, type(module).__name__, 2)


def _begin_outermost(module: Module, steps: Steps) -> tuple[_native.Guard, _native.Guard | None] | None:
    """Returns the module's span, and for a model that of the forward pass."""
    # Export runs a model without computing anything, and DataParallel makes new replicas for each call.
    if is_compiling() or "_is_replica" in module.__dict__ or not (steps.is_recording or may_record()):
        return None
    label = _label_of_outermost(module)
    if label is None:
        return None
    # A loss is no model. Nor is what a checkpoint computes again on one of autograd's threads.
    if not label.is_model or torch._C._current_graph_task_id() != -1:
        _native.torch_follow_backward()
        steps.module_level = _native.torch_follow_level()
        return label.outermost.begin(), None
    steps.model_begins(module)
    forward = _FORWARD.begin()
    return label.outermost.begin(), forward


def _wrap(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def _call_impl(self: Module, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return call(self, *args, **kwargs)
        steps = thread.steps
        if steps.is_inside:
            label = _labels.get(id(self))
            if label is not None and label.level > steps.module_level:
                return call(self, *args, **kwargs)
            span = (_site_of_stranger(self) if label is None else label.inner).begin()
            try:
                return call(self, *args, **kwargs)
            except BaseException as error:
                mark_failed(span, error)
                raise
            finally:
                span.end()

        spans = _begin_outermost(self, steps)
        if spans is None:
            return call(self, *args, **kwargs)
        span, forward = spans
        try:
            steps.is_inside = True
            return call(self, *args, **kwargs)
        except BaseException as error:
            if mark_failed(span, error) and forward is not None:
                mark_failed(forward, error)
                steps.fail(error)
            raise
        finally:
            steps.is_inside = False
            span.end()
            if forward is not None:
                forward.end()
                steps.model_ends()

    return _call_impl


def install() -> None:
    Module._call_impl = _wrap(Module._call_impl)
