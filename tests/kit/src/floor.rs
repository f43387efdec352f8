//! The floor that benchmarks compare with: two reads of the cycle counter.

use std::hint::black_box;
use std::time::{Duration, Instant};

/// Reads the cycle counter, or the OS clock where the recorder uses that.
#[inline(always)]
pub fn counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(target_arch = "aarch64")]
    {
        let ticks;
        // SAFETY: programs may read the virtual counter.
        unsafe { std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks) };
        ticks
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
}

/// The time of two reads around an opaque body, `count` times over.
#[inline(never)]
pub fn floor(count: u64) -> Duration {
    let start = Instant::now();
    for index in 0..count {
        let before = counter();
        black_box(index);
        black_box(counter().wrapping_sub(before));
    }
    start.elapsed()
}

/// One floor in nanoseconds, from the fastest of many rounds.
pub fn floor_ns() -> f64 {
    const PAIRS: u64 = 200_000;
    (0..30).map(|_| floor(PAIRS).as_nanos() as f64 / PAIRS as f64).fold(f64::INFINITY, f64::min)
}
