//! Recording at a site.

use steptrace::__private::foreign::{Attributes, Claim, Declared, Fill};
use steptrace::__private::{Gate, settled};
use steptrace::{EventKind, StepContext, Value};

use crate::abi::*;
use crate::sites::{self, HotPath, Registered};
use crate::values::{self, items, unsigned, with_values};
use crate::{guarded, spans};

/// The values that the site takes.
#[inline(always)]
pub(crate) unsafe fn given<'a>(
    registered: &Registered,
    values: *const steptrace_value,
    count: usize,
) -> &'a [steptrace_value] {
    // SAFETY: the crate's contract.
    unsafe { items(values, count, registered.site.value_count()) }.unwrap_or_default()
}

/// Runs `record` with an event's values, in the category, level and step that they choose, unless that is off.
unsafe fn with_event<R: Default>(
    registered: &'static Registered,
    given: &[steptrace_value],
    record: impl FnOnce(Declared<'static>, &[Value<'_>]) -> R,
) -> R {
    let places @ [category_at, level_at, _] = registered.site.choices.map(|at| at.map(usize::from));
    let [category, level, step] = places.map(|at| given.get(at?));
    // SAFETY: the crate's contract.
    let number = |value: Option<_>| unsafe { unsigned(value?) }.map(|number| number.try_into().unwrap_or(u32::MAX));
    let mut site = registered.site.declared();
    site.category = number(category).and_then(values::category).unwrap_or(site.category);
    site.level = number(level).map_or(site.level, values::level);
    let gate = Gate::load(site.category);
    if !gate.is_open(site.level) || !settled(gate, site.category).is_open(site.level) {
        return R::default();
    }
    // SAFETY: the crate's contract.
    let _in_step = step.and_then(|step| unsafe { context_of(step) }).map(|context| context.enter_for_event());
    let record = |values: &mut [Value<'_>]| {
        for (at, chosen) in [(category_at, site.category as u64), (level_at, site.level.into())] {
            at.and_then(|at| values.get_mut(at)).into_iter().for_each(|value| *value = chosen.into());
        }
        record(site, values)
    };
    // SAFETY: the crate's contract.
    unsafe { with_values(given, record) }
}

unsafe fn context_of(step: &steptrace_value) -> Option<StepContext> {
    // SAFETY: the tag says which member is set.
    unsafe {
        match step.tag {
            STEPTRACE_VALUE_CONTEXT => step.data.context.as_ref().map(|it| StepContext::from_words(it.opaque)),
            _ => unsigned(step).map(StepContext::of_id),
        }
    }
}

/// Writes an event's values on the hot path.
#[inline(always)]
unsafe fn fill(registered: &Registered, values: *const steptrace_value, count: usize) -> impl Fill {
    // An attribute can stand on a closure only where that is an argument.
    std::convert::identity(
        #[inline(always)]
        // SAFETY: the crate's contract.
        move |out: &mut Attributes<'_>| unsafe {
            out.all(
                &registered.site,
                items(values, count, usize::MAX)?,
                #[inline(always)]
                |value| values::raw(value),
            )
        },
    )
}

// These take all that a hot path declines. They have the ABI of their callers, which can then jump to them.

#[inline(never)]
unsafe extern "C" fn begin_any(
    site: *mut steptrace_site,
    previous: steptrace_span,
    values: *const steptrace_value,
    count: usize,
) -> steptrace_span {
    // SAFETY: the crate's contract.
    guarded(|| unsafe {
        let previous = spans::take_or_end(previous);
        let Some(registered) = sites::for_event(site) else { return steptrace_span::default() };
        let given = given(registered, values, count);
        let span = with_event(registered, given, |site, values| site.begin_after(previous, values));
        match registered.site.kind() {
            EventKind::Transfer | EventKind::Sending | EventKind::Collective => spans::detached(span),
            _ => spans::on_thread(Claim::of_span(span)),
        }
    })
}

#[inline(never)]
unsafe extern "C" fn record_any(
    site: *mut steptrace_site,
    values: *const steptrace_value,
    count: usize,
) -> steptrace_flow {
    // SAFETY: the crate's contract.
    let record = || unsafe {
        let registered = sites::for_event(site)?;
        Some(with_event(registered, given(registered, values, count), Declared::record))
    };
    values::flow_for_caller(guarded(record).unwrap_or_default())
}

/// Each hot path has a function of its own, so that none saves registers for another.
#[inline(never)]
unsafe extern "C" fn begin_hot<const PATH: u8>(
    site: *mut steptrace_site,
    values: *const steptrace_value,
    count: usize,
    registered: &Registered,
) -> steptrace_span {
    // SAFETY: the crate's contract.
    unsafe {
        let claim = if PATH == HotPath::BareSpan as u8 {
            registered.site.try_begin(|_: &mut Attributes<'_>| Some(()))
        } else if PATH == HotPath::NamedSpan as u8 {
            registered.site.try_begin(
                #[inline(always)]
                |out: &mut Attributes<'_>| out.name(values::raw_name(items(values, count, 1)?.first()?)?),
            )
        } else {
            registered.site.try_begin(fill(registered, values, count))
        };
        match claim.map(spans::on_thread) {
            Some(span) if PATH == HotPath::DetachedSpan as u8 => spans::detach(span),
            Some(span) => span,
            None if PATH == HotPath::BareSpan as u8 => begin_any(site, steptrace_span::default(), std::ptr::null(), 0),
            None => begin_any(site, steptrace_span::default(), values, count),
        }
    }
}

/// Begins a span, with the values of the site's options and then of its fields. Those that are missing are left out.
///
/// The span of a transfer, a send or a collective is detached. For a kind without duration, this records the event.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_begin(
    site: *mut steptrace_site,
    values: *const steptrace_value,
    count: usize,
) -> steptrace_span {
    // SAFETY: the crate's contract.
    unsafe {
        use HotPath::{BareSpan, DetachedSpan, NamedSpan, Span};
        match sites::known(site) {
            Some(it) if it.hot_path == BareSpan => begin_hot::<{ BareSpan as u8 }>(site, values, count, it),
            Some(it) if it.hot_path == NamedSpan => begin_hot::<{ NamedSpan as u8 }>(site, values, count, it),
            Some(it) if it.hot_path == Span => begin_hot::<{ Span as u8 }>(site, values, count, it),
            Some(it) if it.hot_path == DetachedSpan => begin_hot::<{ DetachedSpan as u8 }>(site, values, count, it),
            _ => begin_any(site, steptrace_span::default(), values, count),
        }
    }
}

/// Ends `previous` and begins a span, on one reading of the clock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_begin_after(
    site: *mut steptrace_site,
    previous: steptrace_span,
    values: *const steptrace_value,
    count: usize,
) -> steptrace_span {
    // SAFETY: the crate's contract.
    unsafe {
        if let Some(registered) = sites::known(site)
            && matches!(registered.hot_path, HotPath::BareSpan | HotPath::NamedSpan | HotPath::Span)
            && let Some(claim) =
                registered.site.try_begin_after(spans::claim(previous), fill(registered, values, count))
        {
            return spans::on_thread(claim);
        }
        begin_any(site, previous, values, count)
    }
}

/// Records a whole event: a point, or a span whose times are its options `start` and `end`.
///
/// Returns the flow that a site of the kind `STEPTRACE_KIND_SCHEDULE` starts, and else zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_record(
    site: *mut steptrace_site,
    values: *const steptrace_value,
    count: usize,
) -> steptrace_flow {
    // SAFETY: the crate's contract.
    unsafe {
        if let Some(registered) = sites::known(site).filter(|it| it.hot_path == HotPath::Point)
            && registered.site.try_point(fill(registered, values, count)).is_some()
        {
            return steptrace_flow::default();
        }
        record_any(site, values, count)
    }
}
