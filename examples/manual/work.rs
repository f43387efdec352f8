//! Stands for the real work of the manual's programs.

use std::time::{Duration, Instant};

/// Keeps the processor busy.
pub fn work_for_micros(micros: u64) {
    let end = Instant::now() + Duration::from_micros(micros);
    while Instant::now() < end {
        std::hint::spin_loop();
    }
}
