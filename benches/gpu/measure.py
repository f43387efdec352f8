"""What each way of timing a GPU's work costs a PyTorch step, while it is on and after it is switched off again.

This program has not been run on a GPU. README.md says what has been checked.

CUPTI leaves a process changed, so each *trial* is a process of its own: one workload and one method. It times the step
before the method is used, and then in each of the method's *phases*. Every figure is a ratio within a trial.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from probe import Probe, build

DEVICE = "cuda"
# Steps are timed in batches, with one wait for the device at the end, so that the host can run ahead as it does in a job.
BATCH_STEPS = 20
PHASES = ["on", "off again", "torn down"]

# A step is its parts: forward, backward and the optimizer, or one replay of them all.
Step = list[Callable[[], object]]
# A method yields each phase once it has begun, with the step to time. Then it adds to the counts what it has seen.
Method = Callable[[Step, Path, dict[str, int]], Iterator[tuple[str, Step]]]


def training(layers: int, width: int, rows: int) -> Step:
    blocks = [module for _ in range(layers) for module in (torch.nn.Linear(width, width), torch.nn.GELU())]
    model = torch.nn.Sequential(*blocks).to(DEVICE, torch.bfloat16)
    batch = torch.randn(rows, width, device=DEVICE, dtype=torch.bfloat16)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    losses = []

    def forward() -> None:
        optimizer.zero_grad(set_to_none=True)
        losses.append(model(batch).square().mean())

    return [forward, lambda: losses.pop().backward(), optimizer.step]


def run(step: Step, times: int) -> None:
    for _ in range(times):
        for part in step:
            part()


def replayed(step: Step) -> Step:
    # A capture needs the libraries warmed up, on a stream other than the default one.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        run(step, 3)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run(step, 1)
    # The graph uses the model's memory, so the step must live as long as it does.
    return [partial(lambda _captured: graph.replay(), step)]


WORKLOADS: dict[str, Callable[[], Step]] = {
    "launch-bound": lambda: training(layers=100, width=64, rows=16),
    "device-bound": lambda: training(layers=8, width=4096, rows=8192),
    "graph": lambda: replayed(training(layers=100, width=64, rows=16)),
}


def nothing(step: Step, _library: Path, _counts: dict[str, int]) -> Iterator[tuple[str, Step]]:
    """Shows how far a trial drifts by itself."""
    for phase in PHASES:
        yield phase, step


def cuda_events(step: Step, _library: Path, counts: dict[str, int]) -> Iterator[tuple[str, Step]]:
    """An event at each edge of a step's parts. Each is read and used again once the device has passed it."""
    recorded: deque[Any] = deque()
    spare: list[Any] = []
    counts["intervals"] = 0

    def mark() -> None:
        recorded.append(spare.pop() if spare else torch.cuda.Event(enable_timing=True))
        recorded[-1].record()

    def collect() -> None:
        while len(recorded) > 1 and recorded[1].query():
            spare.append(recorded.popleft())
            spare[-1].elapsed_time(recorded[0])
            counts["intervals"] += 1

    yield "on", [mark, *(action for part in step for action in (part, mark)), collect]
    yield "off again", step


def cupti(switches: list[str], step: Step, library: Path, counts: dict[str, int]) -> Iterator[tuple[str, Step]]:
    probe = Probe(library)
    for switch in switches:
        probe.call(switch)
    yield "on", step
    probe.call("switch_off")
    counts.update({name: probe.count(name) for name in ("kernels", "launches", "dropped")})
    yield "off again", step
    probe.call("tear_down")
    yield "torn down", step


def torch_profiler(step: Step, _library: Path, counts: dict[str, int]) -> Iterator[tuple[str, Step]]:
    """With its defaults. The time that it takes to stop and to process its events is not counted."""
    with torch.profiler.profile() as profile:
        yield "on", step
    on_device = (event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA)
    counts["kernels"] = sum(not event.name.startswith(("Memcpy", "Memset", "Optimizer.")) for event in on_device)
    del profile, on_device
    yield "off again", step


METHODS: dict[str, Method] = {
    "nothing": nothing,
    "CUDA events": cuda_events,
    "CUPTI": partial(cupti, ["record_activities"]),
    "CUPTI with launch callbacks": partial(cupti, ["record_activities", "watch_launches"]),
    "torch.profiler": torch_profiler,
}


def seconds_a_step(step: Step, batches: int) -> float:
    """The median of the batches, after one more that warms up."""
    times = []
    for _ in range(batches + 1):
        start = time.perf_counter()
        run(step, BATCH_STEPS)
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / BATCH_STEPS)
    return statistics.median(times[1:])


def trial(workload: str, method: str, library: Path, batches: int) -> None:
    """Prints all that is known after each phase, since tearing CUPTI down can crash the process."""
    step = WORKLOADS[workload]()
    seconds_a_step(step, batches)
    counts: dict[str, int] = {}
    figures = {"before": seconds_a_step(step, batches)}
    for phase, timed in METHODS[method](step, library, counts):
        figures[phase] = seconds_a_step(timed, batches)
        per_step = {name: count / ((batches + 1) * BATCH_STEPS) for name, count in counts.items()}
        print(json.dumps({"seconds": figures, "counts": per_step}), flush=True)


def row(workload: str, method: str, trials: list[subprocess.CompletedProcess[str]]) -> str:
    lines = [[line for line in done.stdout.splitlines() if line.startswith("{")] for done in trials]
    results = [json.loads(printed[-1]) for printed in lines if printed]
    times = [result["seconds"] for result in results]
    cells = [workload, method, f"{statistics.median(it['before'] for it in times) * 1e3:.2f} ms" if times else ""]
    for phase in PHASES:
        added = [100 * (it[phase] / it["before"] - 1) for it in times if phase in it]
        cells.append(f"{statistics.median(added):+.1f}% ({min(added):+.1f} to {max(added):+.1f})" if added else "")
    notes = [f"{count:.1f} {name}" for result in results[:1] for name, count in result["counts"].items()]
    for failed in [done for done in trials if done.returncode != 0][:1]:
        notes.append(f"FAILED with {failed.returncode}: {''.join(failed.stderr.strip().splitlines()[-1:])}")
    return f"| {' | '.join(cells)} | {', '.join(notes)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="only this one; can be repeated")
    parser.add_argument("--method", choices=METHODS, action="append", help="only this one; can be repeated")
    parser.add_argument("--trials", type=int, default=3, help="processes for each row")
    parser.add_argument("--batches", type=int, default=5, help=f"timed batches of {BATCH_STEPS} steps in each phase")
    parser.add_argument("--trial-with", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.trial_with:
        return trial(options.workload[0], options.method[0], options.trial_with, options.batches)
    if not torch.cuda.is_available():
        raise SystemExit("this needs an NVIDIA GPU, and a PyTorch from PyPI that is built for CUDA")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, CUDA {torch.version.cuda}\n")
    print(f"| Workload | Method | A step before | Added: {' | '.join(PHASES)} | Seen in a step |\n{'|---' * 7}|")
    has_failed = False
    with tempfile.TemporaryDirectory() as scratch:
        program = [sys.executable, sys.argv[0], f"--trial-with={build(Path(scratch))}", f"--batches={options.batches}"]
        for workload in options.workload or WORKLOADS:
            for method in options.method or METHODS:
                command = [*program, f"--workload={workload}", f"--method={method}"]
                start = partial(subprocess.run, command, check=False, capture_output=True, text=True)
                trials = [start() for _ in range(options.trials)]
                has_failed |= any(done.returncode != 0 for done in trials)
                print(row(workload, method, trials), flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
