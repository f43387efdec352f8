//! What a user does from the first recording to cleaning up.

use serde_json::json;
use steptrace_testkit::lacks;

use crate::place::{Image, Place, in_every_place};
use crate::program::{self, Program, WORK};
use crate::tool::{assert_has, items};

#[track_caller]
fn assert_whole(place: &Place, path: &str, events: u64) {
    assert_has(&place.json(&["info", path])["events"], json!({"written": events, "decoded": events}));
}

/// `habit` is what the program does once it records.
fn main_job(place: &Place, habit: &[&str]) {
    let mut server = Program::start(place.program().env("STEPTRACE", "1,standby"), &["work"]);
    server.orders(habit);
    assert_eq!((place.states(), place.clean()), (vec!["running".to_owned()], 0));
    place.steptrace(&["control", "--mute", "tick"]).exits(0);
    server.orders(&["work", "begin a step"]);
    place.steptrace(&["snapshot", "-o", "live.steptrace"]).exits(0);
    server.kill();
    place.steptrace(&["snapshot", "-o", "dead.steptrace"]).exits(0);
    for (path, state) in
        [("live.steptrace", "copied"), ("dead.steptrace", "died"), (place.dir.to_str().unwrap(), "died")]
    {
        assert_whole(place, path, WORK + 2);
        assert_eq!(place.json(&["stacks", path])["processes"][0]["state"], state, "{path}");
        assert!(place.steptrace(&["stacks", path]).exits(0).stdout.contains("load"));
    }
    assert_eq!((place.clean(), place.list(&place.dir).len(), place.clean()), (1, 0, 0));

    let mut record = place.command(place.binary("steptrace"));
    // No tmpfs has room for that, so the rings lie in the place itself.
    record.env("STEPTRACE_BUDGET", "9000T").env("TMPDIR", &place.dir);
    record
        .args(["record", "--quiet", "-o", "run.steptrace", "--"])
        .arg(place.binary("program"))
        .args(program::ARGUMENTS);
    let mut recorded = Program::start(&mut record, &["work"]);
    recorded.orders(habit);
    // Once the archive has them, `record` has looked at the process since it took up its habit.
    recorded.orders(&["work"]);
    steptrace_testkit::wait_until(|| {
        let info = place.steptrace(&["info", "--json", "run.steptrace"]);
        info.code == Some(0) && info.json()["events"]["decoded"] == 2 * WORK
    });
    assert_eq!(place.clean(), 0);
    recorded.orders(&["work"]);
    recorded.finish();
    assert_whole(place, "run.steptrace", 3 * WORK);
    assert_eq!(place.list(&place.dir), [""; 0]);
}

fn of_a_plain_program(place: &Place) {
    main_job(place, &[]);
}

fn of_a_daemon_that_closes_its_descriptors(place: &Place) {
    main_job(place, &["close descriptors"]);
}

in_every_place!(of_a_plain_program);
in_every_place!(of_a_daemon_that_closes_its_descriptors);

#[test]
fn record_keeps_every_event_of_the_example_in_a_container() {
    let Some(image) = Image::new() else { return };
    if lacks(image.has("dataflow"), "the example, which `cargo test --workspace` builds") {
        return;
    }
    let place = Place::container(&image);
    place
        .steptrace(&["record", "-o", "run.steptrace", "--", "/binaries/dataflow", "--steps", "300"])
        .exits(0)
        .says("the rings are in /tmp");
    let info = place.json(&["info", "run.steptrace"]);
    assert!(info["events"]["written"].as_u64().unwrap() > 40_000, "{info:#}");
    assert_eq!(info["events"]["decoded"], info["events"]["written"]);
    assert!(items(&info["processes"]).iter().all(|process| process["state"] == "exited"));
    assert_eq!(place.list("/tmp"), [""; 0]);
}

#[test]
fn record_leaves_a_recording_that_it_could_not_read_whole() {
    let place = Place::temporary();
    let mut record = place.command(place.binary("steptrace"));
    record.env("STEPTRACE_BUDGET", "9000T").env("TMPDIR", place.dir.parent().unwrap());
    record.args(["record", "-o", "run.steptrace", "--"]).arg(place.binary("program")).args(program::ARGUMENTS);
    let said = place.dir.with_file_name("stderr");
    let mut recorded = Program::start(record.stderr(std::fs::File::create(&said).unwrap()), &["work"]);
    let folder = recorded.folder();
    std::fs::remove_file(folder.join("names")).unwrap();
    drop(recorded);
    assert!(std::fs::read_to_string(said).unwrap().contains("what is not in the archive stays in"));
    assert!(folder.join("ring-0").exists());
}
