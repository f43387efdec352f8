//! The tool beside a server that forks for each request.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::path::Path;

use serde_json::json;
use steptrace_testkit::{Running, Scenario, wait_until};

use crate::tool::{self, assert_has, item, json, steptrace};

/// For each number in its input, it serves so many requests. The first one dies in its span.
fn server(dir: &Path, budget: &str) -> Running {
    let mut running = Scenario::new().dir(dir).env("STEPTRACE_BUDGET", budget).spawn(|| {
        steptrace::instant!("start");
        println!("\nready");
        let mut index = 0;
        for line in std::io::stdin().lines() {
            for _ in 0..line.unwrap().parse().unwrap() {
                // SAFETY: the child only records and ends, and the parent may give no place for its status.
                unsafe {
                    if libc::fork() == 0 {
                        let request = steptrace::region!("request", index = index);
                        if index > 0 {
                            request.end();
                        }
                        libc::_exit(0);
                    }
                    libc::wait(std::ptr::null_mut());
                }
                index += 1;
            }
            println!("ready");
        }
    });
    running.wait_for("ready");
    running
}

fn serve(server: &mut Running, requests: u64) {
    writeln!(server.child().stdin.as_mut().unwrap(), "{requests}").unwrap();
    server.wait_for("ready");
}

fn scratch() -> Option<tempfile::TempDir> {
    (!Scenario::is_child()).then(|| tempfile::tempdir_in("/dev/shm").unwrap())
}

#[test]
fn clean_takes_from_a_live_server_only_what_may_be_recycled_and_counts_it() {
    let scratch = scratch();
    let dir = scratch.as_ref().map_or(Path::new(""), |scratch| scratch.path());
    let mut running = server(dir, "512M");
    serve(&mut running, 100);
    let forks = |limits: &[&str]| json(&[&["clean", "--dry-run"], limits].concat(), dir)["recycled"]["forks"].clone();
    assert_eq!([["--keep", "1"], ["--older-than", "1h"], ["--max-size", "1G"]].map(|limit| forks(&limit)), [0, 0, 0]);
    assert_eq!(
        [["--keep", "0"], ["--older-than", "0s"], ["--max-size", "20K"]].map(|limit| forks(&limit)),
        [35, 35, 35]
    );
    let all = json(&["clean", "--dry-run", "--keep", "1"], dir)["live"][0]["bytes"].as_u64().unwrap();
    assert_eq!(forks(&["--max-size", &(all - 1).to_string()]), 1);
    assert!(steptrace(&["clean", "--keep", "0"], dir).exits(0).stdout.contains("35 forks"));
    serve(&mut running, 1);
    let summary = steptrace(&["summary", "--json"], dir).exits(0).says("ended forks").json();
    assert_has(&summary["events"], json!({"written": 102, "decoded": 67, "overwritten": 35, "dropped": 0}));
    assert_has(item(&summary["names"], "name", "request"), json!({"count": 65, "open": 1}));
}

#[test]
fn an_attached_record_gets_each_fork_once_and_then_lets_it_be_recycled() {
    let scratch = scratch();
    let [dir, archive] =
        ["data", "run.steptrace"].map(|name| scratch.as_ref().map_or("".into(), |at| at.path().join(name)));
    let mut running = server(&dir, "4M");
    serve(&mut running, 300);
    let events = |path: &Path, key: &str| {
        let info = steptrace(&["info", "--json"], path);
        serde_json::from_str::<serde_json::Value>(&info.stdout).ok().and_then(|info| info["events"][key].as_u64())
    };
    let recycled_before = events(&dir, "overwritten").unwrap();
    let mut record =
        tool::command().args(["record", "-q", "-o"]).arg(&archive).arg("--attach").arg(&dir).spawn().unwrap();
    for served in (300..600).step_by(50) {
        wait_until(|| events(&archive, "written") == Some(1 + served));
        serve(&mut running, 50);
    }
    let recorded = running.wait();
    assert!(record.wait().unwrap().success() && recycled_before > 0);
    let expected =
        json!({"written": 601, "decoded": 601 - recycled_before, "overwritten": recycled_before, "dropped": 0});
    assert_has(&json(&["info"], &archive)["events"], expected);
    assert_eq!(events(&recorded.dir, "written"), Some(601));
    assert!(events(&recorded.dir, "overwritten") >= Some(recycled_before + 290));
}

/// Runs `body` in a fork that outlives this process.
fn daemonize(body: impl FnOnce()) {
    // SAFETY: the child uses only the allocator, which glibc readies for it.
    if unsafe { libc::fork() } == 0 {
        body();
        // SAFETY: the call takes only a number.
        unsafe { libc::_exit(0) };
    }
}

#[test]
fn clean_spares_the_recordings_of_a_daemon_that_has_none_itself() {
    let scratch = scratch();
    let dir = scratch.as_ref().map_or(Path::new(""), |scratch| scratch.path());
    let mut running = Scenario::new().dir(dir).spawn(|| {
        steptrace::instant!("start");
        daemonize(|| _ = std::io::stdin().lines().count());
    });
    let keeps_daemon_waiting = running.child().stdin.take();
    running.child().wait().unwrap();
    assert!(steptrace(&["clean", "--keep", "0"], dir).exits(0).stdout.contains("Removed 0 runs"));
    drop(keeps_daemon_waiting);
    wait_until(|| steptrace(&["clean", "--keep", "0"], dir).exits(0).stdout.contains("Removed 1 run"));
}

/// Runs the current test as a child, under `record`.
fn record_this_test(archive: &Path) -> tool::Ran {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut record = tool::command();
    record.args(["record", "-q", "-o"]).arg(archive).arg("--").arg(std::env::current_exe().unwrap());
    tool::run(record.args(["--exact", &test, "--nocapture"]).env("STEPTRACE_TEST_SCENARIO", ""))
}

#[test]
fn record_waits_for_a_quiet_daemon() {
    if Scenario::is_child() {
        steptrace::instant!("start");
        return daemonize(|| {
            std::thread::sleep(std::time::Duration::from_millis(2500));
            steptrace::instant!("late");
        });
    }
    let scratch = scratch().unwrap();
    record_this_test(&scratch.path().join("run.steptrace")).exits(0);
    assert_eq!(json(&["info"], scratch.path().join("run.steptrace"))["events"]["decoded"], 2);
}

#[test]
fn record_keeps_a_program_that_drops_root_before_its_first_event() {
    const NOBODY: u32 = 65534;
    if Scenario::is_child() {
        // SAFETY: the calls take only numbers.
        assert_eq!(unsafe { libc::setgid(NOBODY) | libc::setuid(NOBODY) }, 0);
        steptrace::instant!("work");
        return println!("\nin {}", steptrace::recording_folder().unwrap().parent().unwrap().display());
    }
    // SAFETY: the call has no arguments.
    if steptrace_testkit::lacks(unsafe { libc::geteuid() } == 0, "root") {
        return;
    }
    let scratch = scratch().unwrap();
    let ran = record_this_test(&scratch.path().join("run.steptrace")).exits(0);
    assert_eq!(json(&["info"], scratch.path().join("run.steptrace"))["events"]["decoded"], 1);
    assert!(!Path::new(ran.stdout.lines().find_map(|line| line.strip_prefix("in ")).unwrap()).exists());
}
