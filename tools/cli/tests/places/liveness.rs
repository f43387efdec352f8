//! Who reads as running, and from where.

use steptrace_testkit::mounts::Mount;

use crate::place::{Image, Place, in_every_place};

/// The ways to start that leave the fewest signs of life.
const HABITS: [&[&str]; 4] = [
    &["work"],
    &["work", "close descriptors"],
    &["work on a thread that exits"],
    &["work on a thread that exits", "close descriptors"],
];

fn a_parent_that_is_gone_reads_as_dead_beside_its_child(place: &Place) {
    for (habit, end) in HABITS.into_iter().flat_map(|habit| [(habit, "zombie"), (habit, "exec")]) {
        let mut parent = place.start(habit);
        parent.orders(&["fork a child that stays"]);
        assert_eq!(place.states(), ["running", "running"], "{habit:?}");
        if end == "exec" {
            parent.orders(&["exec"])
        } else {
            parent.kill_without_reaping()
        }
        assert_eq!(place.states(), ["died", "running"], "{habit:?} {end}");
        drop(parent);
        steptrace_testkit::wait_until(|| place.states() == ["died", "died"]);
        assert_eq!(place.clean(), 1);
    }
}

in_every_place!(a_parent_that_is_gone_reads_as_dead_beside_its_child);

#[test]
fn a_container_is_read_from_its_host_and_from_its_neighbour() {
    let Some(image) = Image::new() else { return };
    let (inside, neighbour) = (Place::container(&image), Place::container(&image));
    let [above, below] = [&image.root.path, &image.root.upper()].map(|root| Place::in_folder(&root.join("work"), ()));
    for habit in HABITS {
        let mut program = inside.start(habit);
        // The last habit leaves no sign at all that another container can see.
        let has_signs = habit != HABITS[3];
        assert_eq!([above.states(), below.states()], [["running"]; 2], "{habit:?}");
        assert_eq!(neighbour.states(), [if has_signs { "running" } else { "unknown" }], "{habit:?}");
        assert_eq!([&above, &below, &neighbour].map(Place::clean), [0; 3]);
        program.kill();
        assert_eq!([inside.states(), below.states()], [["died"]; 2], "{habit:?}");
        assert_eq!(neighbour.states(), [if habit[0] == "work" { "died" } else { "unknown" }], "{habit:?}");
        assert_eq!(inside.clean(), 1);
    }
}

#[test]
fn containers_that_share_a_volume_see_who_runs() {
    let Some(image) = Image::new() else { return };
    let [inside, neighbour] = [(); 2].map(|()| Place::container(&image).on_volume());
    for habit in HABITS {
        let mut program = inside.start(habit);
        assert_eq!((neighbour.states(), neighbour.clean()), (vec!["running".to_owned()], 0), "{habit:?}");
        program.kill();
        assert_eq!((neighbour.states(), neighbour.clean()), (vec!["died".to_owned()], 1), "{habit:?}");
    }
}

#[test]
fn a_daemon_that_hides_its_mappings_reads_as_running() {
    let Some(place) = Place::on(Mount::overlay()) else { return };
    let mut daemon = place.start(&["work", "close descriptors", "drop root"]);
    // Root in a container lacks this capability.
    let state = || {
        let mut tool = place.command("setpriv");
        tool.arg("--bounding-set=-sys_ptrace").arg(place.binary("steptrace")).args(["stacks", "--json"]);
        crate::tool::run(&mut tool).exits(0).json()["processes"][0]["state"].clone()
    };
    assert_eq!(state(), "running");
    daemon.kill_without_reaping();
    assert_eq!(state(), "died");
}

fn losing_the_lock_file_is_no_death(place: &Place) {
    let mut program = place.start(&["work"]);
    crate::tool::run(place.command("rm").arg(program.folder().join("lock"))).exits(0);
    assert_eq!((place.states(), place.clean()), (vec!["running".to_owned()], 0));
    program.kill();
    assert_eq!(place.clean(), 1);
}

in_every_place!(losing_the_lock_file_is_no_death);
