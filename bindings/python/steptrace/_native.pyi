"""The extension that records, through libsteptrace. `steptrace` exports its public part."""

from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, Literal, SupportsFloat, SupportsIndex, TypeAlias, TypeVar, final

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Value: TypeAlias = str | SupportsIndex | SupportsFloat | Sequence[SupportsIndex] | None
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

    def begin(self, *values: _Value) -> Guard:
        """Begins a span on this thread."""

    def begin_step(self, id: int, /, *values: _Value) -> Guard:
        """Begins a step, and puts this thread in it."""

    def record(self, *values: _Value) -> None:
        """Records a point, or a span whose times are its options `start` and `end`."""

@final
class Guard:
    """An open span or step of a `Site`, or a thread's stay in a step. Only `end` ends it."""

    def end(self) -> None:
        """Ends it. A second call does nothing."""

    def detach(self) -> Guard:
        """Takes it off this thread, so that it can end on any. Returns itself."""

    def field(self, name: str, value: _Value, /) -> None: ...
    def bytes(self, bytes: int, /) -> None: ...
    def fail(self, reason: str, /) -> None: ...
    def cancel(self) -> None: ...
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
