"""`steptrace.open`, against the tool and the libraries that take Arrow."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import duckdb
import pandas
import polars
import pyarrow
import pytest
import steptrace

PROGRAM = """
    import time
    for number in range(3):
        with steptrace.step(number, batch=number * 8):
            with steptrace.region("<load>", category="input", rows=number):
                time.sleep(0.002)
            with steptrace.activity("dense", "MatMul"):
                steptrace.counter("depth", number)
"""


@pytest.fixture
def recorded(record):
    return record(PROGRAM, STEPTRACE_RUN="a/b=c%d é")


def tool(*arguments):
    command = [sys.executable, "-m", "steptrace", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("command", ["info", "summary", "steps", "stacks", "explain"])
def test_a_result_is_the_tools_json_and_displays_as_its_text(recorded, command):
    result = getattr(recorded.run, command)()
    assert result == json.loads(tool(command, "--json", recorded.folder))
    assert repr(result) == str(result) == tool(command, recorded.folder).strip("\n")
    assert result._repr_html_().startswith("<pre") and "<load>" not in result._repr_html_()


def test_keywords_are_the_tools_flags(recorded):
    run = recorded.run
    counts = lambda **filters: {row.name: row.count for row in run.summary(**filters).names}
    assert counts(step=1, category=["input", "compute"]) == {"<load>": 1, "dense": 1}
    assert counts(where=["batch>=8", "rows<2"], name=None) == {"<load>": 1}
    assert counts(min_duration=timedelta(milliseconds=2), category="input", from_="-1h") == {"<load>": 3}
    assert counts(to=datetime.now(timezone.utc), from_=datetime.now() - timedelta(hours=1), name="dense") == {
        "dense": 3
    }
    with pytest.warns(steptrace.Note, match="no event matches") as notes:
        assert counts(name="--json") == {}
    assert notes[0].filename == __file__
    with pytest.raises(ValueError, match="'--min-duraton'.*'--min-duration'"):
        run.summary(min_duraton="1ms")
    with pytest.raises(ValueError, match="one of the categories"):
        run.summary(category="inptu")
    with pytest.raises(ValueError, match="no values"):
        run.summary(name=[])
    with pytest.raises(AttributeError, match="only .*steps"):
        _ = run.steps().stpes


def test_a_run_stays_the_same_when_another_joins_its_folder(record, tmp_path, monkeypatch):
    record(PROGRAM)
    monkeypatch.chdir(tmp_path)
    first = steptrace.open()
    record("with steptrace.step(9): pass")
    monkeypatch.chdir("/")
    with pytest.warns(steptrace.Note, match="newest of 2 runs"):
        second = steptrace.open(tmp_path / "steptrace.data")
    assert [[step.id for step in run.steps().steps] for run in (first, second)] == [["0", "1", "2"], ["9"]]
    difference = steptrace.diff(*first.ids, *second.ids, *first.paths)
    assert difference == json.loads(tool("diff", "--json", *first.paths))


def test_what_cannot_be_read_is_an_error_that_says_why(tmp_path):
    with pytest.raises(steptrace.Error, match="missing does not exist"):
        steptrace.open(tmp_path / "missing")
    with pytest.raises(steptrace.Error, match="is empty"):
        steptrace.open(tmp_path)


def test_damage_is_a_warning_beside_the_result(recorded):
    ring = max(recorded.folder.rglob("ring-*"), key=lambda path: path.stat().st_size)
    ring.write_bytes(ring.read_bytes()[:100])
    with pytest.warns(steptrace.Note, match="damaged"):
        assert recorded.run.summary().damaged > 0


def test_duckdb_polars_and_pandas_take_the_spans(recorded, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    run = recorded.run
    spans = run.spans()
    assert len(spans) == 6 and not list(scratch.iterdir())
    totals = {row.name: row.total_ns for row in run.summary(category="input,compute").names}
    assert dict(duckdb.sql("select name, sum(duration_ns) from spans group by name").fetchall()) == totals
    assert dict(polars.DataFrame(spans).group_by("name").agg(polars.sum("duration_ns")).rows()) == totals
    assert pandas.DataFrame.from_arrow(spans).groupby("name").duration_ns.sum().to_dict() == totals
    # The stream outlives its table.
    rows = pyarrow.RecordBatchReader.from_stream(run.spans(step=2)).read_all().to_pylist()
    assert {(row["step"], row["run"], row["host"]) for row in rows} == {(2, "a/b=c%d é", os.uname().nodename)}
    assert len(run.table("collectives")) == 0
    with pytest.raises(ValueError, match="only collectives, counters"):
        run.table("spam")


def test_archives_and_other_tools_traces_open(recorded, tmp_path):
    tool("snapshot", recorded.folder, "-o", tmp_path / "run.steptrace")
    assert steptrace.open(tmp_path / "run.steptrace").summary().names == recorded.run.summary().names
    trace = tmp_path / "traces/trace.json"
    trace.parent.mkdir()
    trace.write_text(json.dumps([{"name": "work", "ph": "X", "ts": 10, "dur": 5, "pid": 1, "tid": 1}]))
    assert [(row.name, row.total_ns) for row in steptrace.open(trace).summary().names] == [("work", 5000)]
    assert len(steptrace.open(trace.parent).spans()) == 1


def test_exports_are_written(recorded, tmp_path):
    recorded.run.export(tmp_path / "step.json", step=1)
    recorded.run.report(tmp_path / "report.html")
    assert sum(it["name"] == "dense" for it in json.loads((tmp_path / "step.json").read_text())["traceEvents"]) == 1
    assert "dense" in (tmp_path / "report.html").read_text()


def test_ctrl_c_stops_a_long_call_and_its_tool(tmp_path):
    # The tool waits for this pipe for ever. A notebook signals only the kernel.
    os.mkfifo(tmp_path / "pipe")
    program = "import signal, steptrace; signal.signal(2, signal.default_int_handler); steptrace.open('pipe')"
    reader = subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    with reader, open(tmp_path / "pipe", "wb"):
        while Path(f"/proc/{reader.pid}/stat").read_text().rpartition(") ")[2][0] != "S":
            time.sleep(0.01)
        [child] = Path(f"/proc/{reader.pid}/task/{reader.pid}/children").read_text().split()
        reader.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in reader.communicate(timeout=60)[1]
        assert not Path(f"/proc/{child}").exists()
