//! Servers that fork without end.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use steptrace::{Builder, Name, Op, activity, instant, region, step, transfer};
use steptrace_decode::{Catalog, Selection};
use steptrace_folder::{Hold, bytes_on_disk, family};
use steptrace_testkit::{Decoded, Recorded};

use crate::support::mounts::Mount;
use crate::support::{Launch, case, entries, lacks, load, only_warning, os, pause, printed, program, sized, ticks};

const BUDGET: u64 = 4 << 20;

fn fork_and_wait(body: impl FnOnce()) {
    assert!(os::wait(os::fork(body)).success());
}

/// Forks one child after the other, each of which records one span with its number.
fn serve(requests: std::ops::Range<u64>) {
    requests.for_each(|index| fork_and_wait(|| region!("request", index = index).end()));
}

fn served(decoded: &Decoded) -> BTreeSet<u64> {
    decoded.all("request").map(|request| request.number("index")).collect()
}

fn room_taken(dir: &Path) -> u64 {
    entries(dir).iter().map(|folder| bytes_on_disk(folder)).sum()
}

#[track_caller]
fn assert_exact(recorded: &Recorded, written: u64) -> Decoded {
    let decoded = recorded.decode();
    let counts = decoded.counts();
    assert_eq!((counts.0, counts.1 + counts.2 + counts.3), (written, written), "{counts:?}");
    decoded
}

#[test]
fn the_oldest_forks_make_room_and_are_counted_whether_or_not_their_parent_records() {
    let forks = sized(200, 600, 100_000);
    let program = program(|| {
        ticks(case().parse().unwrap());
        serve(0..forks);
    });
    for parents_events in [0, 3] {
        let program = program.clone().env("CASE", parents_events.to_string());
        let recorded = program.env("STEPTRACE_BUDGET", BUDGET.to_string()).finish();
        let decoded = assert_exact(&recorded, forks + parents_events);
        let (kept, lost) = (served(&decoded), decoded.report.forks);
        assert!(kept.len() >= 64 && kept.iter().copied().eq(forks - kept.len() as u64..forks), "{kept:?}");
        assert_eq!((lost.recycled, lost.refused), (forks - kept.len() as u64, 0));
        assert_eq!((decoded.counts().2, decoded.counts().3), (lost.recycled, 0));
        assert!(room_taken(&recorded.dir) <= BUDGET + (256 << 10), "{}", room_taken(&recorded.dir));
        assert_eq!(recorded.stderr, "");
    }
}

#[test]
fn forks_that_run_at_once_and_fork_in_turn_are_counted_exactly() {
    let (workers, each) = (4, sized(40, 150, 5_000));
    let recorded = program(|| {
        ticks(1);
        let worker = |worker: u64| {
            os::fork(|| {
                // Its ring wraps, and its requests' counts pass through it.
                ticks(5_000);
                serve(worker * each..(worker + 1) * each);
            })
        };
        let all: Vec<_> = (0..workers).map(worker).collect();
        assert!(all.into_iter().all(|worker| os::wait(worker).success()));
        serve(workers * each..workers * each + 200);
    })
    .env("STEPTRACE_BUDGET", BUDGET.to_string())
    .env("STEPTRACE_BUFFER", "16K")
    .finish();
    let decoded = assert_exact(&recorded, 1 + workers * (5_000 + each) + 200);
    assert_eq!(decoded.all("tick").count(), 1, "the workers have been recycled too");
    assert!(room_taken(&recorded.dir) <= 2 * BUDGET);
}

#[test]
fn a_fork_that_held_a_rank_has_a_capture_or_died_in_a_span_is_never_recycled() {
    let recorded = program(|| {
        fork_and_wait(|| std::mem::forget(region!("open")));
        fork_and_wait(|| std::mem::forget(transfer!("pending", from: "a", to: "b")));
        fork_and_wait(|| {
            std::mem::forget(region!("open for long"));
            (0..20_000).for_each(|_| region!("filler").end());
        });
        fork_and_wait(|| {
            Builder::from_env().rank(1).start().unwrap();
            step!(0).field("rank", true);
        });
        fork_and_wait(|| {
            Builder::from_env().rank(1).start().unwrap();
            instant!("helper");
        });
        fork_and_wait(|| {
            instant!("captured");
            let capture = steptrace::recording_folder().unwrap().join("captures/1-step-0");
            steptrace::snapshot(capture, None).unwrap();
        });
        serve(0..300);
    })
    .env("STEPTRACE_BUDGET", BUDGET.to_string())
    .finish();
    let decoded = assert_exact(&recorded, 20_306);
    let is_kept = |name| decoded.all(name).count() > 0;
    assert!(["open", "pending", "open for long", "step", "captured"].into_iter().all(is_kept));
    assert!(!is_kept("helper") && !served(&decoded).contains(&0) && served(&decoded).contains(&299));
}

#[test]
fn when_none_may_go_new_forks_are_counted_as_dropped_unless_they_live_on() {
    let recorded = program(|| {
        ticks(case().parse().unwrap());
        (0..40).for_each(|_| fork_and_wait(|| std::mem::forget(region!("crash"))));
        fork_and_wait(|| {
            let mut events = 0;
            while steptrace::recording_folder().is_none() {
                events += 1;
                instant!("waiting");
                std::thread::sleep(Duration::from_millis(20));
            }
            instant!("worker");
            println!("waited {events}");
        });
    })
    .env("STEPTRACE_BUDGET", "512K");
    for parents_events in [0, 1] {
        let recorded = recorded.clone().env("CASE", parents_events.to_string()).finish();
        let decoded = assert_exact(&recorded, parents_events + 41 + printed(&recorded, "waited"));
        let kept = decoded.all("crash").count() as u64;
        assert!((8..30).contains(&kept), "{kept}");
        assert_eq!((decoded.report.forks.refused, decoded.counts().2), (41 - kept, 0));
        decoded.one("worker");
        assert!(only_warning(&recorded).contains("STEPTRACE_BUDGET"));
    }
}

#[test]
fn forks_are_held_until_they_are_released() {
    let mut running = program(|| {
        ticks(1);
        pause();
        serve(0..200);
        pause();
        serve(200..300);
    })
    .env("STEPTRACE_BUDGET", BUDGET.to_string())
    .start();
    let go_on = |running: &mut steptrace_testkit::Running| {
        std::io::Write::write_all(running.child().stdin.as_mut().unwrap(), b"\n").unwrap()
    };
    running.wait_for("paused");
    let hold = Hold::all_in(running.dir()).unwrap();
    go_on(&mut running);
    running.wait_for("paused");
    let (run, before) = (load(running.dir()), Decoded::whole(&load(running.dir())));
    assert!(served(&before).contains(&0) && before.report.forks.refused > 0 && before.report.forks.recycled == 0);
    let first = before.all("request").find(|request| request.number("index") == 0).unwrap().process;
    let others = run.processes().iter().filter(|process| process.index() != first);
    others.for_each(|process| hold.release(process.description().id));
    let after = assert_exact(&running.wait(), 301);
    let kept = served(&after);
    assert!(kept.contains(&0) && kept.range(1..200).count() < 100 && kept.contains(&299), "{kept:?}");
}

#[test]
fn a_small_file_system_keeps_its_reserve_and_the_newest_forks_with_one_warning() {
    let forks = sized(300, 700, 2_000);
    let program = program(|| {
        ticks(1);
        match case().as_str() {
            "ends" => serve(0..forks),
            _ => (0..forks).for_each(|_| fork_and_wait(|| std::mem::forget(region!("crash")))),
        }
    });
    for (options, case) in ["size=8m", "nr_inodes=1000"].into_iter().flat_map(|it| [(it, "ends"), (it, "crashes")]) {
        let Some(mount) = Mount::tmpfs(options) else { return };
        let recorded = program.clone().dir(mount.path.join("data")).env("CASE", case).finish();
        let decoded = assert_exact(&recorded, forks + 1);
        if case == "ends" {
            assert!(served(&decoded).is_superset(&(forks - 64..forks).collect()), "{options}");
            assert!(recorded.stderr.lines().count() <= 1, "{}", recorded.stderr);
        } else {
            assert!(decoded.report.forks.refused > 0 && only_warning(&recorded).contains("full"), "{options}");
        }
        (0..200).for_each(|index| std::fs::write(mount.path.join(format!("{index}")), [1; 8 << 10]).unwrap());
    }
}

#[test]
fn ended_forks_leave_a_small_file_system_room_for_the_threads_of_their_server() {
    let events = sized(20_000, 100_000, 100_000);
    let program = program(|| {
        ticks(1);
        serve(0..sized(300, 700, 700));
        ticks(events);
    });
    let Some(mount) = Mount::tmpfs("size=16m") else { return };
    let recorded = program.dir(mount.path.join("data")).finish();
    assert_eq!(recorded.decode().all("tick").count() as u64, events + 1);
}

#[test]
fn forks_that_only_inherit_a_rank_are_recycled_though_they_take_steps() {
    let program = program(|| {
        if case() == "holder" {
            step!(1_000).end();
        }
        (0..300).for_each(|id| fork_and_wait(|| step!(id).end()));
    });
    for (case, spared) in [("holder", 0), ("agent", 8)] {
        let program = program.clone().env("CASE", case).env("SLURM_PROCID", "1");
        let decoded = program.env("STEPTRACE_BUDGET", BUDGET.to_string()).finish().decode();
        let kept: BTreeSet<_> = decoded.all("step").filter_map(|step| step.step).collect();
        assert!(kept.range(..50).copied().eq(0..spared) && kept.contains(&299), "{case}: {kept:?}");
        assert_eq!(decoded.report.forks.refused, 0);
    }
}

#[test]
fn forks_that_drop_root_before_their_first_event_keep_it_in_an_annex_that_goes_with_their_start() {
    let program = program(|| {
        ticks(1);
        if case() == "forks" {
            fork_and_wait(|| {
                os::become_stranger();
                region!("daemon").end();
                serve(0..300);
            });
        }
    });
    if lacks(os::is_root(), "root") {
        return;
    }
    let recorded = program.clone().env("CASE", "forks").env("STEPTRACE_BUDGET", BUDGET.to_string()).finish();
    let decoded = assert_exact(&recorded, 302);
    assert!(decoded.all("daemon").count() == 1 && served(&decoded).contains(&299) && decoded.counts().3 == 0);
    assert!(decoded.report.forks.recycled > 0);
    let annex = family::annex(recorded.run().processes()[0].description().family.unwrap());
    assert_eq!(annex.metadata().map(|annex| (annex.uid(), annex.mode() & 0o777)).unwrap(), (os::STRANGER, 0o700));
    program.env("CASE", "alone").env("STEPTRACE_KEEP", "0").dir(&recorded.dir).finish();
    assert!(!annex.exists());
}

#[test]
fn retention_makes_room_first_and_spares_a_live_server_that_has_no_recording() {
    let program = program(|| {
        if case() == "server" {
            serve(0..3);
            pause();
        } else {
            ticks(1);
        }
    });
    let Some(mount) = Mount::tmpfs("size=1m") else { return };
    let program = program.dir(mount.path.join("data"));
    let mut server = program.clone().env("CASE", "server").start();
    server.wait_for("paused");
    let start = program.env("CASE", "start");
    while start.finish().stderr.is_empty() {}
    let recorded = start.env("STEPTRACE_KEEP", "0").finish();
    let decoded = recorded.decode();
    assert_eq!((&*recorded.stderr, decoded.all("tick").count(), served(&decoded).len()), ("", 1, 3));
}

#[test]
fn a_fork_that_is_recycled_while_it_is_read_is_no_damage() {
    let recorded = program(|| {
        ticks(1);
        serve(0..2);
    })
    .finish();
    let catalog = Catalog::open([&recorded.dir]).unwrap();
    let forks: Vec<_> = catalog.runs()[0].processes().filter(|process| process.parent.is_some()).collect();
    steptrace_folder::recycle(&forks[0].path, || ()).unwrap();
    let run = catalog.load_newest();
    steptrace_folder::recycle(&forks[1].path, || ()).unwrap();
    struct Nothing;
    impl steptrace_decode::Sink for Nothing {}
    let report = run.decode(&Selection::default(), &mut Nothing);
    assert_eq!((report.events.decoded, report.damage), (1, Vec::new()));
}

#[test]
fn a_child_holds_only_the_names_that_it_uses_until_it_has_recorded_as_much() {
    let count = sized(2_000, 50_000, 50_000);
    let recorded = program(|| {
        let names: Vec<_> = (0..count).map(|index| Name::new(&format!("inherited/{index:06}"))).collect();
        let op = Op::builder("dense", "MatMul").input("weights").device("/device:GPU:0").register();
        let uses = |at: usize| {
            steptrace::set_thread_name(names[at]);
            let _step = step!(1, session: names[at + 1]);
            op.begin().end();
            let span = activity!(names[at + 2], names[at + 3].as_str());
            span.field(names[at + 4], 1);
            transfer!("x", from: names[at + 5], to: "b").field(names[at + 6].as_str(), 2);
            instant!(Name::new(&format!("own/{at}")));
        };
        uses(0);
        fork_and_wait(|| {
            uses(100);
            println!("bytes {}", bytes_on_disk(steptrace::recording_folder().unwrap()));
            println!(
                "names {}",
                steptrace::recording_folder().unwrap().join("names").metadata().unwrap().blocks() * 512
            );
            fork_and_wait(|| uses(200));
        });
        fork_and_wait(|| {
            // Enough to copy the table, after which the hot path needs no help with any name.
            let threads: Vec<_> = (0..2).map(|_| std::thread::spawn(move || ticks(2 * count))).collect();
            threads.into_iter().for_each(|thread| thread.join().unwrap());
            uses(300);
            names.iter().for_each(|name| instant!(*name));
        });
    })
    .finish();
    assert!(printed(&recorded, "bytes") <= 48 << 10 && printed(&recorded, "names") <= 4 << 10, "{}", recorded.stdout);
    let (run, decoded) = (recorded.run(), recorded.decode());
    let name = |index: u64| format!("inherited/{index:06}");
    for at in [0, 100, 200, 300] {
        let activity = decoded.all(&name(at + 2)).find(|event| event.status.is_some()).unwrap().clone();
        let in_process = |name| decoded.all(name).find(|event| event.process == activity.process).unwrap();
        assert_eq!((&activity.op_type, &activity.session), (&Some(name(at + 3)), &Some(name(at + 1))));
        assert_eq!((&*activity.fields[&name(at + 4)], &*in_process("x").fields[&name(at + 6)]), ("1", "2"));
        assert!(decoded.report.processes[activity.process].threads.iter().any(|thread| thread.name == name(at)));
        assert_eq!(decoded.one(&format!("own/{at}")).process, activity.process);
        assert_eq!(run.processes()[activity.process].graph().next().unwrap().inputs, ["weights"]);
    }
    assert!(!decoded.names().contains(&"(unknown)") && decoded.all(&name(count - 1)).count() == 1);
}

#[test]
fn a_left_out_step_from_before_a_fork_was_admitted_frees_no_slot_of_its_recording() {
    let recorded = program(|| {
        (0..40).for_each(|_| fork_and_wait(|| std::mem::forget(region!("crash"))));
        fork_and_wait(|| {
            let left_out: Vec<_> = (0..8).map(|id| step!(id, trace: 0).detach()).collect();
            assert!(steptrace::recording_folder().is_none());
            steptrace_testkit::wait_until(|| {
                instant!("waiting");
                steptrace::recording_folder().is_some()
            });
            std::mem::forget(transfer!("pending", from: "a", to: "b"));
            drop(left_out);
            ticks(5_000);
        });
    })
    .env("STEPTRACE_BUDGET", "512K")
    .env("STEPTRACE_BUFFER", "16K")
    .finish();
    assert_eq!(recorded.decode().all("pending").count(), 1);
}

#[test]
fn a_fork_whose_only_part_is_a_collective_at_an_inherited_site_has_taken_part() {
    let join = || steptrace::collective!("AllReduce", group: "dp", seq: 0).end();
    program(|| {
        join();
        fork_and_wait(|| {
            // By now it has all names, and takes the hot path.
            ticks(5_000);
            let took_part =
                || steptrace_folder::Head::read(steptrace::recording_folder().unwrap()).unwrap().header.took_part;
            assert_eq!(took_part(), 0);
            join();
            assert_eq!(took_part(), 1);
        });
    })
    .finish();
}
