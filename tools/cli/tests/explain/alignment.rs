//! Hosts whose clocks differ and drift.

use serde_json::Value as Json;
use steptrace_testkit::synthetic::{Clock, EPOCH_NS, EventKind, Site, key};
use tempfile::TempDir;

use crate::job::*;
use crate::tool;

const SECOND: u64 = 1000 * MS;
const LEAST_LATENCY_NS: u64 = 40 * US;
const ROUNDS: u64 = 600;
const HOSTS: [&str; 3] = ["a", "b", "c"];

fn clocks() -> [Clock; 3] {
    [
        Clock::new(),
        Clock::new().offset_ns(12 * SECOND as i64).drift_ppm(100.0),
        Clock::new().offset_ns(-5 * SECOND as i64).drift_ppm(-100.0),
    ]
}

/// For a minute, one tensor goes over each link in turn. Going up is slower than going down.
fn exchange(clocks: &[Clock], links: &[(usize, usize)]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (host, clock) in clocks.iter().enumerate() {
        rank(host as u64).host(HOSTS[host]).clock(clock.clone()).write(&dir, |recording| {
            let mut main = recording.thread("main");
            main.point(Site::instant("start"), 0, &[]);
            for (round, (turn, &(from, to))) in
                (0..ROUNDS).flat_map(|round| (1..).zip(links).map(move |link| (round, link)))
            {
                let sent = round * 100 * MS + turn * 5 * MS;
                let latency =
                    LEAST_LATENCY_NS * if from < to { 2 } else { 1 } + (round * round * 31 + turn * 17) % 101 * 3 * US;
                let join = [(key::FROM, HOSTS[from].into()), (key::TO, HOSTS[to].into()), (key::ID, round.into())];
                if host == from {
                    main.point(Site::new(EventKind::Sent, "x"), sent, &join);
                } else if host == to {
                    main.span(Site::transfer("x"), sent - MS..sent + latency, &join);
                }
            }
        });
    }
    dir
}

fn alignments(flags: &[&str], dir: &TempDir) -> Vec<Json> {
    let info = tool::json(&[&["info"], flags].concat(), dir);
    info["processes"].as_array().unwrap().iter().map(|process| process["clock"]["alignment"].clone()).collect()
}

/// The first host's clock is true, so the time that `info` prints is a true time.
fn error_ns(alignment: &Json, clock: &Clock) -> u64 {
    let at_ns: u64 = alignment["at_unix_ns"].as_str().unwrap().parse().unwrap();
    let true_offset_ns = at_ns as i64 - clock.unix_ns(at_ns - EPOCH_NS) as i64;
    alignment["offset_ns"].as_i64().unwrap().abs_diff(true_offset_ns)
}

#[track_caller]
fn assert_holds_the_truth(alignment: &Json, clock: &Clock, most_uncertainty_ns: u64) {
    assert_eq!([&alignment["state"], &alignment["to_host"]], ["aligned", "a"]);
    let (error_ns, uncertainty_ns) = (error_ns(alignment, clock), alignment["uncertainty_ns"].as_u64().unwrap());
    assert!(error_ns <= uncertainty_ns && uncertainty_ns < most_uncertainty_ns, "off by {error_ns}: {alignment}");
}

/// How many tensors seem to arrive before they were sent, by the times of the Chrome export.
fn backwards(flags: &[&str], dir: &TempDir) -> usize {
    let words = [&["export", "--format", "chrome", "-o", "-"], flags].concat();
    let (ran, mut flows) = (tool::steptrace(&words, dir).exits(0), std::collections::HashMap::new());
    for event in
        ran.json()["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "s" || event["ph"] == "f")
    {
        let ends: &mut [f64; 2] = flows.entry(event["id"].to_string()).or_default();
        ends[usize::from(event["ph"] == "f")] = event["ts"].as_f64().unwrap();
    }
    let left_out = ran.stderr.contains("arrived before they were sent");
    assert!(left_out || flows.len() >= ROUNDS as usize, "{}", ran.stderr);
    usize::from(left_out) + flows.values().filter(|[sent, arrived]| arrived < sent).count()
}

#[test]
fn three_hosts_come_onto_one_timeline() {
    let all = [(0, 1), (1, 0), (1, 2), (2, 1), (0, 2), (2, 0)];
    let (chain, ring) = (&all[..4], [(0, 1), (1, 2), (2, 0)]);
    for (links, round_trip_ns) in
        [(&all[..], 3 * LEAST_LATENCY_NS), (chain, 3 * LEAST_LATENCY_NS), (&ring, 5 * LEAST_LATENCY_NS)]
    {
        let dir = exchange(&clocks(), links);
        let found = alignments(&[], &dir);
        assert_eq!(found[0]["state"], "reference");
        for (host, drift_ppm) in [(1, -100.0), (2, 100.0)] {
            assert_holds_the_truth(&found[host], &clocks()[host], 2 * round_trip_ns);
            assert!((found[host]["drift_ppm"].as_f64().unwrap() - drift_ppm).abs() < 5.0, "{}", found[host]);
        }
        assert_eq!(backwards(&[], &dir), 0);
    }
}

#[test]
fn info_prints_the_correction_and_a_flag_turns_it_off() {
    let dir = exchange(&clocks(), &[(0, 1), (1, 0)]);
    let text = tool::steptrace(&["info"], &dir).exits(0).stdout;
    assert!(text.contains("Offset  -12.00") && text.contains(" ± ") && text.contains("Offset  unaligned"), "{text}");
    let alone = &alignments(&[], &dir)[2];
    assert!(alone["state"] == "unaligned" && alone["offset_ns"] == 0 && alone["uncertainty_ns"].is_null());
    assert!(alignments(&["--no-align"], &dir).iter().all(|found| found["offset_ns"] == 0));
    assert!(backwards(&["--no-align"], &dir) > 0);
}

#[test]
fn links_in_one_direction_move_a_clock_only_as_far_as_they_must() {
    let dir = exchange(&clocks(), &[(0, 1), (0, 2)]);
    let found = alignments(&[], &dir);
    assert!(found[1..].iter().all(|found| found["state"] == "one_way" && found["uncertainty_ns"].is_null()));
    assert_eq!(found[1]["offset_ns"], 0);
    assert!(found[2]["offset_ns"].as_u64().unwrap().abs_diff(5 * SECOND) < 10 * MS, "{}", found[2]);
    assert_eq!(backwards(&[], &dir), 0);
}

#[test]
fn setting_a_wall_clock_turns_no_arrow_around() {
    let dir = exchange(&[Clock::new(), Clock::new().wall_jump(30 * SECOND, 50 * MS as i64)], &[(0, 1), (1, 0)]);
    assert_eq!(backwards(&[], &dir), 0);
}

#[test]
fn collectives_align_hosts_and_then_show_the_straggler() {
    let job = |name: &'static str| {
        let dir = tempfile::tempdir().unwrap();
        for (host, clock) in clocks().into_iter().enumerate() {
            rank(host as u64).host(HOSTS[host]).clock(clock).write(&dir, |recording| {
                let mut main = recording.thread("main");
                for (id, start) in (0..300).map(|id| (id, id * 200 * MS)) {
                    let late = if id == 100 { 100 * MS } else { 0 };
                    let (arrived, end) = (start + MS + if host == 2 { late } else { 0 }, start + MS + late + 80 * US);
                    main.step(id, start..end, |main| {
                        main.span(Site::region("forward"), start..arrived, &[]);
                        main.span(Site::collective(name), arrived..end, &call(id, 3, 8));
                    });
                }
            });
        }
        dir
    };
    let dir = job("AllReduce");
    (1..3).for_each(|host| assert_holds_the_truth(&alignments(&[], &dir)[host], &clocks()[host], 160 * US));
    assert_eq!(findings(&explain(&[], &dir)), ["slow_op 2 forward"]);
    let unaligned = explain(&["--no-align"], &dir);
    assert!(!unaligned.to_string().contains("had arrived"), "{unaligned}");
    assert!(findings(&unaligned).iter().all(|found| !found.starts_with("slow_collective")), "{unaligned}");
    // The root of a broadcast can leave before the others come.
    assert!(alignments(&[], &job("Broadcast")).iter().all(|found| found["state"] == "unaligned"));
}

#[test]
fn a_rank_that_always_comes_last_does_not_skew_its_clock() {
    const LATE_NS: u64 = 40 * MS;
    let dir = tempfile::tempdir().unwrap();
    for (host, clock) in clocks().into_iter().enumerate() {
        rank(host as u64).host(HOSTS[host]).clock(clock).write(&dir, |recording| {
            let mut main = recording.thread("main");
            for (id, start) in (0..300).map(|id| (id, id * 51 * MS)) {
                let (arrived, end) = (start + 10 * MS + if host == 2 { LATE_NS } else { 0 }, start + 51 * MS);
                main.step(id, start..end, |main| {
                    main.span(Site::region("forward"), start..arrived, &[]);
                    main.span(Site::collective("AllReduce"), arrived..end, &call(id, 3, 8));
                });
            }
        });
    }
    let alignment = &alignments(&[], &dir)[2];
    assert!(error_ns(alignment, &clocks()[2]) < MS, "{alignment}");
    let found = explain(&[], &dir);
    assert_eq!(patterns(&found), ["slow_op 2 forward always null"]);
    assert!(found["findings"][0]["late_ns"].as_u64().unwrap().abs_diff(LATE_NS) < 2 * MS, "{found:#}");
}

#[test]
fn a_step_id_that_repeats_in_a_wrapped_ring_moves_no_clock() {
    let dir = tempfile::tempdir().unwrap();
    // Step 0 runs twice. The sender has lost its first send, and the receiver is killed before its second receive.
    rank(0).host("a").buffer_bytes(16 << 10).write(&dir, |recording| {
        let mut main = recording.thread("main");
        main.step(0, 0..MS, |main| main.point(Site::new(EventKind::Sent, "x"), 0, &route("a", "b")));
        (0..5000).for_each(|n| main.point(Site::instant("filler"), MS + n, &[]));
        main.step(0, SECOND..SECOND + MS, |main| main.point(Site::new(EventKind::Sent, "x"), SECOND, &route("a", "b")));
    });
    rank(1).host("b").dies().write(&dir, |recording| {
        let mut main = recording.thread("main");
        main.step(0, 0..MS, |main| main.span(Site::transfer("x"), 0..MS, &route("a", "b")));
        let _ = main.begin_step(0, None, SECOND);
    });
    assert!(alignments(&[], &dir).iter().all(|found| found["state"] == "unaligned" && found["offset_ns"] == 0));
}
