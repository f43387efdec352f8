//! What can be known of an event without parsing its attributes.

use crate::event::Status;

bitflags::bitflags! {
    /// What is special about an event. A complete span with no attributes has none.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Flags: u16 {
        /// It is a point, and no span.
        const POINT = 1;
        /// See [`Status::Open`].
        const OPEN = 1 << 1;
        /// See [`Status::EndClipped`].
        const END_CLIPPED = 1 << 2;
        /// See [`Status::StartClipped`].
        const START_CLIPPED = 1 << 3;
        /// It left its thread's stack, as transfers and collectives do.
        const DETACHED = 1 << 4;
        /// It ended while a later span of its thread was still open.
        const CROSSED = 1 << 5;
        /// Its times are the caller's own.
        const GIVEN_TIMES = 1 << 6;
        /// The caller gave a negative size or time, or an end before the start.
        const INVALID = 1 << 7;
        /// It has fields.
        const HAS_FIELDS = 1 << 8;
        /// Two of its fields may have one name. Without this, each is one that its call site names.
        const MAY_REPEAT_FIELD = 1 << 9;
        /// It has attributes of its own, other than its name, its op type and its fields.
        const HAS_OPTIONS = 1 << 10;
        /// It is added up apart from others of its row: a step by its session's name, or an event of `tracing` by
        /// its call site.
        const TOLD_APART = 1 << 15;
    }
}

impl Flags {
    /// A span has at most one of these, and is complete if it has none.
    pub const INCOMPLETE: Self = Self::OPEN.union(Self::END_CLIPPED).union(Self::START_CLIPPED);

    /// How much of the span is known.
    #[inline]
    pub fn status(self) -> Status {
        match self & Self::INCOMPLETE {
            Self::OPEN => Status::Open,
            Self::END_CLIPPED => Status::EndClipped,
            Self::START_CLIPPED => Status::StartClipped,
            _ => Status::Complete,
        }
    }

    /// See [`Span::nests`](crate::Span::nests).
    #[inline]
    pub fn nests(self) -> bool {
        !self.intersects(Self::DETACHED | Self::CROSSED | Self::GIVEN_TIMES | Self::END_CLIPPED | Self::START_CLIPPED)
    }
}

/// A set of the format's [attribute keys](crate::key), so that one test rules out many searches.
///
/// It can seem to hold a key that no event of this version uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keys(pub(crate) u64);

impl Keys {
    /// The set of these keys.
    #[inline]
    pub const fn of(mut keys: &[u32]) -> Self {
        let mut bits = 0;
        while let [key, rest @ ..] = keys {
            bits |= 1 << if *key < 63 { *key } else { 63 };
            keys = rest;
        }
        Self(bits)
    }

    /// The keys that are in either.
    #[inline]
    #[must_use]
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether some key is in both.
    #[inline]
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether it has this key.
    #[inline]
    pub const fn contains(self, key: u32) -> bool {
        self.intersects(Self::of(&[key]))
    }
}
