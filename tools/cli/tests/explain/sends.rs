//! Real ranks that block on a real socket.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};
use steptrace::{activity, sending, step, transfer};
use steptrace_testkit::{Running, Scenario, wait_until};

use crate::job::{assert_says, explain, findings};
use crate::tool::{self, column};

const DEVICES: [&str; 2] = ["/task:0", "/task:1"];
/// More than a socket holds.
const LARGE: usize = 16 << 20;

/// Both ranks send and then receive, which works until the tensors are large. In step 3, `CASE` says what rank 1 does.
fn exchange() {
    let variable = |name| std::env::var(name).unwrap();
    let (own, path) = (variable("RANK").parse::<usize>().unwrap(), variable("SOCKET"));
    let listener = (own == 0).then(|| UnixListener::bind(&path).unwrap());
    println!("\nstarted");
    let mut socket = listener.map_or_else(|| UnixStream::connect(&path).unwrap(), |it| it.accept().unwrap().0);
    for id in 0..if variable("CASE") == "healthy" { 3 } else { 4 } {
        let (_step, mut tensor) = (step!(id), vec![0; if id == 3 { LARGE } else { 64 }]);
        if (id, own, &*variable("CASE")) == (3, 1, "busy") {
            let _op = activity!("dense", "MatMul", rows = 64);
            std::io::stdin().lines().count();
        }
        let send = sending!("halo", from: DEVICES[own], to: DEVICES[1 - own], bytes: tensor.len());
        socket.write_all(&tensor).unwrap();
        send.end();
        let _receive = transfer!("halo", from: DEVICES[1 - own], to: DEVICES[own], bytes: tensor.len());
        socket.read_exact(&mut tensor).unwrap();
    }
}

struct Job {
    ranks: Vec<Running>,
    dir: PathBuf,
    _scratch: tempfile::TempDir,
}

fn start(case: &str) -> Job {
    if Scenario::is_child() {
        Scenario::new().spawn(exchange);
    }
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path().join("data");
    let rank = |number: &str| {
        let job = Scenario::new().dir(&dir).env("STEPTRACE_RUN", "job").env("WORLD_SIZE", "2").env("CASE", case);
        let mut running = job.env("RANK", number).env("SOCKET", scratch.path().join("socket")).spawn(exchange);
        running.wait_for("started");
        running
    };
    Job { ranks: ["0", "1"].map(rank).into(), dir, _scratch: scratch }
}

/// A live process counts as stuck only after a while, and a loaded machine can hold one up on the way.
fn finding_in_last_step(dir: &Path, expected: &str) -> Json {
    let mut found = Json::Null;
    wait_until(|| {
        std::thread::sleep(std::time::Duration::from_millis(200));
        found = tool::steptrace(&["explain", "--json"], dir).stdout.parse().unwrap_or_default();
        found["findings"][0]["confidence"] == "shown" && found["findings"][0]["step"] == "3"
    });
    assert_eq!(findings(&found)[0], expected);
    found["findings"][0].take()
}

#[test]
fn two_ranks_that_both_block_in_a_send_are_a_deadlock() {
    let job = start("deadlock");
    let finding = finding_in_last_step(&job.dir, "deadlock 0 halo");
    assert_eq!(finding["awaited"], json!({"kind": "send", "name": "halo", "device": "/task:0"}));
    assert_eq!(column(&finding["candidates"], "rank"), json!([0, 1]));
    assert_says(&job.dir, "The ranks are waiting for each other.");
}

#[test]
fn a_blocked_send_leads_to_the_rank_that_does_not_receive_and_says_if_it_is_stopped() {
    let mut job = start("busy");
    let finding = finding_in_last_step(&job.dir, "hung 1 dense");
    tool::assert_has(&finding, json!({"stopped": false, "fields": {"rows": {"value": 64, "typical": null}}}));
    assert_says(&job.dir, "It did not receive halo on /task:1, for which rank 0 waited");

    let pid = job.ranks[1].child().id().to_string();
    assert!(std::process::Command::new("kill").args(["-STOP", &pid]).status().unwrap().success());
    wait_until(|| explain(&[], &job.dir)["findings"][0]["stopped"] == true);
    assert_says(&job.dir, "Its process is stopped, by a signal or a debugger.");
}

#[test]
fn a_send_that_is_a_span_is_joined_and_its_bytes_count_once() {
    let mut job = start("healthy");
    job.ranks.drain(..).for_each(|rank| assert!(rank.wait().status.success()));
    let summary = tool::json(&["summary"], &job.dir);
    for kind in ["sending", "transfer"] {
        tool::assert_has(
            tool::item(&summary["names"], "kind", kind),
            json!({"name": "halo", "count": 6, "bytes": 384}),
        );
    }
    assert!(tool::steptrace(&["summary"], &job.dir).stdout.lines().any(|line| line.starts_with("Send ")));
    assert_eq!(column(&tool::json(&["steps"], &job.dir)["steps"], "bytes"), json!([128, 128, 128]));
    let nodes = tool::steptrace(&["stepstats", "--step", "1"], &job.dir).exits(0).stdout;
    assert_eq!(nodes.matches("halo from").count(), 2, "{nodes}");
    let exported = tool::steptrace(&["export", "-f", "chrome", "-o", "-"], &job.dir).exits(0);
    let trace = exported.json();
    let count = |phase: &str| tool::items(&trace["traceEvents"]).iter().filter(|event| event["ph"] == phase).count();
    assert_eq!(count("s"), 6, "{}", exported.stderr);
}
