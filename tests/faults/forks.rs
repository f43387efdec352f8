//! Forks, at quiet moments and at the worst ones.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use steptrace::{Category, Collector, Filter, Name, instant, region, step, transfer};
use steptrace_decode::{State, Status};
use steptrace_testkit::Decoded;

use crate::support::{
    Launch, entries, is_emulated, lacks, load, os, pause, program, sized, states, ticks, wait_until, written,
};

#[test]
fn both_sides_of_a_fork_inside_open_spans_get_exact_recordings() {
    let events = sized(10_000, 100_000, 100_000);
    let recorded = program(|| {
        let guards = (step!(1), region!("outer"), transfer!("pending", from: "a", to: "b"));
        let child = os::split();
        ticks(events);
        guards.1.field("is_parent", child.is_some());
        guards.2.field("is_parent", child.is_some());
        drop(guards);
        assert!(child.is_none_or(|child| os::wait(child).success()));
    })
    .finish();
    let (run, decoded) = (recorded.run(), recorded.decode());
    assert_eq!((written(&decoded), decoded.counts().1), (vec![events + 3, events], 2 * events + 3));
    for span in [decoded.one("outer"), decoded.one("pending")] {
        assert_eq!((span.process, span.status, &*span.fields["is_parent"]), (0, Some(Status::Complete), "true"));
    }
    assert!(decoded.all("tick").all(|tick| tick.step.is_some() == (tick.process == 0)));
    assert_eq!(states(&run), [State::Exited; 2]);
    assert_eq!(run.processes()[1].description().parent, Some(run.processes()[0].description().id));
}

#[test]
fn no_child_hangs_while_threads_intern_names_and_change_collectors() {
    struct Idle;
    impl Collector for Idle {}
    let forks = sized(5, 60, 1_000);
    let recorded = program(|| {
        let (round, done, own) = (AtomicU64::new(0), AtomicBool::new(false), steptrace::recording_folder().unwrap());
        let intern = |thread: u64| {
            // A few new names for each fork keep the table from filling up.
            let mut interned = 0;
            while !done.load(SeqCst) {
                interned += u64::from(interned < 8 * round.load(SeqCst));
                instant!(format!("{thread}-{interned}"));
                if thread == 0 {
                    steptrace::register(Idle, Filter::OFF.with(Category::User, 1)).remove();
                }
                std::thread::yield_now();
            }
        };
        let fork_once = |index: u64| {
            round.store(index + 1, SeqCst);
            let name = format!("child-{index}");
            let status = os::wait(os::fork(|| instant!(Name::new(&name))));
            let folder = entries(own.parent().unwrap()).into_iter().find(|folder| folder != own).unwrap();
            assert!(status.success() && Decoded::whole(&load(&folder)).names() == [name]);
            std::fs::remove_dir_all(folder).unwrap();
        };
        std::thread::scope(|scope| {
            (0..8).for_each(|thread| _ = scope.spawn(move || intern(thread)));
            let forked = scope.spawn(|| (0..forks).for_each(fork_once)).join();
            done.store(true, SeqCst);
            forked.unwrap();
        });
    })
    .env("STEPTRACE_BUFFER", "16K")
    .finish();
    assert!(recorded.decode().names().iter().all(|name| !name.starts_with("child")));
}

#[test]
fn a_child_forked_while_another_thread_starts_the_recording_gets_its_own() {
    let program = program(|| {
        let starter = std::thread::spawn(|| instant!("parent"));
        let mut children = Vec::new();
        while children.is_empty() || (!starter.is_finished() && children.len() < 8) {
            children.push(os::fork(|| {
                instant!("child");
                assert!(os::wait(os::fork(|| instant!("grandchild"))).success());
            }));
        }
        starter.join().unwrap();
        println!("children {}", children.len());
        assert!(children.into_iter().all(|child| os::wait(child).success()));
    });
    for _ in 0..sized(1, 10, 300) {
        let recorded = program.finish();
        let children = crate::support::printed(&recorded, "children") as usize;
        assert_eq!(written(&recorded.decode()), vec![1; 1 + 2 * children]);
    }
}

#[test]
fn a_child_that_records_nothing_leaves_nothing_and_does_not_end_its_parents_recording() {
    let mut running = program(|| {
        ticks(1);
        assert!(os::wait(os::split().unwrap_or_else(|| std::process::exit(0))).success());
        pause();
    })
    .start();
    running.wait_for("paused");
    assert_eq!(states(&running.kill().run()), [State::Died]);
}

#[test]
fn a_living_child_does_not_make_its_dead_parent_look_alive() {
    if lacks(!is_emulated(), "MADV_DONTFORK, which qemu ignores") {
        return;
    }
    let mut running = program(|| {
        ticks(1);
        os::wait(os::fork(|| {
            ticks(1);
            pause();
        }));
    })
    .start();
    running.wait_for("paused");
    assert_eq!(states(&load(running.dir())), [State::Running; 2]);
    let keeps_child_waiting = running.child().stdin.take();
    running.child().kill().and_then(|()| running.child().wait()).unwrap();
    assert_eq!(states(&load(running.dir())), [State::Died, State::Running]);
    drop(keeps_child_waiting);
    wait_until(|| states(&load(running.dir())) == [State::Died; 2]);
}

#[test]
fn an_earlier_fork_handler_that_records_does_not_write_to_the_parents_ring() {
    extern "C" fn in_child() {
        (0..100).for_each(|_| instant!("handler"));
    }
    let recorded = program(|| {
        // SAFETY: the handler lasts as long as the process.
        assert_eq!(unsafe { libc::pthread_atfork(None, None, Some(in_child)) }, 0);
        ticks(10);
        assert!(os::wait(os::fork(|| instant!("child"))).success());
    })
    .finish();
    let decoded = recorded.decode();
    assert_eq!((decoded.counts(), decoded.all("handler").count()), ((111, 11, 0, 100), 0));
}
