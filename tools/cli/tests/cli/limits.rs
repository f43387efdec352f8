//! Input that is built to cost much, under real caps on memory and processor time.
//!
//! `scripts/long-tests` runs every command on more of it.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use steptrace_format::layout::{ProcessHeader, RingHeader};
use steptrace_format::word_of;
use steptrace_testkit::synthetic::{EventKind, Process, Recording, Site, StepState, Value, key};
use tempfile::tempdir;

use crate::tool::{command, run};

/// `IN` stands for the input, and `OUT` for a new path.
const EVERY_COMMAND: &[&str] = &[
    "info",
    "info --json",
    "summary --json",
    "steps",
    "steps --json",
    "stacks",
    "stacks --json",
    "export -f perfetto -o -",
    "export -f chrome -o -",
    "export -f folded -o -",
    "stepstats --merged --format pb -o -",
    "stepstats --merged --run-metadata --format pb -o -",
    "stepstats --merged --format json",
    "snapshot -o -",
    "explain",
    "report -o -",
    "export -f xspace -o OUT",
    "export -f parquet -o OUT",
    "diff IN",
];

/// Runs a command with 256 MiB and eight times the input, and time in proportion to the input.
fn capped(words: &str, folder: &Path) -> Result<(), String> {
    let on_disk = |file: std::io::Result<fs::DirEntry>| file.unwrap().metadata().unwrap().blocks() * 512;
    let bytes: u64 = folder.read_dir().unwrap().map(on_disk).sum();
    let seconds = (10 + (bytes >> 20)) * if cfg!(debug_assertions) { 4 } else { 1 };
    let caps = [(libc::RLIMIT_DATA, (256 << 20) + 8 * bytes), (libc::RLIMIT_CPU, seconds), (libc::RLIMIT_CORE, 0)];
    let mut command = command();
    // SAFETY: the closure only makes system calls, with values that it owns.
    unsafe {
        command.pre_exec(move || {
            let set = |(resource, cap)| libc::setrlimit(resource, &libc::rlimit { rlim_cur: cap, rlim_max: cap }) == 0;
            if caps.into_iter().all(set) { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        })
    };
    let scratch = tempdir().unwrap();
    let arguments = words.split(' ').map(|word| match word {
        "IN" => folder.to_owned(),
        "OUT" => scratch.path().join("out"),
        _ => word.into(),
    });
    let ran = run(command.args(arguments).arg(folder).stdout(Stdio::null()));
    let has_no_step = ran.code == Some(1) && ["stepstats", "explain"].iter().any(|word| words.starts_with(word));
    let is_too_long = ran.code == Some(1) && ran.stderr.contains("xprof cannot show over 106 days");
    if matches!(ran.code, Some(0 | 3)) || has_no_step || is_too_long {
        Ok(())
    } else {
        Err(format!("{words}: {ran:?}"))
    }
}

type Shape = fn(&Recording, u64);

fn leaked_guards(recording: &Recording, count: u64) {
    let (site, mut thread) = (recording.site(Site::region(&"x".repeat(1000))), recording.thread("main"));
    (0..count).for_each(|n| _ = thread.begin(site, n, &[]));
}

fn threads_with_long_names(recording: &Recording, count: u64) {
    let (site, name) = (recording.site(Site::instant("x")), "x".repeat(1000));
    let mut thread = recording.thread("main");
    for n in 0..count / 4 {
        thread.replace(&name);
        thread.begin(site, n, &[]);
    }
}

fn annotations_with_long_names(recording: &Recording, count: u64) {
    let site = recording.site(Site::new(EventKind::Annotation, &"x".repeat(1000)).op_type("Conv"));
    let mut thread = recording.thread("main");
    (0..63).for_each(|_| _ = thread.begin(site, 0, &[]));
    (0..count / 4).for_each(|n| thread.span(site, n..n, &[]));
}

fn a_step_for_each_event(recording: &Recording, count: u64) {
    let (site, mut thread) = (recording.site(Site::instant("x")), recording.thread("main"));
    for n in 1..count / 4 {
        thread.enter(StepState { id: n % 1000, serial: n, ..StepState::NONE });
        thread.point(site, n, &[]);
    }
}

/// Two durations far apart make a wide histogram.
fn names_with_wide_histograms(recording: &Recording, count: u64) {
    let (site, mut thread) = (recording.site(Site::unnamed(EventKind::Region)), recording.thread("main"));
    for n in 0..count / 8 {
        let name = (n / 2).to_string();
        let times = [(key::NAME, Value::Inline(&name)), (key::START, 0.into()), (key::END, ((n % 2) << 62).into())];
        thread.span(site, n..n, &times);
    }
}

fn guards_dropped_oldest_first(recording: &Recording, count: u64) {
    let (site, mut thread) = (recording.site(Site::region("x")), recording.thread("main"));
    let open: Vec<_> = (0..count / 8).map(|n| thread.begin(site, n, &[])).collect();
    open.into_iter().for_each(|open| thread.end(open, count));
}

fn one_span_with_endless_fields(recording: &Recording, count: u64) {
    let mut thread = recording.thread("main");
    let (open, names) = (thread.begin(Site::region("x"), 0, &[]), (0..count / 16).map(|n| n.to_string()));
    names.for_each(|name| thread.amend(&open, &[(recording.field(&name), 1.into())]));
}

const SHAPES: [(&str, Shape); 7] = [
    ("leaked guards", leaked_guards),
    ("threads with long names", threads_with_long_names),
    ("annotations with long names", annotations_with_long_names),
    ("a step for each event", a_step_for_each_event),
    ("names with wide histograms", names_with_wide_histograms),
    ("guards dropped oldest first", guards_dropped_oldest_first),
    ("one span with endless fields", one_span_with_endless_fields),
];

fn check(shapes: &[(&str, Shape)], count: u64, commands: &[&str]) {
    let mut failures = Vec::new();
    for (name, shape) in shapes {
        let dir = tempdir().unwrap();
        let folder = Process::new().dies().write(&dir, |recording| shape(recording, count));
        let failed = commands.iter().filter_map(|words| capped(words, &folder).err());
        failures.extend(failed.map(|failure| format!("{name}: {failure}")).inspect(|failure| eprintln!("{failure}")));
    }
    assert_eq!(failures.len(), 0);
}

#[test]
fn a_million_leaked_guards() {
    check(&SHAPES[..1], 1_000_000, &["summary", "stacks --last 0"]);
}

#[test]
fn costly_shapes() {
    check(&SHAPES[1..], 400_000, &["summary"]);
}

#[test]
fn deep_stacks_and_endless_fields_take_time_in_proportion() {
    check(&SHAPES[..1], 100_000, &["export -f folded -o -"]);
    check(&SHAPES[6..], 3_000_000, &["export -f chrome -o -"]);
}

#[test]
fn stepstats_that_are_far_larger_than_their_recording_are_not_held_in_memory() {
    let forms = ["stepstats --format text", "stepstats --format json", "stepstats --run-metadata --format pb -o -"];
    check(&SHAPES[2..3], 600_000, &forms);
}

#[test]
#[ignore = "takes minutes without optimization"]
fn every_command_on_every_costly_shape() {
    check(&SHAPES, 3_000_000, EVERY_COMMAND);
}

#[test]
fn no_declared_size_is_trusted() {
    let ring_words = [
        word_of!(RingHeader, block_words),
        word_of!(RingHeader, slots),
        word_of!(RingHeader, blocks),
        word_of!(RingHeader, newest),
        word_of!(RingHeader, dropped),
    ];
    let process_words = [word_of!(ProcessHeader, description_words), word_of!(ProcessHeader, rings)];
    let dir = tempdir().unwrap();
    let folder = Process::new().write(&dir, |recording| guards_dropped_oldest_first(recording, 80));
    for (name, word) in
        ring_words.map(|word| ("ring-0", word)).into_iter().chain(process_words.map(|word| ("process", word)))
    {
        let (path, whole) = (folder.join(name), fs::read(folder.join(name)).unwrap());
        for value in [0, 1 << 16, u32::MAX.into(), u64::MAX] {
            let file = fs::File::options().write(true).open(&path).unwrap();
            file.write_all_at(&u64::to_le_bytes(value), word as u64 * 8).unwrap();
            for words in ["info", "summary"] {
                assert_eq!(capped(words, &folder), Ok(()), "{value} in word {word} of {name}");
            }
        }
        fs::write(path, whole).unwrap();
    }
}

#[test]
fn no_declared_number_of_ranks_is_trusted() {
    let dir = tempdir().unwrap();
    let folder = Process::new().rank(0).dies().write(&dir, |recording| {
        let mut thread = recording.thread("main");
        for seq in 0..100u64 {
            let call = [(key::GROUP, "all".into()), (key::SEQ, seq.into()), (key::SIZE, u64::MAX.into())];
            thread.begin(Site::collective("AllReduce"), seq, &call);
        }
    });
    let last_of_many =
        Process::new().rank(1 << 30).ranks(u64::MAX).write(&dir, |recording| leaked_guards(recording, 1));
    for words in ["explain", "explain --json", "report -o -"] {
        assert_eq!((capped(words, &folder), capped(words, &last_of_many)), (Ok(()), Ok(())));
    }
}

/// A damaged clock gives such times, and a few of them add up to more than 64 bits hold.
#[test]
fn steps_and_spans_of_centuries_overflow_no_sum() {
    const CENTURIES_NS: u64 = 7 << 60;
    for (steps, has_ops) in [(1, true), (8, true), (8, false)] {
        let dir = tempdir().unwrap();
        let folder = Process::new().write(&dir, |recording| {
            for id in 0..steps {
                let mut thread = recording.thread("worker");
                let (step, _) = thread.begin_step(id, (id > 5).then_some("other"), id);
                let end_ns = CENTURIES_NS / (1 + id % 2);
                if has_ops {
                    thread.span(Site::activity("op", "Op"), 10..end_ns - 10, &[]);
                }
                thread.end(step, end_ns);
            }
        });
        let failed: Vec<_> = EVERY_COMMAND.iter().filter_map(|words| capped(words, &folder).err()).collect();
        assert_eq!(failed, [""; 0]);
    }
}

#[test]
fn files_that_are_mostly_holes_cost_little() {
    let dir = tempdir().unwrap();
    let folder = Process::new().write(&dir, |recording| guards_dropped_oldest_first(recording, 80));
    for name in ["ring-0", "names", "process"] {
        fs::File::options().write(true).open(folder.join(name)).unwrap().set_len(1 << 40).unwrap();
    }
    assert_eq!(capped("summary", &folder), Ok(()));
}
