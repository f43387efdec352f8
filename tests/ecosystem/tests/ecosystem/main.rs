//! Futures, `#[instrument]` and the `tracing` layer.
#![cfg(not(feature = "off"))]

mod attributes;
mod futures;
mod layer;
mod layer_filtering;
mod layer_forks;
