//! What must hold for any input that decodes at all.

use std::ffi::OsStr;
use std::hint::black_box;
use std::path::Path;

use steptrace_decode::{Catalog, Event, Point, Selection, Sink, Span, Status};

/// One of these runs on each input. `IN` stands for the input, and `OUT` for a path in a scratch folder.
const COMMANDS: &[&str] = &[
    "info",
    "info --json",
    "summary",
    "summary --json --step 1",
    "summary --from -1us --name *a*",
    "steps",
    "steps --json --category compute",
    "stacks",
    "stacks --json",
    "export -f perfetto -o OUT",
    "export -f chrome -o OUT",
    "export -f folded -o OUT",
    "export -f xspace -o OUT",
    "stepstats --run-metadata --merged -o OUT",
    "stepstats --format json -o OUT",
    "snapshot -o OUT",
    "explain",
    "report -o OUT",
    "diff IN",
    "export -f parquet -o OUT",
    "stepstats --each -o OUT",
];

/// Counts the events, and asks each for all that it has.
#[derive(Default)]
struct Inspect(u64);

fn inspect(event: &Event<'_>) {
    black_box((event.name(), event.op_type(), event.level(), event.thread(), event.step(), event.device()));
    black_box((event.location(), event.is_cut(), event.bytes(), event.transfer(), event.collective()));
    black_box((event.fields().count(), event.attributes().count(), event.flows_in().count(), event.scheduled_ns()));
}

impl Sink for Inspect {
    fn span(&mut self, span: &Span<'_>) {
        inspect(span);
        let (kernel_start_ns, kernel_end_ns) = span.kernel_ns();
        assert!([span.start_ns(), kernel_start_ns, kernel_end_ns, span.end_ns()].is_sorted());
        assert!(span.self_ns() <= span.duration_ns());
        self.0 += u64::from(span.status() != Status::StartClipped);
    }

    fn point(&mut self, point: &Point<'_>) {
        inspect(point);
        self.0 += 1;
    }
}

/// Runs the tool in this process, and returns its exit code.
pub fn tool<'a>(words: impl IntoIterator<Item = &'a OsStr>) -> u8 {
    steptrace_cli::run([OsStr::new("steptrace")].into_iter().chain(words))
}

/// Decodes `path`, and runs the command that `choice` picks on it, if that picks one.
pub fn check(path: &Path, choice: u8, scratch: &Path) {
    let Ok(catalog) = Catalog::open([path]) else { return };
    let mut events = Inspect::default();
    let report = catalog.load(catalog.runs()).decode(&Selection::default(), &mut events);
    let counts = report.events;
    // Kinds of event from a later version count as decoded, and reach no sink.
    assert!(events.0 <= counts.decoded, "{} events, and {counts:?}", events.0);
    assert_eq!(counts.written, counts.decoded.saturating_add(counts.overwritten).saturating_add(counts.dropped));
    if let Some(command) = COMMANDS.get(usize::from(choice % 32)) {
        let out = scratch.join("out");
        let words = command.split(' ').map(|word| match word {
            "IN" => path.as_os_str(),
            "OUT" => out.as_os_str(),
            _ => word.as_ref(),
        });
        tool(words.chain([path.as_os_str()]));
    }
}
