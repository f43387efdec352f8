use std::io::Write;

use steptrace::{activity, instant, region};
use steptrace_decode::Status;
use steptrace_testkit::{Running, Scenario};

use crate::tool::{json, steptrace};

/// Records one round of events for each line of input, inside a region that the first line begins.
fn serve() {
    instant!("start");
    println!("ready");
    let mut outer = None;
    for line in std::io::stdin().lines() {
        let round = line.unwrap();
        outer.get_or_insert_with(|| region!("outer"));
        activity!(format!("cheap {round}"), "Op", expensive: false).end();
        instant!(format!("poll {round}"));
        instant!(format!("work {round}"));
        println!("done");
    }
}

fn round(running: &mut Running, name: &str) {
    writeln!(running.child().stdin.as_mut().unwrap(), "{name}").unwrap();
    running.wait_for("done");
}

#[test]
fn a_program_on_standby_obeys_each_change() {
    let mut running = Scenario::new().env("STEPTRACE", " Standby ").spawn(serve);
    running.wait_for("ready");
    assert_eq!(json(&["control"], running.dir())["processes"][0]["filter"], "0");
    assert_eq!(json(&["info"], running.dir())["events"]["written"], 0);
    let changes: [(&[&str], _); 5] = [
        (&["--on"], "on"),
        (&["--set", "1,compute=2", "--mute", "poll*", "--mute", "other"], "finer"),
        (&["--unmute", "poll*"], "unmuted"),
        (&["--off"], "off"),
        (&["--mute", "x"], "still off"),
    ];
    for (flags, name) in changes {
        steptrace(&[&["control"], flags].concat(), running.dir()).exits(0);
        round(&mut running, name);
    }
    assert_eq!(json(&["control"], running.dir())["processes"][0]["muted"], serde_json::json!(["other", "x"]));
    let recorded = running.wait();
    let decoded = recorded.decode();
    let expected =
        ["poll on", "work on", "cheap finer", "work finer", "cheap unmuted", "poll unmuted", "work unmuted", "outer"];
    assert_eq!((decoded.names(), decoded.counts()), (expected.to_vec(), (8, 8, 0, 0)));
    assert_eq!(decoded.one("outer").status, Some(Status::Complete));
    let info = json(&["info"], &recorded.dir);
    let filters: Vec<_> = info["processes"][0]["settings"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|change| change["filter"].as_str())
        .collect();
    assert_eq!(filters, ["0", "1", "1,compute=2", "0"]);
    steptrace(&["control", "--on"], &recorded.dir).exits(1).says("no process of these recordings is running");
}

#[test]
fn a_program_can_record_from_the_start_and_listen() {
    let mut running = Scenario::new().env("STEPTRACE", "1,standby").spawn(serve);
    running.wait_for("ready");
    steptrace(&["control", "--off"], running.dir()).exits(0);
    round(&mut running, "off");
    assert_eq!(running.wait().decode().names(), ["start"]);
}

#[test]
fn mistakes_say_what_to_write() {
    let mut running = Scenario::new().spawn(serve);
    running.wait_for("ready");
    steptrace(&["control", "--on"], running.dir()).exits(1).says("STEPTRACE=standby");
    steptrace(&["control", "--set", "loud"], running.dir()).exits(2).says("1,compute=2");
    steptrace(&["control", "--mute", "a\\"], running.dir()).exits(2).says("conv*");
    steptrace(&["control", "--on", "--off"], running.dir()).exits(2);
}

#[test]
fn commands_at_once_all_apply() {
    const COMMANDS: usize = 24;
    let mut running = Scenario::new().env("STEPTRACE", "standby").spawn(serve);
    running.wait_for("ready");
    let dir = running.dir().to_owned();
    let folder = std::fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).find(|path| path.is_dir());
    let left_by_a_killed_command = folder.unwrap().join(".control-draft-killed");
    std::fs::write(&left_by_a_killed_command, "").unwrap();
    let globs: Vec<_> = (0..COMMANDS).map(|number| format!("name{number:02}")).collect();
    for (switch, verb, filter, muted) in [("--on", "--mute", "1", &globs[..]), ("--off", "--unmute", "0", &[])] {
        let mut all: Vec<_> = globs.iter().map(|glob| vec!["control", verb, glob]).collect();
        all.insert(COMMANDS / 2, vec!["control", switch]);
        std::thread::scope(|scope| all.iter().for_each(|words| _ = scope.spawn(|| steptrace(words, &dir).exits(0))));
        let expected = serde_json::json!({"filter": filter, "muted": muted});
        crate::tool::assert_has(&json(&["control"], &dir)["processes"][0], expected);
    }
    assert!(!left_by_a_killed_command.exists());
}
