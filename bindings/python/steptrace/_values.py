"""What the extension cannot read by itself. It calls these functions."""

from __future__ import annotations

import sys
from _operator import index
from _thread import get_ident


def plain(value: object) -> int | float | str | list[int] | None:
    """A value of a type that can be recorded. Nothing is raised, since the program must run as it does when off."""
    for convert in (_integer, _integers, _real, _text):
        try:
            return convert(value)
        except Exception:  # noqa: BLE001, S112
            continue
    return None


def _integer(value: object) -> int | str:
    number = index(value)  # type: ignore[arg-type]
    return number if -(2**63) <= number < 2**64 else str(number)


def _integers(value: object) -> list[int]:
    if not isinstance(value, (list, tuple)):
        raise TypeError
    numbers = [index(item) for item in value]
    if not all(-(2**63) <= number < 2**63 for number in numbers):
        raise OverflowError
    return numbers


def _real(value: object) -> float:
    # `float` would also parse text.
    return float(value.__float__())  # type: ignore[attr-defined]


def _text(value: object) -> str:
    return str(value).encode(errors="backslashreplace").decode()


def thread_name() -> str | None:
    """The name that `threading` has for this thread. `current_thread` would make one up for a thread of C++."""
    threading = sys.modules.get("threading")
    if threading is None or not hasattr(threading, "enumerate"):
        return None
    return next((_text(thread.name) for thread in threading.enumerate() if thread.ident == get_ident()), None)


def failure(kind: type[BaseException], error: BaseException | None) -> str | None:
    """How an exception marks its span: with a reason, with "" as cancelled, or not at all."""
    if issubclass(kind, (StopIteration, StopAsyncIteration)) or (isinstance(error, SystemExit) and not error.code):
        return None
    if issubclass(kind, (GeneratorExit, getattr(sys.modules.get("asyncio"), "CancelledError", GeneratorExit))):
        return ""
    return kind.__qualname__
