"""Runs each recorder's program on each case, checks that it kept its spans, and prints the medians of the rounds.

Tracy listens on a port and LTTng has a daemon, so `run` starts this in namespaces that hold nothing else.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

PROGRAMS, TOOL, ROUNDS = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
CASES = {"static": "Static name", "number": "A number", "dynamic": "Dynamic name"}
HOME = Path("/dev/shm/home")
SLICES = 25
# What it takes to reach a steady state. For steptrace that is one lap of its ring. Tracy gets as many, since its
# start and its end would otherwise outweigh its zones.
WARM_UP, LAP = 200_000, 2_200_000

Figures = dict[str, float]


def run(*command: str | Path, **settings: str) -> str:
    environment = {"PATH": os.environ["PATH"], "HOME": str(HOME), **settings}
    done = subprocess.run(
        command, env=environment, cwd=HOME / "work", capture_output=True, text=True, check=False, timeout=120
    )
    if done.returncode != 0:
        sys.exit(f"{command} failed: {done.stdout}{done.stderr}")
    return done.stdout


def measure(program: str, case: str, mode: str = "on", warm_up: int = WARM_UP, /, **settings: str) -> Figures:
    output = run(PROGRAMS / program, case, mode, str(warm_up), str(SLICES), **settings)
    return {name: float(value) for name, value in (word.split("=") for word in output.split())}


def with_steptrace(program: str, case: str) -> Figures:
    injection = str(PROGRAMS / "steptrace/libsteptrace.so")
    figures = measure(program, case, "on", LAP, STEPTRACE="1", NVTX_INJECTION64_PATH=injection)
    events = json.loads(run(TOOL, "info", "--json"))["events"]
    return figures | {"kept": events["decoded"] + events["overwritten"]}


def with_tracy(program: str, case: str) -> Figures:
    with subprocess.Popen(PROGRAMS / "tracy_sink", stdout=subprocess.PIPE) as sink:
        return measure(program, case, "on", LAP) | {"kept": int(sink.communicate()[0])}


def with_perfetto(program: str, case: str) -> Figures:
    return measure(program, case) | {"kept": int(run(PROGRAMS / "perfetto_count"))}


def with_lttng(program: str, case: str) -> Figures:
    lttng = partial(run, "lttng", "--no-sessiond")
    lttng("create", "bench", f"--output={HOME}/work/trace")
    lttng("enable-channel", "--userspace", "--subbuf-size=4M", "--num-subbuf=16", "spans")
    lttng("enable-event", "--userspace", "--channel=spans", "bench:*")
    lttng("start")
    figures = measure(program, case, LTTNG_UST_REGISTER_TIMEOUT="-1")
    lttng("destroy")
    counts = run("babeltrace2", "trace", "--component=sink.utils.counter", "--params=step=+0")
    return figures | {"kept": int(re.findall(r"(\d+) Event messages", counts)[-1]) / 2}


RECORDERS: dict[str, tuple[str, Callable[[str, str], Figures]]] = {
    "steptrace, static library": ("static", with_steptrace),
    "steptrace, shared library": ("shared", with_steptrace),
    "The same, called from a shared library": ("from_library", with_steptrace),
    "steptrace through NVTX": ("nvtx", with_steptrace),
    "Tracy": ("with_tracy", with_tracy),
    "Perfetto": ("with_perfetto", with_perfetto),
    "LTTng-UST": ("with_lttng", with_lttng),
}


def main() -> None:
    if os.getpid() != 1:
        sys.exit("start this with benches/cpp/run")
    # LTTng keeps its sockets and its shared memory in these, whatever HOME is.
    for folder in ("/run", "/dev/shm"):
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)
    (HOME / "work").mkdir(parents=True)
    # It ends with this process's namespace.
    subprocess.run(
        ["lttng-sessiond", "--background", "--no-kernel", "--quiet"],
        env={"HOME": str(HOME), "PATH": os.environ["PATH"]},
        check=True,
    )

    samples: defaultdict[tuple[str, str, str], list[float]] = defaultdict(list)
    floors = []
    for _ in range(ROUNDS):
        for name, (program, record) in RECORDERS.items():
            if record is not with_tracy:
                samples[name, "static", "off"].append(measure(program, "static", "off")["thread"])
        for case in CASES:
            for name, (program, record) in RECORDERS.items():
                figures = record(program, case)
                if figures["kept"] != figures["spans"]:
                    sys.exit(f"{name} kept {figures['kept']:.0f} of {figures['spans']:.0f} spans")
                floors.append(figures["floor_ns"])
                for figure in ("thread", "process"):
                    samples[name, case, figure].append(figures[figure])
                shutil.rmtree(HOME / "work")
                (HOME / "work").mkdir()

    print(f"Over a floor of {median(floors):.1f} ns: the recording thread in its steady state, and (end to end).\n")
    print(f"| Recorder | Off | {' | '.join(CASES.values())} |\n|---|--:|--:|--:|--:|")
    for name in RECORDERS:
        off = samples[name, "static", "off"]
        cells = (
            f"{median(samples[name, it, 'thread']):.2f} ({median(samples[name, it, 'process']):.2f})" for it in CASES
        )
        print(f"| {name} | {f'{median(off):.3f}' if off else ''} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
