"""examples/llama, on conda-forge's llama.cpp."""

import json
import re
import sys

import pytest
from harness import ROOT, Tool
from native import CMAKE_OPTIONS, CONDA, record, run
from tensorflow.core.framework import step_stats_pb2
from tensorflow.core.framework.types_pb2 import DT_FLOAT, DT_HALF
from tensorflow.python.client import timeline

PROMPT, STEPS = "hello", 5


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    run(sys.executable, ROOT / "examples/llama/tiny_model.py", folder / "tiny.gguf")
    run("cmake", "-S", ROOT / "examples/llama", "-B", folder, f"-DCMAKE_PREFIX_PATH={CONDA}", *CMAKE_OPTIONS)
    run("cmake", "--build", folder)
    return folder


def generate(scratch, level):
    return record(scratch, scratch / "llama-steps", "tiny.gguf", PROMPT, str(STEPS), level=level)


@pytest.fixture(scope="module")
def recorded(scratch):
    return generate(scratch, "1")


@pytest.fixture(scope="module")
def nodes(recorded):
    """The StepStats of the prompt, and its nodes."""
    path = recorded.data.parent / "step.pb"
    Tool()("stepstats", recorded.data, "--step", "prompt:0", "-o", path)
    stats = step_stats_pb2.StepStats.FromString(path.read_bytes())
    (device,) = stats.dev_stats
    return stats, device.node_stats


def test_recording_does_not_change_the_text(scratch, recorded):
    unrecorded = generate(scratch, "0")
    assert unrecorded.events == []
    assert unrecorded.output == recorded.output
    assert len(recorded.output) == STEPS + 1


def test_each_evaluation_is_a_step_with_all_the_nodes(recorded, nodes):
    steps = [(event["session"], event["step"]) for event in recorded.events if event["kind"] == "step"]
    assert steps == [("prompt", 0), *(("generate", id) for id in range(1, STEPS))]
    ops = [event["step"] for event in recorded.events if event["kind"] == "activity"]
    assert ops == [id for id in range(STEPS) for _ in nodes[1]]


def test_the_nodes_have_the_types_and_shapes_of_the_model(nodes):
    found = {}
    for node in nodes[1]:
        (output,) = (output.tensor_description for output in node.output)
        op = re.search(r" = (\w+)\(", node.timeline_label)[1]
        size = output.allocation_description.requested_bytes
        found[node.node_name] = (op, output.dtype, [dim.size for dim in output.shape.dim], size)
    # The letters come after the token that starts a text, and a space.
    tokens, width, hidden, heads, vocabulary = len(PROMPT) + 2, 64, 128, 4, 312
    expected = {
        "embd": ("GET_ROWS", DT_FLOAT, [tokens, width], 4 * tokens * width),
        "Qcur-0": ("MUL_MAT", DT_FLOAT, [tokens, width], 4 * tokens * width),
        "Qcur-0~1": ("RESHAPE", DT_FLOAT, [tokens, heads, width // heads], 0),
        "Qcur-0~2": ("ROPE", DT_FLOAT, [tokens, heads, width // heads], 4 * tokens * width),
        "cache_k_l0/view": ("SET_ROWS", DT_HALF, [256, width], 0),
        "ffn_swiglu-0": ("SWIGLU", DT_FLOAT, [tokens, hidden], 4 * tokens * hidden),
        "result_output": ("MUL_MAT", DT_FLOAT, [vocabulary], 4 * vocabulary),
    }
    assert {name: found[name] for name in expected} == expected


def test_tensorflow_draws_the_step_with_its_data_flow(nodes):
    stats, nodes = nodes
    events = json.loads(timeline.Timeline(stats).generate_chrome_trace_format(show_memory=True))["traceEvents"]
    ops = [event["args"] for event in events if event.get("cat") == "Op"]
    assert [op["name"] for op in ops] == [node.node_name for node in nodes]
    assert all(re.fullmatch(r"[A-Z_]+", op["op"]) for op in ops)
    assert [op["op"] for op in ops].count("MUL_MAT") == 2 * 7 + 1

    order = {op["name"]: index for index, op in enumerate(ops)}
    assert len(order) == len(ops)
    inputs = {op["name"]: [value for key, value in op.items() if key.startswith("input")] for op in ops}
    assert inputs["result_output"] == ["output.weight", "result_norm"]
    # Weights are no nodes, and a copy names itself as its target.
    assert all(order.get(source, 0) <= order[name] for name, sources in inputs.items() for source in sources)
    assert any(event.get("cat") == "Memory" and event["args"].get("CPU", 0) > 0 for event in events)
