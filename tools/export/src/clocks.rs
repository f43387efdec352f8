//! Placing device work whose times are on a clock of its own.
//!
//! All that ties such a clock to the host's is that work cannot start before its launch. So each is
//! shifted as little as makes that true.

use rustc_hash::FxHashMap;
use steptrace_decode::{EventKind, Point, Run, Selection, Sink, Span};

/// Later work is shifted like the rest, but has no say in by how much.
const MOST_SAMPLES: usize = 1 << 18;

struct Clock {
    process: usize,
    first_ns: u64,
    shift_ns: Option<i128>,
}

#[derive(Default)]
pub(super) struct DeviceClocks {
    clocks: Vec<Clock>,
    by_name: FxHashMap<usize, FxHashMap<String, usize>>,
    /// By process and correlation id: the clock and the start of the work, until its launch is seen.
    samples: FxHashMap<(usize, u64), (usize, u64)>,
}

impl DeviceClocks {
    /// Decodes the run for its clocks alone, unless it has no device work.
    pub(super) fn of(run: &Run, selection: &Selection) -> Self {
        struct Finder(DeviceClocks);
        impl Sink for Finder {
            fn span(&mut self, span: &Span<'_>) {
                if span.has_given_times() {
                    self.0.see(span);
                }
            }
        }
        let mut finder = Finder(Self::default());
        if run.processes().iter().any(|process| process.may_have(EventKind::DeviceWork)) {
            steptrace_decode::Context::default().decode(run, selection, &mut finder);
            finder.0.place(run);
        }
        finder.0
    }

    /// Takes note of a span. Returns whether it is on a clock of its own.
    pub(super) fn see(&mut self, span: &Span<'_>) -> bool {
        let (Some(name), process) = (span.clock_domain(), span.process().index()) else { return false };
        let index = *self.by_name.entry(process).or_default().entry(name.to_owned()).or_insert_with(|| {
            self.clocks.push(Clock { process, first_ns: u64::MAX, shift_ns: None });
            self.clocks.len() - 1
        });
        self.clocks[index].first_ns = self.clocks[index].first_ns.min(span.start_ns());
        if let Some(id) = span.correlation().filter(|_| self.samples.len() < MOST_SAMPLES) {
            let sample = self.samples.entry((process, id)).or_insert((index, u64::MAX));
            *sample = (*sample).min((index, span.start_ns()));
        }
        true
    }

    /// Works out the shifts, and returns when the earliest work then starts.
    pub(super) fn place(&mut self, run: &Run) -> Option<u64> {
        if !self.samples.is_empty() {
            steptrace_decode::Context::default().decode(run, &Selection::default(), self);
        }
        let place = |clock: &mut Clock| {
            let to_start = i128::from(run.processes()[clock.process].started_ns()) - i128::from(clock.first_ns);
            shifted(clock.first_ns, *clock.shift_ns.get_or_insert(to_start))
        };
        self.clocks.iter_mut().map(place).min()
    }

    /// The start and end of a span on the host's clock.
    pub(super) fn times(&self, span: &Span<'_>) -> (u64, u64) {
        let shift = || self.clocks[*self.by_name.get(&span.process().index())?.get(span.clock_domain()?)?].shift_ns;
        let shift_ns = shift().unwrap_or(0);
        (shifted(span.start_ns(), shift_ns), shifted(span.end_ns(), shift_ns))
    }
}

fn shifted(ns: u64, shift_ns: i128) -> u64 {
    (i128::from(ns) + shift_ns).clamp(0, i64::MAX.into()) as u64
}

impl Sink for DeviceClocks {
    fn point(&mut self, point: &Point<'_>) {
        if point.kind() == EventKind::Launch
            && let Some(id) = point.correlation()
            && let Some((index, start_ns)) = self.samples.remove(&(point.process().index(), id))
        {
            let shift_ns = &mut self.clocks[index].shift_ns;
            *shift_ns = (*shift_ns).max(Some(i128::from(point.time_ns()) - i128::from(start_ns)));
        }
    }
}
