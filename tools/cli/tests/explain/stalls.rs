//! Jobs that hang, die or disagree.

use serde_json::json;
use steptrace_testkit::Scenario;
use steptrace_testkit::synthetic::{EventKind, Site, Thread, Value, key};
use tempfile::TempDir;

use crate::job::*;

const LAST_NS: u64 = 50 * MS;

/// Five good steps on each of `ranks`, and then one that `last` fills. The ranks in `dying` do not exit.
fn job(ranks: &[u64], dying: &[u64], last: impl Fn(u64, &mut Thread<'_>)) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for &number in ranks {
        let process = rank(number).ranks(RANKS);
        if dying.contains(&number) { process.dies() } else { process }.write(&dir, |recording| {
            let mut main = recording.thread("main");
            for (id, start) in (0..5).map(|id| (id, id * STEP_NS)) {
                main.step(id, start..start + STEP_NS, |main| {
                    main.point(Site::new(EventKind::Sent, "x"), start, &route(&format!("gpu{number}"), "log"));
                    main.span(Site::collective("AllReduce"), start..start + STEP_NS, &call(id, RANKS, 64));
                });
            }
            let _ = main.begin_step(5, None, LAST_NS);
            last(number, &mut main);
        });
    }
    dir
}

fn join(main: &mut Thread<'_>, name: &str, bytes: u64) {
    main.begin(Site::collective(name), LAST_NS + MS, &call(5, RANKS, bytes));
}

fn receive(main: &mut Thread<'_>, from: u64, to: u64) {
    main.begin(Site::transfer("y"), LAST_NS + MS, &route(&format!("gpu{from}"), &format!("gpu{to}")));
}

/// A span that a panic ends after `ms`.
fn panic_in(main: &mut Thread<'_>, site: Site<'_>, ms: u64, attributes: &[(u32, Value<'_>)]) {
    let attributes = [attributes, &[(key::PANICKED, Value::Bool(true))]].concat();
    main.span(site, LAST_NS + MS..LAST_NS + (1 + ms) * MS, &attributes);
}

const ALL: &[u64] = &[0, 1, 2, 3];

#[test]
fn a_rank_that_stops_in_another_session_is_named_with_that_session() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).dies().write(&dir, |recording| {
        let mut main = recording.thread("main");
        (0..5).for_each(|id| _ = main.step(id, id * STEP_NS..(id + 1) * STEP_NS, |_| {}));
        let _ = main.begin_step(3, Some("validate"), LAST_NS);
        main.begin(Site::region("forward"), LAST_NS, &[]);
    });
    assert_eq!(explain(&[], &dir)["findings"][0]["culprit_step"], json!({"id": "3", "session": "validate"}));
    assert_says(&dir, "died in forward in step 3 of validate.");
}

#[test]
fn the_rank_that_did_not_join_is_named_with_what_it_was_in() {
    let last = |number, main: &mut Thread<'_>| match number {
        2 => {
            main.begin(Site::region("forward"), LAST_NS, &[]);
            main.begin(Site::region("layer3"), LAST_NS + 1, &[]);
        }
        _ => join(main, "AllReduce", 64),
    };
    for (dying, text) in [(&[2][..], "Rank 2 died in forward > layer3 in step 5."), (ALL, "Rank 2 hung or died in")] {
        let dir = job(ALL, dying, last);
        let found = explain(&[], &dir);
        assert_eq!(findings(&found), ["died 2 layer3"]);
        assert_eq!(found["findings"][0]["awaited"]["seq"], "5");
        assert_eq!((&found["step"]["id"], &found["step"]["incomplete"]), (&json!("5"), &json!(true)));
        assert_says(&dir, text);
        assert_says(&dir, "It did not join AllReduce number 5 of group dp, for which rank 0, rank 1 and rank 3 waited");
    }
}

#[test]
fn a_dead_rank_is_named_with_its_op_and_not_with_what_its_input_thread_was_in() {
    let dir = job(&[0, 1, 2], ALL, |_, main| join(main, "AllReduce", 64));
    rank(3).ranks(RANKS).dies().write(&dir, |recording| {
        let (mut main, mut loader) = (recording.thread("main"), recording.thread("loader"));
        let _ = (loader.begin_step(9, Some("input"), LAST_NS), main.begin_step(5, None, LAST_NS));
        loader.begin(Site::activity("enqueue", "QueueEnqueue"), LAST_NS, &[]);
        main.begin(Site::activity("dense", "MatMul"), LAST_NS + MS, &[]);
    });
    assert_eq!(findings(&explain(&[], &dir)), ["died 3 dense"]);
}

#[test]
fn a_chain_of_receivers_leads_to_the_rank_that_did_not_send() {
    let dir = job(ALL, ALL, |number, main| match number {
        3 => _ = main.begin(Site::region("decode"), LAST_NS, &[]),
        _ => receive(main, number + 1, number),
    });
    assert_eq!(findings(&explain(&[], &dir)), ["died 3 decode"]);
    assert_says(&dir, "It did not send y from gpu3, for which rank 2 waited");
}

#[test]
fn a_rank_that_exits_while_it_is_awaited_is_named() {
    let dir = job(ALL, &[0], |number, main| {
        if number == 0 {
            receive(main, 1, 0);
        }
    });
    assert_eq!(findings(&explain(&[], &dir)), ["exited 1 null"]);
}

#[test]
fn a_tensor_that_was_sent_and_never_arrived_is_undelivered() {
    let failed = [(key::FROM, "gpu1".into()), (key::TO, "gpu0".into()), (key::FAILED, "timed out".into())];
    let dir = job(ALL, &[], |number, main| match number {
        0 => main.span(Site::transfer("y"), LAST_NS..LAST_NS + 9 * MS, &failed),
        1 => main.point(Site::new(EventKind::Sent, "y"), LAST_NS + MS, &route("gpu1", "gpu0")),
        _ => {}
    });
    let found = explain(&[], &dir);
    assert_eq!(findings(&found), ["undelivered 1 null"]);
    assert_eq!(found["findings"][0]["awaited"]["name"], "y");
}

#[test]
fn a_circle_of_receivers_is_a_deadlock() {
    let found = explain(&[], job(ALL, ALL, |number, main| receive(main, (number + 1) % RANKS, number)));
    assert_eq!(findings(&found), ["deadlock 0 y"]);
    let all_joined = explain(&[], job(ALL, ALL, |_, main| join(main, "AllReduce", 64)));
    assert_eq!(findings(&all_joined), ["deadlock null null"]);
}

#[test]
fn a_rank_that_dies_inside_a_collective_is_named() {
    assert_eq!(findings(&explain(&[], job(ALL, &[1], |_, main| join(main, "AllReduce", 64)))), ["died 1 AllReduce"]);
}

#[test]
fn a_rank_that_panics_is_named_however_the_others_end() {
    let job = |dying, others: fn(&mut Thread<'_>)| {
        job(
            ALL,
            dying,
            |number, main| if number == 2 { panic_in(main, Site::region("loss"), 1, &[]) } else { others(main) },
        )
    };
    let killed_waiting = job(&[0, 1, 3], |main| join(main, "AllReduce", 64));
    let killed_working = job(&[0, 1, 3], |main| _ = main.begin(Site::region("forward"), LAST_NS, &[]));
    let panicking = job(&[], |main| panic_in(main, Site::collective("AllReduce"), 5, &call(5, RANKS, 64)));
    for dir in [&killed_waiting, &killed_working, &panicking] {
        assert_eq!(findings(&explain(&[], dir)), ["panicked 2 loss"]);
    }
    assert_says(&killed_waiting, "Rank 2 panicked in loss in step 5. It did not join AllReduce number 5");
}

#[test]
fn a_receive_that_a_panic_dropped_does_not_blame_its_sender() {
    let dir = job(ALL, &[0, 1, 3], |number, main| match number {
        2 => panic_in(main, Site::transfer("y"), 5, &route("gpu1", "gpu2")),
        _ => _ = main.begin(Site::region("produce"), LAST_NS, &[]),
    });
    assert_eq!(findings(&explain(&[], &dir)), ["panicked 2 y"]);
}

#[test]
fn a_death_comes_before_the_panics_that_it_causes() {
    for (site, attributes) in [(Site::collective("AllReduce"), &call(5, RANKS, 64)[..]), (Site::region("sync"), &[])] {
        let dir = job(ALL, &[1], |number, main| match number {
            1 => _ = main.begin(Site::region("forward"), LAST_NS, &[]),
            _ => panic_in(main, site, 5 + number, attributes),
        });
        let found = findings(&explain(&[], &dir));
        assert!(found.len() == 2 && found[0] == "died 1 forward" && found[1].starts_with("panicked 0"), "{found:?}");
    }
}

#[test]
fn a_rank_without_a_recording_is_named() {
    let dir = job(&[0, 1, 2], ALL, |_, main| join(main, "AllReduce", 64));
    let found = explain(&[], &dir);
    assert_eq!((findings(&found), &found["missing_ranks"]), (vec!["no_recording 3 null".to_owned()], &json!([3])));
    assert_says(&dir, "There is no recording of rank 3.");
}

#[test]
fn different_orders_and_sizes_are_found() {
    let order = job(ALL, ALL, |number, main| join(main, if number == 1 { "Barrier" } else { "AllReduce" }, 64));
    assert_eq!(findings(&explain(&[], &order)), ["mismatch 1 Barrier"]);
    assert_says(&order, "in different orders. At number 5, in step 5, rank 1 called Barrier, but rank 0 and 2 more");

    let size = job(ALL, ALL, |number, main| join(main, "AllReduce", if number == 3 { 32 } else { 64 }));
    assert_eq!(findings(&explain(&[], &size)), ["mismatch 3 AllReduce"]);
    assert_says(&size, "rank 3 called AllReduce with 32 bytes");
}

#[test]
fn uneven_gathers_and_failures_that_were_overcome_are_no_faults() {
    let dir = job(ALL, &[], |number, main| {
        let failed = [(key::FROM, "gpu0".into()), (key::TO, "log".into()), (key::FAILED, "timed out".into())];
        main.span(Site::transfer("y"), LAST_NS..LAST_NS + MS, &failed);
        main.span(Site::collective("AllGather"), LAST_NS + 2 * MS..LAST_NS + 3 * MS, &call(5, RANKS, 8 + number));
    });
    assert_eq!(explain(&[], &dir)["findings"], json!([]));
}

#[test]
fn a_live_process_that_is_stuck_is_called_hung() {
    let mut running = Scenario::new().spawn(|| {
        let long_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(60);
        let _step = steptrace::step!(4, start: long_ago);
        let _op = steptrace::activity!("lookup", "Gather", start: long_ago);
        println!("stuck");
        std::io::stdin().lines().for_each(drop);
    });
    running.wait_for("stuck");
    assert_eq!(findings(&explain(&[], running.dir())), ["hung null lookup"]);
}
