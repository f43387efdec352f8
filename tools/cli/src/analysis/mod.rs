//! What several commands work out from the events.

pub(crate) mod align;
pub(crate) mod captured;
pub(crate) mod coverage;
pub(crate) mod diff;
pub(crate) mod distribution;
pub(crate) mod explain;
mod join_keys;
pub(crate) mod last_panic;
pub(crate) mod links;
mod repeats;
pub(crate) mod stacks;
pub(crate) mod steps;
pub(crate) mod summary;
