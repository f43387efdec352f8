//! Call sites and the values of attributes.

use steptrace_format::{Category, EventKind};

use crate::Recording;

/// What the events of one macro call share.
#[derive(Clone, Copy, Debug)]
pub struct Site<'a> {
    pub(super) kind: EventKind,
    pub(super) category: Category,
    pub(super) level: u8,
    pub(super) name: Option<&'a str>,
    pub(super) op_type: Option<&'a str>,
    pub(super) fields: &'a [&'a str],
    pub(super) attributes: &'a [(u32, Value<'a>)],
}

impl<'a> Site<'a> {
    /// A site whose events each give their own `key::NAME`, in the category that the macro defaults to.
    pub fn unnamed(kind: EventKind) -> Self {
        let category = match kind {
            EventKind::Activity | EventKind::Annotation => Category::Compute,
            EventKind::Transfer | EventKind::Collective | EventKind::Sent | EventKind::Sending => {
                Category::Communication
            }
            EventKind::Step => Category::Step,
            EventKind::DeviceWork => Category::Kernel,
            EventKind::Schedule => Category::ScheduleClosure,
            EventKind::Launch => Category::Launch,
            EventKind::Release => Category::Memory,
            _ => Category::User,
        };
        Self { kind, category, level: 1, name: None, op_type: None, fields: &[], attributes: &[] }
    }

    /// A site of any kind.
    pub fn new(kind: EventKind, name: &'a str) -> Self {
        Self { name: Some(name), ..Self::unnamed(kind) }
    }

    /// As `region!`.
    pub fn region(name: &'a str) -> Self {
        Self::new(EventKind::Region, name)
    }

    /// As `activity!`.
    pub fn activity(name: &'a str, op_type: &'a str) -> Self {
        Self::new(EventKind::Activity, name).op_type(op_type)
    }

    /// As `transfer!`. Its events need `key::FROM` and `key::TO`.
    pub fn transfer(tensor: &'a str) -> Self {
        Self::new(EventKind::Transfer, tensor)
    }

    /// As `collective!`. Its events need `key::GROUP` and `key::SEQ`.
    pub fn collective(name: &'a str) -> Self {
        Self::new(EventKind::Collective, name)
    }

    /// As `instant!`.
    pub fn instant(name: &'a str) -> Self {
        Self::new(EventKind::Instant, name)
    }

    /// Sets the op type.
    pub fn op_type(self, op_type: &'a str) -> Self {
        Self { op_type: Some(op_type), ..self }
    }

    /// Sets the category.
    pub fn category(self, category: Category) -> Self {
        Self { category, ..self }
    }

    /// Sets the level.
    pub fn level(self, level: u8) -> Self {
        Self { level, ..self }
    }

    /// Names the fields whose keys are `key::SITE_FIELD + n`.
    pub fn fields(self, fields: &'a [&'a str]) -> Self {
        Self { fields, ..self }
    }

    /// Adds any other attributes, such as those of a graph's node.
    pub fn attributes(self, attributes: &'a [(u32, Value<'a>)]) -> Self {
        Self { attributes, ..self }
    }
}

/// A site that is in a recording's name table. Loops that must be fast use this.
#[derive(Clone, Copy, Debug)]
pub struct SiteId {
    pub(super) id: u32,
    pub(super) kind: EventKind,
}

/// A [`Site`] or a [`SiteId`].
pub trait AsSite {
    /// The site in this recording.
    fn in_table(self, recording: &Recording) -> SiteId;
}

impl AsSite for SiteId {
    #[inline]
    fn in_table(self, _: &Recording) -> SiteId {
        self
    }
}

impl AsSite for Site<'_> {
    fn in_table(self, recording: &Recording) -> SiteId {
        recording.site(self)
    }
}

/// The value of an attribute.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// An unsigned integer.
    Uint(u64),
    /// A signed integer.
    Int(i64),
    /// A float.
    Float(f64),
    /// A boolean.
    Bool(bool),
    /// Text in the name table, or in the record once the table is full.
    Text(&'a str),
    /// Text in the record.
    Inline(&'a str),
    /// An id from [`Recording::intern`].
    Name(u32),
    /// A time, as the counter read it. For `key::SCHEDULED` and the like.
    Ticks(u64),
    /// A time, as the wall clock read it. For `key::START` and `key::END`.
    Unix(u64),
    /// Signed integers.
    Ints(&'a [i64]),
    /// Unsigned integers.
    Uints(&'a [u64]),
}

impl From<u64> for Value<'_> {
    #[inline]
    fn from(value: u64) -> Self {
        Self::Uint(value)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}
