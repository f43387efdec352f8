//! The recorder never hurts its host, and the recording tells the truth: `docs/guarantees.md`, on
//! real processes, signals, files and mounts. `scripts/long-tests` runs the same tests at full size.
#![cfg(all(target_os = "linux", not(feature = "off")))]

mod bus_errors;
mod collectors;
mod crash;
mod daemons;
mod deaths;
mod exits;
mod footprint;
mod forks;
mod identity;
mod live;
mod panics;
mod privacy;
mod recycling;
mod reentry;
mod relocation;
mod scale;
mod space;
mod starting;
mod support;
mod wrapping;
