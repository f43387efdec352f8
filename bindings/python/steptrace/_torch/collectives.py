"""Records collectives, sends and receives.

Each of them is an op `c10d::NAME`, whether Python, DDP's reducer or compiled code calls it. This gives those ops a
kernel for the dispatch key `BackendSelect`, which runs before the backend's own.

The span has to last until the work is done, and no Python code may run then: a callback that wants the GIL while the
interpreter shuts down aborts the process. So the extension ends it, together with the range that gloo opens for the work.
Other backends hand the work to a device, and only its launch is known here.
"""

import collections
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .. import _native
from . import borrowed, callbacks, waits
from .hooking import mark_failed, may_record, say_missing
from .steps import thread

# The start of an op's name, and what its spans are called. An op that is not here keeps its name.
_NAMES = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "reduce_scatter": "reduce_scatter",
    "gather": "gather",
    "recv": "recv",
}
_COLLECTIVE_OPTIONS = ["group", "size", "rank", "seq", "bytes"]
_TRANSFER_OPTIONS = ["from", "to", "id", "bytes"]

# The kernels stay for as long as this does.
_libraries: list[torch.library.Library] = []


class _Group:
    """What is known of a process group. Torch's own counter mixes collectives with sends, so this has its own."""

    def __init__(self, group: Any) -> None:
        if group is dist.group.WORLD:
            self.name = "world"
        elif group.group_desc in ("", "undefined"):
            self.name = group.group_name or "unnamed"
        else:
            self.name = f"{group.group_desc}:{group.group_name}"
        self.size, self.rank = group.size(), group.rank()
        known = dist.distributed_c10d._world.pg_group_ranks.get(group, {})
        self._global_ranks = {local: rank for rank, local in known.items()}
        self.collectives = 0
        self.transfers: collections.Counter[tuple[int | None, int, int]] = collections.Counter()
        self.is_gloo: dict[torch.device, bool] = {}

    def device(self, rank: int | None) -> str:
        if rank is None:
            return "any"
        return f"/job:localhost/replica:0/task:{self._global_ranks.get(rank, rank)}/device:CPU:0"

    def transfer_id(self, sender: int | None, receiver: int, tag: int) -> str | None:
        key = (sender, receiver, tag)
        self.transfers[key] += 1
        # Once a receive has taken from any sender, nobody knows how many of each have come.
        is_known = (None, receiver, tag) not in self.transfers
        return f"{self.name}/{tag}/{self.transfers[key] - 1}" if is_known else None


_groups: weakref.WeakKeyDictionary[Any, _Group] = weakref.WeakKeyDictionary()


def _first_tensor(tensors: Any) -> Any:
    while type(tensors) is list:
        tensors = tensors[0] if tensors else None
    return tensors


def _size(tensors: Any) -> int:
    if type(tensors) is list:
        return sum(map(_size, tensors))
    size: int = tensors.numel() * tensors.element_size()
    return size


class _Op:
    """Begins the spans of one op."""

    def __init__(self, op_name: str, arguments: list[str]) -> None:
        bare = op_name.strip("_")
        self.name = next((name for start, name in _NAMES.items() if bare.startswith(start)), bare)
        self._group_at = arguments.index("process_group")
        # Only the root of a scatter has inputs.
        inputs = [at for at, name in enumerate(arguments) if name.startswith("input") and self.name != "scatter"]
        self._data_at = inputs[0] if inputs else 0
        self._has_data = "barrier" not in self.name
        self._has_peer = "src" in arguments or "dst" in arguments
        self._is_transfer = self.name in ("send", "recv")
        if self._is_transfer:
            fields = _TRANSFER_OPTIONS
            self._whole = _native.Site("sending" if self.name == "send" else "transfer", "tensor", options=fields)
        else:
            fields = _COLLECTIVE_OPTIONS
            self._whole = _native.Site("collective", self.name, options=fields)
        self._launch = _native.Site("region", self.name, category="launch", fields=fields)

    def begin(self, args: tuple[Any, ...]) -> tuple[_native.Guard, bool] | None:
        """Returns the span, and whether it is to last until gloo has done the work."""
        data = args[self._data_at]
        tensor = _first_tensor(data)
        # Compilers trace with tensors that have no data, and nothing is sent.
        if tensor is None or tensor.is_meta or not (thread.steps.is_recording or may_record()):
            return None
        process_group = dist.ProcessGroup.unbox(args[self._group_at])
        group = _groups.get(process_group) or _groups.setdefault(process_group, _Group(process_group))
        device = tensor.device
        is_gloo = group.is_gloo.get(device)
        if is_gloo is None:
            is_gloo = group.is_gloo[device] = _is_gloo(process_group, device)
        site, size = self._whole if is_gloo else self._launch, _size(data) if self._has_data else None
        _native.torch_follow_backward()
        if not self._is_transfer:
            if is_gloo:
                waits.collective_is_issued()
            group.collectives += 1
            return site.begin(group.name, group.size, group.rank, group.collectives - 1, size), is_gloo
        if not thread.steps.is_inside:
            thread.steps.transfer_begins()
        peer, tag = args[2] if self._has_peer else None, args[-1]
        sender, receiver = (group.rank, args[2]) if self.name == "send" else (peer, group.rank)
        transfer_id = group.transfer_id(sender, receiver, tag)
        return site.begin(group.device(sender), group.device(receiver), transfer_id, size), is_gloo


def _is_gloo(group: Any, device: torch.device) -> bool:
    try:
        return callbacks.are_added and bool(group._get_backend(device).name() == "gloo")
    except RuntimeError:
        # The group has no backend for the device, which the op itself is about to say.
        return False


def _kernel(op: _Op, overload: Any) -> Callable[..., Any]:
    redispatch = overload._handle.redispatch_boxed
    later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    # This one has finished when it returns.
    has_work = op.name != "monitored_barrier"

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            borrowed.keep(args, sys._getframe().f_back)
            begun = op.begin(args)
        except Exception as error:  # noqa: BLE001 - the program must run on.
            say_missing(op.name, error)
            begun = None
        if begun is None:
            return redispatch(keys & later_keys, *args, **kwargs)
        span, is_gloo = begun
        watch = None
        if is_gloo and has_work:
            watch = _native.torch_end_with_work(span)
            if watch is None:
                # Its end will say nothing about the other ranks.
                span.cancel()
        try:
            return redispatch(keys & later_keys, *args, **kwargs)
        except BaseException as error:
            mark_failed(span, error)
            span.end()
            raise
        finally:
            if watch is None:
                span.end()
            else:
                _native.torch_work_issued(watch)

    return kernel


def install() -> None:
    if not dist.is_available():
        return
    library = torch.library.Library("c10d", "IMPL")
    _libraries.append(library)
    for full_name in torch._C._dispatch_get_all_op_names():
        if full_name.startswith("c10d::"):
            name = full_name.removeprefix("c10d::")
            overload = getattr(torch.ops.c10d, name).default
            arguments = [argument.name for argument in overload._schema.arguments]
            if "process_group" in arguments:
                library.impl(name, _kernel(_Op(name, arguments), overload), "BackendSelect", with_keyset=True)
