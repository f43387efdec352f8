//! Removing what earlier starts have left: `STEPTRACE_KEEP` and `clean`.

use std::time::{Duration, SystemTime};

use serde_json::json;
use steptrace_testkit::mounts::Mount;

use crate::place::{Image, Place};
use crate::program::Program;
use crate::tool::{column, run};

#[track_caller]
fn start(place: &Place, variables: &[(&str, &str)], orders: &[&str]) -> Program {
    Program::start(place.program().envs(variables.iter().copied()), orders)
}

fn count(place: &Place) -> usize {
    place.list(&place.dir).len()
}

#[test]
fn each_new_container_removes_what_the_earlier_ones_left() {
    let Some(image) = Image::new() else { return };
    let cases = [
        (true, false, "work on a thread that exits"),
        (false, false, "work"),
        (true, true, "work"),
        (false, true, "work on a thread that exits"),
    ];
    for (has_volume, reboots, work) in cases {
        // Those that are still there keep the new ones from getting the same pid namespace.
        let mut earlier = Vec::new();
        let new = |number: usize| {
            let place =
                Place::container_in_boot(&image, &if reboots { format!("boot-{number}") } else { String::new() });
            if has_volume { place.on_volume() } else { place }
        };
        for number in 0..3 {
            let place = new(number);
            start(&place, &[("STEPTRACE_KEEP", "1")], &[work]).kill();
            assert_eq!(place.states(), vec!["died"; (number + 1).min(2)], "{has_volume} {reboots} {work}");
            earlier.push(place);
        }
        let last = new(3);
        last.clean();
        assert_eq!(count(&last), 0);
    }
}

const FORKS: [&str; 3] = ["fork a child that ends"; 3];

/// Starts the program with `STEPTRACE_KEEP`, and counts the recordings that are there afterwards.
fn count_after_keeping(place: &Place, starts: &str) -> usize {
    start(place, &[("STEPTRACE_KEEP", starts)], &["work"]).finish();
    count(place)
}

#[test]
fn a_server_and_its_forks_are_one_start() {
    let place = Place::temporary();
    let mut server = start(&place, &[("STEPTRACE_KEEP", "0")], &["work"]);
    server.orders(&FORKS);
    assert_eq!(count_after_keeping(&place, "0"), 5);
    server.kill();
    assert_eq!(["2", "2"].map(|starts| count_after_keeping(&place, starts)), [6, 3]);
}

#[test]
fn so_are_the_forks_of_a_server_that_records_nothing_itself() {
    let place = Place::temporary();
    let mut server = start(&place, &[("STEPTRACE_KEEP", "0")], &FORKS);
    assert_eq!(count(&place), 3);
    server.kill();
    assert_eq!(["1", "1"].map(|starts| count_after_keeping(&place, starts)), [4, 2]);
}

#[test]
fn clean_counts_attempts_and_a_survivor_goes_with_its_last() {
    let place = Place::temporary();
    let rank =
        |rank| start(&place, &[("STEPTRACE_RUN", "job"), ("RANK", rank), ("WORLD_SIZE", "2")], &["begin a step"]);
    let survivor = rank("0");
    (0..3).for_each(|_| rank("1").kill());
    let attempts = |limits: &[&str], list: &str| column(&place.json(&[&["clean"], limits].concat())[list], "attempt");
    assert_eq!(attempts(&["-n", "--older-than", "1ns"], "removed"), json!([1, 0]));
    assert_eq!((attempts(&["--keep", "1"], "removed"), count(&place)), (json!([0]), 3));
    survivor.finish();
    assert!(place.steptrace(&["clean", "--keep", "1"]).exits(0).stdout.contains("Removed 1 attempt"));
    assert_eq!((count(&place), place.clean(), count(&place)), (2, 1, 0));
}

#[test]
fn the_ranks_of_an_attempt_are_kept_and_removed_together() {
    let place = Place::temporary();
    let rank = |rank, keep| {
        let job = [("STEPTRACE_RUN", "job"), ("RANK", rank), ("WORLD_SIZE", "3"), ("STEPTRACE_KEEP", keep)];
        start(&place, &job, &["begin a step"])
    };
    let first = rank("0", "0");
    rank("1", "0").kill();
    let last = rank("2", "0");
    assert_eq!((count(&place), place.clean()), (3, 0));
    drop((first, last));
    for _ in 0..2 {
        drop(["0", "1", "2"].map(|number| rank(number, "1")));
        assert_eq!(count(&place), 6);
    }
}

#[test]
fn rings_in_local_storage_go_with_the_folder_that_points_to_them() {
    let (Some(place), local) = (Place::on(Mount::fuse()), tempfile::tempdir_in("/dev/shm").unwrap()) else { return };
    let variables = [("STEPTRACE_KEEP", "1"), ("TMPDIR", local.path().to_str().unwrap())];
    let _live = start(&place, &variables, &["work", "close descriptors"]);
    (0..4).for_each(|_| start(&place, &variables, &["work"]).kill());
    assert_eq!(place.states(), ["running", "died", "died"]);
    assert_eq!(place.list(local.path()).len(), 3);
}

#[test]
fn a_container_says_at_the_start_if_its_volume_would_not_get_the_rings_of_a_crash() {
    let Some(image) = Image::new() else { return };
    let Some(fuse) = Mount::fuse() else { return };
    run(std::process::Command::new("mount").arg("--bind").args([&fuse.path, &image.volume.path])).exits(0);
    let place = Place::container(&image);
    let said = |place: &Place| {
        let script = "printf 'work\\nfork a child that ends\\n' | \"$0\" \"$@\"";
        let mut command = place.command("sh");
        command.env("STEPTRACE", "1").args(["-c", script]).arg(place.binary("program")).args(crate::program::ARGUMENTS);
        run(&mut command).exits(0).stderr
    };
    assert_eq!(said(&place), "");
    let warning = said(&place.on_volume());
    assert!(warning.lines().count() == 1 && warning.contains("in /tmp, and go with this container"), "{warning}");
    run(std::process::Command::new("umount").arg(&image.volume.path)).exits(0);
}

#[test]
fn a_folder_that_a_kill_left_half_made_is_removed_once_it_is_old() {
    let place = Place::temporary();
    start(&place, &[], &["work"]).finish();
    let names = [".program-0123456789abcdef", ".program-fedcba9876543210", ".mine"];
    let [old, new, mine] = names.map(|name| place.dir.join(name));
    for folder in [&old, &new, &mine] {
        std::fs::create_dir(folder).unwrap();
        std::fs::write(folder.join("process"), "").unwrap();
    }
    for folder in [&old, &mine] {
        std::fs::File::open(folder).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    }
    place.clean();
    assert_eq!([old, new, mine].map(|folder| folder.exists()), [false, true, true]);
}
