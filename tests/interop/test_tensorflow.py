"""TensorFlow's own parsers and timeline read what `steptrace stepstats` writes."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import pytest
from google.protobuf import json_format, text_format
from harness import Recorder, Tool, build
from tensorflow.core.framework.step_stats_pb2 import StepStats
from tensorflow.core.protobuf.config_pb2 import RunMetadata
from tensorflow.python.client.timeline import Timeline

START_US = 1_800_000_000_000_000
CPU = "/job:worker/replica:0/task:0/device:CPU:0"
PEER = "/job:worker/replica:0/task:1/device:CPU:0"
ODD_STEP = str(2**64 - 1)

Event = dict[str, Any]


@pytest.fixture(scope="module")
def known(record: Recorder) -> Path:
    return record("stepstats")


def parse(kind: Any, path: Path) -> Any:
    """Parses a message, all of whose fields TensorFlow must know."""
    message = kind.FromString(path.read_bytes())
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size == path.stat().st_size
    return message


def timeline(stats: Any) -> list[Event]:
    trace = Timeline(stats).generate_chrome_trace_format(show_dataflow=True, show_memory=True)
    events: list[Event] = json.loads(trace)["traceEvents"]
    return events


def of_phase(events: list[Event], phase: str) -> list[Event]:
    return [event for event in events if event["ph"] == phase]


@pytest.fixture(scope="module")
def known_timeline(tool: Tool, known: Path, tmp_path_factory: pytest.TempPathFactory) -> list[Event]:
    path = tmp_path_factory.mktemp("stepstats") / "step.pb"
    tool("stepstats", known, "--step", "7", "-o", path)
    return timeline(parse(StepStats, path))


def test_the_timeline_has_each_op_with_its_start_and_duration(known_timeline: list[Event]) -> None:
    tracks = {event["pid"]: event["args"]["name"].removesuffix(" Compute") for event in of_phase(known_timeline, "M")}
    slices = [
        (tracks[event["pid"]], event["args"]["name"], event["name"], event["ts"] - START_US, event["dur"])
        for event in of_phase(known_timeline, "X")
    ]
    assert slices == [
        ("/device:GPU:0/stream:3", "conv", "Conv2D", 170, 30),
        (CPU, "RecvTensor", "RecvTensor", 5, 25),
        # The timeline knows no other method than RecvTensor.
        (CPU, "RecvBuf", "unknown", 6, 2),
        (CPU, "layer/mm", "MatMul", 40, 100),
        (CPU, "conv", "Conv2D", 150, 10),
        (PEER, "x", "Const", 0, 10),
    ]


def test_the_timeline_has_arrows_and_memory_counters(known_timeline: list[Event]) -> None:
    ends = [(event["ph"], event["name"], event["ts"] - START_US) for event in known_timeline if event["ph"] in "st"]
    assert ends == [("s", "x", 10), ("t", "x", 40)]
    counter = [(e["ts"] - START_US, e["args"]["cpu"]) for e in of_phase(known_timeline, "C") if e["name"] == "cpu"]
    assert counter == [(0, 262144), (40, 524288), (139, 262144), (150, 263168), (159, 1024), (160, 0)]


def test_run_metadata_has_its_values_in_the_right_fields(tool: Tool, known: Path, tmp_path: Path) -> None:
    tool("stepstats", known, "--step", "7", "--run-metadata", "-o", tmp_path / "step.pb")
    metadata = parse(RunMetadata, tmp_path / "step.pb")
    graphs = [[(node.name, node.op, list(node.input)) for node in graph.node] for graph in metadata.partition_graphs]
    assert graphs == [
        [("idle", "NoOp", ["^conv"])],
        [("layer/mm", "MatMul", ["x", "weights:1"]), ("conv", "Conv2D", ["layer/mm", "^x"])],
        [("x", "Const", [])],
    ]
    costs = {node.name: node for node in metadata.cost_graph.node}
    product, convolution = costs["layer/mm"], costs["conv"]
    assert (product.device, product.compute_cost) == (CPU, 100)
    assert (product.temporary_memory_size, product.persistent_memory_size) == (64, 8)
    inputs = [(edge.preceding_node, edge.preceding_port) for edge in product.input_info]
    assert inputs == [(costs["x"].id, 0), (costs["weights"].id, 1)]
    assert list(convolution.control_input) == [costs["x"].id]
    outputs = [(output.size, output.alias_input_port) for node in (product, convolution) for output in node.output_info]
    assert outputs == [(262144, -1), (1024, 0)]
    (used,) = metadata.step_stats.dev_stats[1].node_stats[2].memory
    assert (used.allocator_name, used.live_bytes, used.allocator_bytes_in_use) == ("cpu", 262144, 2**20)
    records = [(record.alloc_micros - START_US, record.alloc_bytes) for record in used.allocation_records]
    assert records == [(41, 262144), (161, -262144)]


@pytest.mark.parametrize("step", ["7", ODD_STEP])
@pytest.mark.parametrize(("kind", "flags"), [(StepStats, []), (RunMetadata, ["--run-metadata"])])
def test_text_and_json_are_the_same_message(
    tool: Tool, known: Path, tmp_path: Path, step: str, kind: Any, flags: list[str]
) -> None:
    command = ["stepstats", str(known), "--step", step, *flags]
    tool(*command, "-o", tmp_path / "step.pb")
    binary = parse(kind, tmp_path / "step.pb")
    assert text_format.Parse(tool(*command, "--format", "text").stdout, kind()) == binary
    printed = tool(*command, "--format", "json").stdout
    assert json_format.Parse(printed, kind()) == binary
    assert json.loads(printed) == json_format.MessageToDict(binary, preserving_proto_field_name=True)


def test_the_example_shows_its_ops_arrows_and_memory(tool: Tool, record: Recorder, tmp_path: Path) -> None:
    data = record(build("-p", "dataflow", "--bin", "dataflow"), "--steps", "6", "--workers", "2")
    tool("stepstats", data, "--each", "--run-metadata", "-o", tmp_path / "each")
    for path in (tmp_path / "each").iterdir():
        slices = of_phase(timeline(parse(RunMetadata, path).step_stats), "X")
        assert slices
        assert [event for event in slices if event["name"] == "unknown"] == [], path.name

    tool("stepstats", data, "--run-metadata", "-o", tmp_path / "step.pb")
    metadata = parse(RunMetadata, tmp_path / "step.pb")
    events = timeline(metadata.step_stats)
    ran = Counter((event["args"]["name"], event["name"]) for event in of_phase(events, "X"))
    assert ran.pop(("RecvTensor", "RecvTensor")) >= 2
    assert ran == Counter((node.name, node.op) for graph in metadata.partition_graphs for node in graph.node)
    assert len(metadata.partition_graphs) == 2
    assert "MatMul" in {op for _, op in ran}
    arrows = [Counter(event["id"] for event in of_phase(events, phase)) for phase in "st"]
    assert arrows[0] == arrows[1] != Counter()
    assert max(value for event in of_phase(events, "C") if event["name"] for value in event["args"].values()) > 0


def test_what_the_example_publishes_is_what_its_recording_holds(tool: Tool, record: Recorder, tmp_path: Path) -> None:
    data = record(build("-p", "dataflow", "--bin", "dataflow"), "--steps", "4", "--publish", tmp_path)

    def slices(stats: Any) -> list[tuple[str, str]]:
        return sorted((event["args"]["name"], event["name"]) for event in of_phase(timeline(stats), "X"))

    published = parse(StepStats, tmp_path / "rank1.step0.pb")
    returned = parse(RunMetadata, tmp_path / "rank1.last.pb").step_stats
    for step, stats in [("train:0", published), ("train:3", returned)]:
        tool("stepstats", data, "--step", step, "--process", "1", "-o", tmp_path / "offline.pb")
        assert slices(stats) == slices(parse(StepStats, tmp_path / "offline.pb")) != []
    shared = parse(RunMetadata, tmp_path / "rank1.input.pb")
    assert {name for name, _ in slices(shared.step_stats)} <= {node.name for node in shared.cost_graph.node}
    assert len(slices(shared.step_stats)) >= 4
