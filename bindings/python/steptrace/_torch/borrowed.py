"""Keeps the tensors that C++ code hands to a collective, such as DDP's buckets, until nothing else has them.

Passing through a Python kernel gives such a tensor a Python object, and freeing it then takes the GIL. A backend's thread
must not be the one to do that: DDP's destructor can be waiting for it with the GIL held, or Python can be shutting down.
"""

from collections.abc import Iterable
from types import FrameType
from typing import Any

import torch

# What these modules pass has a Python object with or without the recorder. Keeping it would only delay its freeing.
_PYTHON_CALLERS = ("torch.distributed.distributed_c10d", "torch._ops")
# One for the Python object, and one for the C++ list. Newer versions also take the GIL when a count falls to 1.
_OWN_REFERENCES = 2

_kept: dict[int, tuple[torch.Tensor, object]] = {}


def keep(arguments: tuple[Any, ...], caller: FrameType | None) -> None:
    if caller is not None and caller.f_globals.get("__name__") in _PYTHON_CALLERS:
        return
    if new := _not_kept(arguments):
        release_unused()
        _kept.update((id(tensor), (tensor, torch._C.ScriptList([tensor]))) for tensor in new)


def _not_kept(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if type(value) is list:
            found += _not_kept(value)
        elif type(value) is torch.Tensor and id(value) not in _kept:
            found.append(value)
    return found


def release_unused() -> None:
    for key, (tensor, _) in _kept.copy().items():
        if tensor._use_count() <= _OWN_REFERENCES:
            _kept.pop(key, None)
