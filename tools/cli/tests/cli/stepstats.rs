//! `steptrace stepstats`. The interop tests give its output to TensorFlow and TensorBoard.

use std::path::Path;

use serde_json::json;
use steptrace_decode::stepstats::{Message, RunMetadata, StepStats};
use steptrace_testkit::synthetic::{EPOCH_NS, Process, Site, StepState, key};
use tempfile::{TempDir, tempdir};

use crate::tool::steptrace;

/// Two ranks with steps 1 and 2, an op outside them, a later step of another session, and an open one.
fn job() -> TempDir {
    let dir = tempdir().unwrap();
    for rank in 0..2 {
        Process::new().run("job").rank(rank).write(&dir, |recording| {
            let mut main = recording.thread("main");
            main.span(Site::activity("init", "Assign"), 100..200, &[]);
            main.step(1, 1_000..9_000, |main| main.span(Site::activity("first", "MatMul"), 2_000..5_000, &[]));
            main.step(2, 10_000..19_000, |main| main.span(Site::activity("second", "Relu"), 12_000..15_500, &[]));
            let (feeding, _) = main.begin_step(9, Some("in/put"), 20_000);
            main.span(Site::activity("enqueue", "Enqueue"), 21_000..22_000, &[]);
            main.end(feeding, 23_000);
            main.enter(StepState::NONE);
            main.begin_step(3, None, 30_000);
            main.span(Site::activity("third", "Relu"), 31_000..32_000, &[]);
        });
    }
    dir
}

fn names(stats: &StepStats) -> String {
    let nodes = stats.dev_stats.iter().flat_map(|device| &device.node_stats);
    nodes.map(|node| node.node_name.as_str()).collect::<Vec<_>>().join(" ")
}

fn read<M: Message + Default>(path: impl AsRef<Path>) -> M {
    M::decode(&std::fs::read(path).unwrap()[..]).unwrap()
}

fn files(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn the_default_is_the_latest_finished_step_of_the_busiest_session() {
    let (dir, out) = (job(), tempdir().unwrap());
    let file = out.path().join("step.pb");
    let write =
        |words: &[&str]| steptrace(&[&["stepstats", "-o", file.to_str().unwrap()], words].concat(), &dir).exits(0);
    write(&[]).says("using step 2 of 4 steps").says("outside any step: 2");
    assert_eq!(names(&read(&file)), "second second");
    write(&["--step", "3", "--process", "1"]).says("step 3 did not end");
    assert_eq!(names(&read(&file)), "third");
    write(&["--merged", "--process", "0"]);
    assert_eq!(names(&read(&file)), "init first second enqueue third");
    assert_eq!(write(&["--step", "in/put:9", "--run-metadata"]).stderr, "");
    let metadata: RunMetadata = read(&file);
    assert_eq!(names(&metadata.step_stats.unwrap()), "enqueue enqueue");
    assert_eq!((metadata.cost_graph.unwrap().node.len(), metadata.partition_graphs.len()), (2, 2));
}

#[test]
fn each_step_gets_a_file_with_a_safe_name_of_its_own() {
    let (dir, out) = (job(), tempdir().unwrap());
    let folder = out.path().join("new/steps");
    steptrace(&["stepstats", "--each", "-o", folder.to_str().unwrap()], &dir).exits(0);
    assert_eq!(files(&folder), ["in_put-9.pb", "ops.pb", "step-1.pb", "step-2.pb", "step-3.pb"]);
    assert_eq!(names(&read(folder.join("ops.pb"))), "init init");

    let (dir, out) = (tempdir().unwrap(), tempdir().unwrap());
    Process::new().write(&dir, |recording| {
        let mut main = recording.thread("main");
        for (at, session) in (0..).step_by(100).zip(["../a", "../a", "..\\A"]) {
            let (step, _) = main.begin_step(7, Some(session), at);
            main.span(Site::activity("op", "Op"), at..at + 10, &[]);
            main.end(step, at + 20);
        }
    });
    let words = ["stepstats", "--each", "--format", "JSON", "-o", out.path().to_str().unwrap()];
    steptrace(&words, &dir).exits(0).says("shared its id with another step");
    assert_eq!(files(out.path()), ["___A-7.3.json", "___a-7.2.json", "___a-7.json"]);
}

#[test]
fn text_and_json_have_the_schemas_names_and_keep_text_as_text() {
    const NAME: &str = "q\"\\\n\x1b[2J\u{202e}é";
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let output = [(key::OUTPUT, 0.into()), (key::DTYPE, 101.into()), (key::DEVICE, "d".into())];
        recording.thread("main").span(Site::activity(NAME, "Op"), 2_000..5_000, &output);
    });
    let text = steptrace(&["stepstats"], &dir).exits(0).stdout;
    let start = format!(
        "dev_stats {{\n  device: \"d\"\n  node_stats {{\n    node_name: {}\n",
        r#""q\"\\\u000a\u001b[2J\u202eé""#
    );
    assert!(text.starts_with(&start) && text.contains("dtype: DT_FLOAT_REF\n"), "{text}");
    let printed = steptrace(&["stepstats", "--format", "json"], &dir).exits(0);
    assert!(!printed.stdout.contains(['\x1b', '\u{202e}']));
    let device = &printed.json()["dev_stats"][0];
    let thread_id = &device["node_stats"][0]["thread_id"];
    let node = json!({
        "node_name": NAME,
        "all_start_micros": (EPOCH_NS / 1000 + 2).to_string(),
        "op_end_rel_micros": "3",
        "all_end_rel_micros": "3",
        "output": [{"tensor_description": {"dtype": "DT_FLOAT_REF", "shape": {}}}],
        "timeline_label": format!("{NAME} = Op()"),
        "thread_id": thread_id,
        "all_start_nanos": (EPOCH_NS + 2000).to_string(),
        "op_end_rel_nanos": "3000",
        "all_end_rel_nanos": "3000",
    });
    assert_eq!(device, &json!({"device": "d", "node_stats": [node], "thread_names": {thread_id.to_string(): "main"}}));
}

#[test]
fn the_files_name_chooses_the_format() {
    let (dir, out) = (job(), tempdir().unwrap());
    for (name, start) in
        [("a.json", &b"{\n"[..]), ("a.PBTXT", b"dev_stats {"), ("a", b"\x0a"), ("a.tfevents", b"\x18\0\0\0")]
    {
        steptrace(&["stepstats", "-o", out.path().join(name).to_str().unwrap()], &dir).exits(0);
        assert!(std::fs::read(out.path().join(name)).unwrap().starts_with(start), "{name}");
    }
    let logs = out.path().join("logs");
    steptrace(&["stepstats", "--format", "tensorboard", "-o", logs.to_str().unwrap()], &dir).exits(0);
    assert!(matches!(&files(&logs)[..], [only] if only.starts_with("events.out.tfevents.")));
}

#[test]
fn mistakes_are_named_and_leave_no_file() {
    let (dir, out) = (job(), tempdir().unwrap());
    let file = out.path().join("step.pb");
    let to_file = |words: &[&str]| steptrace(&[&["stepstats", "-o", file.to_str().unwrap()], words].concat(), &dir);
    to_file(&["--step", "train:1"]).exits(1).says("no step train:1");
    to_file(&["--name", "nothing"]).exits(1).says("no op or transfer is selected");
    to_file(&["--each", "--merged"]).exits(2);
    steptrace(&["stepstats", "--each", "-o", "-"], &dir).exits(2).says("-o FOLDER");
    assert!(!file.exists());
    std::fs::write(&file, "mine").unwrap();
    to_file(&["--each"]).exits(1).says("must name a folder");
    assert_eq!(std::fs::read(&file).unwrap(), b"mine");
}

#[test]
fn invalid_nodes_are_counted() {
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let negative = [(key::BYTES, steptrace_testkit::synthetic::Value::Int(-1))];
        recording.thread("main").step(1, 0..900, |main| main.span(Site::transfer("w"), 100..200, &negative));
    });
    steptrace(&["stepstats"], &dir).exits(0).says("end in [invalid]: 1");
}

#[cfg(target_os = "linux")]
#[test]
fn binary_goes_to_a_pipe_but_not_to_a_terminal() {
    use std::os::fd::{FromRawFd, OwnedFd};
    use std::ptr::{null, null_mut};

    let dir = job();
    let command = |words: &[&str]| {
        let mut command = crate::tool::command();
        command.args(["stepstats", "--step", "1"]).args(words).arg(dir.path());
        command
    };
    assert_eq!(
        names(&StepStats::decode(&command(&["--format", "pb"]).output().unwrap().stdout[..]).unwrap()),
        "first first"
    );
    let (mut leader, mut follower) = (0, 0);
    // SAFETY: the two pointers are valid, the others may be null, and the new descriptors have no other owner.
    let [_leader, terminal] = unsafe {
        assert_eq!(libc::openpty(&mut leader, &mut follower, null_mut(), null(), null()), 0);
        [leader, follower].map(|descriptor| OwnedFd::from_raw_fd(descriptor))
    };
    for words in [["--format", "pb"], ["--format", "tensorboard"], ["-o", "/dev/stdout"]] {
        crate::tool::run(command(&words).stdout(terminal.try_clone().unwrap())).exits(2).says("this format is binary");
    }
}
