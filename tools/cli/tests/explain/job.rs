//! A data-parallel job whose times are worked out, and helpers to read its explanation.

use std::path::Path;

use serde_json::Value as Json;
use steptrace_testkit::synthetic::{Category, Process, Site, Value, key};
use tempfile::TempDir;

use crate::tool;

pub const US: u64 = 1_000;
pub const MS: u64 = 1_000_000;
pub const RANKS: u64 = 4;
pub const STEPS: u64 = 20;
/// What a step takes if nothing is added.
pub const STEP_NS: u64 = 10 * MS;

pub fn rank(rank: u64) -> Process {
    Process::new().run("job").rank(rank)
}

pub fn call(seq: u64, size: u64, bytes: u64) -> [(u32, Value<'static>); 4] {
    [(key::GROUP, "dp".into()), (key::SEQ, seq.into()), (key::SIZE, size.into()), (key::BYTES, bytes.into())]
}

pub fn route<'a>(from: &'a str, to: &'a str) -> [(u32, Value<'a>); 2] {
    [(key::FROM, from.into()), (key::TO, to.into())]
}

/// Each step is `load`, `forward`, an all-reduce and `update`, with `summary` on another thread.
/// `added` gives extra time for a rank, a step and one of those, or for `gap` (in no span, before the
/// all-reduce), `reduce` (after the last arrival), `checkpoint` (before the step) or `pause` (in no span, before that).
pub fn data_parallel(added: impl Fn(u64, u64, &str) -> u64) -> TempDir {
    let mut ends = [MS; RANKS as usize];
    let mut times = vec![Vec::new(); RANKS as usize];
    for step in 0..STEPS {
        (0..).zip(&mut ends).for_each(|(rank, end)| *end += added(rank, step, "pause"));
        let before = |rank: u64| {
            let mut now_ns = ends[rank as usize];
            [("checkpoint", 0), ("load", MS), ("forward", 6 * MS), ("gap", 0)].map(|(name, ns)| {
                now_ns += ns + added(rank, step, name);
                now_ns
            })
        };
        let befores: Vec<_> = (0..RANKS).map(before).collect();
        let reduced = befores.iter().map(|times| times[3]).max().unwrap() + 2 * MS + added(0, step, "reduce");
        for (rank, [start, loaded, computed, arrived]) in befores.into_iter().enumerate() {
            let end = reduced + MS + added(rank as u64, step, "update");
            times[rank].push([std::mem::replace(&mut ends[rank], end), start, loaded, computed, arrived, reduced, end]);
        }
    }
    let dir = tempfile::tempdir().unwrap();
    for (number, times) in (0..).zip(times) {
        rank(number).write(dir.path(), |recording| {
            let (mut main, mut side) = (recording.thread("main"), recording.thread("side"));
            for (id, [free, start, loaded, computed, arrived, reduced, end]) in (0..).zip(times) {
                if free < start {
                    main.span(Site::region("checkpoint"), free..start, &[]);
                }
                let step = main.step(id, start..end, |main| {
                    main.span(Site::region("load").category(Category::Input), start..loaded, &[]);
                    main.span(Site::activity("forward", "MatMul"), loaded..computed, &[]);
                    main.span(Site::collective("AllReduce"), arrived..reduced, &call(id, RANKS, 4096));
                    main.span(Site::activity("update", "Apply"), reduced..end, &[]);
                });
                side.enter(step);
                let from = side.now_ns().max(start + 7 * MS);
                side.span(Site::activity("summary", "Write"), from..from + MS + added(number, id, "summary"), &[]);
            }
        });
    }
    dir
}

/// Adds `ns` in one place.
pub fn once(place: (u64, u64, &'static str), ns: u64) -> impl Fn(u64, u64, &str) -> u64 {
    move |rank, step, name| if (rank, step, name) == place { ns } else { 0 }
}

/// The JSON of `explain`, whose path must cover the step without gap or overlap.
#[track_caller]
pub fn explain(flags: &[&str], dir: impl AsRef<Path>) -> Json {
    let found = tool::json(&[&["explain"], flags].concat(), dir);
    if let Some(path) = found["step"]["critical_path"].as_array() {
        let start = |item: &Json| item["start_unix_ns"].as_str().unwrap().parse::<u64>().unwrap();
        let end = |item: &Json| start(item) + item["duration_ns"].as_u64().unwrap();
        let reached = path.iter().fold(start(&found["step"]), |now_ns, part| {
            assert_eq!(start(part), now_ns, "{found:#}");
            end(part)
        });
        assert_eq!(reached, end(&found["step"]), "{found:#}");
    }
    found
}

fn words(item: &Json, keys: &[&str]) -> String {
    let word = |key: &&str| item[key].as_str().map_or_else(|| item[key].to_string(), str::to_owned);
    keys.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// Each finding as `cause rank name`.
pub fn findings(found: &Json) -> Vec<String> {
    found["findings"].as_array().unwrap().iter().map(|item| words(item, &["cause", "rank", "name"])).collect()
}

/// Each part of the path as `kind rank name microseconds`.
pub fn path(found: &Json) -> Vec<String> {
    let part = |item: &Json| {
        format!("{} {}", words(item, &["kind", "rank", "name"]), item["duration_ns"].as_u64().unwrap() / US)
    };
    found["step"]["critical_path"].as_array().unwrap().iter().map(part).collect()
}

#[track_caller]
pub fn assert_says(dir: impl AsRef<Path>, text: &str) {
    let output = tool::steptrace(&["explain"], dir).exits(0).stdout;
    assert!(output.contains(text), "{text:?} is not in:\n{output}");
}

/// Each finding as `cause rank name pattern step`.
pub fn patterns(found: &Json) -> Vec<String> {
    let keys = ["cause", "rank", "name", "pattern", "step"];
    found["findings"].as_array().unwrap().iter().map(|item| words(item, &keys)).collect()
}
