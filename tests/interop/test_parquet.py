"""The Parquet tables and the shipped SQL, on DuckDB and on Spark, against the tool's own answers."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pytest
from harness import Recorder, Tool, build

Rows = list[dict[str, Any]]
Engine = Callable[[str], Rows]
EVENT_TABLES = ["spans", "steps", "transfers", "collectives", "counters"]


def script(*arguments: str | Path) -> str:
    return Tool()("sql", *arguments).stdout


@dataclass
class Export:
    folder: Path
    recordings: dict[str, Path]


@pytest.fixture(scope="module")
def export(tool: Tool, record: Recorder, tmp_path_factory: pytest.TempPathFactory) -> Export:
    """Four runs in one folder, each host converting its own recordings."""
    dataflow = build("-p", "dataflow", "--bin", "dataflow")
    recordings = {
        "job": record("timed", "cluster"),
        "real": record(dataflow, "--steps", "5", env={"STEPTRACE_RUN": "real"}),
        "lossy": record("flood", "1000000", env={"STEPTRACE_RUN": "lossy", "STEPTRACE_BUFFER": "4MiB"}),
        "../ä%41": record("awkward", env={"STEPTRACE_RUN": "../ä%41"}),
    }
    folder = tmp_path_factory.mktemp("tables")
    for of_host in [*recordings["job"].iterdir(), *(data for run, data in recordings.items() if run != "job")]:
        tool("export", of_host, "--format", "parquet", "-o", folder)
    # A second export replaces the first.
    tool("export", recordings["job"], "--format", "parquet", "-o", folder)
    return Export(folder, recordings)


def open_duckdb(folder: Path) -> Iterator[Engine]:
    with duckdb.connect() as connection:
        connection.execute(script("views", "--tables", folder))

        def ask(sql: str) -> Rows:
            result = connection.sql(sql)
            return [dict(zip(result.columns, row)) for row in result.fetchall()]

        yield ask


def open_spark(folder: Path) -> Iterator[Engine]:
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost", "PYSPARK_PYTHON": sys.executable}
    os.environ["SPARK_LOCAL_DIRS"] = str(folder.parent / "spark")
    from pyspark.sql import SparkSession

    builder = SparkSession.Builder().master("local-cluster[2,1,1024]")
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "600s",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(folder.parent / "warehouse"),
    }
    with builder.config(map=dict(settings)).getOrCreate() as spark:
        assert spark.sparkContext.defaultParallelism == 2
        for statement in filter(str.strip, script("views", "--engine", "spark", "--tables", folder).split(";")):
            spark.sql("\n".join(line for line in statement.splitlines() if not line.startswith("--")))
        yield lambda sql: [row.asDict() for row in spark.sql(sql).collect()]


@pytest.fixture(scope="module", params=[open_duckdb, open_spark], ids=["duckdb", "spark"])
def ask(request: pytest.FixtureRequest, export: Export) -> Iterator[Engine]:
    yield from request.param(export.folder)


def of_run(rows: Rows, run: str) -> Rows:
    return [row for row in rows if row["run"] == run]


def test_each_event_is_one_row_and_loss_is_stated(ask: Engine, export: Export, tool: Tool) -> None:
    union = " UNION ALL ".join(f"SELECT run FROM {table}" for table in EVENT_TABLES)
    counts = {row["run"]: row["n"] for row in ask(f"SELECT run, count(*) AS n FROM ({union}) GROUP BY run")}
    events = {run: tool.json("info", data)["events"] for run, data in export.recordings.items()}
    assert counts == {run: found["decoded"] for run, found in events.items()}
    (lossy,) = ask("SELECT written, decoded, overwritten, dropped, cause FROM processes JOIN gaps USING (process)")
    assert lossy == events["lossy"] | {"cause": "overwritten"}


def test_op_totals(ask: Engine, export: Export, tool: Tool) -> None:
    rows, keys = ask(script("op_totals")), ["op_type", "count", "total_ns", "self_ns", "max_ns"]
    for run in ["job", "real"]:
        expected = sorted(
            [row[key] for key in keys] for row in tool.json("summary", export.recordings[run])["op_types"]
        )
        assert sorted([row[key] for key in keys] for row in of_run(rows, run)) == expected != []


def test_slowest_steps(ask: Engine, export: Export, tool: Tool) -> None:
    rows = ask(script("slowest_steps"))
    assert [int(row["step"]) for row in of_run(rows, "job")] == [4, 2**64 - 1, 2**53 + 1, 3, 2, 1]
    assert {(row["slowest_rank"], row["processes"]) for row in of_run(rows, "job")} == {(2, 3)}
    for run in ["job", "real"]:
        longest: dict[tuple[str | None, str], int] = {}
        for step in tool.json("steps", export.recordings[run])["steps"]:
            key = (step["session"], step["id"])
            longest[key] = max(longest.get(key, 0), step["duration_ns"])
        found = of_run(rows, run)
        assert [row["duration_ns"] for row in found] == sorted(longest.values(), reverse=True)[: len(found)] != []
        assert all(row["duration_ns"] == longest[row["session"], str(row["step"])] for row in found)


def test_stragglers(ask: Engine) -> None:
    # Rank 2 comes at 400 us, and the one before it at 172 us.
    late = {"run": "job", "host": "gamma", "rank": 2, "times_last": 6, "delay_ns": 6 * 228_000}
    assert of_run(ask(script("stragglers")), "job") == [late]


def test_names_and_numbers_are_exact(ask: Engine) -> None:
    hosts = ask("SELECT host FROM processes WHERE run = 'job' ORDER BY rank")
    assert [row["host"] for row in hosts] == ["007", "b/c=d e", "gamma"]
    spans = ask("SELECT name, fields, step, start_unix_ns FROM spans WHERE run = '../ä%41' AND fields IS NOT NULL")
    fields = {row["name"]: json.loads(row["fields"]) for row in spans}
    assert all(fields[name] == {"text": name} for name in ['quote"', "back\\slash", "new\nline", "nul\0", "</script>"])
    assert (fields["values"]["odd"], fields["values"]["nan"]) == (str(2**53 + 1), "NaN")
    assert {int(row["step"]) for row in spans} == {2**64 - 1}
    ticks = [row for row in spans if row["name"] == "tick"]
    assert [row["start_unix_ns"] for row in ticks] == [int(json.loads(row["fields"])["given"]) for row in ticks] != []
