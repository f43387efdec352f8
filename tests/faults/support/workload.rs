//! A writer that never ends, whose every event can be checked by itself, and the check.
//!
//! Each worker numbers its events. It notes its progress in a shared file, which outlives it.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use memmap2::MmapRaw;
use steptrace::{instant, region, transfer};
use steptrace_decode::{Event, EventCounts, Point, Run, Selection, Sink, Span, Status};
use steptrace_format::layout::mix;
use tempfile::NamedTempFile;

use super::os;

/// After how many events each worker's thread gives way to a new one.
const LIVES: [u64; 4] = [u64::MAX, u64::MAX, 4_999, 211];
/// Each event whose number is a multiple of this is a span that stays open until the next such one.
const HOLD: u64 = 1_500;
const TEXT: &str = "the quick brown fox jumps over the lazy dog, and then it jumps back again";

#[repr(C)]
pub struct Progress<N> {
    /// Events whose macros have been called.
    pub begun: N,
    /// Events whose macros have returned.
    pub acknowledged: N,
    /// The first event of the worker's thread, or `u64::MAX` once that is about to exit.
    pub thread_since: N,
}

impl Progress<u64> {
    /// The last acknowledged event, unless its thread has given up its ring.
    pub fn must_be_there(&self) -> Option<u64> {
        (self.thread_since < self.acknowledged).then(|| self.acknowledged - 1)
    }

    /// The span that is certain to be open.
    pub fn must_be_open(&self) -> Option<u64> {
        let held = self.must_be_there()? / HOLD * HOLD;
        (held >= self.thread_since && self.begun <= held + HOLD).then_some(held)
    }
}

pub struct Ledger(MmapRaw);

impl Ledger {
    pub fn create() -> (NamedTempFile, Self) {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(size_of::<[Progress<u64>; LIVES.len()]>() as u64).unwrap();
        let ledger = Self::open(file.path());
        (file, ledger)
    }

    fn open(path: &Path) -> Self {
        Self(MmapRaw::map_raw(&std::fs::File::options().read(true).write(true).open(path).unwrap()).unwrap())
    }

    fn workers(&self) -> &[Progress<AtomicU64>; LIVES.len()] {
        // SAFETY: the mapping is aligned, has this size, and is only accessed through atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }

    pub fn read(&self) -> [Progress<u64>; LIVES.len()] {
        self.workers().each_ref().map(|worker| Progress {
            begun: worker.begun.load(SeqCst),
            acknowledged: worker.acknowledged.load(SeqCst),
            thread_since: worker.thread_since.load(SeqCst),
        })
    }

    pub fn begun(&self) -> u64 {
        self.read().iter().map(|worker| worker.begun).sum()
    }

    pub fn acknowledged(&self) -> u64 {
        self.read().iter().map(|worker| worker.acknowledged).sum()
    }
}

/// What event `n` of a worker holds, besides those two numbers.
fn contents(worker: u64, n: u64, names: u64, name: &mut String) -> (u64, &'static str) {
    name.clear();
    write!(name, "op-{worker}-{}", n / 8 % names).unwrap();
    let check = mix(mix(1, worker), n);
    (check, &TEXT[..check as usize % TEXT.len()])
}

fn work(worker: u64, progress: &Progress<AtomicU64>, names: u64) {
    let (first, mut name, mut held) = (progress.begun.load(SeqCst), String::new(), None::<Box<dyn Any>>);
    progress.thread_since.store(first, SeqCst);
    for n in first..first.saturating_add(LIVES[worker as usize]) {
        let ((check, text), step) = (contents(worker, n, names, &mut name), n / 100);
        let span = || region!(name, step: step, worker = worker, n = n, check = check, text = text);
        let detached =
            || transfer!(name, from: "a", to: "b", step: step, worker = worker, n = n, check = check, text = text);
        progress.begun.store(n + 1, SeqCst);
        if n % HOLD == 0 {
            drop(held.take());
            held = Some(if (n / HOLD).is_multiple_of(2) { Box::new(span()) } else { Box::new(detached()) });
        } else {
            match check >> 60 {
                0 => detached().bytes(n),
                1..8 => span().end(),
                _ => instant!(name, step: step, worker = worker, n = n, check = check, text = text),
            }
        }
        progress.acknowledged.store(n + 1, SeqCst);
    }
    progress.thread_since.store(u64::MAX, SeqCst);
}

/// Records until it is killed, or until its parent is. Each worker has this many distinct names.
pub fn write_for_ever(names: u64) {
    let ledger: &Ledger = Box::leak(Box::new(Ledger::open(std::env::var("LEDGER").unwrap().as_ref())));
    println!("starting");
    steptrace::recording_folder().unwrap();
    for (worker, progress) in (0..).zip(ledger.workers()) {
        std::thread::spawn(move || {
            loop {
                os::on_thread(move || work(worker, progress, names));
            }
        });
    }
    std::io::stdin().lines().next();
}

/// The events that were decoded of one thread.
#[derive(Default)]
pub struct Trail {
    pub worker: usize,
    /// Sorted.
    pub numbers: Vec<u64>,
    pub open: Vec<u64>,
    /// The first and the last of the events that the decoder must pass on in order.
    in_order: Option<(u64, u64)>,
    last_ns: u64,
}

impl Trail {
    #[track_caller]
    fn assert_gapless(&self, first: u64, last: u64) {
        let present = self.numbers.iter().filter(|n| (first..=last).contains(n)).count();
        assert_eq!(present as u64, last - first + 1, "a gap within {first}..={last} of {:?}", self.numbers);
    }

    /// For a writer that has stopped. A long span can be older than all the rest.
    #[track_caller]
    pub fn assert_gapless_to_its_end(&self) {
        if let (Some(&first), Some(&last)) = (self.numbers.iter().find(|&n| n % HOLD != 0), self.numbers.last()) {
            self.assert_gapless(first, last);
        }
    }
}

struct Checker {
    names: u64,
    name: String,
    trails: BTreeMap<u32, Trail>,
}

impl Checker {
    fn take(&mut self, event: &Event<'_>, at_ns: u64, is_in_order: bool, is_open: bool) {
        let mut values = event.fields().map(|(_, value)| value);
        let [worker, n, check] = [(); 3].map(|()| values.next().and_then(|value| value.as_u64()).expect("a number"));
        let (expected_check, text) = contents(worker, n, self.names, &mut self.name);
        assert_eq!(
            (event.name(), check, values.next().unwrap().as_str(), event.step().map(|step| step.id)),
            (self.name.as_str(), expected_check, Some(text), Some(n / 100)),
            "event {n} of worker {worker} is torn"
        );
        let new_trail = || Trail { worker: worker as usize, ..Trail::default() };
        let trail = self.trails.entry(event.thread().serial).or_insert_with(new_trail);
        assert_eq!(trail.worker as u64, worker, "event {n} is on another worker's thread");
        trail.numbers.push(n);
        trail.open.extend(is_open.then_some(n));
        if is_in_order && n % HOLD != 0 {
            assert!(trail.in_order.is_none_or(|(_, last)| last < n) && trail.last_ns <= at_ns, "{n} is out of order");
            (trail.in_order, trail.last_ns) = (Some((trail.in_order.map_or(n, |(first, _)| first), n)), at_ns);
        }
    }
}

impl Sink for Checker {
    fn span(&mut self, span: &Span<'_>) {
        assert!(span.status() != Status::StartClipped && span.start_ns() <= span.end_ns());
        let is_in_order = span.status() == Status::Complete && !span.is_detached();
        self.take(span, span.start_ns(), is_in_order, span.status() == Status::Open);
    }

    fn point(&mut self, point: &Point<'_>) {
        self.take(point, point.time_ns(), true, false);
    }
}

/// Decodes a run, and checks that no event is torn, repeated, out of order or missing between others.
pub fn check(run: &Run, names: u64) -> (Vec<Trail>, EventCounts) {
    let mut checker = Checker { names, name: String::new(), trails: BTreeMap::new() };
    let report = run.decode(&Selection::default(), &mut checker);
    let (mut trails, events) = (Vec::from_iter(checker.trails.into_values()), report.events);
    assert_eq!(report.damage, []);
    let mut latest = [None; LIVES.len()];
    for trail in &mut trails {
        trail.numbers.sort();
        for &n in &trail.numbers {
            assert!(latest[trail.worker].replace(n) < Some(n), "event {n} of worker {} is repeated", trail.worker);
        }
        trail.in_order.inspect(|&(first, last)| trail.assert_gapless(first, last));
    }
    let found = trails.iter().map(|trail| trail.numbers.len() as u64).sum::<u64>();
    assert_eq!((events.decoded, events.written), (found, found + events.overwritten + events.dropped));
    (trails, events)
}
