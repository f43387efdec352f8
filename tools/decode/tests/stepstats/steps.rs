//! Which nodes belong to a step, over the processes of a run.

use steptrace::{activity, step, transfer};
use steptrace_decode::Selection;
use steptrace_decode::stepstats::Steps;
use steptrace_testkit::Scenario;
use steptrace_testkit::synthetic::{EPOCH_NS, Process, Site};

use crate::{T, all_steps, device_names, labels, names, nodes, step_with_id};

fn node_names(steps: &Steps<'_>) -> Vec<String> {
    steps.iter().map(|step| names(&step.step_stats()).join(" ")).collect()
}

#[test]
fn processes_join_on_session_and_id() {
    const ID: u64 = 1 << 56 | 1;
    let dir = tempfile::tempdir().unwrap();
    let ranks = ["0", "1"].map(|rank| {
        Scenario::new().dir(dir.path()).env("STEPTRACE_RUN", "job").env("STEPTRACE_RANK", rank).run(|| {
            for (session, id) in [("train", ID), ("input", ID), ("train", ID - 1)] {
                let _step = step!(id, session: session);
                activity!(session, "Op").end();
            }
        })
    });
    let run = ranks[0].run();
    let steps = all_steps(&run);
    let keys: Vec<_> =
        steps.iter().map(|step| (step.session().unwrap(), step.id().unwrap(), step.is_repeated())).collect();
    assert_eq!(keys, [("train", ID, false), ("input", ID, false), ("train", ID - 1, false)]);
    assert_eq!(node_names(&steps), ["train train", "input input", "train train"]);
    let devices = [0, 1].map(|rank| format!("/job:localhost/replica:0/task:{rank}/device:CPU:0"));
    assert_eq!(device_names(&steps.merged().step_stats()), devices);
    assert_eq!((steps.merged().id(), steps.merged().node_count()), (None, 6));
    assert_eq!(node_names(&step_with_id(&run, ID)), ["train train"]);
    let mut selection = Selection::default();
    selection.step.insert(steptrace_decode::StepChoice::new(ID)).session = Some("input".to_owned());
    assert_eq!(node_names(&Steps::decode(&run, &selection)), ["input input"]);
    assert_eq!(step_with_id(&run, 3).iter().len(), 0);
}

#[test]
fn different_runs_do_not_join() {
    let dir = tempfile::tempdir().unwrap();
    for (started_ns, run) in [(0, "one"), (50, "other")] {
        Process::new().run(run).started_ns(started_ns).write(&dir, |recording| {
            recording.thread("main").step(7, 100..900, |main| main.span(Site::activity(run, "Op"), 200..300, &[]));
        });
    }
    let catalog = steptrace_decode::Catalog::open([&dir]).unwrap();
    let run = catalog.load(catalog.runs());
    let steps = all_steps(&run);
    assert_eq!(node_names(&steps), ["one", "other"]);
    assert!(steps.iter().all(|step| (step.start_ns(), step.end_ns()) == (EPOCH_NS + 100, EPOCH_NS + 900)));
}

#[test]
fn an_event_that_names_a_step_by_id_joins_it() {
    let dir = tempfile::tempdir().unwrap();
    let job = Scenario::new().dir(dir.path()).env("STEPTRACE_RUN", "job");
    let master = job.clone().label("master").run(|| {
        activity!("early", "Op", step: 4).end();
        step!(4, session: "train").end();
        activity!("late", "Op", step: 4).end();
    });
    job.label("server").run(|| transfer!("w", from: "a", to: "~server", step: 4).end());
    let run = master.run();
    assert_eq!(node_names(&all_steps(&run)), ["early late RecvTensor"]);
    assert_eq!(node_names(&step_with_id(&run, 4)), ["early late RecvTensor"]);
}

#[test]
fn a_failed_step_has_its_nodes() {
    let recorded = Scenario::new().run(|| {
        let step = step!(1);
        activity!("a", "Op").fail("NaN");
        step.fail("a gave NaN");
    });
    let run = recorded.run();
    let steps = all_steps(&run);
    assert_eq!(node_names(&steps), ["a"]);
    assert_eq!(steps.iter().next().unwrap().failure(), Some("a gave NaN"));
}

#[test]
fn a_killed_step_has_its_open_nodes_marked() {
    let mut running = Scenario::new().spawn(|| {
        let _step = step!(1);
        activity!("done", "Op").end();
        let (_op, _transfer) = (activity!("stuck", "Op"), transfer!("w", from: "a", to: "b", bytes: 1));
        println!("\nready");
        std::io::stdin().read_line(&mut String::new()).unwrap();
    });
    running.wait_for("ready");
    let recorded = running.kill();
    let run = recorded.run();
    let steps = all_steps(&run);
    let step = steps.iter().next().unwrap();
    assert!(step.is_open());
    assert_eq!(
        labels(&step.step_stats()),
        ["done = Op()", "stuck = Op() [unfinished]", "[1B] w from a to b [unfinished]"]
    );
}

#[test]
fn a_step_that_was_partly_overwritten_is_incomplete() {
    let recorded = Scenario::new().env("STEPTRACE_BUFFER", "16K").run(|| {
        for (id, ops) in [(1, 10_000), (2, 3)] {
            let _step = step!(id);
            (0..ops).for_each(|_| activity!("a", "Op").end());
        }
    });
    let run = recorded.run();
    let steps = all_steps(&run);
    assert_eq!(steps.iter().map(|step| step.is_incomplete()).collect::<Vec<_>>(), [true, false]);
    assert_eq!(steps.merged().node_count() as u64 + steps.report().events.overwritten, 10_003);
}

#[test]
fn filters_choose_nodes_and_keep_what_those_join() {
    let recorded = Scenario::new().run(|| {
        let _step = step!(1);
        let allocation = activity!("wanted", "Op").allocate_at("cpu", 8, T);
        activity!("other", "Op").end();
        allocation.release_at(T + 1000);
    });
    let (run, mut selection) = (recorded.run(), Selection::default());
    selection.names = vec!["want*".to_owned()];
    let stats = Steps::decode(&run, &selection).merged().step_stats();
    assert_eq!(names(&stats), ["wanted"]);
    assert_eq!(nodes(&stats)[0].memory[0].allocation_records.len(), 2);
}
