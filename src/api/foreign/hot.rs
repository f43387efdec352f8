//! The hot path for another language, which goes from the caller's own values straight to the ring.
//!
//! All of it is inline, so that a shared library looks for the thread's variables only once. Whatever is unusual makes
//! it **decline**: it returns `None`, has recorded nothing, and leaves the event to [`Declared`](super::Declared).

use std::sync::atomic::AtomicU64;

use steptrace_format::attribute::{Encoder, Raw};
use steptrace_format::key;
use steptrace_format::record::kind;
use steptrace_format::text::MAX_TEXT_BYTES;

use super::{Claim, LastingSite};
use crate::api::declared::Parameter;
use crate::api::grammar::{ANY, INTEGER, NAME, OWN_NAME, TIME};
use crate::api::name::Name;
use crate::runtime::gate::Gate;
use crate::runtime::route::Route;
use crate::runtime::{emit, thread};
use crate::store::names;

/// A name as the hot path takes it.
#[inline(always)]
pub fn raw_name(name: &Name) -> Raw<'static> {
    Raw::Name(name.id())
}

/// An event's attributes, as they are written. A text may be any bytes, and [`Raw::Unknown`] is no value.
#[derive(Debug)]
pub struct Attributes<'a>(Encoder<'a, AtomicU64>);

impl Attributes<'_> {
    /// Writes the event's name.
    #[inline(always)]
    pub fn name(&mut self, value: Raw<'_>) -> Option<()> {
        self.write(Parameter { key: key::NAME, class: OWN_NAME }, value)
    }

    /// Writes one of the site's fields.
    #[inline(always)]
    pub fn field(&mut self, index: usize, value: Raw<'_>) -> Option<()> {
        self.write(Parameter::field(index), value)
    }

    /// Writes the values of the site's options and fields.
    #[inline(always)]
    pub fn all<'v, V>(
        &mut self,
        site: &LastingSite,
        values: &'v [V],
        read: impl Fn(&'v V) -> Option<Raw<'v>>,
    ) -> Option<()> {
        if site.declared().lacks_name(values) {
            return None;
        }
        for (&parameter, value) in site.parameters.iter().zip(values) {
            self.write(parameter, read(value)?)?;
        }
        Some(())
    }

    #[inline(always)]
    fn write(&mut self, Parameter { key, class }: Parameter, value: Raw<'_>) -> Option<()> {
        let out = &mut self.0;
        match value {
            Raw::Unknown => (class != OWN_NAME).then_some(()),
            Raw::Uint(value) if matches!(class, ANY | INTEGER | TIME) => out.uint(key, value),
            Raw::Int(value) if matches!(class, ANY | INTEGER | TIME) => out.int(key, value),
            Raw::Name(id @ 1..) if matches!(class, ANY | NAME | OWN_NAME) => out.name(key, id),
            // Bytes that equal a known name need no check.
            Raw::Text(bytes) if matches!(class, NAME | OWN_NAME) => out.name(key, names::hinted_id(bytes)?),
            Raw::Text(bytes) if class == ANY && bytes.len() <= MAX_TEXT_BYTES && is_utf8(bytes) => {
                out.text(key, bytes, MAX_TEXT_BYTES)
            }
            Raw::Float(value) if class == ANY => out.float(key, value),
            Raw::Bool(value) if class == ANY => out.bool(key, value),
            Raw::Ints(items) if class == ANY => {
                out.list(key, true, items.iter().map(|&item| item as u64), MAX_TEXT_BYTES)
            }
            Raw::Uints(items) if class == ANY => out.list(key, false, items.iter().copied(), MAX_TEXT_BYTES),
            _ => None,
        }
    }
}

#[inline(never)]
fn is_utf8(bytes: &[u8]) -> bool {
    bytes.is_ascii() || str::from_utf8(bytes).is_ok()
}

/// What writes an event's attributes.
pub trait Fill: Fn(&mut Attributes<'_>) -> Option<()> {}

impl<F: Fn(&mut Attributes<'_>) -> Option<()>> Fill for F {}

#[inline(always)]
fn encode(fill: impl Fill, out: &[AtomicU64]) -> Option<usize> {
    let mut attributes = Attributes(Encoder::new(out));
    fill(&mut attributes)?;
    Some(attributes.0.used())
}

impl LastingSite {
    #[inline(always)]
    fn plain_route(&self) -> Option<Route> {
        // Finding the thread's variables can be a call, so it comes before anything that would have to be saved.
        let step = thread::step_filter();
        Route::if_plain(Gate::load(self.site.category), step, self.site.level)
    }

    #[inline(always)]
    fn try_event<const KIND: u8>(&self, fill: impl Fill) -> Option<u64> {
        emit::try_event::<KIND>(
            &self.site,
            self.plain_route()?,
            #[inline(always)]
            |out| encode(fill, out),
        )
    }

    /// Begins a span that stays on its thread.
    #[inline(always)]
    pub fn try_begin(&self, fill: impl Fill) -> Option<Claim> {
        self.try_event::<{ kind::BEGIN }>(fill).map(Claim::of_token)
    }

    /// Ends `previous`, and begins a span that stays on its thread.
    #[inline(always)]
    pub fn try_begin_after(&self, previous: Claim, fill: impl Fill) -> Option<Claim> {
        let token = emit::try_switch::<true>(
            &self.site,
            self.plain_route().filter(|_| previous.is_on_its_thread())?,
            previous.id,
            #[inline(always)]
            |out| encode(fill, out),
        );
        token.map(Claim::of_token)
    }

    /// Records an event without duration, of a kind that starts no flow.
    #[inline(always)]
    pub fn try_point(&self, fill: impl Fill) -> Option<()> {
        self.try_event::<{ kind::POINT }>(fill).map(drop)
    }
}
