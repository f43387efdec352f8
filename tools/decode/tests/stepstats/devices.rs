//! Annotations, and the device work that they tag.

use steptrace::{annotation, device_work, launch, step};
use steptrace_testkit::Scenario;

use crate::{CPU, T, all_steps, device_names, labels, names, nodes, stats_of, step_with_id};

const GPU: &str = "/device:GPU:0";

#[test]
fn device_work_is_on_its_stream_under_the_op_that_launched_it() {
    let stats = stats_of(|| {
        let block = annotation!("block", "Residual");
        let conv = annotation!("conv", "Conv2D");
        launch!("winograd", correlation: 1);
        conv.end();
        launch!("add", correlation: 2);
        block.end();
        let untyped = annotation!("untyped", "");
        launch!("fill", correlation: 3);
        untyped.end();
        launch!("copy", correlation: 4);
        let report = || {
            device_work!("winograd", device: GPU, stream: 7, start: T, end: T + 40_000, correlation: 1);
            device_work!("add", device: GPU, stream: 7, start: T + 50_000, end: T + 60_000, correlation: 2);
            device_work!("fill", device: GPU, stream: 7, start: T + 70_000, end: T + 80_000, correlation: 3);
            device_work!("copy", device: GPU, start: T, end: T + 1, correlation: 4);
        };
        std::thread::spawn(report).join().unwrap();
    });
    assert_eq!(device_names(&stats), ["/device:GPU:0/stream:7", "/device:GPU:0/stream:all", CPU]);
    assert_eq!(names(&stats), ["conv:Conv2D", "block:Residual", "untyped", "copy:Kernel", "block", "conv", "untyped"]);
    assert_eq!(labels(&stats)[..4], ["winograd@@block::conv", "add@@block", "fill@@untyped", "copy"]);
    assert_eq!((nodes(&stats)[0].all_start_nanos, nodes(&stats)[0].all_end_rel_nanos), (T as i64, 40_000));
}

#[test]
fn device_work_is_in_its_launchs_step_wherever_it_is_reported() {
    let recorded = Scenario::new().run(|| {
        let report =
            |name, correlation: u64| device_work!(name, device: GPU, start: T, end: T, correlation: correlation);
        let first = step!(1);
        launch!("k", correlation: 5);
        first.end();
        let second = step!(2);
        report("of_first", 5);
        launch!("k", correlation: 5);
        report("never_launched", 6);
        second.end();
        report("of_second", 5);
        report("of_none", 7);
    });
    let run = recorded.run();
    let expected = [vec!["of_first:Kernel"], vec!["never_launched:Kernel", "of_second:Kernel"]];
    let steps = all_steps(&run);
    assert_eq!(steps.iter().len(), 2);
    for (step, expected) in steps.iter().zip(expected) {
        assert_eq!(names(&step.step_stats()), expected);
        assert_eq!(step_with_id(&run, step.id().unwrap()).iter().next().unwrap().step_stats(), step.step_stats());
    }
    assert_eq!(names(&steps.outside().step_stats()), ["of_none:Kernel"]);
}
