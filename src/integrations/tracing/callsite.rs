//! For each of `tracing`'s call sites, the ones of steptrace that stand for it.

use std::ptr;

use steptrace_format::{Category, EventKind, key};
use tracing_core::{Level, Metadata};

use crate::api::call_site::CallSite;
use crate::os::Published;
use crate::store::site::Site;

const STEP: &str = "steptrace.step";
const SESSION: &str = "steptrace.session";
const OP_TYPE: &str = "steptrace.op_type";
const DEVICE: &str = "steptrace.device";
const NAME: &str = "steptrace.name";
/// Where `tracing-log` puts the target of a `log` record.
const LOG_TARGET: &str = "log.target";

/// The key under which a step's id is kept until the step begins.
pub(super) const STEP_ID: u32 = key::ID;
/// The key of an event's `tracing` level, which tells errors and warnings from the rest of level 1.
pub(super) const SEVERITY: u32 = key::SITE_FIELD;

const BUCKET_BITS: u32 = 10;
/// Chains of call sites, which only grow.
static BUCKETS: [Published<TracingSite>; 1 << BUCKET_BITS] = [const { Published::new() }; 1 << BUCKET_BITS];

#[inline]
pub(super) fn level_of(metadata: &Metadata<'_>) -> u8 {
    match *metadata.level() {
        Level::TRACE => 3,
        Level::DEBUG => 2,
        _ => 1,
    }
}

#[inline]
pub(super) fn category_of(metadata: &Metadata<'_>) -> Category {
    let has = |name| metadata.is_span() && metadata.fields().iter().any(|field| field.name() == name);
    match () {
        () if has(STEP) => Category::Step,
        () if has(OP_TYPE) => Category::Compute,
        () => Category::User,
    }
}

/// Whether `tracing-log` made this for a `log` record. All records of one level share a call site.
#[inline]
pub(super) fn is_log_record(metadata: &Metadata<'_>) -> bool {
    matches!(metadata.name(), "log event" | "log record") && metadata.fields().field(LOG_TARGET).is_some()
}

/// Picks one of `1 << bits` places for `value`.
#[inline]
pub(super) fn spread(value: u64, bits: u32) -> usize {
    (value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - bits)) as usize
}

pub(super) struct TracingSite {
    metadata: &'static Metadata<'static>,
    next: Published<TracingSite>,
    /// The key of each of its fields.
    keys: Box<[u32]>,
    /// The name to use if it has a field for its name, but no value in it.
    pub(super) default_name: Option<&'static str>,
    /// For each entry of a span.
    pub(super) span: CallSite,
    /// For an event, and for what happens to a span while it is not entered.
    pub(super) point: CallSite,
    pub(super) step: Option<CallSite>,
}

impl TracingSite {
    #[inline]
    pub(super) fn of(metadata: &'static Metadata<'static>) -> &'static Self {
        let mut link = &BUCKETS[spread(ptr::from_ref(metadata).addr() as u64, BUCKET_BITS)];
        loop {
            match link.get() {
                Some(callsite) if ptr::eq(callsite.metadata, metadata) => return callsite,
                Some(other) => link = &other.next,
                None => Self::append(link, metadata),
            }
        }
    }

    /// A thread that loses the race for `link` leaks its attempt, and tries again further on.
    #[cold]
    fn append(link: &Published<Self>, metadata: &'static Metadata<'static>) {
        link.replace(None, Box::leak(Box::new(Self::new(metadata))));
    }

    fn new(metadata: &'static Metadata<'static>) -> Self {
        let (category, level) = (category_of(metadata), level_of(metadata));
        let mut names = if metadata.is_span() { Vec::new() } else { vec!["severity"] };
        let keys: Box<[u32]> = (metadata.fields().iter())
            .map(|field| match field.name() {
                NAME => key::NAME,
                LOG_TARGET if is_log_record(metadata) => key::NAME,
                STEP if category == Category::Step => STEP_ID,
                SESSION if category == Category::Step => key::SESSION,
                OP_TYPE if category == Category::Compute => key::OP_TYPE,
                DEVICE if category == Category::Compute => key::DEVICE,
                _ if names.len() == Site::MOST_FIELDS => key::UNNAMED_FIELD,
                name => {
                    names.push(name);
                    key::SITE_FIELD + names.len() as u32 - 1
                }
            })
            .collect();

        // Unless its macro names it, an event is called `event FILE:LINE`.
        let is_unnamed = metadata.is_event() && metadata.name().starts_with("event ");
        let name = if is_unnamed { metadata.target() } else { metadata.name() };
        let default_name = keys.contains(&key::NAME).then_some(name);
        let site = |kind| {
            let site = CallSite::builder(kind).level(level).fields(&names);
            let site = if default_name.is_none() { site.name(name) } else { site };
            metadata.file().zip(metadata.line()).into_iter().fold(site, |site, (file, line)| site.location(file, line))
        };
        let step = (category == Category::Step).then(|| site(EventKind::Step).build());
        let (kind, category) = match category {
            Category::Compute => (EventKind::Activity, category),
            _ => (EventKind::Region, Category::User),
        };
        let [span, point] = [kind, EventKind::Instant].map(|kind| site(kind).category(category).build());
        Self { metadata, next: Published::new(), keys, default_name, span, point, step }
    }

    #[inline]
    pub(super) fn key(&self, field: usize) -> u32 {
        self.keys.get(field).copied().unwrap_or(key::UNNAMED_FIELD)
    }

    #[inline]
    pub(super) fn has_fields(&self) -> bool {
        !self.keys.is_empty()
    }
}
