//! Recording NVTX's ranges, marks and counters.

use std::ffi::c_int;
use std::sync::OnceLock;

use steptrace::__private::Gate;
use steptrace::__private::foreign::{Attributes, Claim, Description, LastingSite, Raw};
use steptrace::{AsName, Category, DetachedSpan, EventKind, Span, Value};

use super::labels;
use super::message::{Label, Message};
use super::stack::Stack;
use crate::lasting::Arena;
use crate::table::Table;
use crate::values::{AnyName, Scratch};
use crate::{guarded, spans};

const FIELDS: [&str; 3] = ["domain", "nvtx_category", "payload"];

struct Sites {
    range: LastingSite,
    mark: LastingSite,
    counter: LastingSite,
}

static SITES: OnceLock<Sites> = OnceLock::new();
/// The ranges that have been started, and can end on any thread.
static STARTED: Table<DetachedSpan, 256> = Table::new();

/// Comes before any other call.
pub(super) fn prepare() -> Option<()> {
    let site = |kind, options: &[&str]| {
        let (category, level) = (Category::User, 1);
        let description =
            Description { kind, category, level, name: None, op_type: None, device: None, location: None };
        LastingSite::new::<Arena>(description, options.iter().copied(), FIELDS.into_iter(), false).ok()
    };
    if SITES.get().is_none() {
        let (range, mark) = (site(EventKind::Region, &["name"])?, site(EventKind::Instant, &["name"])?);
        let _ = SITES.set(Sites { range, mark, counter: site(EventKind::Counter, &["name", "value"])? });
    }
    Some(())
}

/// Begins a range or records a mark, in any case.
unsafe fn record<M: Message>(site: fn(&Sites) -> &LastingSite, domain: *const Label, message: *const M) -> Span {
    let Some(sites) = SITES.get().filter(|_| Gate::load(Category::User).is_open(1)) else { return Span::default() };
    let scratch = Scratch::new();
    // SAFETY: the message is NVTX's, and a domain is null or comes from `register_string`.
    let (name, label, (category, payload)) =
        unsafe { (M::text(message, &scratch), domain.as_ref(), M::details(message)) };
    let values = [
        name.as_ref().map_or(Value::NONE, AnyName::name_value),
        label.map_or(Value::NONE, Label::name_value),
        match category {
            0 => Value::NONE,
            number => labels::category(domain, number).map_or(number.into(), Label::name_value),
        },
        match payload {
            Raw::Uint(value) => value.into(),
            Raw::Int(value) => value.into(),
            Raw::Float(value) => value.into(),
            _ => Value::NONE,
        },
    ];
    site(sites).declared().begin_after(Span::default(), &values)
}

/// Writes what [`record`] does, on the hot path.
#[inline(always)]
unsafe fn fill<M: Message>(
    out: &mut Attributes<'_>,
    name: Raw<'_>,
    domain: *const Label,
    message: *const M,
) -> Option<()> {
    // SAFETY: the message is NVTX's, and a domain is null or comes from `register_string`.
    let (label, (category, payload)) = unsafe { (domain.as_ref(), M::details(message)) };
    out.name(name)?;
    if let Some(label) = label {
        out.field(0, label.interned()?)?;
    }
    if category != 0 {
        out.field(1, labels::category(domain, category).map_or(Some(Raw::Uint(category.into())), Label::interned)?)?;
    }
    out.field(2, payload)
}

pub(super) unsafe extern "C" fn mark<M: Message>(domain: *const Label, message: *const M) {
    guarded(|| {
        Stack::get();
        // SAFETY: the arguments are NVTX's.
        unsafe { record(|sites| &sites.mark, domain, message) }.end();
    });
}

pub(super) unsafe fn sample(domain: *const Label, name: &Label, value: Value<'_>) {
    Stack::get();
    // SAFETY: a domain is null or comes from `register_string`.
    let domain = unsafe { domain.as_ref() }.map_or(Value::NONE, Label::name_value);
    SITES.get().inspect(|sites| _ = sites.counter.declared().record(&[name.name_value(), value, domain]));
}

/// Returns the range's level in its domain.
#[inline(always)]
pub(super) unsafe extern "C" fn push<M: Message>(domain: *const Label, message: *const M) -> c_int {
    #[inline(never)]
    unsafe extern "C" fn push_any<M: Message>(domain: *const Label, message: *const M) -> c_int {
        // SAFETY: the arguments are NVTX's.
        let begin = || Some(Claim::of_span(unsafe { record(|sites| &sites.range, domain, message) }).id);
        guarded(|| Stack::get().push(domain.addr(), begin)).map_or(-1, |level| level as c_int)
    }
    // SAFETY: the arguments are NVTX's.
    unsafe {
        if let Some(name) = M::raw_text(message)
            && let (Some(sites), Some(stack)) = (SITES.get(), Stack::at_hand())
            && let Some(level) = stack.try_push(
                domain.addr(),
                #[inline(always)]
                || {
                    let claim = sites.range.try_begin(
                        #[inline(always)]
                        |out: &mut Attributes<'_>| fill(out, name, domain, message),
                    );
                    Some(claim?.id)
                },
            )
        {
            return level as c_int;
        }
        push_any(domain, message)
    }
}

/// Returns the level of the range that has ended, or -1 if there was none.
#[inline(always)]
pub(super) unsafe extern "C" fn pop(domain: *const Label) -> c_int {
    #[inline(never)]
    extern "C" fn pop_any(domain: *const Label) -> c_int {
        let Some((id, level)) = guarded(|| Stack::get().pop(domain.addr())) else { return -1 };
        spans::end_any(spans::on_thread(Claim::of_token(id)));
        level as c_int
    }
    let level = Stack::at_hand().and_then(|stack| stack.try_pop(domain.addr(), |id| Claim::of_token(id).try_end()));
    level.map_or_else(|| pop_any(domain), |level| level as c_int)
}

/// Returns the range's id, which is 0 if it is not recorded.
pub(super) unsafe extern "C" fn start<M: Message>(domain: *const Label, message: *const M) -> u64 {
    let start = || {
        Stack::get();
        // SAFETY: the arguments are NVTX's.
        let span = unsafe { record(|sites| &sites.range, domain, message) }.detach();
        STARTED.insert(Some(span).filter(DetachedSpan::is_recording)?)
    };
    guarded(start).unwrap_or(0)
}

pub(super) unsafe extern "C" fn end(_domain: *const Label, id: u64) {
    guarded(|| STARTED.close(id));
}
