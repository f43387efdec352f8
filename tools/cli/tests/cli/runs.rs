//! Which real processes are one run and one attempt.

use std::io::Read;

use serde_json::json;
use steptrace::{collective, region, step};
use steptrace_testkit::Scenario;
use steptrace_testkit::synthetic::Process;

use crate::tool::{self, column};

fn wait_for_the_test() {
    println!("ready");
    let _ = std::io::stdin().read(&mut [0]);
}

#[cfg(unix)]
fn in_fork(body: impl FnOnce()) {
    // SAFETY: the child only records, and ends without returning.
    unsafe {
        match libc::fork() {
            0 => {
                body();
                libc::_exit(0);
            }
            child => assert_eq!(libc::waitpid(child, &mut 0, 0), child),
        }
    }
}

#[test]
fn a_service_that_is_restarted_at_once_is_a_new_run() {
    let dir = tempfile::tempdir().unwrap();
    for _ in 0..5 {
        let mut service = Scenario::new().dir(dir.path()).spawn(|| {
            let _step = step!(0);
            wait_for_the_test();
        });
        service.wait_for("ready");
        service.kill();
    }
    assert_eq!(column(&tool::json(&["info"], &dir)["runs"], "processes"), json!([1, 1, 1, 1, 1]));
}

#[test]
#[cfg(target_os = "linux")]
fn idle_siblings_that_are_killed_together_are_one_run() {
    let dir = tempfile::tempdir().unwrap();
    let start = || {
        let mut worker = Scenario::new().dir(dir.path()).spawn(|| {
            let _step = step!(0);
            wait_for_the_test();
        });
        worker.wait_for("ready");
        worker
    };
    drop([start(), start()]);
    assert_eq!(column(&tool::json(&["info"], &dir)["runs"], "processes"), json!([2]));
}

#[test]
fn a_launcher_is_recorded_without_secrets() {
    let dir = tempfile::tempdir().unwrap();
    for (count, address) in [("0", "node-1"), ("1", "etcd://me:secret@node-1")] {
        let variables = [
            ("SLURM_JOB_ID", "81"),
            ("SLURM_RESTART_COUNT", count),
            ("TORCHELASTIC_RESTART_COUNT", "4"),
            ("MASTER_ADDR", address),
            ("MASTER_PORT", "29500"),
        ];
        let job = variables.iter().fold(Scenario::new().dir(dir.path()), |job, (name, value)| job.env(name, value));
        job.run(|| step!(0).end());
    }
    let processes = &tool::json(&["info"], &dir)["processes"];
    assert_eq!(column(processes, "attempt"), json!([0, 1]));
    assert_eq!(column(processes, "restarts"), json!([{"slurm": 0, "torchrun": 4}, {"slurm": 1, "torchrun": 4}]));
    assert_eq!(column(processes, "rendezvous"), json!(["node-1:29500", null]));
}

#[test]
#[cfg(unix)]
fn only_steps_and_collectives_make_a_holder() {
    let recorded = Scenario::new().env("STEPTRACE_SAMPLE", "100").run(|| {
        let reduce = || collective!("AllReduce", group: "dp", seq: 0).end();
        reduce();
        in_fork(|| region!("load").end());
        in_fork(reduce);
        // Sampling leaves this step out.
        in_fork(|| (region!("load").end(), step!(7).end()).0);
    });
    let processes = &tool::json(&["info"], &recorded.dir)["processes"];
    assert_eq!(column(processes, "role"), json!(["holder", "helper", "holder", "holder"]));
    assert_eq!(column(processes, "attempt"), json!([0, 0, 0, 0]));
}

#[test]
#[cfg(target_os = "linux")]
fn the_forks_of_a_server_that_records_nothing_are_one_attempt() {
    let recorded = Scenario::new().run(|| (0..4).for_each(|id| in_fork(|| step!(id).end())));
    let info = tool::json(&["info"], &recorded.dir);
    assert_eq!(column(&info["runs"], "processes"), json!([4]));
    assert_eq!(column(&info["processes"], "attempt"), json!([0, 0, 0, 0]));
}

#[test]
#[cfg(unix)]
fn a_linked_folder_is_read_and_never_cleaned() {
    let (dir, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let near = Process::new().run("job").rank(0).write(dir.path().join("a"), |_| {});
    let far = Process::new().run("job").rank(1).write(&elsewhere, |_| {});
    for (target, name) in [(elsewhere.path(), "b"), (dir.path(), "loop"), ("/no/such/folder".as_ref(), "c")] {
        std::os::unix::fs::symlink(target, dir.path().join(name)).unwrap();
    }
    let skipped = format!("skipped the link {}", dir.path().join("c").display());
    let info = tool::steptrace(&["info", "--json"], &dir).exits(0).says(&skipped).json();
    assert_eq!(column(&info["processes"], "rank"), json!([0, 1]));
    tool::steptrace(&["clean", "--keep", "0"], &dir).exits(0);
    assert!(far.join("process").exists() && !near.exists());
}
