//! Which step the caller is in, and the class `StepContext`.
//!
//! The recorder keeps a step for each thread. Once tasks or generators take turns on one thread with steps of their
//! own, each event asks `steptrace._blocks` for its step, and enters it.

use std::cell::Cell;

use crate::block::{Block, Blocks, InStep};
use crate::guard::{GUARD, Guard};
use crate::hooks;
use crate::library::{self, *};
use crate::place::Caller;
use crate::py::{Class, Frame, Guarded, Object, Result, function};

pub(crate) static LOOKS_UP_STEPS: Guarded<Cell<bool>> = Guarded(Cell::new(false));

pub(crate) struct StepContext {
    context: steptrace_context,
    blocks: Blocks,
}

static STEP_CONTEXT: Class<StepContext> = Class::new();

impl StepContext {
    pub(crate) fn make(context: steptrace_context) -> Result<Object> {
        STEP_CONTEXT.make(Self { context, blocks: Blocks::default() })
    }
}

/// The step of the caller's task or generator, if it has one.
#[inline]
pub(crate) fn of_task(frame: Option<&Frame>) -> Result<Option<steptrace_context>> {
    #[cold]
    fn look_up(frame: Option<&Frame>) -> Result<Option<steptrace_context>> {
        let found = hooks::blocks(c"find_step", &[frame.map_or(&Object::none(), |frame| &frame.0)])?;
        found.given().map(|found| Ok(STEP_CONTEXT.of(found)?.context)).transpose()
    }
    if LOOKS_UP_STEPS.get() { look_up(frame) } else { Ok(None) }
}

/// Puts the thread in the step of the caller's task or generator.
#[inline]
pub(crate) fn enter_that_of_task(caller: &Caller) -> Result<steptrace_stay> {
    let other = of_task(caller.frame.as_ref())?.filter(|context| *context != library::current_context());
    Ok(other.map(library::enter).unwrap_or_default())
}

/// For a block that has just put the thread in its step: hands the step to the task or generator, if it needs it.
pub(crate) fn hand_to_task(block: &mut Block, caller: &Caller) -> Result<()> {
    let frame = caller.suspendable.as_ref().map(|frame| &frame.0);
    if let Some(frame) = frame
        && hooks::blocks(c"keeps_thread", &[frame])?.as_bool() != Some(true)
    {
        block.span = block.span.detach();
        block.leave_step();
    }
    if (frame.is_some() || LOOKS_UP_STEPS.get()) && block.step().context != steptrace_context::default() {
        let context = StepContext::make(block.step().context)?;
        block.step().task_stay = Some(hooks::blocks(c"stay_in", &[&context, frame.unwrap_or(&Object::none())])?);
    }
    Ok(())
}

fn enter(this: &StepContext) -> Result<()> {
    let mut block = Block::default();
    if this.context != steptrace_context::default() {
        let caller = Caller::of_block()?;
        block = Block::new(caller.frame.as_ref());
        *block.step() = InStep { context: this.context, thread_stay: library::enter(this.context), task_stay: None };
        hand_to_task(&mut block, &caller).inspect_err(|_| block.leave_step())?;
    }
    this.blocks.push(block);
    Ok(())
}

pub(crate) fn define(module: &Object) -> Result<()> {
    let methods = [
        function!(c"id", c"id($self, /)\n--\n\nThe step's id, or None for no step.", |this, _| {
            let mut id = 0;
            // SAFETY: the pointer is to a local.
            let is_step = unsafe { library::context_id(STEP_CONTEXT.of(this)?.context, &mut id) };
            if is_step { Object::from_u64(id) } else { Ok(Object::none()) }
        }),
        function!(
            c"enter",
            c"enter($self, /)\n--\n\nPuts this thread in the step until the guard's end().",
            |this, _| {
                let context = STEP_CONTEXT.of(this)?.context;
                GUARD.make(Guard { stay: library::enter(context).into(), context, ..Guard::default() })
            }
        ),
        function!(c"__enter__", c"", |this, _| enter(STEP_CONTEXT.of(this)?).map(|()| Object::none())),
        function!(c"__exit__", c"", |this, _| {
            STEP_CONTEXT.of(this)?.blocks.pop().map_or(Ok(()), Block::end).map(|()| Object::none())
        }),
    ];
    let about = (c"steptrace.StepContext", c"Puts other threads in a step, for the length of a `with` block.");
    STEP_CONTEXT.define(module, about, &methods, &[])
}
