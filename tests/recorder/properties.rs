//! Random programs, run through the macros, decode to what a simple model predicts.

mod execute;
mod plan;

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use steptrace_decode::Status;
use steptrace_testkit::{Decoded, OwnedEvent, Scenario};

use self::plan::{Choice, Plan, Predicted};

/// A longer run sets `PROPTEST_CASES`.
const CASES: u32 = 40;
const PROGRAM: &str = "PROGRAM";

fn name(index: usize) -> String {
    format!("e{index}")
}

fn text(length: usize) -> String {
    "t".repeat(length)
}

/// What holds of every decoded event, whatever was lost.
fn check_event(event: &OwnedEvent, predicted: &Predicted) {
    let facts = (event.kind, event.step, event.thread_name.clone());
    assert_eq!(facts, (predicted.kind, predicted.step, format!("t{}", predicted.thread)), "{event:?}");
    let kept = event.fields["text"].trim_end_matches('…');
    assert!(kept == text(predicted.text) || (event.is_cut && kept.len() >= 128), "{event:?}");
    assert!(!event.fields.contains_key("value") || predicted.values.contains(&event.number("value")), "{event:?}");
    let lost_its_end = event.status == Some(Status::EndClipped) && predicted.status == Some(Status::Complete);
    assert!(event.status == predicted.status || (lost_its_end && predicted.is_detached), "{event:?} {predicted:?}");
    assert!(event.start_ns + event.self_ns <= event.end_ns);
}

fn check(plan: &Plan, decoded: &Decoded, stops: bool) {
    let index = |event: &OwnedEvent| event.name[1..].parse::<usize>().unwrap();
    let index = |event: &OwnedEvent| if event.name == "step" { event.number("index") as usize } else { index(event) };
    let found: BTreeMap<_, _> = decoded.events.iter().map(|event| (index(event), event)).collect();
    let (written, kept) = (plan.events.len() as u64, found.len() as u64);
    let lost = written - kept;
    assert_eq!(decoded.counts(), if stops { (written, kept, 0, lost) } else { (written, kept, lost, 0) });
    let is_whole = lost == 0 && !decoded.report.processes[0].gaps.iter().any(|gap| gap.events > 0);
    // For each thread: its latest start, and whether it has come to the end of the ring.
    let mut threads: BTreeMap<usize, (u64, bool)> = BTreeMap::new();
    for (index, predicted) in plan.events.iter().enumerate() {
        let (latest_ns, is_past_edge) = threads.entry(predicted.thread).or_default();
        let Some(event) = found.get(&index) else {
            assert!(stops || !*is_past_edge, "event {index} is newer than one that was kept");
            assert!(stops || predicted.status != Some(Status::Open), "open span {index} is missing");
            *is_past_edge = stops;
            continue;
        };
        check_event(event, predicted);
        if stops {
            assert!(!*is_past_edge, "event {index} is newer than one that was dropped");
            assert_eq!(event.status, predicted.status);
        }
        // A span can outlive its block. A point cannot.
        *is_past_edge |= !stops && predicted.status.is_none();
        if is_whole || stops || *is_past_edge {
            assert!(*latest_ns <= event.start_ns, "event {index} starts before the one before it");
            *latest_ns = event.start_ns;
        }
        if is_whole || stops {
            assert_eq!(event.parent, predicted.parent.and_then(|parent| found[&parent].id), "{event:?}");
        }
        // A ring that has stopped drops amendments too, and can do so before it drops an event.
        if is_whole && !stops || (*is_past_edge && !stops && !predicted.is_detached) {
            assert_eq!(event.fields.get("value"), predicted.values.last().map(u64::to_string).as_ref(), "{event:?}");
            assert_eq!((event.status, event.is_cut), (predicted.status, false));
        }
    }
}

/// Returns how many of the programs lost events, and how many did not.
fn run_programs(seed: u8, buffers_kib: impl Strategy<Value = u32>, when_full: &str) -> [u32; 2] {
    if Scenario::is_child() {
        let numbers: Vec<u16> =
            std::env::var(PROGRAM).unwrap().split_whitespace().map(|n| n.parse().unwrap()).collect();
        Scenario::new().run(|| execute::execute(Plan::new(numbers.as_chunks().0)));
    }
    let cases = std::env::var("PROPTEST_CASES").map_or(CASES, |cases| cases.parse().unwrap());
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 200, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]));
    let outcomes = std::cell::Cell::new([0, 0]);
    let result = runner.run(&(vec(any::<Choice>(), 1..400), buffers_kib), |(program, buffer)| {
        let numbers: Vec<_> = program.as_flattened().iter().map(u16::to_string).collect();
        let scenario = Scenario::new().env(PROGRAM, numbers.join(" ")).env("STEPTRACE_BUFFER", format!("{buffer}K"));
        let recorded = scenario.env("STEPTRACE_WHEN_FULL", when_full).run(|| ());
        let plan = Plan::new(&program);
        if !plan.events.is_empty() {
            let decoded = recorded.decode();
            check(&plan, &decoded, when_full == "stop");
            let mut counts = outcomes.get();
            counts[usize::from(decoded.events.len() == plan.events.len())] += 1;
            outcomes.set(counts);
        }
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
    outcomes.get()
}

#[test]
fn a_large_ring_keeps_exactly_the_program() {
    assert!(matches!(run_programs(1, 2048..32_768u32, "overwrite"), [0, (1..)]));
}

#[test]
fn a_ring_that_wraps_keeps_the_newest_events_and_the_open_spans() {
    assert!(matches!(run_programs(2, 16..64u32, "overwrite"), [(10..), (1..)]));
}

#[test]
fn a_ring_that_stops_keeps_the_oldest_events_with_their_ends() {
    assert!(matches!(run_programs(3, 16..64u32, "stop"), [(10..), (1..)]));
}
