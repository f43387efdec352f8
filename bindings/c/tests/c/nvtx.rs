//! Programs that use NVIDIA's own NVTX. `tests/nvtx/run` installs that, and runs these tests.

use std::path::PathBuf;
use std::sync::LazyLock;

use steptrace_decode::{Category, EventKind, State, Status};
use steptrace_testkit::{Decoded, Scenario, command};

use crate::support::{Binary, LIBRARIES, Link, PACKAGE, listed, states};

/// Where the packages are installed.
static PACKAGES: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::var_os("NVTX_PACKAGES").expect("tests/nvtx/run").into());
/// With the headers of CUDA 12 and of CUDA 13.
static PROGRAMS: LazyLock<[Binary; 2]> =
    LazyLock::new(|| ["nvtx", "cu13"].map(|folder| compile("nvtx.c", folder, Link::Nothing, &[])));

fn compile(source: &str, folder: &str, link: Link, flags: &[&str]) -> Binary {
    let include = PACKAGES.join(format!("nvidia/{folder}/include"));
    Binary::with_flags(source, link, &[&["-isystem", include.to_str().unwrap()], flags].concat())
}

fn injected() -> Scenario {
    Scenario::new().env("NVTX_INJECTION64_PATH", LIBRARIES.join("libsteptrace.so"))
}

fn decoded(case: &str) -> impl Iterator<Item = Decoded> {
    PROGRAMS.iter().map(move |program| program.run_in(&injected(), &[case]).decode())
}

#[test]
#[ignore = "needs NVTX"]
fn ranges_are_regions_and_marks_are_instants() {
    for decoded in decoded("ranges") {
        let [outer, wide, started, mark] = ["outer", "wide 🦀", "started", "mark"].map(|name| decoded.one(name));
        assert_eq!((outer.kind, outer.category, outer.level), (EventKind::Region, Category::User, 1));
        assert_eq!((wide.parent, mark.parent, mark.kind), (outer.id, wide.id, EventKind::Instant));
        assert!(started.status == Some(Status::Complete) && started.end_ns >= outer.end_ns);
        assert_eq!([decoded.one("wide mark").kind, decoded.one("wide started").kind], [mark.kind, outer.kind]);
        assert!(decoded.events.len() == 6 && decoded.events.iter().all(|event| event.fields.is_empty()));
    }
}

#[test]
#[ignore = "needs NVTX"]
fn each_domain_has_its_own_stack_and_categories() {
    for decoded in decoded("domains") {
        let [read, between, send, started] = ["read", "between", "send", "started"].map(|name| decoded.one(name));
        assert_eq!(
            [read, between, send, started].map(|event| listed(&event.fields)),
            [
                "domain=io nvtx_category=disk",
                "nvtx_category=of the default domain",
                "domain=net nvtx_category=1",
                "domain=io nvtx_category=disk"
            ]
        );
        assert!([read.start_ns, send.start_ns, read.end_ns, between.start_ns, send.end_ns].is_sorted());
    }
}

#[test]
#[ignore = "needs NVTX"]
fn each_type_of_payload_is_a_field() {
    for decoded in decoded("payloads") {
        let payloads = decoded.events.iter().map(|event| event.fields.get("payload").map_or("none", String::as_str));
        assert_eq!(Vec::from_iter(payloads), ["18446744073709551615", "-1", "0.25", "7", "-7", "1.5", "none"]);
    }
}

#[test]
#[ignore = "needs NVTX"]
fn the_extensions_give_counters_and_ranges_that_ordinary_calls_can_end() {
    let decoded =
        compile("nvtx_extensions.c", "cu13", Link::Nothing, &[]).run_in(&injected(), &["extensions"]).decode();
    let [depth, load] = ["depth", "load"].map(|name| decoded.one(name));
    assert_eq!((depth.kind, listed(&depth.fields).as_str()), (EventKind::Counter, "domain=io"));
    assert_eq!([&depth.options["value"], &load.options["value"]], ["-3", "0.5"]);
    let unnamed = Vec::from_iter(decoded.all("(unnamed)").map(|event| (event.status, event.parent)));
    let ended = Some(Status::Complete);
    assert_eq!(unnamed, [(ended, decoded.one("outer").id), (ended, None), (None, None)]);
}

#[test]
#[ignore = "needs NVTX"]
fn threads_get_their_names() {
    for decoded in decoded("thread_names") {
        assert_eq!(decoded.events.len(), 4);
        decoded.events.iter().for_each(|mark| assert_eq!(mark.thread_name, mark.name));
    }
}

#[test]
#[ignore = "needs NVTX"]
fn mistakes_harm_no_other_range() {
    for decoded in decoded("mistakes") {
        let count = |name| decoded.all(name).filter(|range| range.status == Some(Status::Complete)).count();
        assert_eq!(["bystander", "ended", "(unnamed)", "caf\u{fffd}", "a\u{fffd}"].map(count), [2, 1, 4, 1, 1]);
        assert!(decoded.all("bystander").all(|range| range.end_ns >= decoded.one("last").start_ns));
    }
}

#[test]
#[ignore = "needs NVTX"]
fn ranges_nest_to_any_depth() {
    for decoded in decoded("deep") {
        let deep = Vec::from_iter(decoded.all("deep"));
        assert!(deep.len() == 100 && deep.iter().all(|range| range.end_ns >= decoded.one("bottom").end_ns));
        assert!(deep.is_sorted_by_key(|range| (range.end_ns, std::cmp::Reverse(range.start_ns))));
    }
}

#[test]
#[ignore = "needs NVTX"]
fn a_fork_cannot_pop_its_parents_range_and_a_kill_leaves_it_open() {
    let recorded = PROGRAMS[0].start(&injected(), &["killed_after_fork"]).wait();
    let decoded = recorded.decode();
    assert_eq!(states(&recorded), [State::Died, State::Exited]);
    assert_eq!(["parent", "child"].map(|name| decoded.one(name).status), [Some(Status::Open), Some(Status::Complete)]);
}

#[test]
#[ignore = "needs NVTX"]
fn without_the_switch_nothing_is_recorded_and_levels_are_still_right() {
    assert!(!PROGRAMS[0].run_in(&injected().env("STEPTRACE", ""), &["ranges"]).dir.exists());
}

#[test]
#[ignore = "needs NVTX"]
fn ranges_are_in_the_programs_steps_whichever_copy_of_the_library_is_named() {
    let (program, scratch) = (compile("nvtx.c", "cu13", Link::Shared, &["-DWITH_STEPS"]), tempfile::tempdir().unwrap());
    let copy = scratch.path().join("libsteptrace.so");
    std::fs::copy(LIBRARIES.join("libsteptrace.so"), &copy).unwrap();
    for scenario in [injected(), injected().env("NVTX_INJECTION64_PATH", copy)] {
        let recorded = program.run_in(&scenario, &["in_step"]);
        let events = recorded.decode().events;
        assert!(events.len() == 7 && events.iter().all(|event| event.step == Some(7)) && states(&recorded).len() == 1);
    }
}

#[test]
#[ignore = "needs NVTX"]
fn the_python_package_is_recorded() {
    let mut python = command("python3");
    python.arg("-P").arg(format!("{PACKAGE}/tests/c/programs/annotated.py")).env("PYTHONPATH", &*PACKAGES);
    let recorded = injected().spawn_program(&mut python).wait();
    assert!(recorded.status.success(), "{}", recorded.stderr);
    let decoded = recorded.decode();
    assert_eq!(
        ["epoch", "load", "naïve", "started"].map(|name| listed(&decoded.one(name).fields)),
        ["domain=training nvtx_category=outer payload=3", "", "payload=0.5", "domain=training"]
    );
    assert_eq!(decoded.one("load").parent, decoded.one("epoch").id);
    assert!(decoded.names()[4..].iter().map(|name| name.parse::<u32>().unwrap()).eq(0..2000));
}
