"""Two runtimes that know nothing of steptrace, running all-MiniLM-L6-v2. They download it on first use."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harness import Tool, build, environment
from tensorflow.core.framework import step_stats_pb2, types_pb2
from tensorflow.python.client import timeline

TOKENS, WIDTH = 32, 384


def run(example: str, level: str, data: Path, *arguments: str | Path) -> dict[str, str]:
    """Runs an example, and returns its lines of `name: value`."""
    program = build("--manifest-path", f"examples/{example}/Cargo.toml", "--target-dir", "target/models")
    settings = environment({"STEPTRACE": level, "STEPTRACE_DIR": str(data)})
    output = subprocess.run([program, *arguments], env=settings, stdout=subprocess.PIPE, text=True, check=True).stdout
    return dict(line.split(": ", 1) for line in output.splitlines())


def check_overhead(line: str) -> None:
    """A debug build on a shared machine says nothing of its size, so this checks only its form."""
    median, low, high = map(float, re.findall(r"([+-][\d.]+)%", line))
    assert low <= median <= high


@pytest.fixture(scope="module")
def unrecorded(tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    """Each runtime's embedding with recording off."""
    data = tmp_path_factory.mktemp("off") / "data"
    embeddings = {example: run(example, "0", data, "--steps", "1")["embedding"] for example in ("tract", "candle")}
    assert not data.exists()
    return embeddings


def test_the_two_runtimes_agree(unrecorded: dict[str, str]) -> None:
    tract, candle = json.loads(unrecorded["tract"]), json.loads(unrecorded["candle"])
    assert len(set(tract)) == WIDTH
    assert tract == pytest.approx(candle, abs=1e-4)


def test_tensorflow_reads_each_node_of_tract(tool: Tool, unrecorded: dict[str, str], tmp_path: Path) -> None:
    data = tmp_path / "data"
    printed = run("tract", "1", data, "--steps", "1", "--overhead", "6")
    assert printed["embedding"] == unrecorded["tract"]
    check_overhead(printed["overhead"])
    count = int(printed["nodes"])
    assert tool.json("info", data)["events"]["decoded"] == 7 * (count + 1)

    tool("stepstats", data, "--step", "3", "--format", "pb", "-o", tmp_path / "step.pb")
    stats = step_stats_pb2.StepStats.FromString((tmp_path / "step.pb").read_bytes())
    (device,) = stats.dev_stats
    nodes = {node.node_name: node for node in device.node_stats}
    assert len(nodes) == len(device.node_stats) == count
    last = max(device.node_stats, key=lambda node: node.all_start_nanos).output[0].tensor_description
    assert ([dim.size for dim in last.shape.dim], last.dtype) == ([1, TOKENS, WIDTH], types_pb2.DT_FLOAT)
    assert last.allocation_description.requested_bytes == 4 * TOKENS * WIDTH

    events = json.loads(timeline.Timeline(stats).generate_chrome_trace_format(show_memory=True))["traceEvents"]
    ops = [event["args"] for event in events if event.get("cat") == "Op"]
    assert {op["name"] for op in ops} == set(nodes)
    op_types = Counter(op["op"] for op in ops)
    assert op_types["Source"] == 3
    assert op_types["Softmax"] == 6, op_types
    for op in ops:
        inputs = [value.split(":")[0] for key, value in op.items() if key.startswith("input")]
        assert bool(inputs) == (op["op"] != "Source")
        # The other inputs are constants, which tract does not evaluate.
        for name in filter(nodes.__contains__, inputs):
            assert nodes[name].all_start_nanos < nodes[op["name"]].all_start_nanos


def test_the_layer_records_the_spans_of_candle_that_tracing_chrome_does(
    tool: Tool, unrecorded: dict[str, str], tmp_path: Path
) -> None:
    data, theirs, ours = tmp_path / "data", tmp_path / "chrome.json", tmp_path / "steptrace.json"
    printed = run("candle", "3", data, "--steps", "1", "--overhead", "6", "--chrome", theirs)
    assert printed["embedding"] == unrecorded["candle"]
    check_overhead(printed["overhead"])

    expected = Counter(event["name"] for event in json.loads(theirs.read_text()) if event["ph"] == "B")
    assert (expected["inference"], expected["layer"]) == (7, 7 * 6)
    assert tool.json("info", data)["events"]["decoded"] == expected.total()

    def spans(*filters: str) -> Counter[str]:
        tool("export", data, "--format", "chrome", "-o", ours, *filters)
        events = json.loads(ours.read_text())["traceEvents"]
        # An export names a step after its id.
        return Counter(re.sub(r"^step \d+$", "inference", event["name"]) for event in events if event["ph"] in "XBb")

    assert spans() == expected
    assert spans("--step", "3") == {name: count // 7 for name, count in expected.items()}
