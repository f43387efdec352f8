//! What several commands work out from the events.

pub(crate) mod links;
