//! `steptrace top` in a real terminal, which tmux provides.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use steptrace::{activity, collective, counter, region, step};
use steptrace_testkit::{Running, Scenario, Tmux};

use crate::tool;

/// Runs `top`, and then prints its exit code and whether the terminal's settings are as before.
fn start_top(dir: &Path, filters: &[&str]) -> Option<Tmux> {
    const SCRIPT: &str = r#"before=$(stty -g); sh -c 'echo $$ >pid; exec "$@"' sh "$@"; code=$?
        [ "$before" = "$(stty -g)" ] && echo "ended with $code, restored"; read -r _"#;
    let (mut shell, top) = (Command::new("sh"), tool::command());
    Tmux::start(
        shell.args(["-c", SCRIPT, "sh"]).arg(top.get_program()).args(top.get_args()).arg("top").args(filters).arg(dir),
    )
}

/// Takes as many steps as each line of stdin says. Rank 1 waits for the line in an op, and the others in a collective.
fn train() {
    let (is_slow, mut left) = (std::env::var("RANK").unwrap() == "1", 3);
    for id in 0.. {
        let _step = step!(id, session: "train");
        counter!("queue\x1b[2Jdepth", id);
        activity!("dense", "MatMul").end();
        if left == 0 {
            let _waits = (!is_slow).then(|| collective!("all_reduce", group: "all", seq: id));
            let _loads = is_slow.then(|| region!("load_batch"));
            let Some(Ok(line)) = std::io::stdin().lines().next() else { return };
            left = line.parse().unwrap();
        }
        left -= 1;
    }
}

fn rank(dir: &Path, run: &str, rank: u64) -> Running {
    Scenario::new().dir(dir).env("STEPTRACE_RUN", run).env("RANK", rank.to_string()).spawn(train)
}

#[test]
fn top_follows_a_job_through_a_hang_a_death_and_a_new_run() {
    let dir = tempfile::tempdir().unwrap();
    let mut first = rank(dir.path(), "first-job", 0);
    let Some(tmux) = start_top(dir.path(), &[]) else { return };
    tmux.shows(&[&["run first-job"], &["rank 0", "train:3", "all_reduce"], &["0 dropped"]]);

    let second = rank(dir.path(), "first-job", 1);
    writeln!(first.child().stdin.as_ref().unwrap(), "5").unwrap();
    tmux.shows(&[&["rank 0", "train:8"], &["dense (MatMul)"], &[r"queue\u{1b}[2Jdepth"], &["Steps/s", "p99"]]);
    let screen =
        tmux.shows(&[&["rank 1", "train:3", "stuck for", "load_batch"], &["rank 0", "waiting for", "all_reduce"]]);
    assert!(screen.find("rank 1") < screen.find("rank 0"), "{screen}");

    for [columns, lines] in [["8", "1"], ["30", "7"], ["80", "24"]] {
        tmux.run(&["resize-window", "-x", columns, "-y", lines]);
        tmux.shows(&[&["steptr"]]);
    }
    let _killed = second.kill();
    tmux.shows(&[&["rank 1", "died", "load_batch"]]);
    let _exited = first.wait();
    tmux.shows(&[&["has ended"], &["rank 0", "exited"], &["rank 1", "died"]]);

    let _next = rank(dir.path(), "second-job", 0);
    assert!(!tmux.shows(&[&["run second-job"], &["rank 0", "train:3"]]).contains("rank 1"));
    tmux.run(&["send-keys", "q"]);
    assert!(!tmux.shows(&[&["ended with 0, restored"]]).contains("second-job"));
}

#[test]
fn filters_that_leave_nothing_are_mentioned() {
    let dir = tempfile::tempdir().unwrap();
    let mut child = rank(dir.path(), "job", 0);
    let Some(tmux) = start_top(dir.path(), &["--name", "sparse"]) else { return };
    tmux.shows(&[&["run job"]]);
    writeln!(child.child().stdin.as_ref().unwrap(), "5").unwrap();
    let _exited = child.wait();
    tmux.shows(&[&["has ended"], &["no op matches"]]);
}

#[test]
fn a_signal_gives_the_terminal_back() {
    let dir = tempfile::tempdir().unwrap();
    let _child = rank(dir.path(), "job", 0);
    let Some(tmux) = start_top(dir.path(), &[]) else { return };
    tmux.shows(&[&["run job"]]);
    tool::shell(tmux.folder(), r#"kill -TERM "$(cat pid)""#).exits(0);
    tmux.shows(&[&["ended with 143, restored"]]);
}
