//! Batches: their columns, their rows, and their division among threads.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use steptrace_decode::{Batch, BatchSink, Flags, Process, ProcessReport, Run, Selection, Split};
use steptrace_testkit::synthetic::{self, EventKind, Site, Value, key};
use tempfile::{TempDir, tempdir};

#[test]
fn columns_and_stretches_follow_the_ends() {
    let dir = tempdir().unwrap();
    synthetic::Process::new().write(&dir, |recording| {
        let mut thread = recording.thread("main");
        thread.step(7, 0..1000, |thread| {
            thread.nest(Site::region("outer"), 100..900, |thread| {
                thread.span(Site::region("inner").fields(&["n"]), 200..500, &[(key::SITE_FIELD, 3.into())]);
                thread.point(Site::instant("tick"), 600, &[]);
            });
        });
        thread.span(Site::region("after"), 1000..1100, &[]);
    });
    let (run, mut batches) = (crate::load(&dir), 0);
    run.scan(&Selection::default(), &mut |batch: &Batch<'_>| {
        let names = batch.rows().iter().map(|&id| batch.row(id).name.as_deref().unwrap());
        assert_eq!(names.collect::<Vec<_>>(), ["inner", "tick", "outer", "step", "after"]);
        assert_eq!(batch.self_ns(), [300, 0, 500, 200, 100]);
        assert_eq!(batch.flags()[..3], [Flags::HAS_FIELDS, Flags::POINT, Flags::empty()]);
        let stretches = batch.stretches().map(|stretch| (stretch.events, stretch.step.map(|step| step.id)));
        assert_eq!(stretches.collect::<Vec<_>>(), [(0..4, Some(7)), (4..5, None)]);
        let parents = batch.events().map(|event| event.parent());
        assert!(parents.eq([Some(2), Some(2), Some(3), None, None].map(|at| Some(batch.span(at?)?.id()))));
        batches += 1;
    });
    assert_eq!(batches, 1);
}

#[test]
fn self_times_add_up_across_blocks_and_at_any_depth() {
    const DEPTH: u64 = 5000;
    let dir = tempdir().unwrap();
    synthetic::Process::new().write(&dir, |recording| {
        let (site, mut thread) = (recording.site(Site::region("deep")), recording.thread("main"));
        let enter = |n| {
            thread.span(site, n * 100..n * 100 + 60, &[]);
            thread.begin(site, n * 100 + 80, &[])
        };
        let open: Vec<_> = (0..DEPTH).map(enter).collect();
        open.into_iter().rev().for_each(|open| thread.end(open, DEPTH * 100 + 20));
    });
    let mut self_ns = Vec::new();
    crate::load(&dir).scan(&Selection::default(), &mut |batch: &Batch<'_>| self_ns.extend_from_slice(batch.self_ns()));
    assert!(self_ns == [[60; DEPTH as usize], [40; DEPTH as usize]].concat());
}

#[test]
fn a_name_has_one_row_however_and_wherever_it_is_given() {
    let dir = tempdir().unwrap();
    for rank in 0..2 {
        synthetic::Process::new().run("job").rank(rank).write(&dir, |recording| {
            let (unnamed, mut thread) = (Site::unnamed(EventKind::Region), recording.thread("main"));
            thread.span(Site::region(&format!("of rank {rank}")), 0..1, &[]);
            thread.span(Site::region("load"), 1..2, &[]);
            thread.span(unnamed, 2..3, &[(key::NAME, Value::Name(recording.intern("load")))]);
            thread.span(unnamed, 3..4, &[(key::NAME, Value::Inline("load"))]);
        });
    }
    let mut rows = Vec::new();
    crate::load(&dir)
        .scan(&Selection::default(), &mut |batch: &Batch<'_>| rows.extend(batch.rows().iter().map(|row| row.index())));
    assert_eq!(rows, [0, 1, 1, 1, 2, 1, 1, 1]);
}

/// A ring of several segments, with spans that cross them and spans that another ring ends.
fn long_run() -> (TempDir, Run) {
    let dir = tempdir().unwrap();
    synthetic::Process::new().dies().write(&dir, |recording| {
        let (mut main, mut network) = (recording.thread("main"), recording.thread("network"));
        let [op, transfer] = [Site::activity("op", "Add"), Site::transfer("x")].map(|site| recording.site(site));
        main.begin(Site::region("serve"), 0, &[]);
        for (id, at_ns) in (0..70).map(|id| (id, id * 100_000)) {
            let sent = main.begin(transfer, at_ns, &[]);
            main.step(id, at_ns..at_ns + 99_000, |main| {
                (0..900).for_each(|n| main.span(op, at_ns + n * 100..at_ns + n * 100 + id, &[]))
            });
            network.end(sent, at_ns + 250_000);
        }
    });
    let run = crate::load(&dir);
    (dir, run)
}

struct Lister<'a> {
    /// The number of each batch, and a digest of its events.
    batches: Vec<(usize, u64)>,
    /// How many sinks have a batch and have not left, and how often the process was finished.
    inside: &'a AtomicUsize,
    finished: &'a AtomicUsize,
}

impl BatchSink for Lister<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        self.inside.fetch_add(self.batches.is_empty().into(), Relaxed);
        let facts = batch.events().flat_map(|event| {
            [
                event.start_ns(),
                event.end_ns(),
                event.step_id().unwrap_or(0),
                event.parent().unwrap_or_default().number(),
            ]
        });
        self.batches.push((
            batch.number(),
            facts.chain(batch.self_ns().iter().copied()).fold(0, steptrace_format::layout::mix),
        ));
    }

    fn leave_process(&mut self, _: &Process) {
        self.inside.fetch_sub((!self.batches.is_empty()).into(), Relaxed);
    }

    fn finish_process(&mut self, _: &Process, report: &ProcessReport) {
        assert_eq!((self.inside.load(Relaxed), report.events.decoded), (0, 1 + 70 * 902));
        self.finished.fetch_add(1, Relaxed);
    }
}

#[test]
fn the_batches_are_the_same_for_any_number_of_threads() {
    let (_dir, run) = long_run();
    let batches = |threads: usize| {
        let (inside, finished) = (&AtomicUsize::new(0), &AtomicUsize::new(0));
        let mut sinks: Vec<_> = (0..threads).map(|_| Lister { batches: Vec::new(), inside, finished }).collect();
        run.scan_parallel(&Selection::default(), Split::Batches, &mut sinks);
        assert!(sinks.iter().all(|sink| sink.batches.is_sorted()) && finished.load(Relaxed) == 1);
        let mut all: Vec<_> = sinks.into_iter().flat_map(|sink| sink.batches).collect();
        all.sort_unstable();
        all
    };
    let expected = batches(1);
    assert!(expected.len() > 4);
    assert_eq!([batches(2), batches(7)], [expected.clone(), expected]);
}

#[test]
fn one_ring_keeps_several_threads_busy() {
    let ((_dir, run), busy) = (long_run(), AtomicUsize::new(0));
    // A sink holds on to a batch of the long ring until the other has one too.
    let sink = |batch: &Batch<'_>| {
        if batch.len() > 1000 {
            busy.fetch_add(1, Relaxed);
            steptrace_testkit::wait_until(|| busy.load(Relaxed) > 1);
        }
    };
    run.scan_parallel(&Selection::default(), Split::Batches, &mut [sink; 2]);
    assert!(busy.into_inner() > 2);
}

#[test]
#[should_panic = "the sink's own"]
fn a_sink_that_panics_holds_up_no_other() {
    let sink = |batch: &Batch<'_>| assert!(batch.len() < 1000, "the sink's own");
    long_run().1.scan_parallel(&Selection::default(), Split::Batches, &mut [sink; 4]);
}
