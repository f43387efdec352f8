//! An engine that has a profiler of its own, and reports each query's operators once the query is done.

mod work;

use std::time::Instant;

use steptrace::prelude::*;
use work::work_for_micros;

/// Returns each operator's name and times. The scan runs inside the join.
fn run_query() -> [(&'static str, Instant, Instant); 2] {
    let start = Instant::now();
    work_for_micros(3000);
    let scanned = Instant::now();
    work_for_micros(1000);
    [("join", start, Instant::now()), ("scan", start, scanned)]
}

fn main() {
    for id in 0..20 {
        let _query = step!(id);
        for (name, start, end) in run_query() {
            activity!(name, "Operator", start: start, end: end).end();
        }
    }
}
