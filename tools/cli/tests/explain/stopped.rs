//! A real process that SIGSTOP holds for a while.

use std::time::{Duration, Instant};

use steptrace::{activity, step};
use steptrace_testkit::{Scenario, wait_until};

use crate::job::{explain, findings};
use crate::tool;

#[test]
fn a_step_in_which_the_process_was_stopped_keeps_its_op_and_says_that_the_thread_did_not_run() {
    let mut running = Scenario::new().spawn(|| {
        steptrace::set_thread_name("main");
        println!("\nready");
        for id in 0..20 {
            let (_step, _op, started) = (step!(id), activity!("dense", "MatMul"), Instant::now());
            // SAFETY: the call takes only a number.
            (id == 12).then(|| unsafe { libc::raise(libc::SIGSTOP) });
            while started.elapsed() < Duration::from_millis(10) {}
        }
    });
    running.wait_for("ready");
    wait_until(|| tool::steptrace(&["info"], running.dir()).stdout.contains("(stopped)"));
    std::thread::sleep(Duration::from_secs(2));
    // SAFETY: the call takes only numbers.
    assert_eq!(unsafe { libc::kill(running.child().id() as i32, libc::SIGCONT) }, 0);
    let found = explain(&["--step", "12"], &running.wait().dir);
    let (finding, text) = (&found["findings"][0], found["findings"][0]["text"].as_str().unwrap());
    assert_eq!(findings(&found)[0], "slow_op null dense");
    let off_ns = finding["off_cpu_ns"].as_u64().unwrap();
    assert!((1_800_000_000..=found["step"]["duration_ns"].as_u64().unwrap()).contains(&off_ns), "{finding:#}");
    assert!(text.contains("The thread did not run for") && !text.contains("stopped"), "{text}");
}
