"""What recording adds to PyTorch, beside torch.profiler and viztracer: `tests/torch/run --bench [ROUNDS]`.

Hooks cannot be taken out again, so each way of recording has processes of its own. All are forks of one that has built
the models, and take turns at a slice of work. A figure is the median over the rounds, in the CPU time of the thread.
The second row is the first again, and so shows the noise. No profiler pays for its start, its stop or its file.
"""

import contextlib
import ctypes
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn

# Where a process's memory lies moves its speed, so each row has several.
FORKS = 3
OPS_IN_TRANSPOSE = 3
Around = Callable[[], contextlib.AbstractContextManager[Any]]


def transformer(width: int, layers: int, batch: int, tokens: int) -> tuple[Any, Any]:
    blocks = [nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True) for _ in range(layers)]
    return nn.Sequential(*blocks, nn.Linear(width, 8)), torch.randn(batch, tokens, width)


def stepping(model: Any, batch: Any) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def unrecorded() -> Around:
    return contextlib.nullcontext


def recorded(level: int) -> Around:
    os.environ["STEPTRACE"] = str(level)
    from steptrace import _torch

    _torch.install()
    return contextlib.nullcontext


def empty_callback() -> Around:
    """The least that torch charges for seeing each op."""

    class Callback(ctypes.Structure):
        _fields_ = (
            ("start", ctypes.c_void_p),
            ("end", ctypes.c_void_p),
            ("probability", ctypes.c_double),
            ("scopes", ctypes.c_bool * 104),
        )

    nothing = ctypes.cast(ctypes.CDLL(None).abs, ctypes.c_void_p)
    add = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD)["_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE"]
    add(Callback(None, nothing, 1.0, (True, True)))
    return contextlib.nullcontext


def traced() -> Around:
    from viztracer import VizTracer

    tracer = VizTracer(verbose=0)

    @contextlib.contextmanager
    def around() -> Iterator[None]:
        tracer.start()
        yield
        tracer.stop()

    return around


ROWS: dict[str, Callable[[], Around]] = {
    "Nothing": unrecorded,
    "Nothing, again": unrecorded,
    "Level 1": lambda: recorded(1),
    "An empty callback": empty_callback,
    "Level 2": lambda: recorded(2),
    "torch.profiler": lambda: torch.profiler.profile,
    "viztracer": traced,
}
# How many calls make a slice.
COLUMNS = {"Large step": 1, "Small step": 4, "Op": 2000, "Collective": 100}


def serve(pipe: Connection, row: str, models: list[tuple[Any, Any]]) -> None:
    around = ROWS[row]()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    matrix, pending = torch.ones(2, 2), []
    work = [
        *(stepping(*model) for model in models),
        matrix.t,
        lambda: pending.append(dist.all_reduce(matrix, async_op=True)),
    ]
    calls = dict(zip(COLUMNS, work, strict=True))
    while column := pipe.recv():
        call = calls[column]
        with around():
            # Other processes have had the caches meanwhile.
            if COLUMNS[column] > 1:
                call()
            started = time.thread_time_ns()
            for _ in range(COLUMNS[column]):
                call()
            spent = time.thread_time_ns() - started
            while pending:
                pending.pop().wait()
        pipe.send(spent / COLUMNS[column])
    dist.destroy_process_group()


def measure(rounds: int) -> dict[tuple[str, str], list[float]]:
    models = [transformer(128, 4, 8, 64), transformer(32, 2, 2, 8)]
    context, workers = multiprocessing.get_context("fork"), []
    for row in [*ROWS] * FORKS:
        ours, theirs = context.Pipe()
        workers.append((row, ours, context.Process(target=serve, args=(theirs, row, models), daemon=True)))
        workers[-1][2].start()
        theirs.close()
    times: dict[tuple[str, str], list[float]] = {(row, column): [] for row in ROWS for column in COLUMNS}
    for column in COLUMNS:
        for number in range(-2, rounds):
            for row, pipe, _ in workers:
                pipe.send(column)
                times[row, column] += [pipe.recv()][: number >= 0]
    for _, pipe, process in workers:
        pipe.send(None)
        process.join()
    return times


def check_recordings(folder: str, rounds: int) -> None:
    command = [sys.executable, "-m", "steptrace", "summary", "--all-runs", "--json", folder]
    summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    counts = {row["name"]: row["count"] for row in summary["names"]}
    slices = (rounds + 2) * FORKS
    assert summary["events"]["dropped"] == summary["events"]["overwritten"] == 0, summary["events"]
    assert counts["optimizer"] == 2 * slices * (COLUMNS["Large step"] + COLUMNS["Small step"] + 1), counts
    assert counts["all_reduce"] == 2 * slices * (COLUMNS["Collective"] + 1), counts
    assert counts["aten::t"] > slices * COLUMNS["Op"], counts


def main() -> None:
    rounds = int(sys.argv[1]) if sys.argv[1:] else 20
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"STEPTRACE_DIR": folder, "GLOO_SOCKET_IFNAME": "lo", "KINETO_LOG_LEVEL": "6"}
        times = measure(rounds)
        check_recordings(folder, rounds)

    def added(row: str, column: str) -> float:
        return statistics.median(a - b for a, b in zip(times[row, column], times["Nothing", column], strict=True))

    large, small, op, collective = (statistics.median(times["Nothing", column]) for column in COLUMNS)
    print(f"torch {torch.__version__}\n")
    print(
        f"| Added by | A step of {large / 1e6:.1f} ms | A step of {small / 1e6:.1f} ms "
        f"| An op of {op / OPS_IN_TRANSPOSE:.0f} ns | Issuing a collective in {collective / 1e3:.0f} us |"
    )
    print("|---|---|---|---|---|")
    for row in list(ROWS)[1:]:
        to_large, to_small, to_op, to_collective = (added(row, column) for column in COLUMNS)
        print(
            f"| {row} | {to_large / large:.2%} | {to_small / small:.2%} "
            f"| {to_op / OPS_IN_TRANSPOSE:.0f} ns | {to_collective / 1e3:.1f} us |"
        )


if __name__ == "__main__":
    main()
