"""Spans as decorators. A decorated function behaves as if its whole body were in a `with` block."""

import functools
import inspect
from collections.abc import AsyncGenerator, Generator
from typing import Any

from steptrace._native import Span


def decorate(span: Span, function: Any) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(span, function.__func__))
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"a span can decorate a function, and not {function!r}")
    name = getattr(function, "__qualname__", None) or type(function).__qualname__
    code = getattr(inspect.unwrap(function), "__code__", None)
    shared = span._of_function(name, code)

    def call(*args: Any, **kwargs: Any) -> Any:
        with shared:
            return function(*args, **kwargs)

    # Thousands of these can be open at once, so each has a span of its own.
    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with span._of_function(name, code):
            return (yield from function(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with span._of_function(name, code):
            return await function(*args, **kwargs)

    async def asynchronous_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with span._of_function(name, code):
            inner = function(*args, **kwargs)
            resume, argument = inner.asend, None
            while True:
                try:
                    item = await resume(argument)
                except StopAsyncIteration:
                    return
                try:
                    resume, argument = inner.asend, (yield item)
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:  # noqa: BLE001
                    resume, argument = inner.athrow, error

    wrapper: Any = call
    if inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isasyncgenfunction(function):
        wrapper = asynchronous_generator
    return functools.wraps(function)(wrapper)
