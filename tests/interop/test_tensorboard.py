"""TensorBoard's own loader and graphs plugin read `steptrace stepstats --format tensorboard`."""

from pathlib import Path
from typing import Any

from google.protobuf import text_format
from harness import Recorder, Tool
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.compat.proto.config_pb2 import RunMetadata
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.graph.graphs_plugin import GraphsPlugin


def graphs_plugin(logs: Path) -> Any:
    """What answers the requests of TensorBoard's Graphs page."""
    multiplexer = EventMultiplexer().AddRunsFromDirectory(str(logs))
    multiplexer.Reload()
    return GraphsPlugin(TBContext(logdir=str(logs), data_provider=MultiplexerDataProvider(multiplexer, str(logs))))


def test_the_graphs_page_gets_the_graph_and_each_step(tool: Tool, record: Recorder, tmp_path: Path) -> None:
    data = record("stepstats")
    tool("stepstats", data, "--each", "--format", "tensorboard", "-o", tmp_path / "logs" / "job")
    tool("stepstats", data, "--each", "--run-metadata", "-o", tmp_path / "steps")
    plugin, context = graphs_plugin(tmp_path / "logs"), RequestContext()

    info = plugin.info_impl(context, experiment="")["job"]
    assert info["run_graph"]
    assert {tag for tag, about in info["tags"].items() if about["profile"]} == {"step-7", f"odd____session-{2**64 - 1}"}
    for tag in info["tags"]:
        served, _ = plugin.run_metadata_impl(context, "", "job", tag)
        written = RunMetadata.FromString((tmp_path / "steps" / f"{tag}.pb").read_bytes())
        assert text_format.Parse(served, RunMetadata()) == written

    served, _ = plugin.graph_impl(context, "job", None, is_conceptual=False, experiment="")
    nodes = text_format.Parse(served, GraphDef()).node
    ops = {node.name: (node.op, list(node.input)) for node in nodes}
    assert len(ops) == len(nodes)
    assert ops["layer/mm"] == ("MatMul", ["x", "weights:1"])
    assert (ops["weights"], ops["idle"], ops["typed"]) == (("Placeholder", []), ("NoOp", ["^conv"]), ("AllTypes", []))


def test_ranks_that_run_the_same_op_share_its_node(tool: Tool, record: Recorder, tmp_path: Path) -> None:
    for rank in "01":
        record("stepstats", env={"STEPTRACE_RUN": "job", "STEPTRACE_RANK": rank}, into=tmp_path / "data")
    tool("stepstats", tmp_path / "data", "--step", "7", "--format", "tensorboard", "-o", tmp_path / "logs")
    served, _ = graphs_plugin(tmp_path / "logs").graph_impl(RequestContext(), ".", None, False, experiment="")
    names = [node.name for node in text_format.Parse(served, GraphDef()).node]
    assert sorted(names) == ["conv", "idle", "layer/mm", "weights", "x"]
