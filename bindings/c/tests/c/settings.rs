//! Settings from code, the gate that follows them, and collectors.

use std::sync::LazyLock;

use steptrace_decode::Catalog;
use steptrace_testkit::{Decoded, Scenario};

use crate::support::{Binary, Link};

static PROGRAM: LazyLock<Binary> = LazyLock::new(|| Binary::new("settings.c", Link::Shared));

fn with_switch(switch: &str) -> Scenario {
    Scenario::new().env("STEPTRACE", switch)
}

#[test]
fn a_recording_can_be_started_from_code_after_the_gate_has_shut() {
    let scratch = tempfile::tempdir().unwrap();
    let snapshot = scratch.path().join("snapshot");
    let recorded = PROGRAM.run_in(&with_switch("0"), &["start", snapshot.to_str().unwrap()]);
    let starts = [
        "cannot understand \"buffer=lots\": ",
        "cannot understand \"bufer=8M\": ",
        "cannot write to /dev/null/traces",
        "this process is already recording",
        recorded.dir.to_str().unwrap(),
    ];
    let lines = Vec::from_iter(recorded.stdout.lines());
    assert!(lines.len() == 5 && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)), "{lines:#?}");
    assert_eq!(recorded.run().processes()[0].description().rank, Some(3));
    for decoded in [recorded.decode(), Decoded::whole(&Catalog::open([snapshot]).unwrap().load_newest())] {
        assert_eq!(decoded.names(), ["coarse", "fine", "step"]);
    }
}

#[test]
fn the_inline_gate_follows_a_steps_own_level_and_the_filter() {
    assert_eq!(PROGRAM.run("gate").decode().names(), ["coarse", "coarse", "fine", "step", "fine"]);
}

#[test]
fn asking_for_the_level_and_registering_a_site_start_nothing() {
    for (switch, levels) in [("1,inner=3", "1 3 3\n"), ("standby", "0 0 0\n"), ("0", "-1 -1 -1\n")] {
        let recorded = PROGRAM.run_in(&with_switch(switch), &["levels"]);
        assert_eq!((recorded.stdout.as_str(), recorded.dir.exists()), (levels, false));
    }
}

#[test]
fn a_collector_sees_the_whole_of_the_spans_that_it_saw_begin() {
    assert_eq!(
        PROGRAM.run_in(&with_switch("0"), &["collector"]).stdout,
        "begin 4 5 x in 7 name:x from:a to:b shape=[-4]\npoint 9 5 x in 7 from:a to:b\namend 0 0  tries=2\nend 0 0 \ndispose\n"
    );
}
