"""Both timeline formats, as Perfetto's own trace processor and Node's JSON.parse read them."""

import json
import random
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from harness import Recorder, Tool, build, environment

EPOCH_NS = 1_767_225_600_000_000_000
# Texts are read as hex, since the processor's replies end each at a NUL.
SLICES = """
    select s.id, hex(s.name), s.ts, s.dur, s.parent_id, hex(coalesce(k.name, t.name)), coalesce(p.name, q.name),
        s.category, s.arg_set_id
    from slice s join track k on k.id = s.track_id
    left join thread_track tt on tt.id = k.id left join thread t using (utid) left join process p on p.upid = t.upid
    left join process_track pt on pt.id = k.id left join process q on q.upid = pt.upid order by s.ts, s.id"""
ARGS = """
    select arg_set_id, hex(substr(key, instr(key, '.') + 1)), hex(display_value) from args
    where key glob 'debug.*' or key glob 'args.*'"""
FLOWS = "select slice_out, slice_in from flow"
COUNTERS = "select k.name, c.ts, c.value from counter c join track k on k.id = c.track_id order by c.ts"


@dataclass
class Slice:
    name: str
    start: int
    duration: int
    parent: str | None
    track: str
    process: str
    category: str | None
    args: dict[str, str]


@dataclass
class Trace:
    slices: list[Slice]
    flows: list[tuple[Slice, Slice]]
    counters: list[tuple[str, int, float]]
    notes: str

    def all(self, name: str) -> list[Slice]:
        return [found for found in self.slices if found.name == name]

    def __getitem__(self, name: str) -> Slice:
        (found,) = self.all(name)
        return found


def query(path: Path, *statements: str) -> Any:
    """Runs SQL on a trace, in which Perfetto must count no error."""
    command = ["node", str(Path(__file__).with_name("perfetto-sql.js")), str(path), *statements]
    done = subprocess.run(command, env=environment({"PYTHON": sys.executable}), capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout[:500], done.stderr[-500:])
    return json.loads(done.stdout)["results"]


def text(digits: str) -> str:
    return bytes.fromhex(digits).decode()


@dataclass
class Viewer:
    tool: Tool
    path: Path

    @property
    def is_json(self) -> bool:
        return self.path.suffix == ".json"

    def load(self, data: Path, *filters: str) -> Trace:
        """Times count from the epoch of the timed recordings."""
        notes = self.tool("export", data, "-o", self.path, *filters).stderr
        origin = int(json.loads(self.path.read_bytes())["otherData"]["origin_unix_ns"]) if self.is_json else 0
        rows, arg_rows, flows, counters = query(self.path, SLICES, ARGS, FLOWS, COUNTERS)
        args: dict[int, dict[str, str]] = {}
        for arg_set, key, value in arg_rows:
            args.setdefault(arg_set, {})[text(key)] = text(value)
        names = {row[0]: text(row[1]) for row in rows}
        shift = origin - EPOCH_NS
        slices = {
            id: Slice(
                names[id], int(ts) + shift, dur, names.get(parent), text(track), process, cat, args.get(arg_set, {})
            )
            for id, _, ts, dur, parent, track, process, cat, arg_set in rows
        }
        samples = [(name.removesuffix(" value"), int(ts) + shift, value) for name, ts, value in counters]
        return Trace(list(slices.values()), [(slices[a], slices[b]) for a, b in flows], samples, notes)


@pytest.fixture(params=["perfetto.pftrace", "chrome.json"])
def viewer(request: pytest.FixtureRequest, tool: Tool, tmp_path: Path) -> Viewer:
    return Viewer(tool, tmp_path / request.param)


def test_one_of_everything(viewer: Viewer, record: Recorder) -> None:
    trace = viewer.load(record("timed", "tour"))
    shapes = {s.name: (s.start, s.duration, s.parent, s.track) for s in trace.slices if s.category}
    assert shapes == {
        "step 7": (1000, 8000, None, "main"),
        "dense": (1001, 1001, "step 7", "main"),
        "prefetch": (2100, 0, "step 7", "main"),
        "conv": (3000, 1000, "step 7", "main"),
        "launch": (3100, 0, "conv", "main"),
        "launch own": (3200, 0, "conv", "main"),
        "load": (5000, 1000, "step 7", "main"),
        "hung": (9500, -1, None, "main"),
        "last words": (10000, 0, "hung", "main"),
        "first follower": (2500, 100, None, "worker"),
        "second follower": (2700, 100, None, "worker"),
        "waker": (5500, 100, None, "worker"),
        "kernel": (3500, 1000, None, "/device:GPU:0 stream 3"),
        "kernel own": (3200, 40, None, "/device:GPU:0 stream 3 (gpu clock)"),
    }
    assert {found.process for found in trace.slices} == {"train rank 0 on node_1"}
    assert sorted((source.name, target.name) for source, target in trace.flows) == [
        ("launch", "kernel"),
        ("launch own", "kernel own"),
        ("prefetch", "first follower"),
        ("prefetch", "second follower"),
        ("waker", "follows"),
    ]
    assert (trace["follows"].start, trace["follows"].track) == (6000, "main")
    assert trace["dense"].category == "compute"
    assert trace["dense"].args == {"step": "7", "op_type": "MatMul", "outputs": "0 f32 [64, 10]"}
    assert trace["load"].args == {"step": "7", "failed": "disk", "rows": "64", "field_step": "second"}
    assert trace["second follower"].args["queued_ns"] == "600"
    assert trace["launch"].args["annotation"] == "conv"
    assert trace["hung"].args == {"status": "open"}
    assert trace.counters == [("depth", 7000, -3), ("depth", 7001, 0.5)]


def test_arrows_join_only_the_real_pairs_when_eight_ranks_use_one_id(viewer: Viewer, record: Recorder) -> None:
    trace = viewer.load(record("timed", "ring"), "--no-align")
    names = [f"synthetic rank {rank} on host{rank}" for rank in range(8)]
    arrows = [(a.name, a.process, b.name, b.parent, b.process, b.start, b.start + b.duration) for a, b in trace.flows]
    assert sorted(arrows) == [
        ("token", names[rank], "on the wire", "token", names[(rank + 1) % 8], 2000 + rank if rank % 2 else 3000, 5000)
        for rank in range(8)
    ]
    waits = sorted((wait.process, wait.parent, wait.start, wait.duration) for wait in trace.all("wait for sender"))
    assert waits == [(names[rank], "token", 1000, 1000 + (rank + 7) % 8) for rank in (0, 2, 4, 6)]
    assert len(trace.all("twice")) == 24
    assert "24 sends and receives are not joined" in trace.notes


def test_a_filter_does_not_make_a_repeated_key_look_unique(viewer: Viewer, record: Recorder) -> None:
    trace = viewer.load(record("timed", "ring"), "--no-align", "--from", "6050ns")
    assert len(trace.all("twice")) == 16
    assert trace.flows == []


def play(record: Recorder, folder: Path, lines: list[str]) -> Path:
    (folder / "script").write_text("\n".join(lines))
    return record("scripted", folder / "script")


def test_spans_that_partly_overlap_are_both_shown(viewer: Viewer, record: Recorder, tmp_path: Path) -> None:
    trace = viewer.load(play(record, tmp_path, ["begin a 0", "begin b 3", "end a 5", "end b 7"]))
    assert [(s.name, s.start, s.duration) for s in trace.slices] == [("a", 0, 5), ("b", 3, 4)]


def tangle(seed: int) -> tuple[list[str], dict[str, list[int]], dict[str, list[str]], set[str]]:
    """A script full of ties and of ends out of order, with each event's times and ancestors, and what does not nest."""
    chance, now = random.Random(seed), 0
    lines: list[str] = []
    stack: list[str] = []
    times: dict[str, list[int]] = {}
    ancestors: dict[str, list[str]] = {}
    crossed: set[str] = set()
    while len(lines) < 6000 or stack:
        now += chance.choice([0, 0, 0, 1, 1, 1000])
        if stack and (len(lines) >= 6000 or chance.random() < 0.3 + len(stack) / 30):
            name = chance.choice(stack) if chance.random() < 0.05 else stack[-1]
            if name != stack[-1]:
                crossed.add(name)
            stack.remove(name)
            times[name][1] = now
            lines.append(f"end {name} {now}")
        else:
            name, verb = f"{chance.choice('ab')}{len(lines)}", chance.choice(["begin"] * 4 + ["point"])
            times[name], ancestors[name] = [now, now], stack.copy()
            stack += [name] * (verb == "begin")
            lines.append(f"{verb} {name} {now}")
    return lines, times, ancestors, crossed


@pytest.mark.parametrize("kept", ["", "a"])
def test_ties_and_empty_spans_keep_their_times_and_parents(
    viewer: Viewer, record: Recorder, tmp_path: Path, kept: str
) -> None:
    lines, times, ancestors, crossed = tangle(seed=len(kept))
    trace = viewer.load(play(record, tmp_path, lines), "--name", f"{kept}*")
    shown = sorted((s.name, [s.start, s.start + s.duration]) for s in trace.slices)
    assert shown == sorted(item for item in times.items() if item[0].startswith(kept))
    for found in trace.slices:
        around = [name for name in ancestors[found.name] if name not in crossed and name.startswith(kept)]
        if viewer.is_json and found.duration == 0:
            # JSON has no way to say on which side of a boundary an empty slice lies.
            assert found.parent is None or times[found.parent][0] <= found.start <= times[found.parent][1]
        else:
            assert found.parent == (around[-1] if around and found.name not in crossed else None), found


AWKWARD = ['quote"', "back\\slash", "new\nline", "nul\0", "\x1b[31mred", "</script>", "a;b 7", "x…"]


def short(name: str) -> str:
    """Where a long text is cut depends on what else is in its record."""
    return re.sub("x{900,1021}", "x", name)


def test_text_stays_text(viewer: Viewer, record: Recorder) -> None:
    trace = viewer.load(record("awkward"))
    # Perfetto's SQL ends a text at a NUL, and its JSON reader undoes escapes only in a string that has a quote.
    is_raw = {name: viewer.is_json and '"' not in name for name in AWKWARD}
    names = [json.dumps(name, ensure_ascii=False)[1:-1] if is_raw[name] else name.rstrip("\0") for name in AWKWARD]
    assert [short(found.name).rstrip("\0") for found in trace.slices if "text" in found.args] == names
    assert [short(found.args["text"]).rstrip("\0") for found in trace.slices if "text" in found.args] == names
    values = trace["values"]
    assert values.track == 'thread "one"\n'
    exact = {
        "step": 2**64 - 1,
        "odd": 2**53 + 1,
        "most": 2**64 - 1,
        "least": -(2**63),
        "nan": "NaN",
        "infinite": "-inf",
    }
    assert {name: values.args[name] for name in exact} == {name: str(value) for name, value in exact.items()}
    assert trace["loss"].args["value"] == "NaN"
    assert [value for _, _, value in trace.counters] == [1.5]
    assert [tick.start + EPOCH_NS for tick in trace.all("tick")] == [int(t.args["given"]) for t in trace.all("tick")]


def test_chrome_json_is_exact_after_json_parse(tool: Tool, record: Recorder, tmp_path: Path) -> None:
    path = tmp_path / "trace.json"
    tool("export", record("awkward"), "-o", path)
    script = "console.log(JSON.stringify(JSON.parse(require('fs').readFileSync(process.argv[1], 'utf8'))))"
    parsed = json.loads(subprocess.check_output(["node", "-e", script, path]))
    events = parsed["traceEvents"]
    assert [short(event["name"]) for event in events if "text" in event.get("args", {})] == AWKWARD
    assert next(event["args"] for event in events if event["name"] == "values") == {
        "step": str(2**64 - 1),
        "odd": str(2**53 + 1),
        "most": str(2**64 - 1),
        "least": str(-(2**63)),
        "nan": "NaN",
        "infinite": "-inf",
        "tenth": 0.1,
        "yes": True,
        "shape": [2, str(2**64 - 1)],
        'key"\n': 1,
    }
    ticks = [event for event in events if event["name"] == "tick"]
    times = [int(parsed["otherData"]["origin_unix_ns"]) + round(tick["ts"] * 1000) for tick in ticks]
    assert times == [int(ticks[0]["args"]["given"]) + nth for nth in range(3)]


def test_a_million_events_in_a_small_ring_show_the_gap(viewer: Viewer, record: Recorder) -> None:
    data = record("flood", "1000000", env={"STEPTRACE_BUFFER": "64KiB"})
    trace, events = viewer.load(data), viewer.tool.json("info", data)["events"]
    (gap,) = [found for found in trace.slices if found.track == "lost events"]
    inner = trace.all("inner")
    assert (len(inner) + 1, gap.args["cause"]) == (events["decoded"], "overwritten")
    # The gap also had the begins of `outer` and perhaps of one `inner`, which were recovered.
    assert int(gap.args["events"]) - events["overwritten"] in (1, 2)
    assert events["decoded"] + events["overwritten"] == 1_000_000
    assert gap.start <= trace["outer"].start < gap.start + gap.duration
    assert {found.parent for found in inner} == {"outer"}
    assert f"{events['overwritten']:,} of 1,000,000 events were overwritten" in trace.notes


def test_spans_that_stay_open_through_many_laps_still_nest(viewer: Viewer, record: Recorder) -> None:
    trace = viewer.load(record("timed", "hang"))
    assert {s.name: (s.start, s.parent, s.track) for s in trace.slices if s.duration == -1} == {
        "outer": (10, None, "main"),
        "middle": (10, "outer", "main"),
        "stuck": (200_000, "middle", "main"),
        "pending": (10, None, "main: transfers"),
    }
    assert {found.parent for found in trace.all("lap")} == {"middle"}
    assert trace["last words"].parent == "stuck"


def test_a_clock_break_is_marked(viewer: Viewer, record: Recorder) -> None:
    trace = viewer.load(record("timed", "clock_break"))
    assert trace["clock break"].args == {"clock": "wall_clock", "jump_ns": str(3600 * 10**9)}
    assert [(tick.start, tick.duration) for tick in trace.all("tick")] == [(n * 10**9, 1) for n in range(1, 10)]


def test_six_million_events_are_all_there(viewer: Viewer, record: Recorder) -> None:
    data = record("flood", "6000000", env={"STEPTRACE_BUFFER": "128MiB"})
    viewer.tool("export", data, "-o", viewer.path)
    if viewer.is_json:
        with viewer.path.open("rb") as lines:
            assert sum(b'"ph":"X"' in line for line in lines) == 6_000_000
    else:
        counts = query(viewer.path, "select depth, count(*) from slice where dur >= 0 group by depth")
        assert counts == [[[0, 1], [1, 5_999_999]]]
    viewer.path.unlink()


def test_the_example_has_every_span_and_an_arrow_for_each_transfer(viewer: Viewer, record: Recorder) -> None:
    data = record(build("-p", "dataflow", "--bin", "dataflow"), "--steps", "5")
    trace = viewer.load(data)
    events = [found for found in trace.slices if found.category]
    assert len(events) + len(trace.counters) == viewer.tool.json("info", data)["events"]["decoded"]
    receives = [found for found in events if found.track.partition(" #")[0].endswith(": transfers")]
    arrows = [(send, wire) for send, wire in trace.flows if wire.name == "on the wire"]
    assert len(arrows) == len(receives) > 0
    assert all(send.process != wire.process and send.name == wire.parent for send, wire in arrows)
    followers = [target for _, target in trace.flows if "queued_ns" in target.args]
    assert len(followers) == len([found for found in events if "queued_ns" in found.args]) > 0
