//! Collectors whose callbacks are the caller's.

use std::ffi::c_char;
use std::ptr;

use steptrace::__private::foreign::{self, Plain};
use steptrace::{Collector, Event, Registration, SpanId, Update, Value};

use crate::abi::*;
use crate::control::{Failure, parse_filter, reporting};
use crate::guarded;
use crate::table::Table;

static REGISTRATIONS: Table<Registration, 8> = Table::new();

struct Callbacks(steptrace_collector);

// SAFETY: the header says that the callbacks run on any thread, and on many at once.
unsafe impl Send for Callbacks {}
// SAFETY: as above.
unsafe impl Sync for Callbacks {}

fn text(text: Option<&str>) -> steptrace_text {
    steptrace_text { data: text.map_or(ptr::null(), |it| it.as_ptr().cast()), size: text.map_or(0, str::len) }
}

fn value(value: Value<'_>) -> steptrace_value {
    let list = |items: *const u64, count| steptrace_data { list: steptrace_list { items: items.cast(), count } };
    let (tag, data) = match Plain::from(value) {
        Plain::None => (STEPTRACE_VALUE_NONE, steptrace_data { u64: 0 }),
        Plain::Uint(u64) => (STEPTRACE_VALUE_UINT, steptrace_data { u64 }),
        Plain::Int(i64) => (STEPTRACE_VALUE_INT, steptrace_data { i64 }),
        Plain::Float(f64) => (STEPTRACE_VALUE_FLOAT, steptrace_data { f64 }),
        Plain::Bool(value) => (STEPTRACE_VALUE_BOOL, steptrace_data { u64: value.into() }),
        Plain::Text(value) => (STEPTRACE_VALUE_TEXT, steptrace_data { text: text(Some(value)) }),
        Plain::Ints(items) => (STEPTRACE_VALUE_INTS, list(items.as_ptr().cast(), items.len())),
        Plain::Uints(items) => (STEPTRACE_VALUE_UINTS, list(items.as_ptr(), items.len())),
    };
    steptrace_value { tag, data }
}

impl Callbacks {
    fn call<'a>(
        &self,
        callback: steptrace_callback,
        (span, begin): (SpanId, Option<&Event<'_>>),
        options: impl Iterator<Item = (&'a str, Value<'a>)>,
        fields: impl Iterator<Item = (&'a str, Value<'a>)>,
    ) {
        let Some(callback) = callback else { return };
        let attribute =
            |is_field| move |(name, of)| steptrace_attribute { name: text(Some(name)), value: value(of), is_field };
        let attributes: Vec<_> = options.map(attribute(false)).chain(fields.map(attribute(true))).collect();
        let step = begin.and_then(Event::step_id);
        let event = steptrace_event {
            span_id: foreign::span_number(span),
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len(),
            kind: begin.map_or(0, |event| event.kind() as u32),
            category: begin.map_or(0, |event| event.category() as u32 + 1),
            level: begin.map_or(0, |event| event.level().into()),
            is_in_step: step.is_some(),
            step_id: step.unwrap_or(0),
            name: text(begin.map(Event::name)),
            op_type: text(begin.and_then(Event::op_type)),
        };
        // SAFETY: the caller keeps the callback and its `user` valid until they are disposed of.
        unsafe { callback(self.0.user, &event) };
    }
}

impl Collector for Callbacks {
    fn begin(&self, event: &Event<'_>) {
        self.call(self.0.begin, (event.span_id(), Some(event)), event.options(), event.fields());
    }

    fn amend(&self, update: &Update<'_>) {
        self.call(self.0.amend, (update.span_id(), None), update.options(), update.fields());
    }

    fn end(&self, update: &Update<'_>) {
        self.call(self.0.end, (update.span_id(), None), update.options(), update.fields());
    }

    fn point(&self, event: &Event<'_>) {
        self.call(self.0.point, (event.span_id(), Some(event)), event.options(), event.fields());
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        if let Some(dispose) = self.0.dispose {
            // SAFETY: the caller keeps it valid until this call.
            unsafe { dispose(self.0.user) };
        }
    }
}

/// Adds a copy of a collector, which from now on gets the events that `filter` wants, whether or not `STEPTRACE` is set.
///
/// Returns its id, or else 0. Events that a collector wants allocate, so they must not come from signal handlers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_add_collector(
    collector: *const steptrace_collector,
    filter: *const c_char,
    error: *mut steptrace_error,
) -> u64 {
    // SAFETY: the crate's contract.
    unsafe {
        reporting(error, || -> Result<_, Failure> {
            let (collector, filter) = (collector.as_ref().ok_or("the collector is null")?, parse_filter(filter)?);
            Ok(REGISTRATIONS.insert(steptrace::register(Callbacks(*collector), filter)).ok_or("out of memory")?)
        })
    }
}

/// Removes a collector, unless that has been done. It still gets the rest of the spans that it saw begin.
///
/// It is disposed of by this call, or by a later change of collectors or filter if a thread or a span still holds it.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_remove_collector(id: u64) {
    guarded(|| foreign::undisturbed(|| REGISTRATIONS.take(id).map(Registration::remove)));
}
