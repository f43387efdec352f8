//! The recording's clock: the cycle counter where the kernel trusts it, else the monotonic clock.
//!
//! Nothing is calibrated. An **anchor** pairs a reading, in **ticks**, with the OS clocks, and the decoder interpolates.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use steptrace_format::layout::Anchor;

use super::{Published, lasting};

/// Written before any recording is published, so whoever has a ring sees its final value.
static USE_COUNTER: AtomicBool = AtomicBool::new(false);
static CHOICE: Published<bool> = Published::new();
static ORIGIN: Published<Anchor> = Published::new();
static INSTANT_ORIGIN: Published<InstantOrigin> = Published::new();

/// One moment at the start of a recording. The decoder, too, counts monotonic time from there, so
/// that setting the wall clock moves nothing.
#[derive(Clone, Copy)]
struct InstantOrigin {
    instant: Instant,
    unix_ns: u64,
    generation: u32,
}

impl InstantOrigin {
    /// The tightest of a few readings, since the thread can be interrupted between the clocks.
    fn now() -> Self {
        let read = |_| {
            let (before, unix_ns) = (Instant::now(), unix_ns(SystemTime::now()));
            let width = before.elapsed();
            (width, Self { instant: before + width / 2, unix_ns, generation: super::generation() })
        };
        (1..4).map(read).fold(read(0), |best, next| if next.0 < best.0 { next } else { best }).1
    }
}

/// Chooses the clock. The first call in a process decides.
pub(crate) fn choose(may_use_counter: impl FnOnce() -> bool) {
    if CHOICE.get().is_none() {
        let counter = may_use_counter() && counter::EXISTS && super::kernel_trusts_counter();
        CHOICE.replace(None, if counter { &true } else { &false });
    }
    USE_COUNTER.store(CHOICE.get() == Some(&true), Relaxed);
    if ORIGIN.get().is_none() {
        ORIGIN.replace(None, lasting(anchor()));
    }
    let known = INSTANT_ORIGIN.get();
    if known.is_none_or(|origin| origin.generation != super::generation()) {
        INSTANT_ORIGIN.replace(known, lasting(InstantOrigin::now()));
    }
}

pub(crate) fn uses_counter() -> bool {
    USE_COUNTER.load(Relaxed)
}

/// A reading, for a caller that knows that the counter is in use.
#[inline(always)]
pub(crate) fn counter_now() -> u64 {
    counter::read()
}

pub(crate) fn name() -> &'static str {
    if USE_COUNTER.load(Relaxed) { "counter" } else { "os" }
}

#[inline(always)]
pub(crate) fn now() -> u64 {
    if USE_COUNTER.load(Relaxed) { counter::read() } else { os_ticks() }
}

#[cold]
#[inline(never)]
fn os_ticks() -> u64 {
    super::monotonic_ns()
}

/// Keeps the next reading after all that came before, so that an effect is never timed before its
/// cause on another thread.
#[inline(always)]
pub(crate) fn fence() {
    counter::fence();
}

#[inline]
pub(crate) fn now_fenced() -> u64 {
    fence();
    now()
}

pub(crate) fn unix_ns(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

pub(crate) fn unix_ns_of(instant: Instant) -> u64 {
    let origin = INSTANT_ORIGIN.get().copied().unwrap_or_else(InstantOrigin::now);
    let ns_between = |from, to: Instant| to.saturating_duration_since(from).as_nanos().try_into().unwrap_or(u64::MAX);
    origin
        .unix_ns
        .saturating_add(ns_between(origin.instant, instant))
        .saturating_sub(ns_between(instant, origin.instant))
}

/// Reads the three clocks, again if the thread was interrupted between them.
pub(crate) fn anchor() -> Anchor {
    const TIGHT_TICKS: u64 = 1000;
    const ATTEMPTS: usize = 4;
    let mut best = (u64::MAX, Anchor::default());
    for _ in 0..ATTEMPTS {
        let before = now_fenced();
        let monotonic_ns = super::monotonic_ns();
        let middle = if USE_COUNTER.load(Relaxed) { now_fenced() } else { monotonic_ns };
        let unix_ns = unix_ns(SystemTime::now());
        let width = now().wrapping_sub(before);
        let ticks = if USE_COUNTER.load(Relaxed) { before.midpoint(middle) } else { monotonic_ns };
        if width <= best.0 {
            best = (width, Anchor { ticks, monotonic_ns, unix_ns });
        }
        if width < TIGHT_TICKS {
            break;
        }
    }
    best.1
}

/// For how many ticks `anchor` serves: at most a second, and at most the time since `started`, so
/// that the decoder never extrapolates further than it has measured.
pub(crate) fn window(anchor: &Anchor, started: &Anchor) -> u32 {
    const SHORTEST: u64 = 1 << 16;
    let ticks = anchor.ticks.abs_diff(started.ticks);
    let seconds = anchor.monotonic_ns.saturating_sub(started.monotonic_ns) / 1_000_000_000;
    (ticks / (seconds + 1)).clamp(SHORTEST, i32::MAX as u64) as u32
}

/// The nanoseconds in a tick, as measured from the choice of the clock until `now`.
fn rate(now: &Anchor) -> f64 {
    let origin = ORIGIN.get().unwrap_or(now);
    now.monotonic_ns.saturating_sub(origin.monotonic_ns) as f64 / now.ticks.saturating_sub(origin.ticks).max(1) as f64
}

/// The wall-clock time of a recent reading.
pub(crate) fn unix_ns_at(ticks: u64) -> u64 {
    let now = anchor();
    now.unix_ns.saturating_sub((now.ticks.saturating_sub(ticks) as f64 * rate(&now)) as u64)
}

/// The length of a number of ticks.
pub(crate) fn ticks_to_ns(ticks: u64) -> u64 {
    (ticks as f64 * ns_per_tick()) as u64
}

/// How many ticks a time has, or 0 while the counter has not been measured.
pub(crate) fn ns_to_ticks(ns: u64) -> u64 {
    Some(ns_per_tick()).filter(|&rate| rate > 0.0).map_or(0, |rate| (ns as f64 / rate) as u64)
}

fn ns_per_tick() -> f64 {
    /// A rate that was measured for this long is kept.
    const ENOUGH_NS: u64 = 100_000_000;
    static KEPT: AtomicU64 = AtomicU64::new(0);
    let mut ns_per_tick = f64::from_bits(KEPT.load(Relaxed));
    if ns_per_tick == 0.0 {
        let now = anchor();
        ns_per_tick = rate(&now);
        if ORIGIN.get().is_some_and(|origin| now.monotonic_ns.saturating_sub(origin.monotonic_ns) > ENOUGH_NS) {
            KEPT.store(ns_per_tick.to_bits(), Relaxed);
        }
    }
    ns_per_tick
}

#[cfg(target_arch = "x86_64")]
mod counter {
    pub(super) const EXISTS: bool = true;

    #[inline(always)]
    pub(super) fn read() -> u64 {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        unsafe { std::arch::x86_64::_rdtsc() }
    }

    #[inline(always)]
    pub(super) fn fence() {
        // SAFETY: SSE2 is part of x86-64.
        unsafe { std::arch::x86_64::_mm_lfence() }
    }
}

#[cfg(target_arch = "aarch64")]
mod counter {
    use std::arch::asm;

    pub(super) const EXISTS: bool = true;

    #[inline(always)]
    pub(super) fn read() -> u64 {
        let ticks;
        // SAFETY: Linux lets programs read the virtual counter, and the read touches no memory.
        unsafe { asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack, preserves_flags)) };
        ticks
    }

    #[inline(always)]
    pub(super) fn fence() {
        // SAFETY: a barrier has no effect but on ordering.
        unsafe { asm!("isb", options(nostack, preserves_flags)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod counter {
    pub(super) const EXISTS: bool = false;

    pub(super) fn read() -> u64 {
        0
    }

    pub(super) fn fence() {}
}
