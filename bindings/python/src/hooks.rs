//! The package's Python modules that the extension calls, for all that need not be fast.

use std::cell::{Cell, OnceCell};
use std::ffi::CStr;

use crate::library;
use crate::py::{self, Guarded, Object, Result};
use crate::values::Values;

/// `steptrace._blocks` and `steptrace._values`.
static MODULES: Guarded<OnceCell<[Object; 2]>> = Guarded(OnceCell::new());

pub(crate) fn connect(blocks: &Object, values: &Object) {
    MODULES.get_or_init(|| [blocks.clone(), values.clone()]);
}

fn modules() -> Result<&'static [Object; 2]> {
    MODULES.get().ok_or_else(|| py::import_error("steptrace has not been imported"))
}

/// A function of `steptrace._blocks`.
pub(crate) fn of_blocks(function: &CStr) -> Result<Object> {
    modules()?[0].attribute(function)
}

/// Calls a function of `steptrace._blocks`.
pub(crate) fn blocks(function: &CStr, arguments: &[&Object]) -> Result<Object> {
    modules()?[0].call(function, arguments)
}

/// Calls a function of `steptrace._values`.
pub(crate) fn values(function: &CStr, arguments: &[&Object]) -> Result<Object> {
    modules()?[1].call(function, arguments)
}

/// Before a thread's first event, gives it the name that Python has for it. The system knows it only as `python`.
#[inline]
pub(crate) fn name_thread() -> Result<()> {
    thread_local!(static IS_NAMED: Cell<bool> = const { Cell::new(false) });
    #[cold]
    fn name() -> Result<()> {
        if let Some(name) = values(c"thread_name", &[])?.given() {
            // SAFETY: the value's text lives until the end of the statement.
            unsafe { library::set_thread_name(Values::default().convert(name)?) };
        }
        Ok(())
    }
    if IS_NAMED.replace(true) { Ok(()) } else { name() }
}
