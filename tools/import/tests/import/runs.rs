//! Which files of a folder are read, and which are one run or one process.

use steptrace_decode::index::MissingCause;
use steptrace_decode::{Role, RunEntry};
use steptrace_import::traces_in;
use steptrace_write::Process;

use crate::kineto::{event, step, trace};
use crate::{Imported, array, complete, gzip, import_files};

fn cycle(rank: u64, id: u64, ts: u64) -> String {
    trace(rank, 2, &[step(id, ts, 100), event("cpu_op", "aten::mm", 40, ts + 1, 5, "")])
}

fn ranks_by_run(imported: &Imported) -> Vec<Vec<Option<u64>>> {
    let ranks = |run: &RunEntry| {
        let mut ranks: Vec<_> = run.processes().map(|process| process.rank).collect();
        ranks.sort();
        assert_eq!(run.attempts().len(), 1);
        ranks
    };
    imported.catalog.runs().iter().map(ranks).collect()
}

#[test]
fn the_cycles_of_a_rank_are_one_process_with_a_gap() {
    let files = [
        ("d.json", cycle(0, 1, 10)),
        ("c.json", cycle(1, 1, 10)),
        ("b.json", cycle(0, 9, 5000)),
        ("a.json", cycle(1, 9, 5000)),
    ];
    let imported = import_files(&files);
    assert_eq!(ranks_by_run(&imported), [[Some(0), Some(1)]]);
    assert_eq!(imported.all("step").iter().map(|step| step.step.unwrap()).collect::<Vec<_>>(), [1, 1, 9, 9]);
    let [gap] = imported.run.missing(0, None, 0..u64::MAX)[..] else { panic!() };
    assert_eq!(
        (gap.cause, gap.start_ns - imported.origin_ns, gap.end_ns - gap.start_ns),
        (MissingCause::NotInTrace, 100_000, 4_890_000)
    );
}

#[test]
fn a_job_that_ran_again_or_a_copy_is_another_run() {
    let again = [
        ("a.json", cycle(0, 1, 10)),
        ("b.json", cycle(1, 1, 10)),
        ("c.json", cycle(0, 1, 5000)),
        ("d.json", cycle(1, 1, 5000)),
    ];
    assert_eq!(ranks_by_run(&import_files(&again)), [[Some(0), Some(1)], [Some(0), Some(1)]]);
    for content in [cycle(0, 1, 10), array(&[complete("a", 1, 2)])] {
        let copies = import_files(&[("a.json", content.clone().into_bytes()), ("a.json.gz", gzip(&content))]);
        assert_eq!(ranks_by_run(&copies).len(), 2);
    }
}

#[test]
fn processes_without_ranks_or_steps_are_one_run_of_equals() {
    let imported =
        import_files(&[("a.json", array(&[complete("a", 1, 2)])), ("b.json", array(&[complete("b", 900, 2)]))]);
    assert_eq!(ranks_by_run(&imported), [[None, None]]);
    assert!(imported.run.processes().iter().all(|process| process.description().role == Role::Holder));
}

#[test]
fn a_folder_stands_for_its_traces_unless_it_has_a_recording() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir(dir.path().join("node1")).unwrap();
    let (config, list) = (r#"{"layers": 2}"#.to_owned(), r#"[{"loss": 0.1}]"#.to_owned());
    let files = [
        ("node1/A.JSON", cycle(0, 1, 10)),
        ("._a.json", cycle(0, 1, 10)),
        ("a.txt", cycle(0, 1, 10)),
        ("config.json", config),
        ("log.json", list),
    ];
    files.iter().for_each(|(name, content)| std::fs::write(dir.path().join(name), content).unwrap());
    assert_eq!(traces_in(dir.path()), [dir.path().join("node1/A.JSON")]);
    assert_eq!(traces_in(&dir.path().join("a.txt")).len(), 1);
    Process::new("train", "node1").start(&dir, 1).unwrap().finish().unwrap();
    assert!(traces_in(dir.path()).is_empty());
}
