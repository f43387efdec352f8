//! `record -o` keeps the captures of the processes that it follows.

use steptrace_testkit::Scenario;

use super::{Session, program, record, signal, wait_for_events};
use crate::captures::{NEVER, fail_step, listed, path_of, wrap};
use crate::tool::{self, json};

#[test]
fn the_captures_of_a_program_outlast_its_folder() {
    let words = program(|| fail_step(7, "overflow"));
    let scratch = tempfile::tempdir().unwrap();
    tool::run(record(scratch.path(), &["-o", "run.steptrace"], &words).env(NEVER.0, NEVER.1))
        .exits(0)
        .says("1 capture");
    let archive = scratch.path().join("run.steptrace");
    assert_eq!(json(&["explain"], path_of(&listed(&archive)[0]))["step"]["failure"], "overflow");
    assert_eq!(json(&["info"], &archive)["events"]["decoded"], 3);
}

#[test]
fn attaching_keeps_a_capture_from_before_even_if_the_process_gives_it_up() {
    let scenario = Scenario::new().env(NEVER.0, NEVER.1).env("STEPTRACE_BUFFER", "64K").env("STEPTRACE_CAPTURES", "1");
    let mut running = scenario.spawn(|| {
        fail_step(7, "overflow");
        wrap();
        println!("\nready");
        std::io::stdin().lines().next();
        let step = steptrace::step!(20);
        std::thread::sleep(std::time::Duration::from_millis(500));
        step.fail("underflow");
        drop(step);
        println!("\nfailed");
        std::io::stdin().lines().next();
    });
    running.wait_for("ready");
    let scratch = tempfile::tempdir().unwrap();
    let archive = scratch.path().join("run.steptrace");
    let session =
        Session::start(tool::command().args(["record", "-o"]).arg(&archive).arg("--attach").arg(running.dir()));
    wait_for_events(&archive, 1);
    super::eventually("the first capture", || (listed(&archive).len() == 1).then_some(()));
    std::io::Write::write_all(running.child().stdin.as_mut().unwrap(), b"\n").unwrap();
    running.wait_for("failed");
    super::eventually("the second capture", || {
        listed(running.dir()).iter().any(|capture| capture["step"] == "20").then_some(())
    });
    signal(session.tool.id(), libc::SIGTERM);
    assert!(session.end().0.success());
    let failures: Vec<_> = listed(&archive)
        .iter()
        .map(|capture| json(&["explain"], path_of(capture))["step"]["failure"].clone())
        .collect();
    assert_eq!(failures, ["overflow", "underflow"]);
}
