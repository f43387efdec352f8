//! Clocks that drift, slew, jump, reset and sleep.

use steptrace_decode::{ClockBreak, ClockBreakKind, Selection};
use steptrace_format::layout::{Anchor, RingHeader, mix};
use steptrace_format::record::{Records, kind};
use steptrace_format::word_of;
use steptrace_testkit::synthetic::{Clock, EPOCH_NS, Process, Site};
use steptrace_testkit::{Decoded, OwnedEvent};
use tempfile::tempdir;

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;
const DAY: u64 = 86_400 * SECOND;

struct Seen {
    breaks: Vec<ClockBreak>,
    /// How far each span's start and end are from the truth, with its true start.
    errors: Vec<(u64, u64)>,
}

/// Records a span of `length_ns` at each of `starts` on two threads, inside one outer span each.
fn record(clock: Clock, starts: &[u64], length_ns: u64) -> Seen {
    let (dir, end_ns) = (tempdir().unwrap(), starts.last().unwrap() + length_ns);
    Process::new().clock(clock).write(&dir, |recording| {
        let site = recording.site(Site::region("work"));
        for name in ["one", "two"] {
            recording.thread(name).nest(Site::region("outer"), starts[0]..end_ns, |thread| {
                starts.iter().for_each(|&start| thread.span(site, start..start + length_ns, &[]));
            });
        }
    });
    let run = crate::load(&dir);
    let (decoded, mut errors) = (Decoded::whole(&run), Vec::new());
    for thread in [1, 2] {
        let spans: Vec<_> = decoded.all("work").filter(|span| span.thread == thread).collect();
        assert_eq!(spans.len(), starts.len());
        assert!(spans.iter().flat_map(|span| [span.start_ns, span.end_ns]).is_sorted(), "the order is not kept");
        for (span, start) in spans.iter().zip(starts) {
            let error =
                span.start_ns.abs_diff(EPOCH_NS + start).max(span.end_ns.abs_diff(EPOCH_NS + start + length_ns));
            errors.push((*start, error));
        }
    }
    for outer in decoded.all("outer") {
        errors.push((starts[0], (outer.end_ns - outer.start_ns).abs_diff(end_ns - starts[0])));
    }
    Seen { breaks: run.processes()[0].clock_breaks().collect(), errors }
}

fn every(period_ns: u64, until_ns: u64) -> Vec<u64> {
    (1..until_ns / period_ns).map(|n| n * period_ns).collect()
}

impl Seen {
    #[track_caller]
    fn within(self, ns: u64) -> Self {
        let worst = self.errors.iter().max_by_key(|(_, error)| error).unwrap();
        assert!(worst.1 <= ns, "the span at {} ns is {} ns off; {:?}", worst.0, worst.1, self.breaks);
        self
    }

    /// The breaks, which are noticed at the first anchor that is kept after them.
    #[track_caller]
    fn breaks_at(self, at_ns: u64, expected: &[(ClockBreakKind, i64)]) {
        assert_eq!(self.breaks.len(), expected.len(), "{:?}", self.breaks);
        for (found, &(kind, jump_ns)) in self.breaks.iter().zip(expected) {
            assert!(found.kind == kind && found.jump_ns.abs_diff(jump_ns) < 1000, "{found:?}");
            assert!(found.at_ns >= EPOCH_NS + at_ns, "{found:?}");
        }
    }
}

const BREAK_NS: u64 = 5 * SECOND + 300_000;

/// A span is open at [`BREAK_NS`].
fn busy(clock: Clock) -> Seen {
    record(clock, &every(MS, 10 * SECOND), 600_000)
}

#[test]
fn true_clocks_decode_exactly() {
    busy(Clock::new()).within(0).breaks_at(0, &[]);
}

#[test]
fn a_counter_that_steps_back() {
    let back = -1_600_000_000;
    busy(Clock::new().counter_jump(BREAK_NS, back)).within(2).breaks_at(BREAK_NS, &[(ClockBreakKind::Counter, back)]);
}

#[test]
fn a_counter_that_resets() {
    let seen = busy(Clock::new().counter_reset(BREAK_NS)).within(2);
    assert!(matches!(seen.breaks[..], [ClockBreak { kind: ClockBreakKind::Counter, jump_ns: ..0, .. }]));
}

#[test]
fn a_counter_that_drifts_for_a_day() {
    record(Clock::new().counter_drift_ppm(85.0), &every(30 * SECOND, DAY), 200 * MS).within(50).breaks_at(0, &[]);
}

#[test]
fn a_machine_that_sleeps() {
    let hour = 3600 * SECOND as i64;
    let both = [(ClockBreakKind::Counter, hour), (ClockBreakKind::WallClock, hour)];
    busy(Clock::new().sleep(BREAK_NS, hour)).within(2).breaks_at(BREAK_NS, &both);
}

#[test]
fn a_wall_clock_that_is_set_moves_no_event() {
    for by_ns in [-(DAY as i64), 20 * MS as i64] {
        let seen = busy(Clock::new().wall_jump(BREAK_NS, by_ns));
        seen.within(0).breaks_at(BREAK_NS, &[(ClockBreakKind::WallClock, by_ns)]);
    }
}

#[test]
fn a_jump_too_small_for_a_new_anchor_moves_times_by_no_more_than_itself() {
    for by_ns in [-30 * MS as i64, 30 * MS as i64] {
        let seen = busy(Clock::new().counter_jump(BREAK_NS, by_ns));
        let mut away = seen.errors.iter().filter(|(start_ns, _)| start_ns.abs_diff(BREAK_NS) > 2 * SECOND);
        assert!(away.all(|&(_, error)| error <= 2));
        // Between anchors that are a second apart, a slew would look the same.
        seen.within(30 * MS + 2).breaks_at(0, &[]);
    }
}

#[test]
fn a_small_jump_is_found_where_anchors_are_too_close_for_a_slew_to_explain_it() {
    let at_ns = 350 * MS + 500;
    for by_ns in [-30 * MS as i64, -5 * MS as i64, 5 * MS as i64, 30 * MS as i64] {
        let seen = record(Clock::new().counter_jump(at_ns, by_ns), &every(4_000, 600 * MS), 1_000);
        seen.within(by_ns.unsigned_abs() + 2).breaks_at(at_ns, &[(ClockBreakKind::Counter, by_ns)]);
    }
}

#[test]
fn a_jump_in_a_recording_with_few_anchors_does_not_bend_its_rate() {
    let back = -1_600_000_000;
    for starts in [[10 * MS, 4 * SECOND], [100_000, 2 * SECOND]] {
        let seen = record(Clock::new().counter_jump(SECOND, back), &starts, 10_000);
        seen.within(2).breaks_at(SECOND, &[(ClockBreakKind::Counter, back)]);
    }
}

#[test]
fn a_jump_during_a_long_silence_does_not_bend_the_times_around_it() {
    let mut starts = every(MS, 2 * SECOND);
    starts.extend(every(MS, 2 * SECOND).iter().map(|ns| ns + 600 * SECOND));
    let (at_ns, far, nap) = (300 * SECOND, -200 * SECOND as i64, 2 * SECOND as i64);
    let seen = |clock| record(clock, &starts, 600_000).within(2);
    // A slew of 20 s would leave the very same anchors as this jump.
    seen(Clock::new().counter_jump(at_ns, -1_600_000_000)).breaks_at(0, &[]);
    seen(Clock::new().counter_jump(at_ns, far)).breaks_at(at_ns, &[(ClockBreakKind::Counter, far)]);
    let both = [(ClockBreakKind::Counter, nap), (ClockBreakKind::WallClock, nap)];
    seen(Clock::new().sleep(at_ns, nap)).breaks_at(at_ns, &both);
}

/// chrony's default limit.
const TWELFTH: f64 = 1.0 / 12.0;

/// One process for each list of starts, all of one host. Returns each one's spans, and all breaks.
fn record_job(clock: &Clock, jobs: &[(Vec<u64>, u64)]) -> (Vec<Vec<(u64, u64)>>, Vec<ClockBreak>) {
    let dir = tempdir().unwrap();
    for (rank, (starts, length_ns)) in jobs.iter().enumerate() {
        Process::new().run("job").rank(rank as u64).clock(clock.clone()).write(&dir, |recording| {
            let (site, mut thread) = (recording.site(Site::region(&rank.to_string())), recording.thread("main"));
            starts.iter().for_each(|&start| thread.span(site, start..start + length_ns, &[]));
        });
    }
    let run = crate::load(&dir);
    let decoded = Decoded::whole(&run);
    let spans = |rank: usize| decoded.all(&rank.to_string()).map(|span| (span.start_ns, span.end_ns)).collect();
    ((0..jobs.len()).map(spans).collect(), run.processes().iter().flat_map(|process| process.clock_breaks()).collect())
}

#[test]
fn slews_that_start_and_stop_at_any_moment_break_nothing_and_lose_no_duration() {
    for seed in 0..60 {
        let mut state = seed;
        let mut below = |limit: u64| {
            state = mix(state, 1);
            state % limit
        };
        // The period of a thread's spans, and for how long it runs.
        let (period_ns, until_ns) =
            [(20_000, 400 * MS), (10 * MS, 9 * SECOND), (700 * MS, 60 * SECOND), (20 * SECOND, 900 * SECOND)]
                [seed as usize % 4];
        let (mut clock, mut from_ns) = (Clock::new(), 0);
        for _ in 0..=below(4) {
            let start_ns = from_ns + below(2) * below(until_ns / 3);
            from_ns = start_ns + (below(until_ns) >> below(6));
            clock = clock.slew(start_ns..from_ns, [TWELFTH, -TWELFTH][below(2) as usize]);
        }
        let job = |period_ns: u64| (every(period_ns, until_ns), (period_ns * 9 / 10).min(300 * MS));
        let jobs = [job(period_ns), job(period_ns * 7 + 1), job(until_ns / 5)];
        let jobs = &jobs[..=below(3) as usize];
        let (spans, breaks) = record_job(&clock, jobs);
        assert_eq!(breaks, [], "seed {seed}");
        for ((starts, length_ns), spans) in jobs.iter().zip(spans) {
            assert_eq!(spans.len(), starts.len());
            for (&at_ns, (start_ns, end_ns)) in starts.iter().zip(spans) {
                let stretched = (end_ns - start_ns) as f64 / *length_ns as f64;
                assert!(
                    (stretched - 1.0).abs() < TWELFTH + 0.001,
                    "seed {seed}: the span at {at_ns} is {stretched} as long"
                );
                // Anchors are at most a second apart around a record.
                assert!(
                    start_ns.abs_diff(clock.unix_ns(at_ns)) < SECOND / 12,
                    "seed {seed}: the span at {at_ns} moved"
                );
            }
        }
    }
}

#[test]
fn jumps_resets_and_sleeps_are_found_during_a_slew() {
    use ClockBreakKind::{Counter, WallClock};
    for part in [TWELFTH, -TWELFTH] {
        let slewed = || Clock::new().slew(2 * SECOND..8 * SECOND, part);
        for (clock, expected) in [
            (slewed().counter_jump(BREAK_NS, -1_600_000_000), &[Counter][..]),
            (slewed().counter_jump(BREAK_NS, 1_600_000_000), &[Counter]),
            (slewed().counter_reset(BREAK_NS), &[Counter]),
            (slewed().sleep(BREAK_NS, 60 * SECOND as i64), &[Counter, WallClock]),
        ] {
            let (spans, breaks) = record_job(&clock, &[(every(MS, 10 * SECOND), 600_000)]);
            assert!(breaks.iter().map(|found| &found.kind).eq(expected), "{breaks:?}");
            assert!(spans[0].iter().all(|(start_ns, end_ns)| (end_ns - start_ns).abs_diff(600_000) < 51_000));
        }
    }
}

#[test]
fn a_process_hears_only_of_the_breaks_in_its_own_life() {
    let (dir, clock) = (tempdir().unwrap(), Clock::new().counter_jump(15 * SECOND, -5 * SECOND as i64));
    for (rank, start) in [0, 10 * SECOND, 20 * SECOND].into_iter().enumerate() {
        Process::new().run("job").rank(rank as u64).clock(clock.clone()).started_ns(start).write(&dir, |recording| {
            let mut thread = recording.thread("main");
            every(SECOND / 2, 9 * SECOND).iter().for_each(|ns| thread.point(Site::instant("tick"), start + ns, &[]));
        });
    }
    let breaks: Vec<_> = crate::load(&dir).processes().iter().map(|process| process.clock_breaks().count()).collect();
    assert_eq!(breaks, [0, 1, 0]);
}

#[test]
fn a_changed_time_in_one_block_moves_no_event_of_another() {
    const BLOCK_WORDS: usize = 512;
    let dir = tempdir().unwrap();
    // The pause puts an anchor among the records of the second block.
    let starts: Vec<_> = (1..2000).map(|n| n * 1000 + if n > 300 { 3 * SECOND } else { 0 }).collect();
    let folder = Process::new().buffer_bytes(64 << 10).write(&dir, |recording| {
        let (site, mut thread) = (recording.site(Site::region("work")), recording.thread("main"));
        starts.iter().for_each(|&start| thread.span(site, start..start + 500, &[]));
    });
    let whole = std::fs::read(folder.join("ring-0")).unwrap();
    let words: Vec<_> = whole.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
    let block = RingHeader::from_words(&words).unwrap().block_at(1);
    let first = |kind| block + Records::new(&words[block..]).find(|record| record.head.kind() == kind).unwrap().offset;
    let anchor_ns = first(kind::ANCHOR) + 1 + word_of!(Anchor, monotonic_ns);
    let last_end = block + Records::new(&words[block..][..BLOCK_WORDS - 2]).last().unwrap().offset;
    for (word, bit) in [(last_end, 32 + 30), (anchor_ns, 55), (anchor_ns, words[anchor_ns].ilog2() as usize)] {
        let mut bytes = whole.clone();
        bytes[word * 8 + bit / 8] ^= 1 << (bit % 8);
        std::fs::write(folder.join("ring-0"), bytes).unwrap();
        let decoded = Decoded::select(&crate::load(&dir), &Selection::default());
        let is_right = |span: &&OwnedEvent| {
            span.end_ns == span.start_ns + 500 && starts.contains(&span.start_ns.wrapping_sub(EPOCH_NS))
        };
        let wrong = starts.len() - decoded.events.iter().filter(is_right).count();
        assert!((1..BLOCK_WORDS / 2).contains(&wrong), "bit {bit} of word {word} moved {wrong} spans");
    }
}

#[test]
fn order_is_kept_after_a_jump_that_outlasts_several_blocks() {
    let (at_ns, by_ns) = (210 * MS, 150 * MS);
    record(Clock::new().counter_jump(at_ns, by_ns as i64), &every(20_000, 500 * MS), 5_000).within(by_ns + 2);
}
