//! Holds the tests and the benchmark that need `tracing`, `tokio` or `rayon`, so that the
//! recorder's own do not wait for those to build. It also compiles the code in the manual.

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;

    #[doc = include_str!("../../../docs/ecosystem.md")]
    struct Ecosystem;

    #[doc = include_str!("../../../docs/instrumenting.md")]
    struct Instrumenting;

    #[doc = include_str!("../../../docs/settings.md")]
    struct Settings;

    #[doc = include_str!("../../../docs/stepstats.md")]
    struct StepStats;
}
