//! Spans that have begun, and the class `Guard`, which holds one for an integration.

use std::cell::Cell;

use crate::context::StepContext;
use crate::library::{self, *};
use crate::py::{Class, Object, Result, function};
use crate::values::{NO_VALUE, Values};

/// A span or a step. The library ignores one that has ended, and the default.
#[derive(Clone, Copy, Default)]
pub(crate) struct Handle(pub(crate) steptrace_span);

impl Handle {
    #[inline]
    pub(crate) fn has_begun(self) -> bool {
        self.0.id != 0
    }

    #[inline]
    pub(crate) fn end(self) {
        if self.has_begun() {
            library::end(self.0);
        }
    }

    pub(crate) fn detach(self) -> Self {
        Self(library::detach(self.0))
    }

    pub(crate) fn field(self, name: &Object, value: &Object) -> Result<()> {
        if self.has_begun() {
            let mut values = Values::default();
            // SAFETY: the values live.
            unsafe { library::field(self.0, values.convert(name)?, values.convert(value)?) };
        }
        Ok(())
    }

    /// Gives it a `STEPTRACE_FACT_`.
    pub(crate) fn set(self, fact: u32, value: Option<&Object>) -> Result<()> {
        if self.has_begun() {
            let mut values = Values::default();
            // SAFETY: the value lives.
            unsafe { library::set(self.0, fact, value.map_or(Ok(NO_VALUE), |value| values.convert(value))?) };
        }
        Ok(())
    }
}

/// The methods that add to an open span, for a class from whose instances `$handle` gets it.
macro_rules! adding_methods {
    ($handle:path) => {{
        use $crate::library::{STEPTRACE_FACT_BYTES, STEPTRACE_FACT_CANCELLED, STEPTRACE_FACT_FAILED};
        use $crate::py::{Object, Result, function, type_error};
        fn set(this: &Object, fact: u32, value: Option<&Object>) -> Result<Object> {
            $handle(this)?.set(fact, value).map(|()| Object::none())
        }
        [
            function!(
                c"field",
                c"field($self, name, value, /)\n--\n\nAdds a field, or gives one a new value.",
                |this, given| {
                    let [name, value] = given.exactly()?;
                    if !name.is_text() {
                        return Err(type_error("a field's name must be a str"));
                    }
                    $handle(this)?.field(name, value).map(|()| Object::none())
                }
            ),
            function!(
                c"bytes",
                c"bytes($self, bytes, /)\n--\n\nSets the size of a transfer or a collective.",
                |this, given| { set(this, STEPTRACE_FACT_BYTES, given.exactly::<1>()?.first()) }
            ),
            function!(c"fail", c"fail($self, reason, /)\n--\n\nMarks the span as failed.", |this, given| {
                set(this, STEPTRACE_FACT_FAILED, given.exactly::<1>()?.first())
            }),
            function!(
                c"cancel",
                c"cancel($self, /)\n--\n\nMarks the span as abandoned before it finished.",
                |this, _| { set(this, STEPTRACE_FACT_CANCELLED, None) }
            ),
        ]
    }};
}
pub(crate) use adding_methods;

/// An open span or step of a `Site`, or a thread's stay in a step.
#[derive(Default)]
pub(crate) struct Guard {
    pub(crate) span: Cell<Handle>,
    pub(crate) stay: Cell<steptrace_stay>,
    pub(crate) context: steptrace_context,
}

pub(crate) static GUARD: Class<Guard> = Class::new();

impl Guard {
    pub(crate) fn of_span(span: Handle) -> Self {
        Self::of_step(span, steptrace_context::default())
    }

    pub(crate) fn of_step(step: Handle, context: steptrace_context) -> Self {
        Self { span: step.into(), context, ..Self::default() }
    }
}

fn handle(this: &Object) -> Result<Handle> {
    Ok(GUARD.of(this)?.span.get())
}

pub(crate) fn define(module: &Object) -> Result<()> {
    let own = [
        function!(c"end", c"", |this, _| {
            let guard = GUARD.of(this)?;
            guard.span.take().end();
            library::leave(guard.stay.take());
            Ok(Object::none())
        }),
        function!(c"detach", c"", |this, _| {
            GUARD.of(this)?.span.update(Handle::detach);
            Ok(this.clone())
        }),
        function!(c"discard", c"", |this, _| handle(this)?
            .set(STEPTRACE_FACT_DISCARDED, None)
            .map(|()| Object::none())),
        function!(c"context", c"", |this, _| StepContext::make(GUARD.of(this)?.context)),
    ];
    let about = (c"steptrace._native.Guard", c"An open span or step of a Site, or a thread's stay in a step.");
    GUARD.define(module, about, &[&own[..], &adding_methods!(handle)].concat(), &[])
}
