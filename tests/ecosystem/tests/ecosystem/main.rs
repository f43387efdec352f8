//! Futures, `#[instrument]` and the `tracing` layer.
#![cfg(not(feature = "off"))]

mod amendments;
mod attributes;
mod futures;
mod layer;
mod layer_filtering;
mod layer_forks;
mod layer_neighbours;
mod standard_library;
