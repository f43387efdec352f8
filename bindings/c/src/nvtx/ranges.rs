//! Recording NVTX's ranges and marks.

use std::ffi::c_int;
use std::sync::OnceLock;

use steptrace::__private::foreign::{self, Claim, Description, LastingSite};
use steptrace::__private::{ANY, Gate, Keyed, NAME, key};
use steptrace::{AsName, Category, DetachedSpan, EventKind, Span, Value};

use super::labels;
use super::message::{Label, Message};
use super::stack::Stack;
use crate::lasting::Arena;
use crate::table::Table;
use crate::values::{AnyName, Scratch};
use crate::{guarded, spans};

const UNNAMED: AnyName<'_> = AnyName::Text(foreign::UNNAMED);
const FIELDS: [&str; 3] = ["domain", "nvtx_category", "payload"];

struct Sites {
    range: LastingSite,
    mark: LastingSite,
}

static SITES: OnceLock<Sites> = OnceLock::new();
/// The ranges that have been started, and can end on any thread.
static STARTED: Table<DetachedSpan, 256> = Table::new();

/// Comes before any other call.
pub(super) fn prepare() -> Option<()> {
    let site = |kind| {
        let (category, level) = (Category::User, 1);
        let description =
            Description { kind, category, level, name: None, op_type: None, device: None, location: None };
        LastingSite::new::<Arena>(description, ["name"].into_iter(), FIELDS.into_iter(), false).ok()
    };
    if SITES.get().is_none() {
        let _ = SITES.set(Sites { range: site(EventKind::Region)?, mark: site(EventKind::Instant)? });
    }
    Some(())
}

/// The values of [`FIELDS`].
#[inline(always)]
unsafe fn fields<M: Message>(domain: *const Label, message: *const M) -> [Value<'static>; 3] {
    // SAFETY: the message is NVTX's, and a domain is null or comes from `register_string`.
    let (name, (number, payload)) = unsafe { (domain.as_ref(), M::details(message)) };
    let category = match number {
        0 => Value::NONE,
        _ => labels::category(domain, number).map_or(number.into(), Label::name_value),
    };
    [name.map_or(Value::NONE, Label::name_value), category, payload]
}

/// Runs `record` with an event's name and fields, unless it is off.
#[inline(always)]
unsafe fn with_event<M: Message, R: Default>(
    stack: &Stack,
    (domain, message): (*const Label, *const M),
    record: impl FnOnce(&Sites, AnyName<'_>, [Value<'_>; 3]) -> R,
) -> R {
    let Some(sites) = SITES.get().filter(|_| Gate::load(Category::User).is_open(1)) else { return R::default() };
    stack.look_for_thread_name();
    let scratch = Scratch::new();
    // SAFETY: the arguments are NVTX's.
    let (name, fields) = unsafe { (M::text(message, &scratch).unwrap_or(UNNAMED), fields(domain, message)) };
    record(sites, name, fields)
}

#[inline(never)]
fn begin(sites: &Sites, name: AnyName<'_>, [domain, category, payload]: [Value<'_>; 3]) -> Span {
    sites.range.declared().begin_after(Span::default(), &[name.name_value(), domain, category, payload])
}

pub(super) unsafe extern "C" fn mark<M: Message>(domain: *const Label, message: *const M) {
    let record = |sites: &Sites, name: AnyName<'_>, [domain, category, payload]: [Value<'_>; 3]| {
        sites.mark.declared().record(&[name.name_value(), domain, category, payload]);
    };
    // SAFETY: the arguments are NVTX's.
    guarded(|| Stack::with(|stack| unsafe { with_event(stack, (domain, message), record) }));
}

/// Returns the range's level in its domain.
#[inline(always)]
pub(super) unsafe extern "C" fn push<M: Message>(domain: *const Label, message: *const M) -> c_int {
    #[inline(always)]
    fn begin_on_thread<M: Message>(sites: &Sites, name: AnyName<'_>, fields: [Value<'_>; 3]) -> u64 {
        // With their types known, the values are encoded with little dispatch.
        let name_arg = Keyed::<{ key::NAME }, NAME, _>::new(&name);
        let hot = if M::HAS_DETAILS {
            let domain = Keyed::<{ key::SITE_FIELD }, ANY, _>::new(&fields[0]);
            let category = Keyed::<{ key::SITE_FIELD + 1 }, ANY, _>::new(&fields[1]);
            let payload = Keyed::<{ key::SITE_FIELD + 2 }, ANY, _>::new(&fields[2]);
            sites.range.try_begin_with_args(&(name_arg, (domain, (category, payload))))
        } else {
            sites.range.try_begin_with_args(&name_arg)
        };
        hot.unwrap_or_else(|| Claim::of_span(begin(sites, name, fields))).id
    }
    guarded(
        #[inline(always)]
        || {
            Stack::with(
                #[inline(always)]
                // SAFETY: the arguments are NVTX's.
                |stack| {
                    stack.push(domain.addr(), unsafe { with_event(stack, (domain, message), begin_on_thread::<M>) })
                },
            )
        },
    )
}

/// Returns the level of the range that has ended, or -1 if there was none.
#[inline(always)]
pub(super) unsafe extern "C" fn pop(domain: *const Label) -> c_int {
    let Some((id, level)) = guarded(|| Stack::with(|stack| stack.pop(domain.addr()))) else { return -1 };
    if id != 0 {
        spans::end(spans::on_thread(Claim { id, thread: foreign::thread_number() }));
    }
    level
}

/// Returns the range's id, which is 0 if it is not recorded.
pub(super) unsafe extern "C" fn start<M: Message>(domain: *const Label, message: *const M) -> u64 {
    // SAFETY: the arguments are NVTX's.
    let begin = |stack: &Stack| unsafe { with_event(stack, (domain, message), begin) };
    guarded(|| STARTED.insert(Some(Stack::with(begin).detach()).filter(DetachedSpan::is_recording)?)).unwrap_or(0)
}

pub(super) unsafe extern "C" fn end(_domain: *const Label, id: u64) {
    guarded(|| STARTED.close(id));
}
