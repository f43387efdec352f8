//! Following real processes in rounds.

use std::io::Write;
use std::sync::mpsc;

use steptrace::{counter, region, step};
use steptrace_decode::{Catalog, GapCause, Selection, Status, Tail};
use steptrace_testkit::{Decoded, OwnedEvent, Running, Scenario};

/// In a child: lets the test read a round, and waits until it has.
fn pause() {
    println!("\npaused");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

struct Follower {
    child: Running,
    tail: Tail,
}

impl Follower {
    /// The child must start with a pause.
    fn new(mut child: Running) -> Self {
        child.wait_for("paused");
        let (catalog, mut tail) = (Catalog::open([child.dir()]).unwrap(), Tail::default());
        catalog.runs()[0].processes().for_each(|process| tail.follow("run", process));
        Self { child, tail }
    }

    fn round(&mut self) -> Decoded {
        let round = Decoded::select(self.tail.read(), &Selection::default());
        assert_eq!(round.report.damage, []);
        round
    }

    fn go_on(&mut self) {
        writeln!(self.child.child().stdin.as_ref().unwrap()).unwrap();
    }

    fn round_at_next_pause(&mut self) -> Decoded {
        self.go_on();
        self.child.wait_for("paused");
        self.round()
    }
}

fn is_open(event: &OwnedEvent) -> bool {
    event.status == Some(Status::Open)
}

fn names(round: &Decoded, open: bool) -> Vec<&str> {
    round.events.iter().filter(|event| is_open(event) == open).map(|event| event.name.as_str()).collect()
}

#[test]
fn a_round_has_what_has_ended_since_the_last_and_what_is_open() {
    let mut follower = Follower::new(Scenario::new().spawn(|| {
        let outer = region!("outer", first = 1);
        region!("one").end();
        pause();
        outer.field("second", 2);
        let detached = region!("detached").detach();
        pause();
        pause();
        (0..10_000).for_each(|_| region!(String::from("filler")).end());
        pause();
        std::thread::spawn(|| detached.end()).join().unwrap();
        outer.end();
        pause();
        std::mem::forget(region!("last"));
        pause();
    }));
    let first = follower.round();
    assert_eq!([names(&first, false), names(&first, true)], [["one"], ["outer"]]);
    for _ in 0..2 {
        let round = follower.round_at_next_pause();
        assert_eq!([names(&round, false), names(&round, true)], [vec![], vec!["detached", "outer"]]);
    }
    let filled = follower.round_at_next_pause();
    assert_eq!(names(&filled, false), ["filler"; 10_000]);
    let again = Decoded::select(follower.tail.latest().unwrap(), &Selection::default());
    assert_eq!(format!("{:?}", again.events), format!("{:?}", filled.events));

    let ended = follower.round_at_next_pause();
    let (outer, detached) = (ended.one("outer"), ended.one("detached"));
    assert_eq!((ended.events.len(), outer.status, detached.status), (2, Some(Status::Complete), outer.status));
    assert_eq!((outer.number("first"), outer.number("second"), outer.start_ns), (1, 2, first.one("outer").start_ns));

    // No round is scanned between these two.
    follower.go_on();
    follower.child.wait_for("paused");
    follower.tail.read();
    follower.child.child().kill().and_then(|()| follower.child.child().wait()).unwrap();
    let last = follower.round();
    assert_eq!((names(&last, true), last.events.len(), last.counts()), (vec!["last"], 1, (10_004, 10_004, 0, 0)));
    assert!(follower.tail.is_done());
}

#[test]
fn the_rounds_beside_a_busy_process_add_up_to_its_recording() {
    let mut follower = Follower::new(Scenario::new().spawn(|| {
        region!("start").end();
        pause();
        let (sender, receiver) = mpsc::channel::<steptrace::DetachedSpan>();
        let ender = std::thread::spawn(|| receiver.into_iter().for_each(|span| span.field("ended", true)));
        let root = region!("root");
        for id in 0..300 {
            let step = step!(id);
            step.field("early", id);
            for index in 0..100 {
                let _op = region!(format!("op{}", id % 50), index = index);
                counter!("index", index);
            }
            let request = steptrace::collective!("request", group: "all", seq: id);
            sender.send(request).unwrap();
            std::thread::sleep(std::time::Duration::from_micros(500));
        }
        drop((root, sender));
        ender.join().unwrap();
    }));
    let (mut ended, mut counts) = (follower.round().events, Default::default());
    follower.go_on();
    while !follower.tail.is_done() {
        let round = follower.round();
        counts = round.counts();
        ended.extend(round.events.into_iter().filter(|event| !is_open(event)));
        std::thread::yield_now();
    }
    let whole = follower.child.wait().decode();
    let without_times = |events: &[OwnedEvent]| {
        let text = |it: &OwnedEvent| format!("{:?}", (&it.name, it.id, it.parent, it.step, it.status, &it.fields));
        let mut texts: Vec<_> = events.iter().map(text).collect();
        texts.sort();
        texts
    };
    assert_eq!((ended.len(), counts), (whole.events.len(), whole.counts()));
    assert!(without_times(&ended) == without_times(&whole.events));

    // The self times add up, but for the moments that each request is on the stack.
    let root = ended.iter().find(|event| event.name == "root").unwrap();
    let inside = ended.iter().filter(|event| event.start_ns >= root.start_ns && event.name != "request");
    let self_ns: u64 = inside.map(|event| event.self_ns).sum();
    let unexplained_ns = root.end_ns - root.start_ns - self_ns;
    assert!(unexplained_ns <= ended.iter().filter(|event| event.name == "request").map(|event| event.self_ns).sum());
}

#[test]
fn a_ring_that_laps_the_reader_loses_events_and_keeps_its_open_spans() {
    let mut follower = Follower::new(Scenario::new().env("STEPTRACE_BUFFER", "64KiB").spawn(|| {
        let (lasting, lost) = (region!("lasting"), region!("lost"));
        pause();
        lost.end();
        (0..50_000).for_each(|_| region!("filler").end());
        pause();
        pause();
        lasting.end();
        pause();
    }));
    assert_eq!(names(&follower.round(), true), ["lost", "lasting"]);
    let lapped = follower.round_at_next_pause();
    let (kept, gaps) = (lapped.all("filler").count() as u64, &lapped.report.processes[0].gaps);
    assert_eq!((names(&lapped, true), gaps.len(), gaps[0].cause), (vec!["lasting"], 1, GapCause::Overwritten));
    // The first filler that is left can have its begin in the gap.
    assert!((50_000..=50_001).contains(&(kept + gaps[0].events)), "{kept} and {gaps:?}");
    assert_eq!(lapped.counts(), (50_002, kept + 2, 50_000 - kept, 0));
    let quiet = follower.round_at_next_pause();
    assert_eq!((quiet.one("lost").status, names(&quiet, true)), (Some(Status::EndClipped), vec!["lasting"]));
    let last = follower.round_at_next_pause();
    assert_eq!((last.names(), last.events[0].status), (vec!["lasting"], Some(Status::Complete)));
}

#[test]
fn device_work_gets_the_step_and_the_clock_of_a_launch_in_an_earlier_round() {
    let mut follower = Follower::new(Scenario::new().spawn(|| {
        let step = step!(7);
        steptrace::launch!("launch", correlation: 1);
        drop(step);
        pause();
        pause();
        steptrace::device_work!("kernel", device: "GPU", start: 100u64, end: 200u64, correlation: 1, clock_domain: "own");
        pause();
    }));
    let launched_ns = follower.round().one("launch").start_ns;
    follower.round_at_next_pause();
    let round = follower.round_at_next_pause();
    assert_eq!((round.one("kernel").step, round.one("kernel").start_ns), (Some(7), launched_ns));
}
