//! The class `Span`, which `region`, `step` and the like return, and the events that have no duration.
//!
//! A `Span` is a description. Each `with` block on it, and each call of a function that it decorates, records one span.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::block::{Block, Blocks};
use crate::call::{Call, Signature};
use crate::context::{self, StepContext};
use crate::guard::{Handle, adding_methods};
use crate::hooks;
use crate::library::{self, *};
use crate::place::{Caller, Place};
use crate::py::{self, Arguments, Class, Guarded, Object, Result, function};
use crate::unbound::{self, Called, Entry};

pub(crate) static HAS_EXPLICIT_STEPS: Guarded<Cell<bool>> = Guarded(Cell::new(false));

/// For steps without an id, the next of each session.
static NEXT_IDS: Guarded<RefCell<BTreeMap<String, u64>>> = Guarded(RefCell::new(BTreeMap::new()));

struct Span {
    call: Call,
    /// That of the function that it decorates.
    place: Option<Rc<Place>>,
    blocks: Blocks,
    _entry: Entry,
}

static SPAN: Class<Span> = Class::new();

#[inline(always)]
fn span_of(call: Call, place: Option<Rc<Place>>) -> Result<Object> {
    SPAN.make(Span { call, place, blocks: Blocks::default(), _entry: Entry::of::<Span>() })
}

/// The body of `region` and the like.
#[inline(always)]
pub(crate) fn describe(signature: &'static Signature, given: Arguments<'_>) -> Result<Object> {
    let takes_only_a_name = signature.kind == STEPTRACE_KIND_REGION;
    match given.positional {
        [name] if takes_only_a_name && !given.has_keywords() && name.is_text() => {
            span_of(Call::bare(signature, Some(name.clone())), None)
        }
        // It is a decorator without brackets.
        [function]
            if (takes_only_a_name || signature.kind == STEPTRACE_KIND_STEP)
                && !given.has_keywords()
                && function.is_function() =>
        {
            hooks::blocks(c"decorate", &[&span_of(Call::bare(signature, None), None)?, function])
        }
        _ => span_of(Call::parse(signature, given)?, None),
    }
}

/// The body of `instant`, `counter` and `sent`.
pub(crate) fn record_point(signature: &'static Signature, given: Arguments<'_>) -> Result<Object> {
    let call = Call::parse(signature, given)?;
    if call.name.is_none() {
        return Err(call.mistake("needs name"));
    }
    if library::gate_is_open(call.category, call.level) {
        let caller = Caller::find()?;
        let (site, name) = caller.place.site(&call);
        let stay = context::enter_that_of_task(&caller)?;
        let recorded = site.record(name.into_iter().chain(call.values.iter().map(|(_, value)| value)));
        library::leave(stay);
        recorded?;
    }
    Ok(Object::none())
}

impl Span {
    #[inline]
    fn enter(&self) -> Result<()> {
        let call = &self.call;
        let block = if call.is_step() {
            self.begin_step()?
        } else if call.name.is_none() {
            return Err(call.mistake("needs name, unless it decorates a function"));
        } else if library::gate_is_open(call.category, call.level) {
            self.begin_span()?
        } else {
            Block::default()
        };
        self.blocks.push(block);
        Ok(())
    }

    #[inline]
    fn begin_span(&self) -> Result<Block> {
        let (call, caller) = (&self.call, Caller::of_block()?);
        let (site, name) = self.place.as_ref().unwrap_or(&caller.place).site(call);
        let mut block = Block::new(caller.frame.as_ref());
        if context::LOOKS_UP_STEPS.get() {
            block.step().thread_stay = context::enter_that_of_task(&caller)?;
        }
        block.span = if name.is_none() && call.values.is_empty() {
            site.begin_bare()
        } else {
            let values = name.into_iter().chain(call.values.iter().map(|(_, value)| value));
            site.begin(values).inspect_err(|_| block.leave_step())?
        };
        // The library has detached transfers and collectives.
        if caller.suspendable.is_some() || call.signature.kind > STEPTRACE_KIND_STEP {
            block.span = block.span.detach();
            block.leave_step();
        }
        Ok(block)
    }

    #[inline(never)]
    fn begin_step(&self) -> Result<Block> {
        let call = &self.call;
        HAS_EXPLICIT_STEPS.set(true);
        let id = call.id.unwrap_or_else(|| {
            let session = call.option("session").and_then(Object::as_text).unwrap_or_default().to_owned();
            *NEXT_IDS.borrow_mut().entry(session).and_modify(|id| *id += 1).or_insert(0)
        });
        if !library::gate_is_open(call.category, call.level) {
            return Ok(Block::default());
        }
        let caller = Caller::of_block()?;
        let (site, _) = self.place.as_ref().unwrap_or(&caller.place).site(call);
        let mut block = Block::new(caller.frame.as_ref());
        (block.span, block.step().context) =
            site.begin_step(id, call.trace, call.values.iter().map(|(_, value)| value))?;
        context::hand_to_task(&mut block, &caller).inspect_err(|_| block.span.end())?;
        Ok(block)
    }

    /// `exception` is the class and the instance of the one that ends the block.
    #[inline]
    fn exit(&self, exception: Option<[&Object; 2]>) -> Result<Object> {
        if let Some(block) = self.blocks.pop() {
            if let Some(exception) = exception.filter(|_| block.span.has_begun()) {
                mark(block.span, exception).inspect_err(|_| block.span.end())?;
            }
            block.end()?;
        }
        Ok(Object::none())
    }
}

#[cold]
fn mark(span: Handle, exception: [&Object; 2]) -> Result<()> {
    // Near the limit of recursion no function can be called. That must not take the place of the program's exception.
    let reason = hooks::values(c"failure", &exception).or_else(|raised| {
        raised.unless_too_deep()?;
        exception[0].attribute(c"__qualname__")
    })?;
    match reason.as_text() {
        None => Ok(()),
        Some("") => span.set(STEPTRACE_FACT_CANCELLED, None),
        Some(_) => span.set(STEPTRACE_FACT_FAILED, Some(&reason)),
    }
}

fn handle(this: &Object) -> Result<Handle> {
    Ok(SPAN.of(this)?.blocks.with(|block| block.span))
}

#[inline(always)]
fn enter(this: &Object, _: Arguments<'_>) -> Result<Object> {
    SPAN.of(this)?.enter().map(|()| this.clone())
}

#[inline(always)]
fn exit(this: &Object, given: Arguments<'_>) -> Result<Object> {
    let [kind, error, _] = given.exactly()?;
    SPAN.of(this)?.exit(kind.given().map(|kind| [kind, error]))
}

impl Called for Span {
    const CLASS: &Class<Self> = &SPAN;
    const ENTRY_OFFSET: usize = std::mem::offset_of!(Self, _entry);

    #[inline(always)]
    fn called(this: &Object, given: Arguments<'_>) -> Result<Object> {
        match given.all()? {
            [] => enter(this, given),
            [_, _, _] => exit(this, given),
            [function] => hooks::blocks(c"decorate", &[this, function]),
            _ => Err(py::type_error("a span decorates one function")),
        }
    }
}

pub(crate) fn define(module: &Object) -> Result<()> {
    let own = [
        function!(c"__enter__", c"", enter),
        function!(c"__exit__", c"", exit),
        function!(c"begin", c"begin($self, /)\n--\n\nBegins it, where `with` does not fit. Returns itself.", enter),
        function!(c"end", c"end($self, /)\n--\n\nEnds what begin() began.", |this, _| SPAN.of(this)?.exit(None)),
        function!(c"detach", c"detach($self, /)\n--\n\nLets it end on any thread. Returns itself.", |this, _| {
            let stay = SPAN.of(this)?.blocks.with(|block| {
                block.span = block.span.detach();
                block.leave_step();
                block.step().task_stay.take()
            });
            stay.map(|stay| stay.call(c"end", &[])).transpose()?;
            Ok(this.clone())
        }),
        function!(c"context", c"context($self, /)\n--\n\nWhat puts other threads in this step.", |this, _| {
            StepContext::make(SPAN.of(this)?.blocks.with(|block| block.step().context))
        }),
        function!(c"_of_function", c"", |this, given| {
            let ([name, code], mut call) = (given.exactly()?, SPAN.of(this)?.call.clone());
            if !call.is_step() {
                call.name.get_or_insert_with(|| name.clone());
            }
            span_of(call, Some(Place::of_function(code)?))
        }),
        function!(c"__reduce__", c"", |this, _| {
            Object::tuple(vec![hooks::of_blocks(c"rebuild")?, Object::tuple(SPAN.of(this)?.call.spelled()?)?])
        }),
    ];
    let about = (c"steptrace.Span", c"A context manager and a decorator that records a span or a step.");
    unbound::define::<Span>(module, about, &[&own[..], &adding_methods!(handle)].concat())
}
