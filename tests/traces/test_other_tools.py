"""HolisticTraceAnalysis reads our export, and we read what viztracer writes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, Tool
from hta.trace_analysis import TraceAnalysis

PUBLIC = os.environ.get("STEPTRACE_KINETO_TRACES")


@pytest.fixture(scope="session")
def tool():
    return Tool()


def load(folder):
    return TraceAnalysis(trace_dir=str(folder), include_last_profiler_step=True)


def kernels(analysis, rank):
    """The name, the step and the duration of each kernel that it has tied to a launch."""
    events, names = analysis.t.get_trace(rank), analysis.t.symbol_table.get_sym_table()
    found = events[events["stream"] != -1]
    return sorted(zip((names[name] for name in found["name"]), found["iteration"], found["dur"], strict=True))


def test_hta_finds_the_steps_and_kernels_of_a_recording(tool, tmp_path):
    recording = ROOT / "tools/cli/tests/data/cases/device-behind.steptrace"
    tool("export", recording, "-o", tmp_path / "trace.json")
    analysis = load(tmp_path)
    lines = tool("events", recording, "--json").stdout.splitlines()
    work = [event for event in map(json.loads, lines) if event["kind"] == "device_work"]
    assert [found[:2] for found in kernels(analysis, 0)] == sorted((each["name"], int(each["step"])) for each in work)
    (device,) = tool.json("summary", recording)["devices"]
    compute_us = analysis.get_temporal_breakdown(visualize=False)["compute_time(us)"].sum()
    assert compute_us * 1000 == pytest.approx(device["compute_ns"], rel=0.002)


@pytest.mark.skipif(not PUBLIC, reason="STEPTRACE_KINETO_TRACES is not set")
@pytest.mark.parametrize(("trace", "rank"), [("dlrm-8-ranks", 7), ("two-of-128-ranks", 1)])
def test_hta_says_the_same_of_our_export_as_of_the_trace(tool, tmp_path, trace, rank):
    folder = Path(PUBLIC) / trace
    tool("export", folder, "--process", str(rank), "-o", tmp_path / "trace.json")
    ours, theirs = load(tmp_path), load(folder)
    assert list(ours.t.traces) == [rank]
    assert [found[1:] for found in kernels(ours, rank)] == [found[1:] for found in kernels(theirs, rank)]
    for question in ["get_temporal_breakdown", "get_comm_comp_overlap"]:
        answers = [
            getattr(analysis, question)(visualize=False).set_index("rank").loc[rank] for analysis in (ours, theirs)
        ]
        assert dict(answers[0]) == pytest.approx(dict(answers[1]), rel=0.002)


def test_viztracers_calls_keep_their_counts_and_times(tool, tmp_path):
    (tmp_path / "fib.py").write_text("def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\n\nfib(12)\n")
    subprocess.run([sys.executable, "-m", "viztracer", "--quiet", "-o", "fib.json", "fib.py"], cwd=tmp_path, check=True)
    events = json.loads((tmp_path / "fib.json").read_text())["traceEvents"]
    calls_ns = [round(event["dur"] * 1000) for event in events if event["name"].startswith("fib ")]
    (row,) = (row for row in tool.json("summary", tmp_path / "fib.json")["names"] if row["name"].startswith("fib "))
    assert (row["count"], row["total_ns"], row["self_ns"]) == (465, sum(calls_ns), max(calls_ns))
