"""How fast traces import, and in how much memory.

    tests/traces/run --install && cargo build --release -p steptrace-cli
    target/traces-venv/bin/python benches/import.py beside-hta TRACE
    target/traces-venv/bin/python benches/import.py growth [MEGABYTES]

`beside-hta` times `steptrace summary TRACE` and HolisticTraceAnalysis's loading of it, in turns. `growth` makes up traces
of an eighth of the size and of the whole size, in TMPDIR, and imports each.
"""

import json
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

TOOL = Path(__file__).resolve().parents[1] / "target/release/steptrace"
ROUNDS = 3
OPS_PER_STEP = 2000


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float


def run_tool(*arguments: str | Path) -> Cost:
    started = time.perf_counter()
    child = subprocess.Popen([TOOL, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"steptrace {arguments[0]} failed")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def cpu_s() -> float:
    """Of this process, and of its children that have ended."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def beside_hta(trace: Path) -> None:
    from hta.trace_analysis import TraceAnalysis

    logging.disable(logging.WARNING)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(run_tool("summary", trace)[:2])
        started = time.perf_counter(), cpu_s()
        TraceAnalysis(trace_files={0: str(trace.resolve())}, trace_dir=str(trace.resolve().parent))
        theirs.append((time.perf_counter() - started[0], cpu_s() - started[1]))
    for at, clock in enumerate(["wall", "CPU"]):
        own_s, their_s = (min(times[at] for times in each) for each in (ours, theirs))
        print(
            f"{clock:4}  steptrace {own_s:.3f} s  HolisticTraceAnalysis {their_s:.2f} s  {their_s / own_s:.1f} x as fast"
        )


def one_step() -> bytes:
    """A step as PyTorch's profiler writes it, but without indentation. `@` stands for the first digits of times and ids."""

    def event(category: str, name: str, tid: int, at_us: int, duration_us: int, arguments: dict[str, object]) -> str:
        head = {"ph": "X", "cat": category, "name": name, "pid": 9 if tid > 7 else 0, "tid": tid}
        return json.dumps({**head, "ts": f"<@{at_us:06}.125>", "dur": duration_us, "args": arguments})

    events = [event("user_annotation", "ProfilerStep#@", 9, 0, 999_000, {})]
    for op in range(OPS_PER_STEP):
        at_us, thread, number = op * 400 + 1, 9 + op * 2 // OPS_PER_STEP, f"<@{op:04}>"
        shapes: dict[str, object] = {"Input Dims": [[64, op % 50], [op % 50, 8]], "Input type": ["float", "float"]}
        grid: dict[str, object] = {"registers per thread": 32, "blocks per SM": 0.5, "grid": [op % 9, 1, 1]}
        for depth in range(3):
            name = f"aten::op{op % 200 + depth}"
            events.append(
                event("cpu_op", name, thread, at_us + depth, 90 - depth * 9, {"External id": number, **shapes})
            )
        events.append(event("cuda_runtime", "cudaLaunchKernel", thread, at_us + 9, 9, {"correlation": number}))
        place = {"device": 0, "stream": 7, "correlation": number}
        events.append(event("kernel", f"void kernel<{op % 99}>(float*)", 7, at_us + 20, 300, {**place, **grid}))
    return ",\n".join(events).replace('"<', "").replace('>"', "").encode() + b",\n"


def growth(megabytes: int) -> None:
    step = one_step()
    with tempfile.TemporaryDirectory() as folder:
        trace, archive = Path(folder, "trace.json"), Path(folder, "trace.steptrace")
        for size in (megabytes // 8, megabytes):
            with trace.open("wb") as out:
                out.write(b'{"schemaVersion": 1, "traceEvents": [\n')
                for number in range(size * 10**6 // len(step)):
                    out.write(step.replace(b"@", str(1000 + number).encode()))
                out.write(b"{}]}")
            gigabytes = trace.stat().st_size / 1e9
            for command, cost in [
                ("import", run_tool("import", trace, "-o", archive)),
                ("summary", run_tool("summary", trace)),
            ]:
                print(
                    f"{command:7} {gigabytes:.2f} GB  {cost.wall_s:5.1f} s  {cost.cpu_s / gigabytes:.2f} s of CPU a GB"
                    f"  peak {cost.peak_mib:.0f} MiB"
                )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["beside-hta", path]:
            beside_hta(Path(path))
        case ["growth", *size]:
            growth(int(size[0]) if size else 2000)
        case _:
            sys.exit(__doc__)
