//! Records garbage collections.
//!
//! Python drops an exception that leaves one of `gc.callbacks`. A callback in Python would run the handler of a signal
//! that came during the collection, and so lose a Ctrl-C.

use std::cell::Cell;

use crate::guard::Handle;
use crate::library::{self, steptrace_span as Span};
use crate::py::{Arguments, Guarded, Object, Result};
use crate::site;

/// Python runs one collection at a time.
static COLLECTION: Guarded<Cell<Handle>> = Guarded(Cell::new(Handle(Span { id: 0, owner: 0 })));

pub(super) fn on_collection(given: Arguments<'_>) -> Result<Object> {
    let [site, phase, about] = given.exactly()?;
    if phase.as_text() != Some("start") {
        COLLECTION.take().end();
    } else if library::has_started() {
        let generation = about.call(c"get", &[&Object::from_text("generation")?])?;
        COLLECTION.set(site::for_event(site)?.begin([&generation])?);
    }
    Ok(Object::none())
}
