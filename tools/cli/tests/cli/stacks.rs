//! `steptrace stacks`, on live, hung and dead processes.

use std::sync::{Barrier, Mutex};

use serde_json::{Value, json};
use steptrace_testkit::Scenario;
use steptrace_testkit::synthetic::{Process, Site};
use tempfile::tempdir;

use crate::tool::{assert_has, column, item, items, json, steptrace};

fn wait_for_parent() {
    println!("\nready");
    let _ = std::io::stdin().read_line(&mut String::new());
}

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::thread::JoinHandle<()> {
    std::thread::Builder::new().name(name.to_owned()).spawn(body).unwrap()
}

/// Two threads that wait for each other's locks, many laps after their spans began.
fn deadlock() {
    static LOCKS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
    static ALL_STUCK: Barrier = Barrier::new(3);
    spawn("gone", || steptrace::instant!("bye")).join().unwrap();
    let step = steptrace::step!(41, session: "train");
    let _gradient = steptrace::transfer!("gradient", from: "/task:1", to: "/task:0", bytes: 4096, id: u64::MAX);
    let _reduce = steptrace::collective!("AllReduce", group: "dp", size: 4, seq: 12);
    for (own, context) in [(0, step.context()), (1, step.context())] {
        spawn(&format!("worker {own}"), move || {
            let (_in_step, _held) = (context.enter(), LOCKS[own].lock());
            let _op = steptrace::activity!("update", "Apply", shard = own as u64, layout = "row");
            (0..50_000).for_each(|n| steptrace::region!("row", n = n).end());
            steptrace::counter!("rows", f64::NAN);
            let _wait = steptrace::region!("lock", category: Wait);
            ALL_STUCK.wait();
            let _never = LOCKS[1 - own].lock();
        });
    }
    ALL_STUCK.wait();
    wait_for_parent();
    std::process::exit(0);
}

#[track_caller]
fn assert_deadlock(stacks: &Value, state: &str) {
    let process = &stacks["processes"][0];
    assert_has(process, json!({"state": state, "pending_left_out": 0}));
    assert_eq!(items(&process["threads"]).len(), 3, "{process:#}");
    let worker = item(&process["threads"], "name", "worker 1");
    assert_eq!(column(&worker["open"], "name"), json!(["update", "lock"]));
    let (outer, inner) = (&worker["open"][0], &worker["open"][1]);
    assert_has(
        outer,
        json!({"op_type": "Apply", "step": "41", "session": "train", "fields": {"shard": 1, "layout": "row"}}),
    );
    assert!(outer["age_ns"].as_u64() > inner["age_ns"].as_u64());
    assert!(outer["location"].as_str().unwrap().contains("stacks.rs:"));
    assert_eq!(column(&worker["last"], "fields"), json!([{"n": 49_998}, {"n": 49_999}, {}]));
    assert_has(&worker["last"][2], json!({"options": {"value": "NaN"}, "duration_ns": null}));
    let transfer = json!({"from": "/task:1", "to": "/task:0", "id": u64::MAX.to_string(), "bytes": 4096});
    assert_eq!(column(&process["pending"], "options"), json!([transfer, {"group": "dp", "seq": "12", "size": 4}]));
}

#[test]
fn a_hung_process_shows_the_same_alive_and_killed() {
    let mut running = Scenario::new().env("STEPTRACE_BUFFER", "64KiB").spawn(deadlock);
    running.wait_for("ready");
    let look = |dir: &std::path::Path| json(&["stacks", "--last", "3"], dir);
    let (first, second) = (look(running.dir()), look(running.dir()));
    assert_deadlock(&first, "running");
    let age = |stacks: &Value| stacks["processes"][0]["pending"][0]["age_ns"].as_u64();
    assert!(age(&second) > age(&first), "the age of a live process's span is taken now");

    let text = steptrace(&["stacks"], running.dir()).exits(0).stdout;
    let order =
        [": running", "step train:41", "\"worker 1\"", "update (Apply)  shard=1  layout=row", "lock", "n=49999"];
    let rest = order.iter().try_fold(text.as_str(), |rest, part| Some(rest.split_once(part)?.1));
    let has_pending = rest.is_some_and(|rest| rest.contains("collective AllReduce  group: dp  seq: 12"));
    assert!(has_pending, "{text}");

    let recorded = running.kill();
    assert_deadlock(&look(&recorded.dir), "died");
    let gone = &json(&["stacks", "--thread", "gone"], &recorded.dir)["processes"][0]["threads"];
    assert_eq!((column(gone, "exited"), column(&gone[0]["last"], "name")), (json!([true]), json!(["bye"])));
}

#[test]
fn a_stopped_process_is_shown_as_stopped_for_as_long_as_it_is() {
    let mut running = Scenario::new().spawn(deadlock);
    running.wait_for("ready");
    let pid = running.child().id().to_string();
    let is_shown = |stopped: bool| {
        let expected = json!([stopped]);
        ["stacks", "info"]
            .iter()
            .all(|command| column(&json(&[command], running.dir())["processes"], "stopped") == expected)
    };
    assert!(is_shown(false));
    for (signal, stopped) in [("-STOP", true), ("-CONT", false), ("-STOP", true)] {
        assert!(std::process::Command::new("kill").args([signal, &pid]).status().unwrap().success());
        steptrace_testkit::wait_until(|| is_shown(stopped));
    }
    assert_deadlock(&json(&["stacks", "--last", "3"], running.dir()), "running");
    assert!(steptrace(&["stacks"], running.dir()).exits(0).stdout.contains(": stopped by a signal or a debugger"));
    assert_has(&json(&["stacks"], &running.kill().dir)["processes"][0], json!({"state": "died", "stopped": false}));
}

#[test]
fn a_process_that_exits_inside_spans_is_told_from_one_that_died() {
    let mut running = Scenario::new().spawn(deadlock);
    running.wait_for("ready");
    let recorded = running.wait();
    assert_deadlock(&json(&["stacks", "--last", "3"], &recorded.dir), "exited");
}

#[test]
fn a_busy_process_is_read_while_it_wraps() {
    let mut running = Scenario::new().env("STEPTRACE_BUFFER", "256KiB").spawn(|| {
        static STARTED: Barrier = Barrier::new(2);
        spawn("busy", || {
            let _outer = steptrace::region!("serve");
            (0..30_000).for_each(|_| steptrace::instant!("warm up"));
            STARTED.wait();
            loop {
                let _request = steptrace::region!("request");
                steptrace::region!("parse").end();
            }
        });
        STARTED.wait();
        wait_for_parent();
    });
    running.wait_for("ready");
    for _ in 0..10 {
        let stacks = json(&["stacks"], running.dir());
        let open = column(&item(&stacks["processes"][0]["threads"], "name", "busy")["open"], "name");
        assert!(items(&json!(["serve", "request", "parse"])).starts_with(items(&open)), "{open}");
        assert_eq!(open[0], "serve");
    }
}

#[test]
fn a_very_deep_stack_keeps_both_ends_and_counts_the_rest() {
    let dir = tempdir().unwrap();
    Process::new().dies().write(&dir, |recording| {
        let (depth, mut thread) = (recording.field("depth"), recording.thread("main"));
        (0..5000).for_each(|n| _ = thread.begin(Site::region("recurse"), n, &[(depth, n.into())]));
    });
    let thread = &json(&["stacks"], &dir)["processes"][0]["threads"][0];
    let depths: Vec<_> =
        items(&thread["open"]).iter().map(|frame| frame["fields"]["depth"].as_u64().unwrap()).collect();
    assert_eq!(depths, (0..128).chain(4872..5000).collect::<Vec<_>>());
    assert_eq!((&thread["open_left_out"], &thread["open"][0]["age_ns"]), (&json!(4744), &json!(4999)));
}

#[test]
fn a_thread_that_panicked_shows_where_it_last_did() {
    let recorded = Scenario::new().run(|| {
        let worker = spawn("worker", || {
            let _serve = steptrace::region!("serve");
            let handle = |name| {
                let (_request, _inner) = (steptrace::region!("request"), steptrace::region!(name, rows = 3));
                panic!("on purpose");
            };
            let _ = std::panic::catch_unwind(|| handle("caught"));
            handle("fatal");
        });
        assert!(worker.join().is_err());
    });
    let stacks = json(&["stacks"], &recorded.dir);
    let panicked = &item(&stacks["processes"][0]["threads"], "name", "worker")["last_panic"];
    assert_eq!(column(panicked, "name"), json!(["serve", "request", "fatal"]));
    assert_has(&panicked[2], json!({"fields": {"rows": 3}, "options": {"panicked": true}}));
    assert!(steptrace(&["stacks"], &recorded.dir).exits(0).stdout.contains("fatal  panicked  rows=3"));
    let summary = json(&["summary"], &recorded.dir);
    assert_eq!(item(&summary["names"], "name", "request")["failed"], 2);
}

#[test]
fn many_panics_leave_room_for_open_spans() {
    let recorded = Scenario::new().run(|| {
        std::panic::set_hook(Box::new(|_| {}));
        let _stuck = steptrace::region!("stuck");
        for request in 0..100 {
            let handle = move || {
                let _request = steptrace::region!("request", request = request);
                panic!("on purpose");
            };
            assert!(spawn("handler", handle).join().is_err());
        }
        std::process::exit(0);
    });
    let process = &json(&["stacks"], &recorded.dir)["processes"][0];
    let threads = items(&process["threads"]);
    assert_eq!((&process["panicked_threads"], &threads[0]["open"][0]["name"]), (&json!(100), &json!("stuck")));
    let requests = threads[1..].iter().map(|thread| thread["last_panic"][0]["fields"]["request"].as_u64().unwrap());
    assert!(requests.eq(84..100), "{process:#}");
}
