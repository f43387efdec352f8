//! The ids of arrows. The index says what is linked; this gives each link the ids that viewers need.
//!
//! Viewers draw a chain through the events that share an id, so a source with several targets needs an id for each.
//! A first pass counts the targets, in a few bits for each source, and the second numbers them.

use rustc_hash::FxHashMap;
use steptrace_decode::index::TransferLink;
use steptrace_decode::{Event, EventKind, Keys, Run};
use steptrace_format::key;

/// An event with none of these has no arrow within its process.
pub(super) const LINK_KEYS: Keys = Keys::of(&[key::FLOW_IN, key::FLOW_OUT, key::CORRELATION]);

/// Links whose numbers are counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Series {
    Flows { process: usize },
    Launches { process: usize },
    Transfers,
}

impl Series {
    /// An id for an arrow that no other in the trace has, but for a chance of 2^-64.
    fn arrow(self, number: u64, target: u32) -> u64 {
        fn mix(value: u64) -> u64 {
            let value = (value ^ value >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (value ^ value >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
        }
        let series = match self {
            Self::Flows { process } => process as u64 * 2 + 2,
            Self::Launches { process } => process as u64 * 2 + 3,
            Self::Transfers => 1,
        };
        mix(mix(series << 32 | u64::from(target)).wrapping_add(mix(number)))
    }
}

/// The id of the arrow from a send to its receive, unless that would point back in time.
pub(super) fn transfer_arrow(link: &TransferLink) -> Option<u64> {
    (link.send.start_ns <= link.receive.end_ns).then(|| Series::Transfers.arrow(link.number as u64, 0))
}

/// The launch that an event is or comes from, if it is of this kind.
fn launch(run: &Run, event: &Event<'_>, kind: EventKind) -> Option<(Series, u64)> {
    let number = (event.kind() == kind).then(|| run.launch_number(event))??;
    Some((Series::Launches { process: event.process().index() }, number as u64))
}

fn starting_at(run: &Run, event: &Event<'_>) -> impl Iterator<Item = (Series, u64)> {
    let flows = Series::Flows { process: event.process().index() };
    event.flows_out().map(move |id| (flows, id)).chain(launch(run, event, EventKind::Launch))
}

fn ending_at(run: &Run, event: &Event<'_>) -> impl Iterator<Item = (Series, u64)> {
    let flows = Series::Flows { process: event.process().index() };
    event.flows_in().map(move |id| (flows, id)).chain(launch(run, event, EventKind::DeviceWork))
}

/// The ids of the arrows at one event.
#[derive(Default)]
pub(super) struct ArrowIds {
    pub(super) out: Vec<u64>,
    pub(super) to_start: Vec<u64>,
    pub(super) to_end: Vec<u64>,
}

/// A bit for each of 64 neighbouring links.
#[derive(Clone, Copy, Default)]
struct Seen {
    source: u64,
    source_again: u64,
    target: u64,
}

/// Which ends of the links within processes are among the selected events.
#[derive(Default)]
pub(super) struct LinkEnds {
    seen: FxHashMap<(Series, u64), Seen>,
    /// For a link with several targets: how many are beyond the first, and how many have been numbered.
    fans: FxHashMap<(Series, u64), (u32, u32)>,
}

impl LinkEnds {
    pub(super) fn count(&mut self, run: &Run, event: &Event<'_>) {
        for (series, number) in starting_at(run, event) {
            let seen = self.seen.entry((series, number / 64)).or_default();
            seen.source_again |= seen.source & 1 << (number % 64);
            seen.source |= 1 << (number % 64);
        }
        for (series, number) in ending_at(run, event) {
            let seen = self.seen.entry((series, number / 64)).or_default();
            if seen.target & 1 << (number % 64) != 0 {
                let (more, _) = self.fans.entry((series, number)).or_default();
                *more = more.saturating_add(1);
            }
            seen.target |= 1 << (number % 64);
        }
    }

    fn is_drawn(&self, (series, number): (Series, u64)) -> bool {
        let seen = self.seen.get(&(series, number / 64)).copied().unwrap_or_default();
        (seen.source & !seen.source_again & seen.target) >> (number % 64) & 1 != 0
    }

    /// Ask once for each event that was counted.
    pub(super) fn arrows_at(&mut self, run: &Run, event: &Event<'_>) -> ArrowIds {
        let mut ids = ArrowIds::default();
        for link @ (series, number) in starting_at(run, event).filter(|&link| self.is_drawn(link)) {
            let more = self.fans.get(&link).map_or(0, |&(more, _)| more);
            ids.out.extend((0..=more).map(|target| series.arrow(number, target)));
        }
        let was_scheduled = event.scheduled_ns().is_some_and(|ns| ns <= event.start_ns());
        for (index, link @ (series, number)) in ending_at(run, event).enumerate() {
            let is_before =
                event.as_point().is_some() || index == 0 && was_scheduled && matches!(series, Series::Flows { .. });
            if self.is_drawn(link) {
                let next = |(_, numbered): &mut (u32, u32)| std::mem::replace(numbered, numbered.wrapping_add(1));
                let id = series.arrow(number, self.fans.get_mut(&link).map_or(0, next));
                if is_before { &mut ids.to_start } else { &mut ids.to_end }.push(id);
            }
        }
        ids
    }
}
