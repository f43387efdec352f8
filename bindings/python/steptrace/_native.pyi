"""The extension that records, through libsteptrace. `steptrace` exports its public part."""

from collections.abc import Callable, Sequence
from types import CodeType, ModuleType, TracebackType
from typing import Any, Literal, SupportsFloat, SupportsIndex, TypeAlias, TypeVar, final, overload

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Kind: TypeAlias = Literal[
    "step",
    "region",
    "activity",
    "annotation",
    "transfer",
    "sent",
    "sending",
    "collective",
    "launch",
    "device_work",
    "instant",
    "counter",
]

VERSION: str

@final
class Span:
    """A context manager and a decorator. Each `with` block and each call records one span or step."""

    def __enter__(self) -> Span: ...
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...
    def __call__(self, function: _Function, /) -> _Function: ...
    def begin(self) -> Span:
        """Begins it, where `with` does not fit. Returns itself."""

    def end(self) -> None:
        """Ends what `begin` began."""

    def detach(self) -> Span:
        """Takes it off this thread, so that it can end on any. Returns itself."""

    def field(self, name: str, value: object, /) -> None:
        """Adds a field, or gives one a new value."""

    def bytes(self, bytes: SupportsIndex, /) -> None:
        """Sets the size of a transfer or a collective, once it is known."""

    def fail(self, reason: str, /) -> None:
        """Marks the span as failed."""

    def cancel(self) -> None:
        """Marks the span as abandoned before it finished."""

    def context(self) -> StepContext:
        """What puts other threads in this step."""

    def _of_function(self, name: str, code: CodeType | None, /) -> Span: ...

@overload
def step(
    id: SupportsIndex | None = None, *, session: str | None = None, trace: int | None = None, **fields: object
) -> Span:
    """One step. Without an id, the steps of a session count from 0. `trace` is its own level; 0 leaves it out."""

@overload
def step(function: _Function, /) -> _Function: ...
@overload
def region(name: str | None = None, *, category: str = "user", level: int = 1, **fields: object) -> Span:
    """A span of any work. A decorator without a name takes its function's."""

@overload
def region(function: _Function, /) -> _Function: ...
def activity(
    name: str | None = None,
    op_type: str = ...,
    *,
    device: str | None = None,
    category: str = "compute",
    level: int = 1,
    **fields: object,
) -> Span:
    """One execution of an op. It needs `op_type`."""

def transfer(
    name: str | None = None,
    *,
    from_: str,
    to: str,
    bytes: SupportsIndex | None = None,
    id: SupportsIndex | str | None = None,
    method: str | None = None,
    category: str = "communication",
    level: int = 1,
    **fields: object,
) -> Span:
    """The receiving side of a transfer."""

def sending(
    name: str | None = None,
    *,
    from_: str,
    to: str,
    bytes: SupportsIndex | None = None,
    id: SupportsIndex | str | None = None,
    category: str = "communication",
    level: int = 1,
    **fields: object,
) -> Span:
    """The sending side of a transfer, for a send that can block."""

def sent(
    name: str,
    *,
    from_: str,
    to: str,
    bytes: SupportsIndex | None = None,
    id: SupportsIndex | str | None = None,
    category: str = "communication",
    level: int = 1,
    **fields: object,
) -> None:
    """Records the sending side of a transfer, just before the send."""

def collective(
    name: str | None = None,
    *,
    group: str,
    seq: SupportsIndex,
    size: SupportsIndex | None = None,
    rank: SupportsIndex | None = None,
    bytes: SupportsIndex | None = None,
    category: str = "communication",
    level: int = 1,
    **fields: object,
) -> Span:
    """This rank's part in a collective. `seq` counts the group's collectives."""

def instant(name: str, *, category: str = "user", level: int = 1, **fields: object) -> None:
    """Records a point in time."""

def counter(name: str, value: SupportsFloat, *, category: str = "user", level: int = 1, **fields: object) -> None:
    """Records a sample."""

def enabled(*, category: str = "user", level: int = 1) -> bool:
    """Whether an event would be recorded here and now, for skipping the preparation of its fields."""

@final
class Site:
    """A place that records, for integrations. Make it once. Each event gives its options, then its fields, in order."""

    def __new__(
        cls,
        kind: _Kind,
        name: str | None = None,
        *,
        op_type: str | None = None,
        category: str | None = None,
        level: int = 1,
        options: Sequence[str] = (),
        fields: Sequence[str] = (),
        file: str | None = None,
        line: int = 0,
    ) -> Site: ...
    def enabled(self) -> bool:
        """Whether an event on this thread would be recorded now. Like an event, this starts the recording."""

    def begin(self, *values: object) -> Guard:
        """Begins a span on this thread."""

    def begin_step(self, id: int, /, *values: object) -> Guard:
        """Begins a step, and puts this thread in it."""

    def record(self, *values: object) -> None:
        """Records a point, or a span whose times are its options `start` and `end`."""

@final
class Guard:
    """An open span or step of a `Site`, or a thread's stay in a step. Only `end` ends it."""

    def end(self) -> None:
        """Ends it. A second call does nothing."""

    def detach(self) -> Guard:
        """Takes it off this thread, so that it can end on any. Returns itself."""

    def field(self, name: str, value: object, /) -> None: ...
    def bytes(self, bytes: int, /) -> None: ...
    def fail(self, reason: str, /) -> None: ...
    def cancel(self) -> None: ...
    def discard(self) -> None:
        """Says of a step that it turned out to be none."""

    def context(self) -> StepContext:
        """The context of a step."""

@final
class StepContext:
    """Puts other threads in a step, for the length of a `with` block."""

    def id(self) -> int | None:
        """The step's id. None for no step, which is also what a step gives when recording is off."""

    def enter(self) -> Guard:
        """Puts this thread in the step until the guard's `end`."""

    def __enter__(self) -> None: ...
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...

def current_step() -> StepContext:
    """The step that the caller is in."""

def has_explicit_steps() -> bool:
    """Whether the program has entered a `steptrace.step`. Those of a `Site` do not count."""

def _connect(library: bytes, blocks: ModuleType, values: ModuleType, /) -> None: ...
def _look_up_steps() -> None: ...
def _is_switched_on() -> bool: ...
def _finish() -> None: ...
def _expect_termination(parent: int, /) -> None: ...
def torch_has_started() -> bool:
    """Whether the process has had its first event. This starts nothing."""

def torch_start_as(rank: int, /) -> None:
    """Starts the recording with this rank."""

def torch_add_callbacks() -> None:
    """Has torch's ranges be recorded, and its ops once `torch_follow_level` finds that they are wanted."""

def torch_follow_level() -> int:
    """Switches ops on or off for the thread's step. Returns 2 if that wants all modules, and else 1."""

def torch_on_collection(site: Site, phase: str, about: dict[str, int], /) -> None:
    """With its site bound, one of `gc.callbacks`. The site's field is the generation."""

def torch_share_step() -> None:
    """Offers this thread's step to autograd's threads, before a backward pass."""

def torch_follow_backward() -> None:
    """If this is one of autograd's threads, puts it in that step."""

def torch_end_with_work(span: Guard, /) -> int | None:
    """Has the span end with the work that this thread gives gloo before `torch_work_issued`. None if it cannot."""

def torch_work_issued(watch: int, /) -> None: ...
