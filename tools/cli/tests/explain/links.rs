//! The critical path through transfers, thread pools, devices and threads without links.

use steptrace_testkit::synthetic::{Category, EventKind, Site, Value, key};
use tempfile::TempDir;

use crate::job::*;
use crate::tool;

/// Rank 0 computes and sends, and rank 1 waits for that. Step 3 has these times in place of 1 ms.
fn pipeline(compute_ms: u64, wire_ms: u64, sends: usize) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for number in 0..2 {
        rank(number).write(&dir, |recording| {
            let mut main = recording.thread("main");
            for id in 0..6 {
                let (start, (compute_ms, wire_ms)) =
                    (id * 500 * MS, if id == 3 { (compute_ms, wire_ms) } else { (1, 1) });
                let (sent, arrived) = (start + compute_ms * MS, start + (compute_ms + wire_ms) * MS);
                main.step(id, start..if number == 0 { sent } else { arrived + 2 * MS }, |main| {
                    if number == 0 {
                        main.span(Site::activity("produce", "MatMul"), start..sent, &[]);
                        (0..sends).for_each(|_| main.point(Site::new(EventKind::Sent, "x"), sent, &route("a", "b")));
                    } else {
                        main.span(Site::transfer("x"), start..arrived, &route("a", "b"));
                        main.span(Site::activity("consume", "Sum"), arrived..arrived + 2 * MS, &[]);
                    }
                });
            }
        });
    }
    dir
}

#[test]
fn a_receiver_s_wait_is_blamed_on_the_sender_s_op_or_on_the_link() {
    let found = explain(&[], pipeline(246, 1, 1));
    assert_eq!(path(&found), ["op 0 produce 246000", "transfer 1 x 1000", "op 1 consume 2000"]);
    assert_eq!(findings(&found), ["slow_op 0 produce"]);

    let found = explain(&[], pipeline(1, 246, 1));
    assert_eq!(findings(&found), ["slow_transfer 0 x"]);
    assert_eq!(found["findings"][0]["to"]["rank"], 1);
}

#[test]
fn a_transfer_without_exactly_one_send_is_not_followed() {
    for sends in [0, 2] {
        assert_eq!(path(&explain(&[], pipeline(246, 1, sends))), ["transfer 1 x 247000", "op 1 consume 2000"]);
    }
}

#[test]
fn the_path_is_a_track_of_the_perfetto_export() {
    let dir = pipeline(246, 1, 1);
    let exported = |flags: &[&str]| {
        let file = dir.path().join("out.pftrace");
        tool::steptrace(&[&["export", "-o", file.to_str().unwrap()], flags].concat(), &dir).exits(0);
        String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
    };
    let whole = exported(&[]);
    assert!(whole.contains("critical path of step 3") && whole.contains("rank 0: produce"));
    assert!(exported(&["--step", "1"]).contains("critical path of step 1"));
    assert!(!exported(&["--name", "produce"]).contains("critical path"));
}

/// The step's thread hands one op to a worker and waits. In step 3, `others` tasks of `task_ms` come first.
fn pool(others: u64, task_ms: u64, are_in_step: bool) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        let (mut main, mut worker) = (recording.thread("main"), recording.thread("worker"));
        for id in 0..6 {
            let (ready, tasks) = (id * 500 * MS + MS, if id == 3 { others } else { 0 });
            let begun = ready + tasks * task_ms * MS;
            let step = main.step(id, ready - MS..begun + 5 * MS, |main| {
                main.span(Site::region("prepare"), ready - MS..ready, &[]);
                main.point(Site::new(EventKind::Schedule, "ready"), ready, &[(key::FLOW_OUT, (2 * id + 1).into())]);
                let follows = [(key::FLOW_IN, (2 * id + 2).into())];
                main.span(Site::region("join").category(Category::Wait), ready..begun + 5 * MS, &follows);
            });
            worker.enter(if are_in_step { step } else { Default::default() });
            for at in (0..tasks).map(|task| ready + task * task_ms * MS) {
                worker.span(Site::region("compact"), at..at + task_ms * MS, &[]);
            }
            worker.enter(step);
            let flows = [(key::FLOW_IN, (2 * id + 1).into()), (key::FLOW_OUT, (2 * id + 2).into())];
            worker.span(Site::activity("dense", "MatMul"), begun..begun + 4 * MS, &flows);
        }
    });
    dir
}

#[test]
fn an_overloaded_pool_shows_as_queue_wait() {
    for are_in_step in [false, true] {
        let found = explain(&[], pool(20, 5, are_in_step));
        assert_eq!(path(&found), ["op 0 prepare 1000", "queue 0 dense 100000", "op 0 dense 4000", "wake 0 join 1000"]);
        assert_eq!(findings(&found), ["queue_wait 0 dense"]);
        assert_eq!(found["step"]["differences"][0]["meanwhile"], "compact");
    }
}

#[test]
fn one_op_of_the_step_that_holds_the_thread_is_on_the_path() {
    assert_eq!(findings(&explain(&[], pool(1, 100, true))), ["slow_op 0 compact"]);
}

#[test]
fn without_flows_the_path_goes_to_what_ended_last() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        let step = recording.thread("main").step(1, 0..10 * MS, |_| {});
        for (name, during_ns) in [("first", MS..4 * MS), ("aside", MS..2 * MS), ("second", 4 * MS..9 * MS)] {
            let mut worker = recording.thread(name);
            worker.enter(step);
            worker.span(Site::activity(name, "MatMul"), during_ns, &[]);
        }
    });
    let found = explain(&[], &dir);
    assert_eq!(path(&found), ["uncovered 0 null 1000", "op 0 first 3000", "op 0 second 5000", "uncovered 0 null 1000"]);
    assert_eq!(found["step"]["critical_path"][1]["inferred"], true);
}

#[test]
fn a_collective_is_on_the_path_only_if_it_outlasts_the_work_beside_it() {
    let job = |reduced_ms: u64| {
        let dir = tempfile::tempdir().unwrap();
        rank(0).write(&dir, |recording| {
            recording.thread("main").step(1, 0..reduced_ms.max(6) * MS + MS, |main| {
                main.span(Site::region("first"), 0..MS, &[]);
                let mut reduce = Some(main.begin(Site::collective("AllReduce"), MS, &call(0, 1, 8)));
                let beside = main.begin(Site::region("beside"), MS + US, &[]);
                reduce.take_if(|_| reduced_ms < 6).into_iter().for_each(|open| main.end(open, reduced_ms * MS));
                main.end(beside, 6 * MS);
                let wait = main.begin(Site::region("wait").category(Category::Wait), 6 * MS, &[]);
                reduce.into_iter().for_each(|open| main.end(open, reduced_ms * MS));
                main.end(wait, reduced_ms.max(6) * MS + MS);
            });
        });
        path(&explain(&[], &dir))
    };
    assert_eq!(job(3), ["op 0 first 1000", "uncovered 0 null 1", "op 0 beside 4999", "wait 0 wait 1000"]);
    assert_eq!(job(9), ["op 0 first 1000", "collective 0 AllReduce 8000", "wait 0 wait 1000"]);
}

#[test]
fn device_work_leads_back_to_its_launch() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        let mut main = recording.thread("main");
        main.step(1, 0..10 * MS, |main| {
            for id in 1..3 {
                main.span(Site::region("prepare"), (id - 1) * MS..id * MS, &[]);
                main.point(Site::new(EventKind::Launch, "launch"), id * MS, &[(key::CORRELATION, id.into())]);
            }
            main.span(Site::region("synchronize").category(Category::Wait), 2 * MS..10 * MS, &[]);
        });
        for (id, name, start, end) in [(1, "conv", 2 * MS, 6 * MS), (2, "relu", 6 * MS, 9 * MS)] {
            let facts = [(key::CORRELATION, id.into()), (key::START, Value::Unix(start)), (key::END, Value::Unix(end))];
            main.span(Site::new(EventKind::DeviceWork, name), 11 * MS..11 * MS, &facts);
        }
    });
    assert_eq!(
        path(&explain(&[], &dir)),
        ["op 0 prepare 1000", "queue 0 conv 1000", "op 0 conv 4000", "op 0 relu 3000", "wait 0 synchronize 1000"]
    );
}

#[test]
fn an_op_of_another_session_is_compared_with_its_usual_time_there() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        let (mut front, mut engine, mut now_ns) = (recording.thread("front"), recording.thread("engine"), MS);
        for id in 0..30 {
            let tokens = if id == 20 { 8000 } else { 20 };
            let (done_ns, flow) = (now_ns + tokens * 50 * US, Value::Uint(id + 1));
            let (batch, _) = engine.begin_step(id, Some("batch"), now_ns);
            engine.span(
                Site::activity("prefill", "Prefill"),
                now_ns..done_ns,
                &[(recording.field("tokens"), tokens.into())],
            );
            engine.point(Site::new(EventKind::Schedule, "answer"), done_ns, &[(key::FLOW_OUT, flow)]);
            engine.end(batch, done_ns + 2 * US);
            let (request, _) = front.begin_step(id, Some("request"), now_ns);
            let waiting = front.begin(Site::region("in_batch").category(Category::Wait), now_ns, &[]);
            front.amend(&waiting, &[(key::FLOW_IN, flow)]);
            [waiting, request].into_iter().for_each(|open| front.end(open, done_ns + US));
            now_ns = done_ns + 5 * US;
        }
    });
    let found = explain(&["--session", "request"], &dir);
    let expected =
        serde_json::json!({"name": "prefill", "typical_ns": MS, "fields": {"tokens": {"value": 8000, "typical": 20}}});
    tool::assert_has(&found["findings"][0], expected);
}

#[test]
fn an_op_waits_for_the_backward_pass_on_another_thread() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        let (mut main, mut engine) = (recording.thread("main"), recording.thread("autograd"));
        let step = main.step(0, 0..10 * MS, |main| main.span(Site::region("backward"), 0..10 * MS, &[]));
        engine.enter(step);
        for (name, during) in [("loss_grad", MS..3 * MS), ("dense_grad", 3 * MS..9 * MS)] {
            engine.span(Site::region(name).category(Category::Backward), during, &[]);
        }
    });
    let expected = ["op 0 backward 1000", "op 0 loss_grad 2000", "op 0 dense_grad 6000", "op 0 backward 1000"];
    assert_eq!(path(&explain(&[], &dir)), expected);
}

#[test]
fn links_that_form_a_circle_end() {
    let dir = tempfile::tempdir().unwrap();
    for (number, here, there) in [(0, "a", "b"), (1, "b", "a")] {
        rank(number).write(&dir, |recording| {
            recording.thread("main").step(1, 0..MS, |main| {
                main.span(Site::transfer("x"), 0..MS, &route(there, here));
                main.point(Site::new(EventKind::Sent, "x"), MS, &route(here, there));
            });
        });
    }
    assert_eq!(path(&explain(&[], &dir)).len(), 1);
}
