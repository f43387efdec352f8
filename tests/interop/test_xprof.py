"""XSpace, as xprof's own converters read it."""

import json
from pathlib import Path
from typing import Any

import pytest
from harness import Recorder, Tool, build
from xprof.convert.raw_to_tool_data import xspace_to_tool_data  # type: ignore[import-untyped]


def convert(folder: Path, page: str) -> Any:
    files = sorted(map(str, folder.glob("plugins/profile/*/*.xplane.pb")))
    assert files
    data, _ = xspace_to_tool_data(files, page, {"use_saved_result": False})
    return json.loads(data)


def rows(table: Any) -> list[dict[str, Any]]:
    names = [column["id"] for column in table["cols"]]
    return [{name: cell["v"] for name, cell in zip(names, row["c"])} for row in table["rows"]]


def op_totals(folder: Path) -> dict[tuple[str, str], tuple[int, float, float]]:
    """The count, total and self time in microseconds, by name and type."""
    ops = rows(convert(folder, "framework_op_stats")[0])
    return {
        (op["operation"], op["type"]): (op["occurrences"], op["total_time"], op["total_self_time"])
        for op in ops
        if op["type"] != "IDLE"
    }


def test_op_totals_and_step_times(tool: Tool, record: Recorder, tmp_path: Path) -> None:
    tool("export", record("timed", "pool"), "--format", "xspace", "-o", tmp_path)
    assert op_totals(tmp_path) == {
        ("dense", "MatMul"): (4, 12_000, 12_000),
        ("loop", "While"): (4, 20_000, 12_000),
        ("act", "Relu"): (4, 8_000, 8_000),
    }
    tables = [table for table in convert(tmp_path, "input_pipeline_analyzer") if table.get("rows")]
    steps = next(rows(table) for table in tables if table["cols"][0]["id"] == "stepnum")
    assert [step["stepnum"] for step in steps] == ["step 1", "step 2", "step 3", "step 4"]
    assert [step["stepTimeMs"] for step in steps] == pytest.approx([11, 12, 13, 14])
    # The other thread's ops count as the step's own.
    assert [step["hostComputeTimeMs"] for step in steps] == pytest.approx([8] * 4)


def test_the_examples_op_totals_are_the_tools(tool: Tool, record: Recorder, tmp_path: Path) -> None:
    data = record(build("-p", "dataflow", "--bin", "dataflow"), "--steps", "5")
    tool("export", data, "--format", "xspace", "-o", tmp_path)
    totals = op_totals(tmp_path)
    expected = {row["op_type"]: (row["count"], row["total_ns"]) for row in tool.json("summary", data)["op_types"]}
    assert {op_type for _, op_type in totals} == set(expected)
    for op_type, (count, total_ns) in expected.items():
        ops = [found for key, found in totals.items() if key[1] == op_type]
        assert sum(op[0] for op in ops) == count
        assert sum(op[1] for op in ops) == pytest.approx(total_ns / 1000)


def test_one_file_shows_every_event_and_the_gap(tool: Tool, record: Recorder, tmp_path: Path) -> None:
    data = record("flood", "1000000", env={"STEPTRACE_BUFFER": "64KiB", "STEPTRACE_RUN": "both"})
    record("awkward", into=data, env={"STEPTRACE_RUN": "both"})
    folder = tmp_path / "plugins/profile/run"
    folder.mkdir(parents=True)
    tool("export", data, "-o", folder / "host.xplane.pb")
    events = convert(tmp_path, "trace_viewer")["traceEvents"]
    names = [event["name"] for event in events if event.get("ph") in ("X", "i")]
    assert len([name for name in names if name.endswith(" events overwritten")]) == 1
    assert len(names) - 1 == tool.json("info", data)["events"]["decoded"]
    assert {'quote"', "new\nline", "</script>"} <= set(names)
