//! The promises of docs/guarantees.md, from C.

use std::os::unix::process::ExitStatusExt;
use std::sync::LazyLock;

use steptrace_decode::{State, Status};
use steptrace_testkit::{Decoded, Scenario};

use crate::support::{Binary, Link, listed, states};

static PROGRAMS: LazyLock<[Binary; 2]> =
    LazyLock::new(|| [Link::Shared, Link::Static].map(|link| Binary::new("promises.c", link)));

fn small_rings() -> Scenario {
    Scenario::new().env("STEPTRACE_BUFFER", "64K")
}

#[test]
fn every_event_and_open_span_outlives_the_process() {
    for (how, signal, state) in [
        ("exit", None, State::Exited),
        ("finish", None, State::Exited),
        ("_exit", None, State::Died),
        ("abort", Some(libc::SIGABRT), State::Died),
        ("SIGSEGV", Some(libc::SIGSEGV), State::Died),
        ("SIGKILL", Some(libc::SIGKILL), State::Died),
    ] {
        for program in &*PROGRAMS {
            let recorded = program.start(&Scenario::new(), &["death", how]).wait();
            let (decoded, status) = (recorded.decode(), recorded.status);
            assert_eq!((status.signal(), status.code()), (signal, signal.is_none().then_some(3)), "{how}");
            assert_eq!(states(&recorded), [state], "{how}");
            assert!(decoded.all("tick").map(|tick| tick.number("index")).eq(0..5000), "{how}");
            for span in ["step", "outer", "transfer"].map(|name| decoded.one(name)) {
                assert_eq!((span.status, span.step), (Some(Status::Open), Some(7)), "{how}");
            }
        }
    }
}

#[test]
fn a_kill_at_any_moment_leaves_a_gapless_run() {
    for program in PROGRAMS.iter().cycle().take(10) {
        let mut running = program.start(&small_rings(), &["until_killed"]);
        running.wait_for("wrapped");
        let decoded = running.kill().decode();
        let ticks = decoded.all("tick").filter(|tick| tick.status != Some(Status::StartClipped));
        let (indexes, written) = (Vec::from_iter(ticks.map(|tick| tick.number("index"))), decoded.counts().0);
        assert!(written > 20_000 && indexes.len() > 1000 && indexes.iter().copied().eq(indexes[0]..written));
    }
}

#[test]
fn events_from_the_handlers_of_an_exit_are_recorded() {
    for program in &*PROGRAMS {
        let recorded = program.run("handlers");
        let decoded = recorded.decode();
        assert_eq!(
            (decoded.names(), states(&recorded)),
            (vec!["thread", "key", "atexit", "destructor"], vec![State::Exited])
        );
        assert_eq!(decoded.one("key").thread, decoded.one("thread").thread);
    }
}

#[test]
fn a_process_can_exit_while_its_threads_record() {
    for program in PROGRAMS.iter().cycle().take(10) {
        let recorded = program.run_in(&small_rings(), &["exit_while_recording"]);
        assert!(recorded.decode().counts().0 > 0 && states(&recorded) == [State::Exited]);
    }
}

#[test]
fn a_fork_has_its_own_recording_and_ignores_inherited_spans() {
    for program in &*PROGRAMS {
        let recorded = program.run("fork_in_spans");
        let decoded = recorded.decode();
        assert_eq!(
            (states(&recorded), decoded.events.len(), recorded.stderr.as_str()),
            (vec![State::Exited; 2], 7, "")
        );
        let last = decoded.one("last");
        assert_eq!(last.step, Some(2));
        for event in &decoded.events {
            assert!(event.status == Some(Status::Complete) && event.end_ns >= last.end_ns, "{event:?}");
            assert_eq!(event.process != last.process, event.name == "parent" || event.step == Some(1), "{event:?}");
            assert!(!event.fields.contains_key("from_child"));
        }
    }
}

#[test]
fn no_fork_hangs_while_other_threads_record() {
    let recorded = PROGRAMS[0].run_in(&small_rings(), &["fork_while_recording"]);
    assert_eq!(recorded.decode().all("child").filter(|child| child.status == Some(Status::Complete)).count(), 20);
}

#[test]
fn a_signal_handler_records_at_new_sites_without_allocating() {
    for program in &*PROGRAMS {
        let recorded = program.run_in(&Scenario::new().env("STEPTRACE_BUFFER", "256M"), &["signals"]);
        let decoded = recorded.decode();
        assert_eq!(decoded.counts().0.to_string(), recorded.stdout.trim());
        assert!(decoded.events.iter().all(|event| event.status == Some(Status::Complete)));
        assert!(decoded.all("loop").map(|event| event.number("index")).eq(0..decoded.all("loop").count() as u64));
        assert!(decoded.all("handler").count() > 0);
        for handler in decoded.all("handler") {
            assert_eq!(listed(&handler.fields), format!("index={} text=caf\u{fffd}", handler.step.unwrap()));
        }
    }
}

#[test]
fn a_thread_is_not_cancelled_inside_the_recorder() {
    for program in &*PROGRAMS {
        assert_eq!(program.run("cancellation").decode().all("tick").count(), 5000);
    }
}

#[test]
fn two_libraries_make_one_recording_and_can_be_closed() {
    let plugin =
        |name| Binary::with_flags("plugin.c", Link::Shared, &["-shared", "-fPIC", &format!("-DNAME=\"{name}\"")]);
    let (host, first, second) = (Binary::new("host.c", Link::Nothing), plugin("first"), plugin("second"));
    let words = ["plugins", first.path.to_str().unwrap(), second.path.to_str().unwrap()];
    let recorded = host.run_in(&Scenario::new(), &words);
    let Decoded { events, .. } = recorded.decode();
    assert_eq!((states(&recorded), events.len()), (vec![State::Exited], 6));
    for [inner, outer, step] in events.as_chunks().0 {
        assert_eq!((listed(&inner.fields), listed(&outer.fields)), ("text=of second".into(), "text=of first".into()));
        assert_eq!((inner.step, inner.parent, outer.parent), (Some(7), outer.id, step.id));
    }
    assert!(!host.run_in(&Scenario::new().env("STEPTRACE", "0"), &words).dir.exists());
}
