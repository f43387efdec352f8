//! The writer as an importer uses it: with Unix times, and with input that can be wrong.

use std::io::ErrorKind;

use steptrace_decode::{Catalog, Selection, Sink, Span};
use steptrace_write::{Process, Site};

const START_NS: u64 = 1_700_000_000_123_456_789;

struct Spans(Vec<(String, u64, u64)>);

impl Sink for Spans {
    fn span(&mut self, span: &Span<'_>) {
        self.0.push((span.name().to_owned(), span.start_ns(), span.end_ns()));
    }
}

#[test]
fn unix_times_come_back_to_the_nanosecond() {
    let dir = tempfile::tempdir().unwrap();
    // From nanoseconds to days after the start.
    let given: Vec<_> =
        (0..30).map(|n| (format!("op{n}"), START_NS + 3u64.pow(n), START_NS + 2 * 3u64.pow(n))).collect();
    let recording = Process::new("../a b", "node1").start(&dir, START_NS).unwrap();
    let mut main = recording.thread("main");
    given.iter().for_each(|(name, start_ns, end_ns)| main.span(Site::region(name), *start_ns..*end_ns, &[]));
    drop(main);
    assert_eq!(recording.finish().unwrap().parent(), Some(dir.path()));

    let (run, mut found) = (Catalog::open([&dir]).unwrap().load_newest(), Spans(Vec::new()));
    let report = run.decode(&Selection::default(), &mut found);
    assert_eq!((found.0, report.damaged), (given, 0));
    assert_eq!(run.processes()[0].description().program, "../a b");
}

#[test]
fn a_time_that_goes_back_is_an_error_and_leaves_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let recording = Process::new("train", "node1").start(&dir, START_NS).unwrap();
    recording.thread("main").span(Site::region("load"), START_NS - 1..START_NS + 5, &[]);
    let error = recording.finish().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains(&format!("cannot go back to {} ns", START_NS - 1)), "{error}");
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_file_that_cannot_be_written_is_an_error() {
    let dir = tempfile::tempdir().unwrap();
    let recording = Process::new("train", "node1").start(&dir, START_NS).unwrap();
    dir.close().unwrap();
    assert_eq!(recording.finish().unwrap_err().kind(), ErrorKind::NotFound);
}
