//! The example, run as its users run it.

use std::collections::BTreeMap;
use std::process::Command;

use steptrace_decode::{Catalog, EventKind, Point, Selection, Sink, Span, State};
use steptrace_publish::{Message, RunMetadata, StepStats};

fn dataflow(arguments: &[&str], dir: &std::path::Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dataflow"));
    command.args(arguments).current_dir(dir).env("STEPTRACE", "1").env("STEPTRACE_DIR", dir);
    command
}

#[derive(Default)]
struct Counts(BTreeMap<(EventKind, String), u64>);

impl Sink for Counts {
    fn span(&mut self, span: &Span<'_>) {
        *self.0.entry((span.kind(), span.name().to_owned())).or_default() += 1;
    }

    fn point(&mut self, point: &Point<'_>) {
        *self.0.entry((point.kind(), point.name().to_owned())).or_default() += 1;
    }
}

#[test]
fn the_loss_falls_and_recording_does_not_change_it() {
    let dir = tempfile::tempdir().unwrap();
    let losses = |level| {
        let output = dataflow(&[], dir.path()).env("STEPTRACE", level).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        text.lines().filter_map(|line| line.split_once("loss ")?.1.parse().ok()).collect::<Vec<f32>>()
    };
    let plain = losses("0");
    assert!(plain[plain.len() - 1] < plain[0] / 4.0, "{plain:?}");
    assert_eq!(losses("1"), plain);
}

#[test]
fn four_workers_record_every_op_transfer_and_reshard() {
    let dir = tempfile::tempdir().unwrap();
    let output = dataflow(&["--workers", "4", "--steps", "10"], dir.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let (run, mut counts) = (Catalog::open([dir.path()]).unwrap().load_newest(), Counts::default());
    let report = run.decode(&Selection::default(), &mut counts);
    assert_eq!((run.processes().len(), report.events.decoded), (4, report.events.written));

    let count = |kind, name: &str| counts.0.get(&(kind, name.to_owned())).copied().unwrap_or(0);
    for op in ["batch", "hidden/matmul", "output/update", "input/enqueue"] {
        assert_eq!(count(EventKind::Activity, op), 40, "{op}");
    }
    assert_eq!(["input/close", "input/cancel"].map(|op| count(EventKind::Activity, op)), [4, 4]);
    // A barrier and then three all-reduces a step, each over twelve links.
    assert_eq!([EventKind::Sent, EventKind::Transfer].map(|kind| count(kind, "workers")), [31 * 12; 2]);
    for function in ["PToR", "PToS", "RToP", "RToS", "SToP", "SToR", "SToS", "SameStatus", "SameNdMesh"] {
        assert!(count(EventKind::Region, &format!("{function}Reshard")) >= 4, "{function}");
    }
    assert_eq!(count(EventKind::Region, "RToSReshardCrossMesh"), 4);
}

#[test]
fn steps_are_published_without_recording() {
    let dir = tempfile::tempdir().unwrap();
    let output = dataflow(&["--steps", "30", "--publish", "out"], dir.path()).env("STEPTRACE", "0").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let read = |name: &str| std::fs::read(dir.path().join(format!("out/rank1.{name}.pb"))).unwrap();
    let count = |stats: &StepStats, name: &str| {
        stats.dev_stats.iter().flat_map(|device| &device.node_stats).filter(|node| node.node_name == name).count()
    };
    let sampled = ["step0", "step25"].map(|name| StepStats::decode(&*read(name)).unwrap());
    let [last, input] = ["last", "input"].map(|name| RunMetadata::decode(&*read(name)).unwrap());
    assert!(sampled.iter().all(|stats| count(stats, "hidden/matmul") == 1));
    assert_eq!((count(last.step_stats.as_ref().unwrap(), "RecvTensor"), last.partition_graphs.len()), (3, 1));
    let runs = ["input/enqueue", "input/close", "input/cancel"].map(|op| count(input.step_stats.as_ref().unwrap(), op));
    assert_eq!(runs, [30, 1, 1]);
    assert!(input.cost_graph.unwrap().node.iter().any(|node| node.name == "input/generate"));
}

#[test]
fn a_killed_worker_ends_the_job() {
    let dir = tempfile::tempdir().unwrap();
    let output = dataflow(&["--fault", "kill", "--steps", "8"], dir.path()).output().unwrap();
    assert!(!output.status.success());
    let run = Catalog::open([dir.path()]).unwrap().load_newest();
    let died: Vec<_> = run.processes().iter().filter(|process| process.description().state == State::Died).collect();
    let planted = format!("fault=kill rank={}", died[0].description().rank.unwrap());
    assert!(died.len() == 1 && String::from_utf8_lossy(&output.stdout).contains(&planted), "{output:?}");
}
