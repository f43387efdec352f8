//! `import`, and other commands on other profilers' traces.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::tool::{self, assert_has, column, item, items, json, steptrace};

fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// One rank's steps of 1 ms, each with a collective. The file ends within the last, where the profiler was stopped.
fn write_rank(folder: &Path, rank: u64, steps: impl Iterator<Item = u64>) {
    let event = |category: &str, name: &str, ts: u64, dur: u64| json!({"ph": "X", "cat": category, "name": name, "pid": 70 + rank, "tid": 70 + rank, "ts": ts, "dur": dur});
    let mut events = Vec::new();
    for (id, ts) in steps.map(|id| (id, 1_000_000 + id * 1000)) {
        events.push(event("user_annotation", &format!("ProfilerStep#{id}"), ts, 1000));
        events
            .extend([event("cpu_op", "aten::mm", ts, 800), event("user_annotation", "gloo:all_reduce", ts + 800, 200)]);
    }
    let name = format!("{rank}-{}.json", events[0]["ts"]);
    events.last_mut().unwrap()["ph"] = "B".into();
    let trace = json!({"schemaVersion": 1, "distributedInfo": {"rank": rank, "world_size": 4}, "traceEvents": events});
    fs::write(folder.join(name), trace.to_string()).unwrap();
}

#[test]
fn a_trace_that_is_named_twice_counts_once() {
    let traces = tempdir().unwrap();
    (0..2).for_each(|rank| write_rank(traces.path(), rank, 0..5));
    let twice = tool::shell(&traces, "steptrace summary --json . 0-1000000.json ./0-1000000.json").exits(0);
    assert_eq!(twice.json(), json(&["summary"], &traces));
}

#[test]
fn a_trace_that_cannot_be_followed_is_named_as_it_was_given() {
    let traces = tempdir().unwrap();
    write_rank(traces.path(), 0, 0..5);
    for path in [traces.path().to_owned(), traces.path().join("0-1000000.json")] {
        steptrace(&["events", "--follow"], &path).exits(1).says(&format!("{} holds a finished trace", path.display()));
    }
}

#[test]
fn every_command_reads_a_folder_of_traces_as_it_reads_their_archive() {
    let (traces, out) = (tempdir().unwrap(), tempdir().unwrap());
    (0..2).for_each(|rank| write_rank(traces.path(), rank, 0..5));
    let archive = out.path().join("job.steptrace");
    steptrace(&["import", "-o", archive.to_str().unwrap()], &traces).exits(0).says("2 processes");
    let exports = ["perfetto", "chrome", "folded", "xspace"].map(|format| format!("export -f {format} -o - | cksum"));
    let commands = [
        "summary",
        "steps",
        "stacks",
        "explain",
        "events",
        "stepstats --step 2 --format json",
        "snapshot -o - | cksum",
    ];
    for command in commands.into_iter().chain(exports.iter().map(String::as_str)) {
        let (word, rest) = command.split_once(' ').unwrap_or((command, ""));
        let of = |path: &Path| {
            tool::shell(&out, &format!("set -o pipefail; steptrace {word} {} {rest}", path.display())).exits(0).stdout
        };
        assert_eq!(of(traces.path()), of(&archive), "{command}");
    }
    assert_eq!(item(&json(&["summary"], &traces)["names"], "name", "aten::mm")["count"], 10);
    assert!(steptrace(&["info"], &traces).exits(0).stdout.contains("Trace   0-1000000.json"));
    steptrace(&["diff", archive.to_str().unwrap()], &traces).exits(0);
    let piped = tool::shell(&traces, "gzip -c 0-1000000.json | steptrace steps - --json").exits(0).json();
    assert_eq!(items(&piped["steps"]).len(), 5);
}

#[test]
fn what_a_trace_lacks_is_no_fault() {
    let traces = tempdir().unwrap();
    // Two ranks have no trace. The others have two cycles each, and stop in different places, within a collective.
    for (rank, last) in [(0, 5012), (1, 5010)] {
        write_rank(traces.path(), rank, 0..10);
        write_rank(traces.path(), rank, 5000..last);
    }
    let explained = json(&["explain"], &traces);
    assert_has(&explained, json!({"findings": [], "missing_ranks": [2, 3], "failed_steps": 0}));
    assert_has(&explained["events"], json!({"overwritten": 0, "dropped": 0}));
    assert!(steptrace(&["stacks"], &traces).exits(0).stdout.contains("its trace ends at"));
}

#[test]
fn no_output_replaces_the_trace_that_it_is_made_from() {
    let traces = tempdir().unwrap();
    write_rank(traces.path(), 0, 0..2);
    let trace = traces.path().join("0-1000000.json");
    let before = fs::read(&trace).unwrap();
    for command in ["import", "export", "report", "snapshot"] {
        steptrace(&[command, "-o", trace.to_str().unwrap()], &traces)
            .exits(1)
            .says("it is a trace that this command reads");
    }
    assert_eq!(fs::read(&trace).unwrap(), before);
}

#[test]
fn a_bad_trace_is_named_and_leaves_no_archive() {
    let traces = tempdir().unwrap();
    write_rank(traces.path(), 0, 0..2);
    fs::write(traces.path().join("bad.json"), r#"[{"ph":"i","ts":1},{"ph":"i","ts":"\u001b[2J"}]"#).unwrap();
    let archive = traces.path().join("job.steptrace");
    for words in [&["summary"][..], &["import", "-o", archive.to_str().unwrap()]] {
        steptrace(words, &traces).exits(1).says("bad.json at byte 19: this event's `ts` must be a number");
    }
    assert!(!archive.exists());
}

#[test]
fn explain_finds_what_tensorflows_receiver_waited_for() {
    let step = &json(&["explain"], data("../import/tests/data/slow_step7.pb"))["step"];
    let path = items(&step["critical_path"]);
    let longest = path.iter().max_by_key(|part| part["duration_ns"].as_u64()).unwrap();
    assert_has(longest, json!({"name": "culprit", "rank": 1, "inferred": false}));
    assert!(path.iter().any(|part| part["kind"] == "transfer" && part["name"] == "edge_8_r" && part["rank"] == 0));
    assert_eq!(path.last().unwrap()["rank"], 0);
    assert!(step["text"].as_str().unwrap().contains("rank 0 waited 245 ms for rank 1, in edge_8_r"), "{step}");
}

#[test]
fn a_trace_warms_up_only_if_it_begins_at_step_0() {
    let pattern = |first: u64| {
        let step = |at: u64| {
            let (ts, dur) = if at == 0 { (0, 100_000) } else { (90_000 + at * 10_000, 10_000) };
            [format!("ProfilerStep#{}", first + at), "forward".to_owned()]
                .map(|name| json!({"ph": "X", "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": dur}))
        };
        let traces = tempdir().unwrap();
        fs::write(traces.path().join("trace.json"), Value::from_iter((0..12).flat_map(step)).to_string()).unwrap();
        json(&["explain"], &traces)["findings"][0]["pattern"].clone()
    };
    assert_eq!([pattern(0), pattern(551)], ["warm_up", "once"]);
}

#[test]
fn the_second_step_is_no_warm_up_if_the_first_was_fast() {
    let traces = tempdir().unwrap();
    for (from, to) in [("slow_step6.pb", "step0.pb"), ("slow_step7.pb", "step1.pb")] {
        fs::copy(data("../import/tests/data").join(from), traces.path().join(to)).unwrap();
    }
    assert_has(&json(&["explain"], &traces)["findings"][0], json!({"name": "culprit", "pattern": "once", "step": "1"}));
}

/// Takes these keys out, at any depth.
fn without(keys: &[&str], value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|key, _| !keys.contains(&key.as_str()));
            members.values_mut().for_each(|member| without(keys, member));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| without(keys, item)),
        _ => {}
    }
}

#[test]
fn our_own_export_imports_to_the_same_summary() {
    let out = tempdir().unwrap();
    let exported = out.path().join("exported.json");
    let cases = fs::read_dir(data("tests/data/cases")).unwrap().map(|case| case.unwrap().path());
    for case in cases.filter(|case| case.metadata().unwrap().len() < 100_000) {
        steptrace(&["export", "-o", exported.to_str().unwrap()], &case).exits(0);
        // Recordings get new ids. A timeline has no counts of lost events, and not the time that reporting work took.
        let keys = match case.file_stem().unwrap().to_str().unwrap() {
            "wrapped-rank" => &["process", "self_ns", "events"][..],
            "device-clock" | "late-kernels" => &["process", "self_ns"],
            _ => &["process"],
        };
        let [mut theirs, mut ours] = [&case, &exported].map(|path| json(&["summary"], path));
        [&mut theirs, &mut ours].into_iter().for_each(|summary| without(keys, summary));
        for (key, value) in theirs.as_object().unwrap() {
            assert_eq!(&ours[key], value, "{key} of {}", case.display());
        }
        let [theirs, ours] = [&case, &exported].map(|path| json(&["steps"], path)["steps"].take());
        for key in ["id", "session", "duration_ns"] {
            assert_eq!(column(&ours, key), column(&theirs, key), "{key} of {}", case.display());
        }
    }
}
