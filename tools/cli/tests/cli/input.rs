//! Finding recordings, choosing runs, and refusing what is no recording.

use steptrace_testkit::synthetic::{EPOCH_NS, Process, Site, key};
use tempfile::tempdir;

use crate::tool::{json, steptrace};

#[test]
fn the_ranks_of_a_run_are_read_together() {
    let dir = tempdir().unwrap();
    for rank in [1, 0] {
        Process::new().run("job").rank(rank).write(&dir, |recording| {
            recording.thread("main").step(7, 1_000..9_000, |main| {
                main.span(Site::activity("dense", "MatMul"), 2_000..5_000, &[]);
                main.span(Site::collective("AllReduce"), 5_000..8_000, &[(key::SEQ, 7.into())]);
            });
        });
    }
    let info = json(&["info"], &dir);
    assert_eq!(info["events"]["decoded"], 6);
    assert_eq!([&info["processes"][0]["rank"], &info["processes"][1]["rank"]], [0, 1]);
    assert_eq!(info["processes"][0]["started_unix_ns"], EPOCH_NS.to_string());
    assert_eq!(info["processes"][0]["duration_ns"], 9_000);
    steptrace(&["info", "--run", "other"], &dir).exits(1).says("the newest are job");
}
