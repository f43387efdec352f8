//! Who waits for whom in live jobs: across groups, threads and helpers, and where evidence is missing.

use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};
use steptrace_testkit::synthetic::{Category, EventKind, Process, Recording, Site, Thread, key};
use tempfile::TempDir;

use crate::job::{MS, assert_says, explain, findings, rank, route};
use crate::tool::{assert_has, column, items};

/// When the last step begins, and when the recordings are copied.
const LAST_NS: u64 = 100 * MS;
const NOW_NS: u64 = 5_000 * MS;

fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/cases/{name}.steptrace"))
}

fn ranks(list: &Json) -> Json {
    column(list, "rank")
}

fn live(number: u64, ranks: u64) -> Process {
    rank(number).ranks(ranks).copied_at(NOW_NS)
}

fn job(ranks: u64, record: impl Fn(u64, &mut Thread<'_>)) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for number in 0..ranks {
        live(number, ranks).write(&dir, |recording| record(number, &mut recording.thread("main")));
    }
    dir
}

/// A group's name and size, and a member's rank in it.
type Member = (&'static str, u64, u64);

/// Calls a collective at `at_ns`, and stays in it unless it is `done`.
fn call(thread: &mut Thread<'_>, name: &str, (group, size, rank): Member, seq: u64, at_ns: u64, done: bool) {
    let options =
        [(key::GROUP, group.into()), (key::SEQ, seq.into()), (key::SIZE, size.into()), (key::RANK, rank.into())];
    let open = thread.begin(Site::collective(name), at_ns, &options);
    if done {
        thread.end(open, at_ns + MS);
    }
}

/// Five steps of 10 ms, each with a call in each group.
fn train(main: &mut Thread<'_>, groups: &[Member]) {
    for (id, start_ns) in (0..5).map(|id| (id, id * 10 * MS)) {
        main.step(id, start_ns..start_ns + 10 * MS, |main| {
            (1..).zip(groups).for_each(|(ms, &group)| call(main, "AllReduce", group, id, start_ns + ms * MS, true));
        });
    }
}

fn enter_last_step(main: &mut Thread<'_>) {
    let _ = main.begin_step(5, None, LAST_NS);
}

fn hang(thread: &mut Thread<'_>, name: &str) {
    thread.begin(Site::activity(name, "Op"), LAST_NS + MS, &[]);
}

/// The one finding, as `cause rank name confidence`.
#[track_caller]
fn only(dir: impl AsRef<Path>) -> (String, Json) {
    let mut found = explain(&[], dir);
    let [words] = &findings(&found)[..] else { panic!("{:#}", found["findings"]) };
    let finding = found["findings"][0].take();
    (format!("{words} {}", finding["confidence"].as_str().unwrap()), finding)
}

#[test]
fn a_rank_that_hangs_before_its_first_collective_is_named_alone_with_all_who_wait() {
    let (words, finding) = only(case("grid-first-step"));
    assert_eq!((&*words, ranks(&finding["waiting"])), ("hung 5 compile shown", json!([1, 4])));
    let waits = items(&finding["waits"]);
    assert_has(&waits[1], json!({"awaited": {"kind": "collective", "name": "AllReduce", "group": "tp2", "seq": "0"}}));
    assert_has(&waits[1], json!({"direct": true, "confidence": "likely"}));
    let mut all: Vec<_> =
        waits.iter().flat_map(|wait| items(&wait["waiting"])).map(|who| who["rank"].as_u64()).collect();
    all.sort_unstable();
    assert_eq!(all, [0, 1, 2, 3, 4, 6, 7].map(Some));
}

#[test]
fn a_rank_that_hangs_while_its_group_is_made_again_is_named() {
    let (words, finding) = only(case("regroup-init"));
    assert_eq!((&*words, ranks(&finding["waiting"])), ("hung 2 make_group shown", json!([0, 1, 3])));
}

#[test]
fn a_hang_after_a_restart_is_found_and_the_first_attempt_is_a_note() {
    let (words, finding) = only(case("restart-hang"));
    assert_eq!((&*words, ranks(&finding["waiting"])), ("hung 3 forward shown", json!([0, 1, 2])));
    assert_says(case("restart-hang"), "In attempt 0, rank 1 died in forward in step 15.");
}

#[test]
fn killed_loaders_and_an_idle_server_are_no_faults() {
    for name in ["loader-killed", "idle-server"] {
        assert_eq!(explain(&[], case(name))["findings"], json!([]), "{name}");
    }
    assert_says(case("idle-server"), "The job is likely idle. Rank 0 is between steps, in next_request.");
}

#[test]
fn threads_that_have_all_joined_are_a_deadlock_of_no_rank() {
    assert_eq!(only(case("thread-ranks")).0, "deadlock null null shown");
}

/// Ranks 0 to 3 are two rows and two columns.
fn grid(number: u64) -> [Member; 2] {
    [
        (["row0", "row1"][number as usize / 2], 2, number % 2),
        (["column0", "column1"][number as usize % 2], 2, number / 2),
    ]
}

#[test]
fn waits_are_followed_from_group_to_group() {
    let dir = job(4, |number, main| {
        let [row, column] = grid(number);
        train(main, &[row, column]);
        enter_last_step(main);
        match number {
            3 => hang(main, "dense"),
            2 => call(main, "AllReduce", row, 5, LAST_NS + MS, false),
            _ => [(row, 1, true), (column, 3, false)]
                .into_iter()
                .for_each(|(group, ms, done)| call(main, "AllReduce", group, 5, LAST_NS + ms * MS, done)),
        }
    });
    let (words, finding) = only(&dir);
    assert_eq!((&*words, ranks(&finding["waiting"])), ("hung 3 dense shown", json!([1, 2])));
    assert_has(&finding, json!({"thread_name": "main", "pattern": null, "lost_ns": NOW_NS - LAST_NS - MS}));
    assert_says(&dir, "Also waiting: rank 0 in AllReduce number 5 of group column0.");
}

#[test]
fn a_member_that_never_called_is_a_guess_and_several_guesses_are_one_finding() {
    let first_step = |hanging: &'static [u64]| {
        job(4, move |number, main| {
            enter_last_step(main);
            if hanging.contains(&number) {
                return hang(main, "compile");
            }
            call(
                main,
                "AllReduce",
                if number == 0 { ("a", 2, 0) } else { ("b", 2, number % 2) },
                0,
                LAST_NS + MS,
                false,
            );
        })
    };
    let found = explain(&[], first_step(&[1]));
    assert_eq!(findings(&found), ["hung 1 compile", "deadlock null null"]);
    assert_eq!(found["findings"][0]["confidence"], "likely");
    let (words, finding) = only(first_step(&[1, 2, 3]));
    assert_eq!((&*words, ranks(&finding["candidates"])), ("hung null null likely", json!([1, 2, 3])));
}

#[test]
fn a_subgroup_that_is_made_again_waits_for_its_former_member() {
    let dir = job(4, |number, main| {
        train(main, &grid(number));
        match number {
            2 => call(main, "Barrier", grid(number)[0], 0, LAST_NS, false),
            _ => hang(main, ["evaluate", "evaluate", "", "make_group"][number as usize]),
        }
    });
    assert_eq!(only(&dir).0, "hung 3 make_group likely");
}

#[test]
fn ranks_that_call_two_groups_in_opposite_orders_are_a_deadlock() {
    let dir = job(2, |number, main| {
        let groups = [("a", 2, number), ("b", 2, number)];
        train(main, &groups);
        enter_last_step(main);
        call(main, "AllReduce", groups[number as usize], 5, LAST_NS + MS, false);
    });
    let (words, finding) = only(&dir);
    assert_eq!((&*words, ranks(&finding["candidates"])), ("deadlock 0 AllReduce shown", json!([0, 1])));
}

#[test]
fn a_rank_that_stays_in_a_collective_that_the_others_left_is_hung() {
    let dir = job(3, |number, main| {
        train(main, &[("dp", 3, number)]);
        enter_last_step(main);
        call(main, "AllReduce", ("dp", 3, number), 5, LAST_NS + MS, number != 1);
        (number != 1).then(|| call(main, "AllReduce", ("dp", 3, number), 6, LAST_NS + 3 * MS, false));
    });
    assert_eq!(only(&dir).0, "hung 1 AllReduce shown");
}

#[test]
fn a_thread_that_is_a_member_is_named_though_its_process_waits_too() {
    for (earlier_calls, expected) in [(3, "hung 1 apply shown"), (0, "hung 1 apply likely"), (3, "hung 1 null likely")]
    {
        let dir = tempfile::tempdir().unwrap();
        for number in 0..2 {
            rank(number).copied_at(NOW_NS).write(&dir, |recording| {
                let mut main = recording.thread("main");
                let (_, step) = main.begin_step(5, None, LAST_NS);
                let has_spans = expected.contains("apply");
                has_spans.then(|| main.begin(Site::region("join"), LAST_NS, &[]));
                for member in [2 * number, 2 * number + 1] {
                    let mut worker = recording.thread(&format!("w{member}"));
                    (0..earlier_calls)
                        .for_each(|seq| call(&mut worker, "AllReduce", ("all", 4, member), seq, seq * 2 * MS, true));
                    worker.enter(step);
                    match member {
                        3 if has_spans => hang(&mut worker, "apply"),
                        3 => {}
                        _ => call(&mut worker, "AllReduce", ("all", 4, member), earlier_calls, LAST_NS + MS, false),
                    }
                }
            });
        }
        let (words, finding) = only(&dir);
        assert_eq!((&*words, &finding["thread_name"]), (expected, &json!("w3")));
    }
}

#[test]
fn the_receivers_of_one_tensor_share_a_sentence() {
    let dir = job(3, |number, main| {
        enter_last_step(main);
        match number {
            1 => hang(main, "dense"),
            _ => _ = main.begin(Site::transfer("x"), LAST_NS, &route(sender_device(), &format!("gpu{number}"))),
        }
    });
    assert_says(&dir, "task:1/device:CPU:0, for which rank 0 and rank 2 waited");
}

#[test]
fn a_receive_that_is_always_posted_holds_nobody_up() {
    let dir = job(2, |number, main| {
        main.begin(Site::transfer("command"), 0, &route("controller", &format!("gpu{number}")));
        train(main, &[("dp", 2, number)]);
        enter_last_step(main);
        if number == 1 { hang(main, "dense") } else { call(main, "AllReduce", ("dp", 2, 0), 5, LAST_NS + MS, false) }
    });
    assert_eq!(only(&dir).0, "hung 1 dense shown");
}

#[test]
fn only_a_rank_that_waits_between_steps_as_it_always_does_is_idle() {
    let serve = |usual: Site<'static>, last: Site<'static>, collective: &'static str| {
        let dir = job(2, move |number, main| {
            for (id, at_ns) in (0..5).map(|id| (id, id * 20 * MS)) {
                (number == 0).then(|| main.span(usual, at_ns..at_ns + MS, &[]));
                call(main, collective, ("world", 2, number), id, at_ns + MS, true);
                main.step(id, at_ns + 2 * MS..at_ns + 12 * MS, |_| {});
            }
            match number {
                0 => _ = main.begin(last, LAST_NS, &[]),
                _ => call(main, collective, ("world", 2, 1), 5, LAST_NS, false),
            }
        });
        findings(&explain(&[], &dir))
    };
    let (accept, plain) = (Site::region("accept").category(Category::Wait), Site::region("save"));
    for (usual, collective) in [(accept, "Broadcast"), (accept, "Barrier"), (plain, "Broadcast")] {
        assert_eq!(serve(usual, usual, collective), [""; 0]);
    }
    assert_eq!(serve(plain, plain, "Barrier"), ["hung 0 save"]);
    assert_eq!(serve(accept, Site::region("lock").category(Category::Wait), "Broadcast"), ["hung 0 lock"]);
    assert_eq!(serve(accept, Site::activity("tokenize", "Op"), "Broadcast"), ["hung 0 tokenize"]);
}

#[test]
fn a_rank_that_starves_after_its_loader_died_at_work_likely_waits_for_it() {
    let starve = |loader_is_in: Site<'static>| {
        let dir = tempfile::tempdir().unwrap();
        live(0, 1).lineage(&[10, 1]).write(&dir, |recording| {
            let mut main = recording.thread("main");
            train(&mut main, &[]);
            enter_last_step(&mut main);
            main.begin(Site::region("next_batch").category(Category::Input), LAST_NS, &[]);
        });
        rank(0).pid(20).lineage(&[20, 10, 1]).dies().write(&dir, |recording| {
            recording.thread("main").begin(loader_is_in, LAST_NS - MS, &[]);
        });
        only(&dir)
    };
    let (words, finding) = starve(Site::region("decode"));
    assert_eq!(
        (&*words, &finding["helps"], ranks(&finding["waiting"])),
        ("died null decode likely", &json!(0), json!([0]))
    );
    assert_eq!(starve(Site::region("next_request").category(Category::Wait)).0, "hung 0 next_batch likely");
}

#[test]
fn nothing_is_shown_of_a_rank_whose_events_are_missing() {
    let flood = |main: &mut Thread<'_>| (0..20_000).for_each(|n| main.point(Site::instant("row"), LAST_NS + n, &[]));
    let with_sender = |sender: Process, last: &dyn Fn(&Recording, &mut Thread<'_>)| {
        let dir = tempfile::tempdir().unwrap();
        live(0, 2).write(&dir, |recording| {
            let mut main = recording.thread("main");
            train(&mut main, &[]);
            enter_last_step(&mut main);
            main.begin(Site::transfer("x"), LAST_NS, &route(sender_device(), "gpu0"));
        });
        sender.write(&dir, |recording| {
            let mut main = recording.thread("main");
            train(&mut main, &[]);
            enter_last_step(&mut main);
            last(recording, &mut main);
            hang(&mut main, "dense");
        });
        only(&dir)
    };
    assert_eq!(with_sender(live(1, 2), &|_, main| flood(main)).0, "hung 1 dense shown");

    let (words, finding) = with_sender(live(1, 2).buffer_bytes(32 << 10), &|_, main| {
        main.point(Site::new(EventKind::Sent, "x"), LAST_NS, &route(sender_device(), "gpu0"));
        flood(main);
    });
    let text = finding["text"].as_str().unwrap();
    assert!(
        words == "hung 1 dense likely" && text.contains("STEPTRACE_BUFFER") && !text.contains("did not send"),
        "{text}"
    );

    let full = with_sender(live(1, 2).buffer_bytes(32 << 10).stops_when_full(), &|_, main| flood(main));
    let off = with_sender(live(1, 2), &|recording, _| recording.note(LAST_NS + 2 * MS, key::FILTER, "0"));
    assert_eq!([full.0, off.0], ["unknown 1 null likely"; 2]);
}

fn sender_device() -> &'static str {
    "/job:localhost/replica:0/task:1/device:CPU:0"
}

#[test]
fn a_rank_that_still_moves_may_only_be_slow() {
    for (since_ns, confidence) in [(NOW_NS - 4 * MS, "likely"), (LAST_NS, "shown")] {
        let dir = job(2, |number, main| {
            call(main, "Barrier", ("world", 2, number), 0, MS, true);
            match number {
                0 => _ = main.begin(Site::region("validate"), since_ns, &[]),
                _ => call(main, "Barrier", ("world", 2, number), 1, LAST_NS, false),
            }
        });
        let found = explain(&[], &dir);
        assert_has(&found["findings"][0], json!({"cause": "hung", "rank": 0, "confidence": confidence}));
        assert_eq!(found["text"].as_str().unwrap().contains("it may only be slow"), confidence == "likely");
    }
}
