//! The loops, which are the same for every peer.

use std::ffi::CString;
use std::hint::black_box;
use std::path::Path;
use std::sync::Barrier;
use std::time::Instant;

use steptrace_testkit::floor::counter;

use crate::peers::{Name, Peer};

/// The spans in one frame or request, for the peers that need such a unit.
pub const FRAME: u64 = 1000;
const NAMES: usize = 64;
/// A loop that records nothing has to be longer to be timed.
const OFF_FACTOR: u64 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    Static,
    Number,
    Dynamic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Off(Case),
    /// With this many threads.
    On(Case, u64),
    Latency,
    Kill,
}

pub type Figures = Vec<(&'static str, f64)>;

pub fn percentile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share) as usize).min(values.len() - 1)]
}

/// Two reads of the cycle counter around the body, in nanoseconds and in ticks.
fn floor() -> (f64, f64) {
    const READS: u64 = 10_000;
    let slice = |_| {
        let (start, first) = (Instant::now(), counter());
        for index in 0..READS {
            let before = counter();
            black_box(index);
            black_box(counter().wrapping_sub(before));
        }
        ((counter() - first) as f64 / READS as f64, start.elapsed().as_nanos() as f64 / READS as f64)
    };
    let (mut ticks, mut ns): (Vec<_>, Vec<_>) = (0..21).map(slice).unzip();
    (percentile(&mut ns, 0.5), percentile(&mut ticks, 0.5))
}

/// The CPU time of all the process's threads, the kernel's share included.
fn process_ns() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

#[inline(never)]
fn frames(peer: &impl Peer, spans: u64, mut span: impl FnMut(u64)) -> f64 {
    let start = Instant::now();
    for first in (0..spans).step_by(FRAME as usize) {
        peer.frame(|| (first..first + FRAME).for_each(&mut span));
    }
    start.elapsed().as_nanos() as f64 / spans as f64
}

/// Records `spans` spans around an opaque body, and returns the nanoseconds that each took.
fn record(peer: &impl Peer, case: Case, names: &[Name; NAMES], spans: u64) -> f64 {
    let body = |index| move || _ = black_box(index);
    match case {
        Case::Static => frames(peer, spans, |index| peer.static_name(body(index))),
        Case::Number => frames(peer, spans, |index| peer.number(index, body(index))),
        Case::Dynamic => frames(peer, spans, |index| peer.dynamic_name(&names[index as usize % NAMES], body(index))),
    }
}

/// Runs `work` on new threads. They have exited on return, which some peers need to hand over events.
fn on_threads<R: Send>(threads: u64, work: impl Fn() -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let handles: Vec<_> = (0..threads).map(|_| scope.spawn(&work)).collect();
        handles.into_iter().map(|handle| handle.join().expect("a thread")).collect()
    })
}

fn assert_no_socket() {
    let descriptors = std::fs::read_dir("/proc/self/fd").expect("the descriptors");
    let mut targets = descriptors.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
    assert!(!targets.any(|target| target.to_string_lossy().starts_with("socket:")), "the peer has opened a socket");
}

/// The share of `spans` that the peer has, and their size.
fn verify<P: Peer>(spans: u64) -> Figures {
    let kept = P::kept(Path::new("."));
    let least = if P::CAN_DROP { spans / 2 } else { spans };
    assert!((least..=spans).contains(&kept.spans), "{} of {spans} spans were recorded", kept.spans);
    let size = kept.bytes_per_span.map(|bytes| ("bytes", bytes));
    [("recorded", kept.spans as f64 / spans as f64)].into_iter().chain(size).collect()
}

fn off<P: Peer>(case: Case, names: &[Name; NAMES], spans: u64) -> Option<Figures> {
    let peer = P::off()?;
    let slice = |_| record(&peer, case, names, spans * OFF_FACTOR / 10 / FRAME * FRAME);
    let mut slices: Vec<_> = (0..10).map(slice).collect();
    assert_no_socket();
    Some(vec![("off", percentile(&mut slices, 0.5) / floor().0)])
}

fn on<P: Peer>(case: Case, threads: u64, names: &[Name; NAMES], spans: u64) -> Option<Figures> {
    let peer = P::on(case)?;
    let (warm_up, together) = (spans.max(P::LAP), Barrier::new(threads as usize));
    let (floor_before, cpu_before) = (floor().0, process_ns());
    let laps = on_threads(threads, || {
        [spans, warm_up, spans].map(|spans| {
            together.wait();
            record(&peer, case, names, spans)
        })
    });
    assert_no_socket();
    peer.finish();
    let (cpu_ns, floor_ns) = (process_ns() - cpu_before, floor_before.midpoint(floor().0));
    let total = threads * (2 * spans + warm_up);
    let lap = |index: usize| laps.iter().map(|laps| laps[index]).sum::<f64>() / threads as f64 / floor_ns;
    let figures =
        [("floor", floor_ns), ("first", lap(0)), ("steady", lap(2)), ("all", cpu_ns / total as f64 / floor_ns)];
    Some(figures.into_iter().chain(verify::<P>(total)).collect())
}

fn latency<P: Peer>(names: &[Name; NAMES], spans: u64) -> Option<Figures> {
    let peer = P::on(Case::Static)?;
    let warm_up = spans.max(P::LAP);
    let mut figures = on_threads(1, || {
        #[inline(always)]
        fn ticks(work: impl FnOnce()) -> f64 {
            let before = counter();
            work();
            counter().wrapping_sub(before) as f64
        }
        let mut samples: Vec<_> = (0..spans).map(|index| ticks(|| _ = black_box(index))).collect();
        let (empty, floor_ticks) = (percentile(&mut samples, 0.5), floor().1);
        record(&peer, Case::Static, names, warm_up);
        frames(&peer, spans, |index| samples[index as usize] = ticks(|| peer.static_name(|| _ = black_box(index))));
        [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999)]
            .map(|(name, share)| (name, (percentile(&mut samples, share) - empty) / floor_ticks))
    });
    peer.finish();
    Some(figures.pop()?.into_iter().chain(verify::<P>(warm_up + spans)).collect())
}

fn kill<P: Peer>(names: &[Name; NAMES], spans: u64) -> Option<Figures> {
    let peer = P::on(Case::Static)?;
    record(&peer, Case::Static, names, spans);
    // SAFETY: it takes no pointer, and ends only this process.
    unsafe { libc::raise(libc::SIGKILL) };
    unreachable!("SIGKILL cannot be caught")
}

/// Runs a job, with the current folder for the peer's files.
pub fn run<P: Peer>(job: Job, spans: u64) -> Figures {
    let names = black_box(std::array::from_fn(|index| {
        let text = format!("encoder/layer_{index:02}/attention/dot_1");
        Name { c_text: CString::new(text.as_str()).expect("no NUL"), text }
    }));
    let figures = match job {
        Job::Off(case) => off::<P>(case, &names, spans),
        Job::On(case, threads) => on::<P>(case, threads, &names, spans),
        Job::Latency => latency::<P>(&names, spans),
        Job::Kill => kill::<P>(&names, spans),
    };
    figures.unwrap_or_default()
}
