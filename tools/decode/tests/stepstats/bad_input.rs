//! What a runtime can get wrong. Nothing panics, and no time is negative.

use steptrace::{DataType, Output, activity, step, transfer};
use steptrace_decode::stepstats::StepStats;
use steptrace_testkit::Scenario;

use crate::{T, all_steps, device_names, labels, metadata_of, names, nodes, stats_of, step_with_id};

#[track_caller]
fn assert_no_negative_time(stats: &StepStats) {
    for node in nodes(stats) {
        let nanos = [0, node.op_start_rel_nanos, node.op_end_rel_nanos, node.all_end_rel_nanos];
        let micros = [0, node.op_start_rel_micros, node.op_end_rel_micros, node.all_end_rel_micros];
        assert!(nanos.is_sorted() && micros.is_sorted(), "{node:?}");
        assert!(node.all_start_nanos >= 0 && node.all_start_micros >= 0 && node.scheduled_nanos >= 0, "{node:?}");
    }
}

#[test]
fn an_end_before_the_start_lasts_no_time_and_is_marked() {
    let stats = stats_of(|| {
        transfer!("w", from: "a", to: "b", bytes: 4, start: T + 5000, end: T).end();
        activity!("op", "Op", start: T + 5000, end: T).end();
    });
    assert_eq!(labels(&stats), ["op = Op() [invalid]", "[4B] w from a to b [invalid]"]);
    assert!(nodes(&stats).iter().all(|node| (node.all_start_nanos, node.all_end_rel_nanos) == (T as i64 + 5000, 0)));
    assert_no_negative_time(&stats);
}

#[test]
fn a_negative_size_is_unknown_and_marked() {
    let recorded = Scenario::new().run(|| {
        let _step = step!(1);
        transfer!("negative", from: "a", to: "b", bytes: -4).end();
        transfer!("amended", from: "a", to: "b", bytes: 4).bytes(-1);
        transfer!("missing", from: "a", to: "b").end();
    });
    let run = recorded.run();
    let steps = all_steps(&run);
    let stats = steps.merged().step_stats();
    assert_eq!(
        labels(&stats),
        ["[?B] negative from a to b [invalid]", "[?B] amended from a to b [invalid]", "[?B] missing from a to b"]
    );
    assert_eq!(steps.merged().invalid_count(), 2);
    for tensor in nodes(&stats).into_iter().flat_map(|node| &node.output[0].tensor_description) {
        assert_eq!(tensor.allocation_description.as_ref().unwrap().requested_bytes, 0);
    }
}

#[test]
fn extreme_numbers_stay_in_range() {
    let metadata = metadata_of(|| {
        activity!("before_1970", "Op", start: -5, end: -1, scheduled: -9, kernel_start: -3).end();
        let op = activity!("far", "Op", start: u64::MAX - 1, end: u64::MAX, scheduled: u64::MAX, kernel_end: 0u64);
        op.output(Output::new(u32::MAX, DataType::from_tensorflow(u32::MAX), &[u64::MAX]).bytes(u64::MAX));
        [0; 2].map(|_| op.allocate("cpu", u64::MAX)).into_iter().for_each(|held| held.release_at(0u64));
        op.input("far:99999999999");
        activity!("forever", "Op", start: 0u64, end: u64::MAX).end();
        transfer!("huge", from: "a", to: "b", bytes: u64::MAX).end();
    });
    let stats = metadata.step_stats.unwrap();
    assert_eq!(names(&stats), ["forever", "before_1970", "far", "RecvTensor"]);
    assert_no_negative_time(&stats);
    assert_eq!(nodes(&stats)[2].memory[0].total_bytes, i64::MAX);
    assert!(metadata.cost_graph.unwrap().node.iter().all(|node| node.compute_cost >= 0 && node.output_info.len() <= 1));
}

#[test]
fn any_text_is_a_device() {
    let stats = stats_of(|| {
        transfer!("w", from: "nowhere", to: "no such device", bytes: 1).end();
        transfer!("w", from: "", to: "", bytes: 1).end();
        activity!("op", "Op", device: "").end();
    });
    assert_eq!((device_names(&stats), nodes(&stats).len()), (vec!["(unknown)", "no such device"], 3));
}

#[test]
fn an_op_outside_any_step_is_kept_apart() {
    let recorded = Scenario::new().run(|| {
        activity!("before", "Op").end();
        let step = step!(0);
        activity!("inside", "Op").end();
        step.end();
        activity!("after", "Op").end();
    });
    let run = recorded.run();
    let steps = all_steps(&run);
    assert_eq!((steps.outside().id(), names(&steps.outside().step_stats())), (None, vec!["before", "after"]));
    assert_eq!(names(&steps.merged().step_stats()), ["before", "inside", "after"]);
    assert_eq!(names(&step_with_id(&run, 0).merged().step_stats()), ["inside"]);
}

#[test]
fn each_occurrence_of_a_repeated_id_is_a_step_of_its_own() {
    let dir = tempfile::tempdir().unwrap();
    let job = Scenario::new().dir(dir.path()).env("STEPTRACE_RUN", "job");
    let retrying = job.clone().label("retrying").run(|| {
        for attempt in ["first", "retry"] {
            let step = step!(7);
            activity!(attempt, "Op").end();
            step.end();
            activity!(format!("after_{attempt}"), "Op", step: 7).end();
            // An event that gives only an id goes to the nearest occurrence.
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
    });
    job.label("steady").env("STEPTRACE_RANK", "1").run(|| {
        let _step = step!(7);
        activity!("steady", "Op").end();
    });
    let run = retrying.run();
    let outline = |steps: steptrace_decode::stepstats::Steps<'_>| -> Vec<_> {
        steps.iter().map(|step| (names(&step.step_stats()).join(" "), step.is_repeated())).collect()
    };
    let each = [("first after_first steady", true), ("retry after_retry", true)];
    assert_eq!(outline(all_steps(&run)), each.map(|(names, is_repeated)| (names.to_owned(), is_repeated)));
    assert_eq!(outline(step_with_id(&run, 7)), [("retry after_retry".to_owned(), true)]);
}
