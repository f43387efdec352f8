//! `steptrace events`, on recordings and beside running programs.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};
use steptrace::{counter, instant, region, step};
use steptrace_testkit::synthetic::{Process, Site};
use steptrace_testkit::{Running, Scenario};

use crate::tool::{self, assert_has, steptrace};

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"))
}

fn events(words: &[&str], path: impl AsRef<Path>) -> Vec<Value> {
    steptrace(&[&["events", "--json"], words].concat(), path).exits(0).stdout.lines().map(parse).collect()
}

fn names(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["name"].as_str().unwrap()).collect()
}

fn start_ns(event: &Value) -> u64 {
    event["start_unix_ns"].as_str().unwrap().parse().unwrap()
}

#[test]
fn each_event_is_one_line_with_its_fields_and_options() {
    let recorded = Scenario::new().run(|| {
        let _step = step!(7, session: "train");
        let request = region!("re\nquest\x1b[2J", rows = 1, tenant = "eu");
        request.field("rows", 64);
        counter!("depth", 3);
        request.fail("no room");
        request.end();
        std::mem::forget(region!("leaked"));
    });
    let all = events(&[], &recorded.dir);
    assert_eq!(names(&all), ["step", "re\nquest\x1b[2J", "depth", "leaked"]);
    let (fields, options) = (json!({"tenant": "eu", "rows": 64}), json!({"failed": "no room"}));
    assert_has(
        &all[1],
        json!({"kind": "region", "step": "7", "session": "train", "fields": fields, "options": options}),
    );
    assert_has(&all[2], json!({"duration_ns": null, "options": {"value": 3}, "parent": all[1]["span"]}));
    assert_eq!([&all[1]["status"], &all[3]["status"]], ["complete", "open"]);
    assert_eq!(names(&events(&["--where", "rows>8"], &recorded.dir)), ["re\nquest\x1b[2J"]);

    let text = steptrace(&["events"], &recorded.dir).exits(0).stdout;
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines.len(), 4, "{text}");
    assert!(lines[1].ends_with(r"re\nquest\u{1b}[2J  failed: no room  tenant=eu  rows=64  [step train:7]"), "{text}");
    assert!(lines[3].ends_with("leaked  [step train:7]  (open)"), "{text}");
    let time = lines[2].split(' ').next().unwrap();
    assert_eq!(names(&events(&["--from", time, "--to", time, "--name", "depth"], &recorded.dir)), ["depth"]);
}

#[test]
fn the_events_of_all_processes_are_in_the_order_of_their_starts() {
    let case = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/cases/device-behind.steptrace");
    let all = events(&[], &case);
    assert!(all.is_sorted_by_key(start_ns));
    assert_eq!(tool::json(&["info"], &case)["selected"], all.len());
}

#[test]
#[cfg(unix)]
fn a_large_run_is_whole_and_in_order_and_a_reader_can_leave_early() {
    const SPANS: u64 = 140_000;
    let dir = tempfile::tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let site = recording.site(Site::region(&"long ".repeat(20)));
        for first in 0..2 {
            let mut thread = recording.thread("worker");
            for at_ns in (0..SPANS).map(|n| n * 100 + first * 50) {
                let open = thread.begin(site, at_ns, &[]);
                thread.end(open, at_ns + 10);
            }
        }
    });
    let text = steptrace(&["events"], &dir).exits(0).stdout;
    let times: Vec<_> = text.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(times.len() as u64, 2 * SPANS);
    assert!(times.is_sorted_by(|one, next| one < next));

    // The first lines need no temporary file, and the rest do.
    let early = tool::shell(&dir, "set -o pipefail; TMPDIR=/none steptrace events . | head -n 2").exits(0);
    assert_eq!((early.stdout.lines().count(), early.stderr.as_str()), (2, ""));
    tool::shell(&dir, "TMPDIR=/none steptrace events --json . >/dev/null").exits(1).says("cannot sort in /none");
}

/// `events --follow --json`, which is killed if the test fails.
struct Follower {
    tool: Child,
    lines: Option<Lines<BufReader<ChildStdout>>>,
}

impl Follower {
    fn new(words: &[&str], dir: &Path) -> Self {
        let mut command = tool::command();
        command.args(["events", "--follow", "--json"]).args(words).arg(dir);
        let mut tool = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { lines: tool.stdout.take().map(|out| BufReader::new(out).lines()), tool }
    }

    fn next(&mut self) -> Option<Value> {
        self.lines.as_mut()?.next().map(|line| parse(&line.unwrap()))
    }

    fn expect(&mut self, name: &str) -> Value {
        self.next().filter(|event| event["name"] == name).unwrap_or_else(|| panic!("{name} is not next"))
    }

    /// Returns its stderr.
    fn ends_well(&mut self) -> String {
        assert!(self.next().is_none() && self.tool.wait().unwrap().success());
        std::io::read_to_string(self.tool.stderr.take().unwrap()).unwrap()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.tool.kill().and_then(|()| self.tool.wait());
    }
}

fn wait_for_the_test() {
    println!("\nwaiting");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

fn let_go(child: &mut Running) {
    writeln!(child.child().stdin.as_ref().unwrap()).unwrap();
}

#[test]
fn following_prints_each_event_once_and_takes_in_new_processes_until_the_run_ends() {
    let dir = tempfile::tempdir().unwrap();
    let rank = |rank: &str| Scenario::new().label(rank).dir(dir.path()).env("STEPTRACE_RUN", "job").env("RANK", rank);
    let first = || {
        let long = region!("long");
        long.field("early", 1);
        instant!("before");
        wait_for_the_test();
        instant!("after");
        long.end();
        let _stuck = region!("stuck");
        wait_for_the_test();
    };
    let second = || instant!("newcomer");
    if Scenario::is_child() {
        rank("0").spawn(first);
        rank("1").spawn(second);
    }
    // It starts before there is a recording.
    let mut follower = Follower::new(&[], dir.path());
    let mut child = rank("0").spawn(first);
    follower.expect("before");
    child.wait_for("waiting");
    let_go(&mut child);
    follower.expect("after");
    assert_has(&follower.expect("long"), json!({"fields": {"early": 1}, "status": "complete"}));
    rank("1").run(second);
    assert_eq!(follower.expect("newcomer")["rank"], 1);
    child.wait_for("waiting");
    child.kill();
    assert_eq!(follower.expect("stuck")["status"], "open");
    follower.ends_well();
}

#[test]
fn following_takes_the_filters_and_says_what_it_missed() {
    let mut child = Scenario::new().env("STEPTRACE_BUFFER", "64KiB").spawn(|| {
        let _step = step!(1, tenant = "eu");
        instant!("wanted");
        wait_for_the_test();
        (0..50_000).for_each(|_| region!("filler").end());
        instant!("wanted");
        wait_for_the_test();
    });
    child.wait_for("waiting");
    let mut follower = Follower::new(&["--name", "wanted", "--where", "tenant=eu", "--step", "1"], child.dir());
    follower.expect("wanted");
    let_go(&mut child);
    follower.expect("wanted");
    let _recorded = child.wait();
    let notes = follower.ends_well();
    assert!(notes.contains("which a ring overwrote first"), "{notes}");
}

#[test]
#[cfg(unix)]
fn following_an_idle_program_ends_quietly_when_the_reader_leaves() {
    let mut child = Scenario::new().spawn(|| {
        instant!("only");
        wait_for_the_test();
    });
    child.wait_for("waiting");
    let mut follower = Follower::new(&[], child.dir());
    follower.expect("only");
    follower.lines = None;
    assert_eq!(follower.ends_well(), "");
}

#[test]
fn what_cannot_be_followed_is_named() {
    let recorded = Scenario::new().run(|| instant!("only", rows = 1));
    assert_eq!(names(&events(&["--follow"], &recorded.dir)), ["only"]);
    steptrace(&["events", "--follow", "--where", "cols=1"], &recorded.dir).exits(2).says("rows");
    steptrace(&["events", "--follow", "--process", "other"], &recorded.dir).exits(1).says("no process matches");
    steptrace(&["events", "--follow"], recorded.dir.join("none")).exits(1).says("does not exist");
    let archive = recorded.dir.with_file_name("run.steptrace");
    steptrace(&["snapshot", "-o", archive.to_str().unwrap()], &recorded.dir).exits(0);
    steptrace(&["events", "--follow"], archive).exits(1).says("is a file");
    steptrace(&["top"], &recorded.dir).exits(1).says("needs a terminal");
}
