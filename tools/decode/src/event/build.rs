//! Making an event from its site and its own attributes.

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::layout::{StepState, ThreadState};
use steptrace_format::{EventKind, key};

use super::{Event, GIVEN_TIMES, INLINE_TEXT, INVALID, LATER_FIELDS, OPTIONS, UNUSUAL};
use crate::names::{self, Site, key_bit};
use crate::process::Process;

impl<'a> Event<'a> {
    #[inline(always)]
    pub(crate) fn new(
        process: &'a Process,
        site: &'a Site,
        attributes: &'a [u64],
        thread: &'a ThreadState,
        step: &'a StepState,
        readings: [(u64, u64); 2],
    ) -> Self {
        let event = Self::skimmed(process, site, attributes, thread, step, readings);
        if event.is_unusual() { event.with_unusual_attributes() } else { event }
    }

    /// Does as [`Self::new`], but is right only if the result is not [unusual](Self::is_unusual).
    #[inline(always)]
    pub(crate) fn skimmed(
        process: &'a Process,
        site: &'a Site,
        attributes: &'a [u64],
        thread: &'a ThreadState,
        step: &'a StepState,
        readings: [(u64, u64); 2],
    ) -> Self {
        let mut event = Self {
            process,
            site,
            attributes,
            thread,
            step,
            start_ns: readings[0].1,
            end_ns: readings[1].1.max(readings[0].1),
            readings,
            parent: None,
            annotation: None,
            keys: site.keys,
            name: site.name,
            op_type: site.op_type,
            category: site.category,
            marks: 0,
        };
        if !attributes.is_empty() {
            event.skim();
        }
        event
    }

    /// Notes what its own attributes change.
    #[inline(always)]
    fn skim(&mut self) {
        const UNUSUAL_KEYS: u64 =
            key_bit(key::CATEGORY) | key_bit(key::START) | key_bit(key::END) | key_bit(key::BYTES);
        let (mut attributes, mut own_keys, mut last_field) = (Attributes(self.attributes), 0, 0);
        while let Some((key, name)) = attributes.skim() {
            if key >= key::SITE_FIELD {
                self.marks |= if key <= last_field || key >= key::NAMED_FIELD { LATER_FIELDS } else { 0 };
                last_field = key;
                continue;
            }
            own_keys |= key_bit(key);
            match (key, name) {
                (key::NAME, Some(id)) => self.name = self.process.names.text_index(id),
                (key::OP_TYPE, Some(id)) => self.op_type = self.process.names.text_index(id),
                (key::NAME | key::OP_TYPE, None) => self.marks |= INLINE_TEXT,
                _ => self.marks |= OPTIONS,
            }
        }
        self.keys |= own_keys;
        self.marks |= if own_keys & UNUSUAL_KEYS != 0 { UNUSUAL } else { 0 };
    }

    #[inline(always)]
    pub(crate) fn is_unusual(&self) -> bool {
        self.marks & UNUSUAL != 0
    }

    #[inline(never)]
    fn with_unusual_attributes(mut self) -> Self {
        for attribute in Attributes(self.attributes) {
            match (attribute.key, attribute.value) {
                (key::CATEGORY, Raw::Uint(number)) => self.category = names::category(number),
                (key::START | key::END, _) => self.marks |= GIVEN_TIMES,
                (key::BYTES, Raw::Int(..0)) => self.marks |= INVALID,
                _ => {}
            }
        }
        if self.has_given_times() {
            (self.start_ns, self.end_ns, self.marks) = self.given_times();
        }
        self
    }

    /// The start, the end and the marks.
    fn given_times(&self) -> (u64, u64, u8) {
        let (start, end) = (self.number(key::START), self.number(key::END));
        let is_point = self.site.kind >= EventKind::Instant;
        let is_negative = |key| matches!(self.raw(key), Some(Raw::Int(..0)));
        let refused = is_negative(key::START) || is_negative(key::END);
        let start_ns = start.unwrap_or(self.start_ns);
        let end_ns = if is_point { start_ns } else { end.unwrap_or(self.end_ns) };
        if refused || end_ns < start_ns {
            (start_ns, start_ns, self.marks | INVALID)
        } else {
            (start_ns, end_ns, self.marks)
        }
    }
}
