//! What decoding costs: CPU time per span over the floor, two cores against one, and peak memory.
//!
//! `cargo bench -p steptrace-cli --bench decode -- [SPANS] [summary] [perfetto] [chrome] [stepstats] [steps] [by] [memory]`
//!
//! It measures the real binary at a tenth of `SPANS` and at `SPANS`, 100 million by default. That
//! takes about 13 GB under `TMPDIR`, and 2 GB without `stepstats`. `steps` reads a tenth as many short steps.
//! `by` compares `summary --by` with `summary`, on a tenth as many spans.
//! `memory` runs every command on those, and only if it is named, since it takes some minutes.
//!
//! `--instructions` counts instructions instead, and fails past their limits. `--write FOLDER SHAPE SIZE`
//! only writes a recording, for a profiler: so many spans on `threads` or on `one-thread`, or so many `steps`
//! or `requests`.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod count;
#[cfg(target_os = "linux")]
mod grouping;
mod input;
#[cfg(target_os = "linux")]
mod instructions;
#[cfg(target_os = "linux")]
mod measure;
#[cfg(target_os = "linux")]
mod memory;

fn main() {
    #[cfg(target_os = "linux")]
    measure::main();
    #[cfg(not(target_os = "linux"))]
    eprintln!("this benchmark needs Linux");
}
