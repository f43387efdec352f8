//! Folders that were copied by hand.

use crate::place::Place;
use crate::tool::run;

const COPIERS: [&str; 3] =
    ["cp -r steptrace.data $0", "cp -a steptrace.data $0", "mkdir $0 && tar -c steptrace.data | tar -x -C $0"];

fn copy(place: &Place, name: &str) -> [String; 3] {
    std::array::from_fn(|number| {
        let name = format!("{name}-{number}");
        run(place.command("sh").args(["-c", COPIERS[number], &name])).exits(0);
        name
    })
}

#[test]
fn a_copy_says_that_its_process_died_only_if_it_had() {
    let place = Place::temporary();
    let mut program = place.start(&["work", "begin a step"]);
    let early = copy(&place, "early");
    let cannot_know = |path: &str| {
        let said = ["explain", "stacks", "info"].map(|command| place.steptrace(&[command, path]).exits(0).stdout);
        assert!(said.iter().all(|text| !text.contains("died")), "{said:#?}");
        assert!(said[0].contains("was last seen in load in step 7"), "{}", said[0]);
        assert!(said[1].contains("cannot be told") && said[2].contains("(unknown)"), "{said:#?}");
    };
    cannot_know(&early[0]);
    program.kill();
    early.iter().for_each(|path| cannot_know(path));
    place.steptrace(&["snapshot", "-o", "early.steptrace", &early[0]]).exits(0);
    cannot_know("early.steptrace");
    assert_eq!(place.json(&["stacks", &early[0], "steptrace.data"])["processes"][0]["state"], "died");
    assert_eq!(place.json(&["stacks", "steptrace.data", &early[0]])["processes"][0]["state"], "died");
    for late in copy(&place, "late") {
        assert!(place.steptrace(&["explain", &late]).exits(0).stdout.contains("died in load in step 7"));
    }
    place.steptrace(&["clean", "--keep", "0", &early[0]]).exits(0);
    assert_eq!(place.list(&early[0]), [""; 0]);
}

#[test]
fn the_end_of_a_thread_is_not_that_of_its_process_and_the_next_thread_bears_witness() {
    let place = Place::temporary();
    let state = |name: &str| place.json(&["stacks", &copy(&place, name)[0]])["processes"][0]["state"].clone();
    let mut program = place.start(&["work on a thread that exits"]);
    assert_eq!(state("without"), "unknown");
    program.orders(&["work", "work on a thread that exits", "fork a child that ends"]);
    assert_eq!(state("with"), "unknown");
    program.kill();
    assert_eq!(state("dead"), "died");
}

#[test]
fn a_data_folder_that_the_recorder_made_is_hidden_from_git() {
    if steptrace_testkit::lacks_program("git") {
        return;
    }
    let place = Place::temporary();
    let shell = |script: &str| run(place.command("sh").args(["-c", script])).exits(0).stdout;
    shell("git init --quiet && mkdir mine");
    for dir in ["steptrace.data", "logs/traces", "mine"] {
        crate::program::Program::start(place.program().env("STEPTRACE_DIR", dir), &["work"]).finish();
    }
    assert_eq!(shell("git status --porcelain"), "?? mine/\n");
    assert_eq!((place.clean(), place.clean()), (1, 0));
    place.steptrace(&["info"]).exits(1).says("is empty");
}
