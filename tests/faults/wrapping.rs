//! Loss is exact, and no span is closed or lost by mistake.

use steptrace::{Builder, Filter, instant, region, set_filter, transfer};
use steptrace_decode::{GapCause, Status};

use crate::support::{Launch, os, printed, program, sized, ticks};

#[test]
fn open_spans_keep_their_starts_and_arguments_for_a_thousand_laps() {
    // An event takes at least a word, so a lap is at most this many.
    const LAP: u64 = (16 << 10) / 8;
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    let laps = sized(20, 1_000, 10_000);
    let recorded = program(|| {
        steptrace::recording_folder().unwrap();
        println!("before {}", now());
        let _outer = region!("outer", rows = 64, layout = "row");
        let _pending = transfer!("pending", from: "a", to: "b", bytes: 4_096);
        println!("after {}", now());
        (0..laps * LAP).for_each(|_| instant!("tick"));
        os::exit_at_once(0);
    })
    .env("STEPTRACE_BUFFER", "16K")
    .finish();
    let decoded = recorded.decode();
    let (outer, pending) = (decoded.one("outer"), decoded.one("pending"));
    let begins = printed(&recorded, "before") - 1_000_000..printed(&recorded, "after") + 1_000_000;
    assert!([outer, pending].iter().all(|span| span.status == Some(Status::Open) && begins.contains(&span.start_ns)));
    assert_eq!((outer.number("rows"), &*outer.fields["layout"]), (64, "row"));
    assert_eq!(["from", "to", "bytes"].map(|option| &*pending.options[option]), ["a", "b", "4096"]);
    assert!(decoded.counts().0 == 2 + laps * LAP && decoded.counts().1 < LAP);
}

#[test]
fn a_million_events_in_a_small_ring_are_all_accounted_for() {
    let events = sized(50_000, 1_000_000, 1_000_000);
    let program = program(|| ticks(events)).env("STEPTRACE_BUFFER", "64KiB");
    for (mode, cause) in [("overwrite", GapCause::Overwritten), ("stop", GapCause::Dropped)] {
        let decoded = program.clone().env("STEPTRACE_WHEN_FULL", mode).finish().decode();
        let (written, kept, overwritten, dropped) = decoded.counts();
        let first = if mode == "stop" { 0 } else { events - kept };
        assert_eq!((written, kept + overwritten + dropped), (events, events));
        assert!(kept > 1_000 && decoded.events.iter().map(|tick| tick.number("index")).eq(first..first + kept));
        let gaps: Vec<_> = decoded.report.processes[0].gaps.iter().map(|gap| (gap.cause, gap.events)).collect();
        assert_eq!(gaps, [(cause, events - kept)]);
    }
}

#[test]
fn switching_recording_inside_a_region_closes_no_other_span() {
    let decoded = program(|| {
        let before_start = region!("unrecorded");
        Builder::from_env().filter(Filter::level(1)).start().unwrap();
        let first = region!("first");
        set_filter(Filter::OFF);
        let while_off = region!("unrecorded");
        set_filter(Filter::level(1));
        let second = region!("second");
        drop((before_start, while_off));
        instant!("inside both");
        set_filter(Filter::OFF);
        drop((second, first));
    })
    .env("STEPTRACE", "0")
    .finish()
    .decode();
    let [point, second, first] = &decoded.events[..] else { panic!("{:?}", decoded.names()) };
    assert_eq!((point.parent, second.parent, &*first.name), (second.id, first.id, "first"));
    assert_eq!([first.status, second.status], [Some(Status::Complete); 2]);
}

#[test]
fn guards_that_drop_out_of_order_or_never_end_only_their_own_spans() {
    let decoded = program(|| {
        let mut guards: Vec<_> = (0..30u64).map(|index| Some(region!("span", index = index))).collect();
        for turn in 0..30u64 {
            let guard = guards[turn as usize * 7 % 30].take().unwrap();
            guard.field("turn", turn);
            if turn % 3 == 0 {
                std::mem::forget(guard)
            } else {
                guard.end()
            }
            ticks(500);
        }
    })
    .finish()
    .decode();
    let mut ended = Vec::new();
    for span in decoded.all("span") {
        let turn = span.number("turn");
        assert_eq!((span.number("index"), span.status == Some(Status::Open)), (turn * 7 % 30, turn % 3 == 0));
        ended.extend((turn % 3 != 0).then_some(turn));
    }
    assert!(decoded.all("span").count() == 30 && ended.into_iter().eq((0..30).filter(|turn| turn % 3 != 0)));
}

#[test]
fn a_detached_span_outlives_its_thread_and_that_threads_ring() {
    let program = program(|| {
        instant!("main");
        let span = std::thread::spawn(|| region!("request", id = 9).detach()).join().unwrap();
        os::on_thread(|| ticks(5_000));
        span.field("status", 200);
    });
    for buffer in ["16K", "1M"] {
        let decoded = program.clone().env("STEPTRACE_BUFFER", buffer).finish().decode();
        let (span, last_tick) = (decoded.one("request"), decoded.all("tick").last().unwrap());
        assert_eq!((span.status, span.number("id"), span.number("status")), (Some(Status::Complete), 9, 200));
        assert!(![decoded.one("main").thread, last_tick.thread].contains(&span.thread));
        assert!(span.start_ns < last_tick.start_ns && last_tick.start_ns <= span.end_ns);
        assert_eq!(decoded.counts().0, 5_002);
    }
}

#[test]
fn detached_spans_that_found_no_slot_stay_open_when_others_end() {
    let recorded = program(|| {
        let mut open: Vec<_> = (0..5_000).map(|id| transfer!("pending", from: "a", to: "b", id: id)).collect();
        open.swap_remove(0).end();
        open.pop().unwrap().end();
        std::mem::forget(open);
    });
    let decoded = recorded.finish().decode();
    let count = |status| decoded.events.iter().filter(|event| event.status == Some(status)).count();
    assert_eq!([Status::Open, Status::Complete].map(count), [4_998, 2]);
}
