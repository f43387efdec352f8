//! More open spans than the decoder has room for, and spans whose halves different threads decode.

use steptrace_decode::{Batch, Selection, Sink, Span, Split, Status};
use steptrace_testkit::Decoded;
use steptrace_testkit::synthetic::{Process, Recording, Site};
use tempfile::tempdir;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Statuses {
    complete: u64,
    open: u64,
    clipped: u64,
    complete_ns: u64,
}

impl Sink for Statuses {
    fn span(&mut self, span: &Span<'_>) {
        match span.status() {
            Status::Complete => {
                (self.complete, self.complete_ns) = (self.complete + 1, self.complete_ns + span.duration_ns())
            }
            Status::Open => self.open += 1,
            _ => self.clipped += 1,
        }
    }
}

/// Decodes on two threads. Each of the `spans` must come exactly once.
fn decode(spans: u64, record: impl FnOnce(&Recording)) -> Statuses {
    let dir = tempdir().unwrap();
    Process::new().write(&dir, record);
    let mut sinks = [Statuses::default(); 2];
    let mut feeders = sinks.each_mut().map(|sink| |batch: &Batch<'_>| batch.feed(sink));
    let report = crate::load(&dir).scan_parallel(&Selection::default(), Split::Batches, &mut feeders);
    let sum = |count: fn(&Statuses) -> u64| sinks.iter().map(count).sum();
    let all = Statuses {
        complete: sum(|sink| sink.complete),
        open: sum(|sink| sink.open),
        clipped: sum(|sink| sink.clipped),
        complete_ns: sum(|sink| sink.complete_ns),
    };
    assert_eq!(report.damage, []);
    assert_eq!([report.events.written, report.events.decoded, all.complete + all.open + all.clipped], [spans; 3]);
    all
}

fn recurse(depth: u64) -> Statuses {
    decode(depth, |recording| {
        let (site, mut thread) = (recording.site(Site::region("recurse")), recording.thread("main"));
        let open: Vec<_> = (0..depth).map(|n| thread.begin(site, n, &[])).collect();
        open.into_iter().rev().zip(depth..).for_each(|(open, at_ns)| thread.end(open, at_ns));
    })
}

#[test]
fn a_stack_that_overflows_to_the_pending_table_is_still_exact() {
    let depth = 250_000;
    assert_eq!(recurse(depth), Statuses { complete: depth, complete_ns: depth * depth, ..Statuses::default() });
}

#[test]
fn past_all_room_spans_are_clipped_and_counted_once() {
    let statuses = recurse(500_000);
    assert!(statuses.complete > 300_000 && statuses.clipped > 0 && statuses.open == 0, "{statuses:?}");
}

#[test]
fn spans_that_end_in_another_ring_never_pile_up() {
    const SPANS: u64 = 400_000;
    let statuses = decode(2 * SPANS, |recording| {
        let (transfer, work) = (recording.site(Site::transfer("x")), recording.site(Site::region("work")));
        let (mut starter, mut finisher) = (recording.thread("starter"), recording.thread("finisher"));
        // The finisher has much to do first, so its decoder would fall far behind.
        (0..SPANS).for_each(|n| finisher.span(work, n..n, &[]));
        for at_ns in (0..SPANS).map(|n| 1_000_000 + n * 100) {
            let open = starter.begin(transfer, at_ns, &[]);
            finisher.end(open, at_ns + 70);
        }
    });
    assert_eq!((statuses.clipped, statuses.open, statuses.complete_ns), (0, 0, SPANS * 70));
}

#[test]
fn a_span_whose_end_found_no_room_to_wait_is_not_called_open() {
    const LEAKED: u64 = 105_000;
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let (site, mut leaker) = (recording.site(Site::transfer("x")), recording.thread("leaker"));
        (0..LEAKED).for_each(|n| _ = leaker.begin(site, n, &[]));
        let (mut finisher, mut starter) = (recording.thread("finisher"), recording.thread("starter"));
        // The finisher's last blocks begin before the starter's, so the end is decoded first.
        (0..40_000).for_each(|n| finisher.point(Site::instant("filler"), 2 * LEAKED + n, &[]));
        (0..40_000).for_each(|n| starter.point(Site::instant("filler"), 3 * LEAKED + n, &[]));
        let job = starter.begin(Site::transfer("job"), 4 * LEAKED, &[]);
        finisher.end(job, 4 * LEAKED + 100);
    });
    assert_eq!(Decoded::whole(&crate::load(&dir)).one("job").status, Some(Status::EndClipped));
}
