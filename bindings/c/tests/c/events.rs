//! What each call records.

use std::process::Command;
use std::sync::LazyLock;

use steptrace_decode::{Category, EventKind, Status};
use steptrace_testkit::{OwnedEvent, Scenario};

use crate::support::{Binary, LIBRARIES, Link, PACKAGE, listed, output_of};

static PROGRAM: LazyLock<Binary> = LazyLock::new(|| Binary::new("events.c", Link::Shared));

#[test]
fn every_type_of_value_is_recorded() {
    let decoded = PROGRAM.run("values").decode();
    assert_eq!(decoded.names(), ["load", "load"]);
    for load in &decoded.events {
        assert_eq!((load.category, load.level), (Category::Input, 1));
        assert_eq!(
            listed(&load.fields),
            "empty= ids=[18446744073709551615] interned=naïve is_last=true layout=row naïve=yes offset=-3 ratio=0.5 rows=64 \
             shape=[64, -1] tokens=512"
        );
        assert!(load.options["file"].ends_with("events.c"));
    }
}

#[test]
fn every_kind_has_its_category_and_its_options() {
    let decoded = PROGRAM.run("kinds").decode();
    for (name, kind, category, options) in [
        ("step", EventKind::Step, Category::Step, ""),
        ("gradient", EventKind::Transfer, Category::Communication, "bytes=4096 from=a to=b"),
        ("sent", EventKind::Sent, Category::Communication, "bytes=8 from=a to=b"),
        ("sending", EventKind::Sending, Category::Communication, "from=a id=2 to=b"),
        ("AllReduce", EventKind::Collective, Category::Communication, "group=dp seq=12 size=4"),
        ("conv", EventKind::Annotation, Category::Compute, "op_type=Conv2D"),
        ("launch", EventKind::Launch, Category::Launch, "correlation=17"),
        (
            "kernel",
            EventKind::DeviceWork,
            Category::Kernel,
            "correlation=17 device=/device:GPU:0 end=1800000000000040000 start=1800000000000000000",
        ),
        ("instant", EventKind::Instant, Category::User, ""),
        ("depth", EventKind::Counter, Category::User, "value=2.5"),
    ] {
        let event = decoded.one(name);
        let of_every_site = ["name", "kind", "category", "level", "file", "line", "field_name"];
        let own = event.options.iter().filter(|(name, _)| !of_every_site.contains(name));
        assert_eq!((event.kind, event.category, listed(own).as_str()), (kind, category, options));
        assert_eq!((event.step, event.session.as_deref()), (Some(7), Some("train")), "{name}");
    }
    assert_eq!((decoded.events.len(), decoded.one("step").number("batch")), (10, 64));
    assert_eq!(decoded.one("launch").annotation.as_deref(), Some("conv"));
    // The transfer was open, but detached.
    assert_eq!(decoded.one("sent").parent, decoded.one("step").id);
}

#[test]
fn a_span_can_be_marked() {
    let decoded = PROGRAM.run("marks").decode();
    for (name, value) in [("failed", "out of memory"), ("panicked", "true"), ("cleanup", "true"), ("cancelled", "true")]
    {
        assert_eq!(decoded.one(name).options[name], value);
    }
}

#[test]
fn registered_ops_have_their_graph_outputs_and_memory() {
    let decoded = PROGRAM.run("ops").decode();
    let (first, op) = (decoded.one("dense0"), decoded.one("dense1"));
    assert_eq!((first.end_ns, op.device.as_str()), (op.start_ns, "/device:CPU:3"));
    let expected = "graph_node=true session=train input=^weights output=1 dtype=19 shape=[64, 10] requested_bytes=2560 \
                    allocated_bytes=4096 allocator=cpu allocation_id=9 memory=cpu total_bytes=1 peak_bytes=2 \
                    live_bytes=3 bytes_in_use=4 temporary_bytes=5 persistent_bytes=6";
    let names = expected.split(' ').filter_map(|pair| Some(pair.split_once('=')?.0));
    assert_eq!(listed(names.map(|name| (name, &op.options[name]))), expected);
    assert!(op.options.contains_key("kernel_start") && op.options.contains_key("kernel_end"));
    assert_eq!(decoded.one("release").options["allocation_link"], op.options["allocation_link"]);
}

#[test]
fn contexts_flows_and_detached_spans_cross_threads() {
    let recorded = PROGRAM.run("threads");
    let decoded = recorded.decode();
    let (run, request, step) = (decoded.one("run"), decoded.one("request"), decoded.one("step"));
    assert_eq!((run.step, run.thread_name.as_str()), (Some(7), "a worker with a long name"));
    assert_eq!(run.options["follows"], decoded.one("schedule").options["flow"]);
    assert_eq!(decoded.one("after leaving").step, None);
    assert_eq!((request.status, request.number("status")), (Some(Status::Complete), 200));
    assert_eq!((step.status, step.options["failed"].as_str()), (Some(Status::Complete), "late"));
    assert_eq!(recorded.stderr, "");
}

#[test]
fn an_event_can_choose_its_category_level_and_step() {
    let decoded = PROGRAM.run_in(&Scenario::new().env("STEPTRACE", "1,wait=2"), &["choices"]).decode();
    let regions = decoded.events.iter().filter(|event| event.kind == EventKind::Region);
    assert_eq!(
        Vec::from_iter(regions.map(|event| (event.name.as_str(), event.category, event.level, event.step))),
        [("by context", Category::Wait, 2, Some(3)), ("by id", Category::User, 1, Some(3))]
    );
}

#[test]
fn the_hot_paths_record_what_the_general_one_does() {
    let mut events = PROGRAM.run("hot_paths").decode().events;
    events.sort_by_key(|event| event.start_ns);
    let names = events.iter().map(|event| event.name.as_str());
    assert!(names.eq(["bare", "a", "a", "b", "(unnamed)", "a", "b", "(unnamed)"].repeat(3)));
    let described =
        |it: &OwnedEvent| (it.kind, it.status, it.nests, it.parent.is_some(), listed(&it.options), listed(&it.fields));
    for (first, later) in events[..8].iter().cycle().zip(&events[8..]) {
        assert_eq!(described(later), described(first));
    }
}

#[test]
fn more_spans_than_there_are_slots_all_end() {
    let decoded = PROGRAM.run("many_open").decode();
    assert_eq!((decoded.all("nested").count(), decoded.all("detached").count()), (5000, 5000));
    assert!(decoded.events.iter().all(|event| event.status == Some(Status::Complete)));
}

#[test]
fn when_off_no_argument_is_evaluated_and_nothing_is_made() {
    // These two reach the gate in different ways: by a copy in the program, and through its table of addresses.
    let position_independent = Binary::with_flags("events.c", Link::Shared, &["-fPIC"]);
    for program in [&*PROGRAM, &position_independent, &Binary::new("events.c", Link::Static)] {
        assert!(!program.run_in(&Scenario::new().env("STEPTRACE", "0"), &["off"]).dir.exists());
    }
    let compiled_out = Binary::with_flags("events.c", Link::Nothing, &["-DSTEPTRACE_OFF", "-Wno-unused-function"]);
    assert!(!compiled_out.run("off").dir.exists());
}

#[test]
fn the_shared_library_exports_what_the_header_declares_and_the_entry_points_of_nvtx() {
    let symbols =
        output_of(Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(LIBRARIES.join("libsteptrace.so")));
    let header = std::fs::read_to_string(format!("{PACKAGE}/include/steptrace.h")).unwrap();
    let generated = header.split("#pragma GCC visibility pop").next().unwrap();
    let declarations =
        generated.lines().filter(|line| line.starts_with(char::is_alphabetic) && !line.starts_with("typedef"));
    let functions = declarations.filter_map(|line| line.split_once('(')?.0.rsplit(' ').next());
    let mut expected = Vec::from_iter(functions.chain([
        "steptrace_gate",
        "InitializeInjectionNvtx2",
        "InitializeInjectionNvtxExtension",
    ]));
    let mut exported = Vec::from_iter(symbols.lines());
    [&mut expected, &mut exported].into_iter().for_each(|names| names.sort_unstable());
    assert_eq!(exported, expected);
}
