//! Flows, annotations, device work and registered ops.

use std::thread;
use std::time::Duration;

use steptrace::{Builder, EventKind, Flow, Name, Op};
use steptrace::{activity, annotation, device_work, instant, launch, region, schedule};
use steptrace_testkit::Scenario;

#[test]
fn a_flow_links_two_threads_and_measures_the_wait() {
    const WAIT: Duration = Duration::from_millis(5);
    // The schedule's own record reads the clock again, so the test brackets the flow's reading.
    const ROUNDING_NS: u64 = 100_000;
    let recorded = Scenario::new().run(|| {
        instant!("before");
        let (flow, op) = (schedule!("task"), Op::builder("op", "Relu").register());
        let run = move || {
            thread::sleep(WAIT);
            region!("run", category: RunClosure, follows: flow).end();
            op.begin_following(flow).end();
        };
        thread::spawn(run).join().unwrap();
    });
    let decoded = recorded.decode();
    let (before, task) = (decoded.one("before"), decoded.one("task"));
    for follower in [decoded.one("run"), decoded.one("op")] {
        let scheduled_ns: u64 = follower.options["scheduled"].parse().unwrap();
        assert!(follower.options["follows"] == task.options["flow"] && follower.thread != task.thread);
        assert!(before.start_ns <= scheduled_ns + ROUNDING_NS && scheduled_ns <= task.start_ns + ROUNDING_NS);
        assert!(scheduled_ns + WAIT.as_nanos() as u64 <= follower.start_ns + ROUNDING_NS);
    }
}

#[test]
fn spans_start_and_follow_flows_and_one_that_was_filtered_links_nothing() {
    let recorded = Scenario::new().env("STEPTRACE", "1,schedule_closure=0").run(|| {
        let filtered = schedule!("task");
        assert_eq!(filtered, Flow::default());
        region!("unlinked", follows: filtered).follows(filtered);
        let flow = region!("producer").flow();
        region!("consumer").follows(flow);
    });
    let decoded = recorded.decode();
    assert_eq!(decoded.one("consumer").options["follows"], decoded.one("producer").options["flow"]);
    assert!(["follows", "scheduled"].iter().all(|key| !decoded.one("unlinked").options.contains_key(key)));
}

#[test]
fn annotations_nest_and_tag_their_launches() {
    let recorded = Scenario::new().run(|| {
        let model = annotation!("model", "Call");
        let layer = Op::builder("layer", "Call").annotation().register().begin();
        let _plain = activity!("plain", "Op");
        let conv = annotation!(String::from("conv"), "Conv2D");
        launch!("deep", correlation: 1);
        drop(conv);
        launch!("middle", correlation: 2);
        thread::spawn(|| launch!("elsewhere", correlation: 3)).join().unwrap();
        drop((layer, model));
        launch!("outside", correlation: 4);
    });
    let decoded = recorded.decode();
    let tags = ["deep", "middle", "elsewhere", "outside", "conv"].map(|name| decoded.one(name).annotation.as_deref());
    assert_eq!(tags, [Some("model::layer::conv"), Some("model::layer"), None, None, Some("model::layer::conv")]);
}

#[test]
fn device_work_comes_later_from_any_thread_with_its_own_times() {
    const START: u64 = 1_700_000_000_123_456_789;
    let recorded = Scenario::new().run(|| {
        launch!("launch", correlation: u64::MAX);
        let report = || {
            device_work!("kernel", device: "/gpu", stream: 3, start: START, end: START + 1, correlation: u64::MAX);
            device_work!("backwards", device: "/gpu", start: START, end: START - 1);
        };
        thread::spawn(report).join().unwrap();
    });
    let decoded = recorded.decode();
    let (kernel, backwards) = (decoded.one("kernel"), decoded.one("backwards"));
    assert_eq!((kernel.kind, kernel.start_ns, kernel.end_ns), (EventKind::DeviceWork, START, START + 1));
    assert_eq!((kernel.device.as_str(), kernel.options["stream"].as_str()), ("/gpu", "3"));
    assert_eq!(kernel.options["correlation"], decoded.one("launch").options["correlation"]);
    assert!(!kernel.is_invalid && backwards.is_invalid && backwards.end_ns == START);
}

#[test]
fn ops_and_names_from_before_the_recording_stay_valid() {
    let recorded = Scenario::new().env("STEPTRACE", "0").run(|| {
        let op = Op::builder("y", "Add").inputs(["x:1", "^init"]).device("/gpu").session("train").register();
        let name = Name::new("early");
        let run = || drop((op.begin(), region!(name), region!("literal")));
        steptrace::set_thread_device("/cpu");
        run();
        Builder::from_env().filter(steptrace::Filter::level(1)).start().unwrap();
        run();
    });
    let (run, decoded) = (recorded.run(), recorded.decode());
    assert_eq!(decoded.names(), ["y", "early", "literal"]);
    assert_eq!((decoded.one("y").device.as_str(), decoded.one("early").device.as_str()), ("/gpu", "/cpu"));
    let graph: Vec<_> = run.processes()[0].graph().map(|op| (op.name, op.op_type, op.session, op.inputs)).collect();
    assert_eq!(graph, [("y", "Add", Some("train"), vec!["x:1", "^init"])]);
}
