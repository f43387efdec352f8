//! `steptrace events`

mod follow;
mod line;
mod sorter;

use std::collections::BinaryHeap;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use steptrace_decode::{Batch, BatchSink, Context, Event, Report, Run, Selection};

use self::line::Lines;
use self::sorter::{Key, Sorter};
use crate::Outcome;
use crate::input::{self, Input};
use crate::selection::Filters;

/// Lines that take more than this are sorted in a temporary file.
const SORTED_BYTES: usize = 32 << 20;
/// Of a run with more bytes than this, so many events are printed before the rest are sorted: `head` needs no more.
const LARGE_RUN_BYTES: u64 = 4 << 20;
const FIRST_EVENTS: usize = 10_000;

/// Print the events themselves in time order, one a line
#[derive(clap::Args)]
#[command(after_help = "Examples:
  steptrace events --step 7 | grep all_reduce
  steptrace events --follow --from -0s --min-duration 50ms
  steptrace events --json --name request | jq .fields.tenant")]
pub(crate) struct Events {
    #[command(flatten)]
    input: Input,
    /// Go on until the run ends, and print each event once it has ended
    #[arg(short, long, conflicts_with = "attempt")]
    follow: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Events {
    pub(crate) fn run(self) -> Result<Outcome> {
        let (mut lines, mut out) = (Lines::new(self.json), BufWriter::with_capacity(1 << 16, io::stdout().lock()));
        if self.follow {
            return follow::follow(&self.input.runs, &self.filters, &mut lines, &mut out);
        }
        let (run, context) = (self.input.load()?, input::context());
        let selection = self.filters.resolve(&run)?;
        let first_until_ns = end_of_first_events(&run, &selection, &context)?;
        let mut print = |is_wanted: &dyn Fn(u64) -> bool| -> Result<Report> {
            // Of two that start together, the longer contains the other.
            let key = |event: &Event<'_>| {
                is_wanted(event.start_ns()).then(|| Key::from(event.start_ns()) << 64 | Key::from(!event.end_ns()))
            };
            let mut sorter = Sorter::new(SORTED_BYTES);
            let report = gather(&run, &selection, &context, key, &mut lines, &mut sorter)?;
            sorter.finish(|_, line| Ok(out.write_all(line)?))?;
            out.flush()?;
            Ok(report)
        };
        if let Some(until_ns) = first_until_ns {
            print(&|start_ns| start_ns < until_ns)?;
        }
        Ok(input::conclude(&print(&|start_ns| first_until_ns.is_none_or(|until_ns| start_ns >= until_ns))?))
    }
}

/// The time before which the first events start, if they are worth a pass of their own.
fn end_of_first_events(run: &Run, selection: &Selection, context: &Context) -> Result<Option<u64>> {
    if run.bytes(selection) <= LARGE_RUN_BYTES {
        return Ok(None);
    }
    let mut earliest = BinaryHeap::new();
    context.scan(run, selection, &mut |batch: &Batch<'_>| {
        for &start_ns in batch.start_ns() {
            if earliest.len() < FIRST_EVENTS {
                earliest.push(start_ns);
            } else if let Some(mut latest) = earliest.peek_mut().filter(|latest| start_ns < **latest) {
                *latest = start_ns;
            }
        }
    })?;
    Ok(earliest.peek().copied().filter(|_| earliest.len() == FIRST_EVENTS))
}

/// Gives the sorter a line for each selected event that has a key.
fn gather(
    run: &Run,
    selection: &Selection,
    context: &Context,
    key: impl Fn(&Event<'_>) -> Option<Key>,
    lines: &mut Lines,
    sorter: &mut Sorter,
) -> Result<Report> {
    struct UntilFailure<F>(F, Result<()>);
    impl<F: FnMut(Event<'_>) -> Result<()>> BatchSink for UntilFailure<F> {
        fn batch(&mut self, batch: &Batch<'_>) {
            if self.1.is_ok() {
                self.1 = batch.events().try_for_each(&mut self.0);
            }
        }

        fn has_enough(&self) -> bool {
            self.1.is_err()
        }
    }
    let add = |event: Event<'_>| key(&event).map_or(Ok(()), |key| sorter.add(key, |out| lines.write(event, out)));
    let mut sink = UntilFailure(add, Ok(()));
    let report = context.scan(run, selection, &mut sink)?;
    sink.1.map(|()| report)
}
