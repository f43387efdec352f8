//! TensorFlow's own StepStats, imported and made again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use steptrace_decode::stepstats::{DeviceStepStats, Message, NodeExecStats, RunMetadata, StepStats, Steps};
use steptrace_decode::{Category, EventKind, Selection};

use crate::{Imported, import_files, import_paths};

fn sample(name: &str) -> PathBuf {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name);
    if own.exists() {
        own
    } else {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../decode/tests/stepstats/tensorflow").join(name)
    }
}

fn theirs(name: &str) -> StepStats {
    RunMetadata::decode(&*std::fs::read(sample(name)).unwrap()).unwrap().step_stats.unwrap()
}

fn by_device(stats: StepStats) -> BTreeMap<String, Vec<NodeExecStats>> {
    let mut devices = BTreeMap::<_, Vec<_>>::new();
    stats.dev_stats.into_iter().for_each(|device| devices.entry(device.device).or_default().extend(device.node_stats));
    devices.values_mut().for_each(|nodes| {
        nodes.sort_by_key(|node| (node.all_start_micros, node.all_start_nanos, node.timeline_label.clone()))
    });
    devices
}

fn ours(imported: &Imported) -> BTreeMap<String, Vec<NodeExecStats>> {
    let steps = Steps::decode(&imported.run, &Selection::default());
    let all: Vec<_> = steps.iter().map(|step| step.run_metadata().step_stats.unwrap()).collect();
    assert_eq!(all.len(), 1);
    by_device(all.into_iter().next().unwrap())
}

/// With the differences that steptrace's StepStats always have.
fn expected(mut stats: StepStats) -> BTreeMap<String, Vec<NodeExecStats>> {
    for node in stats.dev_stats.iter_mut().flat_map(|device| &mut device.node_stats) {
        if node.is_transfer() {
            node.all_start_nanos = node.all_start_micros * 1000;
            (node.op_end_rel_nanos, node.all_end_rel_nanos) =
                (node.op_end_rel_micros * 1000, node.all_end_rel_micros * 1000);
            let [size, _rate, route] = node.timeline_label.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!() };
            node.timeline_label = format!("{size} {route}");
        }
        for tensor in node.output.iter_mut().flat_map(|output| &mut output.tensor_description) {
            tensor
                .allocation_description
                .iter_mut()
                .for_each(|buffer| (buffer.ptr, buffer.has_single_reference) = (0, false));
        }
        node.memory_stats.take_if(|memory| *memory == Default::default());
    }
    by_device(stats)
}

#[test]
fn the_same_stepstats_come_back() {
    for name in ["local.pb", "grpc.pb", "queue.pb", "slow_step6.pb", "slow_step7.pb"] {
        let (ours, expected) = (ours(&import_paths(&[sample(name)])), expected(theirs(name)));
        assert!(
            ours.iter()
                .map(|(name, nodes)| (name, nodes.len()))
                .eq(expected.iter().map(|(name, nodes)| (name, nodes.len())))
        );
        ours.values()
            .flatten()
            .zip(expected.values().flatten())
            .for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{name}"));
    }
}

#[test]
fn text_and_bare_stepstats_equal_the_binary_run_metadata() {
    for name in ["local", "grpc"] {
        let binary = import_paths(&[sample(&format!("{name}.pb"))]).events;
        assert_eq!(import_paths(&[sample(&format!("{name}.pbtxt"))]).events, binary);
        assert_eq!(import_files(&[("stats.pb", theirs(&format!("{name}.pb")).encode_to_vec())]).events, binary);
    }
}

#[test]
fn the_text_form_has_many_spellings() {
    let text = "\u{feff}# A comment\rdev_stats: < device: '/cpu:0'; other: [1, -2.5e3, {a: INF}] [ext.name] { }\r\n\
        node_stats: [{ node_name: \"\\303\\xa9\" '\\'\\n', all_start_micros: 5, all_end_rel_micros: 2 }] >";
    assert_eq!(import_files(&[("stats.pbtxt", text)]).shapes(), [("step", 0, 2, 0), ("é'\n", 0, 2, 2)]);
}

#[test]
fn a_stream_is_device_work_and_comes_back() {
    let mut node = NodeExecStats::default();
    (node.node_name, node.timeline_label) = ("mm:MatMul".to_owned(), "sgemm@@mm".to_owned());
    (node.all_start_micros, node.op_end_rel_micros, node.all_end_rel_micros) = (5, 2, 2);
    (node.all_start_nanos, node.op_end_rel_nanos, node.all_end_rel_nanos) = (5000, 2000, 2000);
    let (mut device, mut stats) = (DeviceStepStats::default(), StepStats::default());
    (device.device, device.node_stats) = ("/device:GPU:0/stream:7".to_owned(), vec![node]);
    stats.dev_stats.push(device);
    let imported = import_files(&[("stats.pb", stats.encode_to_vec())]);
    assert_eq!(imported.get("mm:MatMul").kind, EventKind::DeviceWork);
    assert_eq!(ours(&imported), by_device(stats));
}

#[test]
fn files_are_steps_of_one_run_and_a_receivers_wait_is_added() {
    let imported = import_paths(&[sample("slow_step7.pb"), sample("slow_step6.pb")]);
    assert_eq!((imported.catalog.runs().len(), imported.run.processes().len()), (1, 2));
    let wait = imported
        .events
        .iter()
        .filter(|event| event.category == Category::Wait)
        .max_by_key(|wait| wait.duration_ns)
        .unwrap();
    assert_eq!(
        (&*wait.name, wait.rank, wait.step, (wait.duration_ns + 500_000) / 1_000_000),
        ("edge_8_r", Some(0), Some(7), 245)
    );
}
