//! Several `record`s that are given one name, and names that are no plain file.

use std::fs;
use std::path::Path;
use std::process::Command;

use steptrace_testkit::Decoded;
use steptrace_testkit::mounts::Mount;

use super::{Session, pause, program, record, wait_for_events};
use crate::archive::{load, load_bytes};
use crate::tool::{run, shell};

fn labelled() -> Vec<String> {
    program(|| {
        steptrace::instant!(&std::env::var("LABEL").unwrap());
        pause();
    })
}

/// One rank of four, or a program without a rank.
fn rank(folder: &Path, words: &[String], label: &str, rank: Option<usize>) -> Command {
    let mut command = record(folder, &["-q", "-o", "run.steptrace"], words);
    command.env("LABEL", format!("{label}{}", rank.map_or(String::new(), |rank| rank.to_string())));
    command.envs(rank.iter().flat_map(|rank| [("PMI_RANK", rank.to_string()), ("PMI_SIZE", "4".to_owned())]));
    command
}

/// The events in all files, each of which must be named `run*.steptrace`.
fn labels(folder: &Path) -> String {
    let label = |entry: std::io::Result<fs::DirEntry>| {
        let (name, path) = entry.map(|entry| (entry.file_name().into_string().unwrap(), entry.path())).unwrap();
        assert!(name.starts_with("run") && name.ends_with(".steptrace"), "{name}");
        Decoded::whole(&load(&path)).names().join("+")
    };
    let mut labels: Vec<_> = fs::read_dir(folder).unwrap().map(label).collect();
    labels.sort();
    labels.join(" ")
}

/// Runs them at once, and returns how many say that they wrote beside the name.
fn together(commands: impl Iterator<Item = Command>) -> usize {
    let mut sessions: Vec<_> = commands.map(|mut command| Session::start(&mut command)).collect();
    sessions.iter_mut().for_each(|session| _ = session.paused());
    sessions.iter_mut().for_each(Session::resume);
    let ends = sessions.into_iter().map(Session::end).inspect(|(status, stderr)| assert!(status.success(), "{stderr}"));
    ends.filter(|(_, stderr)| stderr.contains("is in use") && !stderr.contains("wrote run.steptrace:")).count()
}

#[test]
fn no_rank_is_lost_and_a_rerun_replaces_each() {
    let (words, scratch) = (labelled(), tempfile::tempdir().unwrap());
    let folder = scratch.path();
    for label in ["first", "again"] {
        assert_eq!(together((0..4).map(|number| rank(folder, &words, label, Some(number)))), 3);
        assert_eq!(labels(folder), format!("{label}0 {label}1 {label}2 {label}3"));
    }
}

#[test]
fn ranks_replace_an_earlier_plain_run_once_whether_or_not_they_overlap() {
    let words = labelled();
    for is_together in [true, false] {
        let scratch = tempfile::tempdir().unwrap();
        for label in ["old", "plain"] {
            run(rank(scratch.path(), &words, label, None).env("STEPTRACE_RUN", "same")).exits(0);
            assert_eq!(labels(scratch.path()), label);
        }
        let ranks = (0..4).map(|number| rank(scratch.path(), &words, "new", Some(number)));
        let beside = if is_together { together(ranks) } else { ranks.map(|one| together([one].into_iter())).sum() };
        assert_eq!((beside, labels(scratch.path()).as_str()), (3, "new0 new1 new2 new3"));
    }
}

#[test]
fn ranks_whose_programs_number_their_own_processes_are_told_apart() {
    let words = [&["env".to_owned(), "STEPTRACE_RANK=0".to_owned()][..], &labelled()].concat();
    let scratch = tempfile::tempdir().unwrap();
    for (label, order) in [("first", [2, 0, 1]), ("again", [0, 1, 2])] {
        order.into_iter().for_each(|number| _ = run(&mut rank(scratch.path(), &words, label, Some(number))).exits(0));
        assert_eq!(labels(scratch.path()), format!("{label}0 {label}1 {label}2"));
    }
}

#[test]
fn programs_without_ranks_lose_nothing_either() {
    let words = labelled();
    for exists in [false, true] {
        let scratch = tempfile::tempdir().unwrap();
        if exists {
            run(&mut rank(scratch.path(), &words, "old", None)).exits(0);
        }
        assert_eq!(together(["a", "b", "c"].into_iter().map(|label| rank(scratch.path(), &words, label, None))), 2);
        assert_eq!(labels(scratch.path()), "a b c");
    }
}

#[test]
fn a_restarted_rank_keeps_the_attempt_that_failed() {
    let (words, scratch) = (labelled(), tempfile::tempdir().unwrap());
    for (label, count) in [("crashed", "0"), ("finished", "1")] {
        run(rank(scratch.path(), &words, label, Some(0)).env("TORCHELASTIC_RESTART_COUNT", count)).exits(0);
    }
    assert_eq!(labels(scratch.path()), "crashed0 finished0");
}

/// A lock through FUSE is not seen below it, as between two hosts.
#[test]
fn ranks_that_do_not_see_each_others_locks_lose_nothing() {
    let words = labelled();
    let Some(mount) = Mount::fuse() else { return };
    let views = [mount.path.clone(), mount.path.with_file_name("below")];
    let mut slow = Session::start(&mut rank(&views[0], &words, "slow", None));
    slow.paused();
    wait_for_events(&views[1].join("run.steptrace"), 1);
    assert!(fs::File::open(views[1].join("run.steptrace")).unwrap().try_lock().is_ok());
    run(&mut rank(&views[1], &words, "quick", None)).exits(0).says("is in use");
    slow.resume();
    assert!(slow.end().0.success());
    assert_eq!(labels(&views[1]), "quick slow");
    assert_eq!(together((0..4).map(|number| rank(&views[number % 2], &words, "new", Some(number)))), 3);
    assert_eq!(labels(&views[1]), "new0 new1 new2 new3 quick");
}

#[test]
fn an_archive_that_grows_is_not_lost_to_another_command() {
    let (words, scratch) = (labelled(), tempfile::tempdir().unwrap());
    let mut session = Session::start(&mut rank(scratch.path(), &words, "live", None));
    let rings = session.paused().1;
    wait_for_events(&scratch.path().join("run.steptrace"), 1);
    let snapshot = |output| shell(&scratch, &format!("steptrace snapshot -o {output} {}", rings.display()));
    snapshot("run.steptrace").exits(1).says("may still be writing");
    snapshot("other").exits(0);
    fs::rename(scratch.path().join("other"), scratch.path().join("run.steptrace")).unwrap();
    session.resume();
    assert!(session.end().1.contains("wrote run.part-2.steptrace"));
    assert_eq!(labels(scratch.path()), "live live");
}

#[test]
fn a_rerun_replaces_what_a_killed_record_left() {
    let (words, scratch, rings) = (labelled(), tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let script = ["sh", "-c", r#""$@" < /dev/null; echo ended; read line"#, "sh"].map(str::to_owned);
    let mut command = rank(scratch.path(), &[&script[..], &words].concat(), "killed", None);
    let mut session = Session::start(command.env("STEPTRACE_BUDGET", "9000T").env("TMPDIR", rings.path()));
    session.wait_for("ended");
    wait_for_events(&scratch.path().join("run.steptrace"), 1);
    session.tool.kill().unwrap();
    session.resume();
    session.end();
    run(&mut rank(scratch.path(), &words, "rerun", None)).exits(0);
    assert_eq!(labels(scratch.path()), "rerun");
}

#[test]
fn an_archive_is_added_to_a_descriptor() {
    let (words, scratch) = (labelled(), tempfile::tempdir().unwrap());
    let record = format!("LABEL=x steptrace record -o /dev/fd/7 -- {}", words.join(" "));
    for script in [format!("echo before > log; {record} 7>> log"), format!("(echo before >&7; {record}) 7> log")] {
        shell(&scratch, &script).exits(0);
        let log = fs::read(scratch.path().join("log")).unwrap();
        let archive = load_bytes(log.strip_prefix(b"before\n").unwrap()).unwrap();
        assert_eq!(Decoded::whole(&archive).names(), ["x"]);
    }
}
