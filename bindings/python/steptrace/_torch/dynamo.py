"""Keeps Dynamo from compiling the hooks.

Under `torch.compile`, Dynamo tries each Python function that is called outside a graph. It would compile a hook in place
of the module inside it, and soon reach its limit of compilations for that one function.
"""

import sys
from collections.abc import Iterator
from types import CodeType, FunctionType


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _functions(owner: object, module: str) -> Iterator[FunctionType]:
    for value in vars(owner).values():
        value = getattr(value, "__wrapped__", value)
        if isinstance(value, FunctionType) and value.__module__ == module:
            yield value
        elif isinstance(value, type) and value.__module__ == module:
            yield from _functions(value, module)


def hide_hooks() -> None:
    """Dynamo can still inline them, and each then only calls what it wraps."""
    from torch._dynamo.eval_frame import skip_code

    for name in [name for name in list(sys.modules) if name.startswith(f"{__package__}.")]:
        for function in _functions(sys.modules[name], name):
            for code in _with_nested(function.__code__):
                skip_code(code)
