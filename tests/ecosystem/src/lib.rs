//! Holds the tests and the benchmark that need `tracing`, `tokio` or `rayon`, so that the
//! recorder's own do not wait for those to build.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/ecosystem.md")]
struct Manual;
