//! Recording from other ways of writing programs: futures, and the `tracing` crate.

pub(crate) mod future;
#[cfg(feature = "tracing")]
pub mod tracing;
