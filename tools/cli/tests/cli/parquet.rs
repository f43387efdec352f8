//! The Parquet export, read back. The query engines check it in tests/interop.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use parquet::file::reader::SerializedFileReader;
use parquet::record::Field;
use steptrace_decode::Catalog;
use steptrace_testkit::synthetic::{Process, Site, StepState};
use tempfile::{TempDir, tempdir};

use crate::tool::steptrace;

type Row = HashMap<String, Field>;

fn export(recording: impl AsRef<Path>) -> TempDir {
    let tables = tempdir().unwrap();
    steptrace(&["export", "-f", "parquet", "-o", tables.path().to_str().unwrap()], recording).exits(0);
    tables
}

fn rows(tables: &TempDir, table: &str) -> Vec<Row> {
    let inside = |folder: PathBuf| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = inside(tables.path().join(table)).flat_map(inside).flat_map(inside);
    let rows = files.flat_map(|path| SerializedFileReader::new(File::open(path).unwrap()).unwrap());
    rows.map(|row| row.unwrap().into_columns().into_iter().collect()).collect()
}

fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/cases/{name}.steptrace"))
}

#[test]
fn each_step_has_the_events_that_the_index_counts() {
    for name in ["late-kernels", "device-clock", "worker-steps", "thread-ranks", "given-times"] {
        let tables = export(case(name));
        let events = ["spans", "transfers", "collectives", "counters"].map(|table| rows(&tables, table)).concat();
        let run = Catalog::open([case(name)]).unwrap().load_newest();
        assert!(!run.steps().is_empty(), "{name}");
        for step in run.steps().iter() {
            let own = events.iter().filter(|row| row["step_number"] == Field::Long(step.number.index() as i64));
            let ids: Vec<_> = own.map(|row| &row["step"]).collect();
            assert_eq!(ids, vec![&Field::ULong(step.id); step.events() as usize], "{name}");
        }
    }
}

#[test]
fn device_work_is_in_the_step_of_its_launch() {
    let spans = rows(&export(case("late-kernels")), "spans");
    let steps_of = |kind: &str| -> HashMap<_, _> {
        let rows = spans.iter().filter(|row| row["kind"] == Field::Str(kind.into()));
        rows.map(|row| (row["correlation"].to_string(), row["step"].clone())).collect()
    };
    assert_eq!((steps_of("device_work").len(), steps_of("device_work")), (6, steps_of("launch")));
}

#[test]
fn an_event_that_gives_only_an_id_has_the_session_and_the_serial_of_its_step() {
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let (mut main, mut other) = (recording.thread("main"), recording.thread("other"));
        for at_ns in [0, 1_000] {
            let (step, _) = main.begin_step(7, Some("train"), at_ns);
            main.end(step, at_ns + 500);
        }
        other.enter(StepState { id: 7, serial: StepState::BY_ID, ..StepState::NONE });
        other.span(Site::region("load"), 1_100..1_200, &[]);
    });
    let load = &rows(&export(&dir), "spans")[0];
    let found = ["session", "step", "step_serial", "step_number"].map(|column| load[column].clone());
    assert_eq!(found, [Field::Str("train".into()), Field::ULong(7), Field::Long(2), Field::Long(1)]);
}

#[test]
fn each_process_has_its_rule_of_sampling() {
    let (dir, job) = (tempdir().unwrap(), Process::new().run("job"));
    for process in [job.clone().rank(0).sampling("1/10"), job.rank(1)] {
        process.write(&dir, |recording| _ = recording.thread("main").step(0, 0..5, |_| {}));
    }
    let mut processes = rows(&export(&dir), "processes");
    processes.sort_by_key(|row| row["rank"].to_string());
    assert_eq!([&processes[0]["sampling"], &processes[1]["sampling"]], [&Field::Str("1/10".into()), &Field::Null]);
}
