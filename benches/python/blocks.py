"""The cost of one `with` block, over that of an empty context manager in C. It records if STEPTRACE is set.

Each case runs in slices, with the floor before each. A figure is the median ratio of the thread's CPU time.
"""

import asyncio
import statistics
import sys
from collections.abc import Callable
from time import thread_time_ns

import empty
import steptrace
from viztracer import VizTracer

BLOCKS, SLICES = 5000, 41


def loop(body: str, is_async: bool = False) -> Callable[[], object]:
    """Each case has code of its own, so that the interpreter specializes it alone."""
    scope = {**globals()}
    exec(f"{'async ' * is_async}def run():\n    for _ in range(BLOCKS):\n        {body}", scope)  # noqa: S102
    run: Callable[[], object] = scope["run"]
    return (lambda: tasks.run_until_complete(run())) if is_async else run  # type: ignore[arg-type]


def timed(run: Callable[[], object]) -> int:
    start = thread_time_ns()
    run()
    return thread_time_ns() - start


def report(name: str, run: Callable[[], object], floor: Callable[[], object], target: object = "") -> None:
    pairs = [(timed(floor), timed(run)) for _ in range(SLICES)]
    ratio = statistics.median(case / base for base, case in pairs)
    base, case = (statistics.median(times) / BLOCKS for times in zip(*pairs))
    print(f"| {name} | {case:.0f} | {base:.0f} | {ratio:.2f} | {target} |", flush=True)


def function() -> None:
    with steptrace.region("x"):
        pass


def empty_function() -> None:
    with empty.region("x"):
        pass


tasks = asyncio.new_event_loop()
floor = loop("with empty.region('x'): pass")
is_on = steptrace.enabled()
state = "on" if is_on else "off"
report(f'`region("x")`, {state}', loop("with steptrace.region('x'): pass"), floor, 1.6 if is_on else 1.15)
report(f"As the body of a function, {state}", loop("function()"), loop("empty_function()"))
with_fields = loop("with steptrace.region('x', category='input', rows=64, rate=0.5): pass")
report(f"With a category and two fields, {state}", with_fields, floor)
if is_on:
    awaiting = "with steptrace.region('x'): _ < 0 and await asyncio.sleep(0)"
    report("With an `await` in it, on", loop(awaiting, is_async=True), floor)
    events = steptrace.open().info().events
    if events.written != 4 * BLOCKS * SLICES or events.dropped:
        sys.exit(f"the recording has {events}")

# A tracer slows down the whole interpreter from when it is made until it is stopped, and the floor must not feel that.
tracer = VizTracer(tracer_entries=100_000, verbose=0)
tracer.start()
tracer.stop()
logged = loop("with tracer.log_event('x'): pass")


def traced() -> None:
    tracer.start()
    logged()
    tracer.stop()


report(f"viztracer's `log_event`, {state}", traced if is_on else logged, floor)
