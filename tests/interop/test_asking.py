"""Each answer of `--where`, `--by` and `steps --sort`, against DuckDB's on the Parquet export."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pytest
from harness import ROOT, Recorder, Tool

CASES = ROOT / "tools/cli/tests/data/cases"
EVENTS = """
CREATE TABLE events AS SELECT *, CASE WHEN kind = 'step' THEN session END AS row_session FROM (
    FROM spans
    UNION ALL BY NAME SELECT *, 'step' AS kind FROM steps
    UNION ALL BY NAME SELECT *, 'counter' AS kind FROM counters
    UNION ALL BY NAME SELECT *, 'collective' AS kind FROM collectives
)
"""
# A field of the event, or else of its step: as its own thread opened that, or its process, or any rank.
WITH_FIELD = """
CREATE OR REPLACE TABLE events AS
WITH given AS (SELECT *, fields ->> '{0}' AS found FROM steps WHERE found IS NOT NULL)
SELECT *, CAST(coalesce(
    e.fields ->> '{0}',
    (SELECT any_value(found) FROM given g WHERE (g.process, g.step_serial) = (e.process, e.step_serial)),
    (SELECT min_by(found, g.thread) FROM given g WHERE (g.process, g.step_number) = (e.process, e.step_number)),
    (SELECT min_by(found, (g.rank, g.thread)) FROM given g WHERE g.step_number = e.step_number)
) AS {1}) AS {0} FROM events e
"""
FIELDS = {"tenant": "VARCHAR", "loss": "DOUBLE", "padded": "BOOLEAN", "message": "VARCHAR"} | {
    name: "BIGINT" for name in ["batch_size", "tokens", "drift", "prompt_len", "request"]
}


@dataclass
class Recording:
    path: Path
    database: duckdb.DuckDBPyConnection

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        return self.database.execute(query).fetchall()


@pytest.fixture(scope="module")
def recordings(
    tool: Tool, record: Recorder, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[dict[str, Recording]]:
    job = tmp_path_factory.mktemp("job")
    for rank in "01":
        record("batches", rank, env={"STEPTRACE_RUN": "job", "STEPTRACE_RANK": rank, "STEPTRACE_HOST": rank}, into=job)
    found = {}
    for name, path in {
        "job": job,
        "server": CASES / "server.steptrace",
        "gpu": CASES / "late-kernels.steptrace",
    }.items():
        tables, database = tmp_path_factory.mktemp("it's"), duckdb.connect()
        tool("export", path, "--format", "parquet", "-o", tables)
        database.execute(tool("sql", "views", "--tables", tables).stdout)
        database.execute(EVENTS)
        for field, sql_type in FIELDS.items():
            database.execute(WITH_FIELD.format(field, sql_type))
        found[name] = Recording(path, database)
    yield found
    for recording in found.values():
        recording.database.close()


def expected(recording: Recording, condition: str, value: str = "NULL") -> dict[tuple[Any, ...], tuple[Any, ...]]:
    """Count, total and longest time, and a counter's extremes, by name, session and value."""
    rows = recording.sql(
        f"""SELECT name, kind, row_session, {value},
            count(*), coalesce(sum(duration_ns), 0), max(duration_ns), sum(busy_ns) FILTER (kind != 'step'),
            min(value), max(value)
        FROM events WHERE {condition} GROUP BY ALL"""
    )
    return {row[:4]: row[4:] for row in rows}


def answered(rows: list[Any], key: str | None = None) -> dict[tuple[Any, ...], tuple[Any, ...]]:
    found: dict[tuple[Any, ...], tuple[Any, ...]] = {}
    for row in rows:
        value = row["by"][key] if key else None
        label = (row["name"], row["kind"], row.get("session"), value["from"] if isinstance(value, dict) else value)
        # The events of `tracing` have a row for each call site.
        count = row["count"] + (found[label][0] if row.get("location") and label in found else 0)
        busy_ns = row.get("busy_ns") if row["kind"] != "step" else None
        found[label] = (count, row.get("total_ns", 0), row.get("max_ns"), busy_ns, row.get("min"), row.get("max"))
    return found


CONDITIONS = [
    ("job", ["batch_size>=8"], "batch_size >= 8"),
    ("job", ["batch_size = 3"], "batch_size = 3"),
    ("job", ["batch_size!=3", "tenant=eu-*"], "batch_size != 3 AND tenant GLOB 'eu-*'"),
    ("job", ["tenant != 'eu-?est'"], "NOT tenant GLOB 'eu-?est'"),
    ("job", ["tenant>f"], "tenant > 'f'"),
    ("job", ["0.02<loss<=0.5"], "loss > 0.02 AND loss <= 0.5"),
    ("job", ["padded=true and drift<-20"], "padded AND drift < -20"),
    ("job", ["value>20"], "value > 20"),
    ("server", ["batch_size>=8"], "batch_size >= 8"),
    ("server", ["tenant=whale", "prompt_len>1e3"], "tenant = 'whale' AND prompt_len > 1000"),
    ("server", ["message=KV cache*"], "message GLOB 'KV cache*'"),
]


@pytest.mark.parametrize(("name", "conditions", "sql"), CONDITIONS)
def test_where(recordings: dict[str, Recording], tool: Tool, name: str, conditions: list[str], sql: str) -> None:
    recording, filters = recordings[name], [f"--where={condition}" for condition in conditions]
    summary = tool.json("summary", recording.path, *filters)
    assert answered(summary["names"] + summary["points"]) == expected(recording, sql) != {}
    steps = recording.sql(
        f"""SELECT session, step, count(*) FILTER (kind != 'step') FROM events
        WHERE {sql} AND step IS NOT NULL GROUP BY ALL"""
    )
    listed = tool.json("steps", recording.path, *filters)["steps"]
    assert sorted((step["session"], int(step["id"]), step["event_count"]) for step in listed) == sorted(steps)


SINCE_START = "start_unix_ns - (SELECT min(start_unix_ns) FROM processes)"
KEYS = [
    *(("job", field, field) for field in ["batch_size", "tenant", "padded", "rank", "host", "session"]),
    *(("server", field, field) for field in ["batch_size", "tenant", "prompt_len", "message"]),
    ("job", "thread", "thread_name"),
    ("job", "time:20ms", f"({SINCE_START}) // 20000000 * 20000000"),
    ("server", "time:2s", f"({SINCE_START}) // 2000000000 * 2000000000"),
]


@pytest.mark.parametrize(("name", "key", "sql"), KEYS)
def test_by(recordings: dict[str, Recording], tool: Tool, name: str, key: str, sql: str) -> None:
    recording = recordings[name]
    for filters, condition in [([], "true"), (["--where", "batch_size<5"], "batch_size < 5")]:
        summary = tool.json("summary", recording.path, "--by", key, *filters)
        assert answered(summary["groups"] + summary["point_groups"], key) == expected(recording, condition, sql) != {}


def test_by_device(recordings: dict[str, Recording], tool: Tool) -> None:
    summary = tool.json("summary", recordings["gpu"].path, "--by", "device")
    groups = [group for group in summary["groups"] + summary["point_groups"] if group["kind"] != "step"]
    assert answered(groups, "device") == expected(recordings["gpu"], "kind != 'step'", "device")
    assert len({group["by"]["device"] for group in groups}) > 1


@pytest.mark.parametrize(("name", "key"), [("job", "tokens"), ("job", "drift"), ("job", "loss"), ("server", "request")])
def test_ranges(recordings: dict[str, Recording], tool: Tool, name: str, key: str) -> None:
    summary = tool.json("summary", recordings[name].path, "--by", key)
    groups = summary["groups"] + summary["point_groups"]
    ranges = {(value["from"], value["below"]) for group in groups if isinstance(value := group["by"][key], dict)}
    assert 8 <= len(ranges) <= 32
    cases = " ".join(f"WHEN {key} >= '{low}' AND {key} < '{high}' THEN CAST('{low}' AS DOUBLE)" for low, high in ranges)
    assert answered(groups, key) == expected(recordings[name], "true", f"CASE {cases} ELSE {key} END")


@pytest.mark.parametrize("name", ["job", "server"])
def test_counters(recordings: dict[str, Recording], tool: Tool, name: str) -> None:
    query = "SELECT name, avg(value), max_by(value, start_unix_ns) FROM counters GROUP BY name"
    points = tool.json("summary", recordings[name].path)["points"]
    found = [(row["name"], pytest.approx(row["mean"]), row["last"]) for row in points if row["kind"] == "counter"]
    assert found == recordings[name].sql(query) != []


def test_slowest_steps_and_sessions(recordings: dict[str, Recording], tool: Tool) -> None:
    server = recordings["server"]
    found = tool.json("steps", server.path, "--sort", "duration", "--top", "40")
    slowest = server.sql("SELECT session, step, fields FROM steps ORDER BY duration_ns DESC, step_number LIMIT 40")
    assert [(row["session"], int(row["id"]), row["fields"]) for row in found["steps"]] == [
        (session, step, json.loads(fields)) for session, step, fields in slowest
    ]
    query = """SELECT session, count(*), quantile_disc(duration_ns, 0.5), quantile_disc(duration_ns, 0.99)
        FROM steps GROUP BY session ORDER BY session"""
    assert server.sql(query) == [
        (row["session"], row["count"], pytest.approx(row["p50_ns"], rel=0.01), pytest.approx(row["p99_ns"], rel=0.01))
        for row in found["sessions"]
    ]
