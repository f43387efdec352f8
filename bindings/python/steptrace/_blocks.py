"""Blocks that can be suspended, and the steps of tasks and generators. The extension calls these functions.

A thread's spans form a stack. A `with` block that has an `await` or a `yield` in it leaves the thread to other code
while it is open, so its span is detached from that stack. Its step is kept here, since the thread cannot hold it.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from contextvars import ContextVar

from steptrace import _native

TYPE_CHECKING = False  # Importing `typing` takes longer than importing this package.
if TYPE_CHECKING:
    from types import CodeType, FrameType

# From `inspect`, which is slow to import.
_GENERATOR = 0x20
_ASYNCHRONOUS = 0x80 | 0x100 | 0x200

# Functions that enter a context manager for their caller.
_DELEGATES = ("__enter__", "enter_context")


def describe(code: CodeType, frame: FrameType | None) -> tuple[str, int, bool, bool]:
    """For the instruction that `frame` is at, or else for a whole function: its file and line, whether its block may
    be that of a caller, and whether its block can be suspended."""
    is_resumable = bool(code.co_flags & (_GENERATOR | _ASYNCHRONOUS))
    suspends = is_resumable and frame is not None and _suspends(code, frame.f_lasti)
    line = (frame and frame.f_lineno) or code.co_firstlineno
    return code.co_filename, line, suspends or code.co_name in _DELEGATES, suspends


def _suspends(code: CodeType, offset: int) -> bool:
    """Whether there is an `await` or a `yield` in the block of the `with` at `offset`. For a call, any later one counts."""
    if sys.is_finalizing():  # Nothing can be imported any more.
        return True
    import dis

    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    at = sum(instruction.offset <= offset for instruction in instructions) - 1
    yields = [it.offset for it in instructions if it.opname in ("YIELD_VALUE", "YIELD_FROM")]
    entering = instructions[at]
    if entering.opname == "SETUP_WITH":  # Python 3.10, whose argument is the block's end.
        return any(offset < found < entering.argval for found in yields)
    if entering.opname != "BEFORE_WITH" and instructions[at - 1].opname != "LOAD_SPECIAL":  # The second is 3.14's.
        return bool(yields)

    def handlers(offset: int) -> list[int]:
        """Where an exception at `offset` goes, from the inside out."""
        table = bytecode.exception_entries  # type: ignore[attr-defined]
        found: list[int] = []
        while (offset := next((it.target for it in table if it.start <= offset < it.end), -1)) not in (-1, *found):
            found.append(offset)
        return found

    block = handlers(instructions[at + 1].offset)[0]
    return any(block in handlers(found) for found in yields)


def owner(frame: FrameType) -> FrameType:
    """The frame that has the block, when `frame` may be entering it for a caller, as in `contextlib`."""
    while caller := frame.f_back:
        is_context_manager = frame.f_code.co_flags & _GENERATOR and caller.f_code.co_name == "__enter__"
        if not is_context_manager and frame.f_code.co_name not in _DELEGATES:
            break
        frame = caller
    return frame


class Stay:
    """The time for which a task or a generator is in a step."""

    __slots__ = ("context", "generator", "is_open", "outer")

    def __init__(self, context: _native.StepContext, generator: int) -> None:
        self.context, self.generator, self.is_open = context, generator, True
        self.outer = _first_open(_current.get())

    def end(self) -> None:
        # Steps that overlap would otherwise form one chain, which grows for as long as the program runs.
        self.is_open, self.outer = False, _first_open(self.outer)
        if stays := _of_generators.get(self.generator):
            stays.remove(self)
            if not stays:
                del _of_generators[self.generator]


_current: ContextVar[Stay | None] = ContextVar("steptrace.step", default=None)
# The open steps of each generator, by the id of its frame.
_of_generators: dict[int, list[Stay]] = {}


def _first_open(stay: Stay | None) -> Stay | None:
    while stay and not stay.is_open:
        stay = stay.outer
    return stay


def keeps_thread(frame: FrameType) -> bool:
    """Whether the step of a block that can be suspended holds its thread meanwhile.

    A generator that yields batches from inside a step puts the loop's body in that step, with what C++ records there.
    Off the main thread, it may well be resumed by another thread of a pool.
    """
    threading = sys.modules.get("threading")
    is_main = threading is None or threading.main_thread().ident == get_ident()
    return is_main and not frame.f_code.co_flags & _ASYNCHRONOUS


def stay_in(context: _native.StepContext, suspendable: FrameType | None) -> Stay:
    """Puts the caller's task in a step, and the tasks that it starts. `suspendable` is the block's frame, if it is so."""
    stay = Stay(context, id(suspendable) if suspendable and suspendable.f_code.co_flags & _GENERATOR else 0)
    _current.set(stay)
    if stay.generator:
        _of_generators.setdefault(stay.generator, []).append(stay)
    if suspendable and (len(_of_generators) > 1 or not keeps_thread(suspendable)):
        _native._look_up_steps()
    return stay


def find_step(frame: FrameType | None) -> _native.StepContext | None:
    """The step of the code that `frame` runs, or None if that is the thread's."""
    stay = _first_open(_current.get())
    if stay is None or stay.generator:
        # The variable has the step of the generator that began last, which need not be the one that runs.
        while frame and _of_generators:
            if own := _of_generators.get(id(frame)):
                return own[-1].context
            frame = frame.f_back
    return stay.context if stay else None


def decorate(span: _native.Span, function: object) -> object:
    from steptrace._decorators import decorate  # It imports `inspect`.

    return decorate(span, function)


def rebuild(maker: str, *keywords_and_values: object) -> object:
    """Unpickles a span, such as the one in a decorated function that is sent to a worker."""
    return getattr(_native, maker)(**dict(zip(map(str, keywords_and_values[::2]), keywords_and_values[1::2])))
