//! The arrows within a process: from a flow to its followers, and from a launch to its device work.
//!
//! Viewers draw a chain through the events that share an id, so each arrow needs its own. A first
//! decoding counts the ends, in a few bits for each id, and the second numbers them.

use rustc_hash::FxHashMap;

/// The ids that belong together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Space {
    Flow { process: u32 },
    Correlation { process: u32 },
    Transfer,
}

impl Space {
    /// An id for an arrow that no other in the trace has, but for a chance of 2^-64.
    pub(super) fn arrow(self, id: u64, target: u32) -> u64 {
        fn mix(value: u64) -> u64 {
            let value = (value ^ value >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (value ^ value >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
        }
        let space = match self {
            Self::Flow { process } => u64::from(process) * 2 + 2,
            Self::Correlation { process } => u64::from(process) * 2 + 3,
            Self::Transfer => 1,
        };
        mix(mix(space << 32 | u64::from(target)).wrapping_add(mix(id)))
    }
}

/// A bit for each of 64 neighbouring ids.
#[derive(Clone, Copy, Default)]
struct Seen {
    source: u64,
    source_again: u64,
    target: u64,
}

#[derive(Default)]
pub(super) struct Flows {
    seen: FxHashMap<(Space, u64), Seen>,
    /// For an id with several targets: how many are beyond the first, and how many have been numbered.
    fans: FxHashMap<(Space, u64), (u32, u32)>,
}

impl Flows {
    pub(super) fn count_source(&mut self, space: Space, id: u64) {
        let seen = self.seen.entry((space, id / 64)).or_default();
        seen.source_again |= seen.source & 1 << (id % 64);
        seen.source |= 1 << (id % 64);
    }

    pub(super) fn count_target(&mut self, space: Space, id: u64) {
        let seen = self.seen.entry((space, id / 64)).or_default();
        if seen.target & 1 << (id % 64) != 0 {
            let (more, _) = self.fans.entry((space, id)).or_default();
            *more = more.saturating_add(1);
        }
        seen.target |= 1 << (id % 64);
    }

    fn is_drawn(&self, space: Space, id: u64) -> bool {
        let seen = self.seen.get(&(space, id / 64)).copied().unwrap_or_default();
        (seen.source & !seen.source_again & seen.target) >> (id % 64) & 1 != 0
    }

    /// How many ids have targets but more than one source, and so no arrow.
    pub(super) fn ambiguous(&self) -> u64 {
        self.seen.values().map(|seen| u64::from((seen.source_again & seen.target).count_ones())).sum()
    }

    pub(super) fn arrows_from(&self, space: Space, id: u64, arrows: &mut Vec<u64>) {
        if self.is_drawn(space, id) {
            let more = self.fans.get(&(space, id)).map_or(0, |&(more, _)| more);
            arrows.extend((0..=more).map(|target| space.arrow(id, target)));
        }
    }

    pub(super) fn next_arrow_to(&mut self, space: Space, id: u64) -> Option<u64> {
        self.is_drawn(space, id).then(|| {
            let next = |(_, numbered): &mut (u32, u32)| std::mem::replace(numbered, numbered.wrapping_add(1));
            space.arrow(id, self.fans.get_mut(&(space, id)).map_or(0, next))
        })
    }
}
