//! The recordings in `tests/data`, which every later release must read as their own did.

mod second_reader;

use std::fs;
use std::path::{Path, PathBuf};

use steptrace::{DataType, MemoryUse, Op, Output};
use steptrace::{activity, annotation, collective, counter, device_work, instant, launch};
use steptrace::{region, schedule, sent, step, transfer};
use steptrace_decode::{Catalog, EventKind, State, Status};
use steptrace_format::layout::{MAJOR_VERSION, MINOR_VERSION};
use steptrace_testkit::{Decoded, OwnedEvent, Scenario};

/// Readers may interpolate between anchors differently.
const TOLERANCE_NS: u64 = 2_000;

fn folder_of(major: u32, minor: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/format-{major}.{minor}"))
}

fn decode(folder: &Path) -> Decoded {
    let run = Catalog::open([folder]).unwrap().load_newest();
    let found = run.processes()[0].description();
    assert_eq!((&*found.host, found.run.as_deref(), found.rank), ("sample-host", Some("sample-run"), Some(1)));
    assert_eq!(found.state, State::Exited);
    Decoded::whole(&run)
}

fn listing(decoded: &Decoded) -> String {
    let line = |event: &OwnedEvent| {
        let OwnedEvent { start_ns, end_ns, kind, name, status, thread_name, step, device, .. } = event;
        let parent = decoded.events.iter().find(|other| other.id.is_some() && other.id == event.parent);
        let context = (thread_name, step, device, parent.map(|parent| &parent.name), &event.annotation);
        format!("{start_ns} {end_ns} {kind} {name:?} {status:?} {context:?} {:?} {:?}\n", event.options, event.fields)
    };
    let mut lines: Vec<_> = decoded.events.iter().collect();
    lines.sort_by_key(|event| (event.name.clone(), event.start_ns));
    format!("{:?}\n{}", decoded.counts(), lines.into_iter().map(line).collect::<String>())
}

fn is_same_but_for_rounding(one: &str, other: &str) -> bool {
    let is_same_word = |(one, other): (&str, &str)| match (one.parse::<u64>(), other.parse::<u64>()) {
        (Ok(one), Ok(other)) if one.checked_ilog10() == Some(18) => one.abs_diff(other) <= TOLERANCE_NS,
        _ => one == other,
    };
    one.len() == other.len() && one.split([' ', '"']).zip(other.split([' ', '"'])).all(is_same_word)
}

#[test]
fn version_1_0_decodes_to_its_events() {
    assert_decodes_to_its_events(folder_of(1, 0));
}

#[test]
fn version_1_1_decodes_to_its_events() {
    assert_decodes_to_its_events(folder_of(1, 1));
}

#[track_caller]
fn assert_decodes_to_its_events(folder: std::path::PathBuf) {
    let (decoded, expected) = (decode(&folder), fs::read_to_string(folder.join("events.txt")).unwrap());
    let found = listing(&decoded);
    assert_eq!(found.lines().count(), expected.lines().count(), "{found}");
    for (found, expected) in found.lines().zip(expected.lines()) {
        assert!(is_same_but_for_rounding(found, expected), "found    {found}\nexpected {expected}");
    }
    assert!(EventKind::ALL[..13].iter().all(|&kind| decoded.events.iter().any(|event| event.kind == kind)));
}

/// The reader knows only `docs/format.md`, so this holds the page, the sample and the recorder together.
#[test]
fn a_reader_written_from_the_specification_agrees_with_the_decoder() {
    let recorded = record_sample();
    let fresh = recorded.run().processes()[0].description().path.clone();
    for folder in [folder_of(1, 0).join("recording"), fresh] {
        let (decoded, mut read) = (decode(&folder), second_reader::read(&folder));
        let cpu_time = (folder != folder_of(1, 0).join("recording")).then_some(12);
        let kinds = [1, 2, 5, 6, 7, 8, 9, 10, 11].into_iter().chain(cpu_time).collect();
        assert_eq!((read.counts, read.record_kinds), (decoded.counts(), kinds));
        let mut events: Vec<_> = decoded.events.iter().collect();
        events.sort_by_key(|event| (event.name.clone(), event.start_ns));
        read.events.sort_by_key(|event| (event.values["1"].clone(), event.start_ns));
        for (event, read) in events.iter().zip(&read.events) {
            let facts = (&read.values["1"], read.thread, read.step, read.end_ns.is_some());
            assert_eq!(facts, (&event.name, event.thread, event.step, event.status == Some(Status::Complete)));
            assert!(event.fields.iter().all(|(name, value)| read.values[name] == *value), "{event:?} {read:?}");
            // The anchors of a fresh recording are as tight as the machine's load allows.
            if !folder.starts_with(&recorded.dir) && !event.options.contains_key("start") {
                assert!(read.start_ns.abs_diff(event.start_ns) <= TOLERANCE_NS, "{event:?} {read:?}");
                assert!(read.end_ns.is_none_or(|ns| ns.abs_diff(event.end_ns) <= TOLERANCE_NS), "{event:?} {read:?}");
            }
        }
    }
}

fn sample() {
    steptrace::set_thread_name("main");
    std::mem::forget((region!("left open", rows = 64), transfer!("pending", from: "/task:0", to: "/task:1", id: 9)));
    let (long, moved) = (region!("outlives its block"), region!("detached late"));
    (0..20).for_each(|index| instant!("filler", index = index, text = "x".repeat(900)));
    long.field("late", true);
    let moved = moved.detach();
    long.end();
    let step = step!(u64::MAX, session: "train", trace: 2);
    let (context, flow) = (step.context(), schedule!("task"));
    sent!("gradient", from: "/task:1", to: "/task:0", bytes: 4096);
    let work = move || {
        let _in_step = context.enter();
        steptrace::set_thread_device("/device:CPU:1");
        let op = Op::builder("dense", "MatMul").inputs(["x", "^init"]).register().begin_following(flow);
        op.kernel_start();
        op.output(Output::new(0, DataType::F32, &[64i64, -1]).bytes(2560).allocator("cpu"));
        op.memory(MemoryUse::new("cpu", 2560).peak(2560));
        op.allocate("cpu", 2560).release();
        activity!(String::from("relu"), "Relu", expensive: false, after: op).fail("no memory");
        moved.field("ended on", "worker");
    };
    std::thread::Builder::new().name("worker".into()).spawn(work).unwrap().join().unwrap();
    let annotations = (annotation!("model", "Call"), annotation!("conv", "Conv2D"));
    launch!("launch", correlation: 17);
    drop(annotations);
    device_work!("kernel", device: "/device:GPU:0", stream: 3, start: 1_000u64, end: 2_000u64, correlation: 17);
    collective!("AllReduce", group: "dp", size: 2, seq: 5).bytes(16);
    drop(step);
    // Longer than any anchor serves.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    counter!("depth", -3);
    instant!("värden 🦀", wide = u64::MAX, low = i64::MIN, half = 0.5, sizes = [2u32, 3], cut = "é".repeat(600));
}

fn record_sample() -> steptrace_testkit::Recorded {
    let variables = [("BUFFER", "16K"), ("HOST", "sample-host"), ("RUN", "sample-run"), ("RANK", "1")];
    let set = |scenario: Scenario, (name, value)| scenario.env(&format!("STEPTRACE_{name}"), value);
    variables.into_iter().fold(Scenario::new(), set).run(sample)
}

#[test]
#[ignore = "writes the sample of a new version of the format"]
fn keep_a_recording_of_this_version() {
    let (recorded, folder) = (record_sample(), folder_of(MAJOR_VERSION, MINOR_VERSION));
    fs::create_dir(&folder).expect("a kept recording is never replaced");
    fs::create_dir(folder.join("recording")).unwrap();
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let boot_id = boot_id.trim().as_bytes();
    for file in fs::read_dir(&recorded.run().processes()[0].description().path).unwrap().map(Result::unwrap) {
        let mut bytes = fs::read(file.path()).unwrap();
        if let Some(at) = bytes.windows(boot_id.len()).position(|window| window == boot_id) {
            bytes[at..][..boot_id.len()].fill(b'0');
        }
        fs::write(folder.join("recording").join(file.file_name()), bytes).unwrap();
    }
    fs::write(folder.join("events.txt"), listing(&decode(&folder))).unwrap();
}
