//! Steps, and their contexts.

use steptrace::__private::foreign::{self, Claim};
use steptrace::__private::{Gate, settled};
use steptrace::{Category, StepContext};

use crate::abi::*;
use crate::spans::{self, Held};
use crate::values::with_values;
use crate::{events, guarded, sites};

fn for_caller(context: StepContext) -> steptrace_context {
    steptrace_context { opaque: context.to_words() }
}

/// Begins a step, at a site of the kind `STEPTRACE_KIND_STEP`. This thread is in it until it ends or is detached.
///
/// `level` is `STEPTRACE_SAMPLED`, or the step's own: 0 leaves it out, and 1 to 4 record at least that level.
/// Unless `context` is null, it gets what puts other threads in the step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_begin_step(
    site: *mut steptrace_site,
    id: u64,
    level: i32,
    values: *const steptrace_value,
    count: usize,
    context: *mut steptrace_context,
) -> steptrace_span {
    let level = u8::try_from(level.min(STEPTRACE_MAX_LEVEL as i32)).ok();
    // SAFETY: the crate's contract.
    let begin = || unsafe {
        let registered = sites::for_event(site)?;
        let given = events::given(registered, values, count);
        let step = with_values(given, |values| registered.site.declared().begin_step(id, level, values));
        step.context().id()?;
        Some((for_caller(step.context()), spans::hold(Held::Step(step))))
    };
    let (its_context, step) = guarded(begin).unwrap_or_default();
    if !context.is_null() {
        // SAFETY: the pointer is not null, so it is to room for a context.
        unsafe { context.write(its_context) };
    }
    step
}

/// The step that this thread is in.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_current_context() -> steptrace_context {
    for_caller(guarded(StepContext::current))
}

/// The step with this id, for code that has nothing but the id.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_context_of_id(id: u64) -> steptrace_context {
    // Whether the step is sampled is only known once the process has settled.
    for_caller(guarded(|| {
        settled(Gate::load(Category::Step), Category::Step);
        StepContext::of_id(id)
    }))
}

/// Whether the context is that of a step. If so, and `id` is not null, that gets the step's id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_context_id(context: steptrace_context, id: *mut u64) -> bool {
    let found = StepContext::from_words(context.opaque).id();
    if let Some(found) = found.filter(|_| !id.is_null()) {
        // SAFETY: the pointer is not null, so it is to room for an id.
        unsafe { id.write(found) };
    }
    found.is_some()
}

/// Puts this thread in a step until it leaves. Entering no step changes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_enter(context: steptrace_context) -> steptrace_stay {
    guarded(|| {
        let claim = Claim::of_entered(StepContext::from_words(context.opaque).enter());
        steptrace_stay { id: claim.id, owner: claim.thread }
    })
}

/// Leaves a step, in any order: the thread is in the latest that it has not left. On another thread, or a second time,
/// this does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_leave(stay: steptrace_stay) {
    guarded(|| {
        if stay.id != 0 && (Claim { id: stay.id, thread: stay.owner }).entered().is_none() {
            foreign::warn(format_args!("ignoring steptrace_leave on another thread than the one that entered"));
        }
    });
}
