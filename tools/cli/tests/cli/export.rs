//! `steptrace export`. The viewers' own readers check the formats in tests/interop.

use std::path::Path;

use serde_json::Value;
use steptrace_decode::{Catalog, Context, Selection};
use steptrace_testkit::synthetic::Value::Unix;
use steptrace_testkit::synthetic::{EventKind, Process, Site, StepState, Thread, key};
use tempfile::tempdir;

use crate::tool::{Ran, steptrace};

fn export(format: &str, filters: &[&str], dir: impl AsRef<Path>) -> Ran {
    steptrace(&[&["export", "--format", format, "-o", "-"], filters].concat(), dir).exits(0)
}

fn nested(dir: &Path) {
    Process::new().write(dir, |recording| {
        let mut main = recording.thread("main");
        for at_ns in [0, 1_000] {
            main.nest(Site::region("outer"), at_ns..at_ns + 100, |main| {
                main.nest(Site::region("a;b\n"), at_ns..at_ns + 60, |main| {
                    main.span(Site::activity("dense", "MatMul"), at_ns..at_ns + 25, &[]);
                });
                main.span(Site::activity("dense", "MatMul"), at_ns + 60..at_ns + 65, &[]);
                main.span(Site::transfer("weights"), at_ns + 70..at_ns + 77, &[]);
            });
        }
    });
}

#[test]
fn the_name_of_the_output_gives_the_format() {
    let (dir, out) = (tempdir().unwrap(), tempdir().unwrap());
    nested(dir.path());
    let path = |name: &str| out.path().join(name).to_str().unwrap().to_owned();
    for (name, format) in
        [("a.pftrace", "perfetto"), ("a.JSON", "Chrome"), ("a.folded", "folded"), ("a.xplane.pb", "xspace")]
    {
        steptrace(&["export", "-o", &path(name)], &dir).exits(0);
        steptrace(&["export", "--format", format, "-o", &path("given.out")], &dir).exits(0);
        assert!(std::fs::read(path(name)).unwrap() == std::fs::read(path("given.out")).unwrap(), "{name}");
    }
    steptrace(&["export", "-o", &path("a.txt")], &dir).exits(2).says("add --format");
    steptrace(&["export", "-o", &path("missing/a.json")], &dir).exits(1).says("its folder does not exist");
    steptrace(&["export", "--format", "parquet", "-o", &path("a.folded")], &dir).exits(2).says("need a folder");
    steptrace(&["export", "-o", &path("a.parquet")], &dir).exits(0);
    assert!(out.path().join("a.parquet/spans").is_dir());
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let dir = tempdir().unwrap();
    nested(dir.path());
    for format in ["perfetto", "chrome", "xspace", "folded"] {
        steptrace(&["export", "--format", format, "-o", "/dev/full"], &dir).exits(1).says("cannot write /dev/full");
    }
}

fn stacks(filters: &[&str], dir: impl AsRef<Path>) -> Vec<String> {
    let folded = export("folded", filters, dir).stdout;
    folded.lines().map(|line| line.trim_start_matches("synthetic pid 1000 on host;").to_owned()).collect()
}

#[test]
fn folded_stacks_have_self_times() {
    let dir = tempdir().unwrap();
    nested(dir.path());
    let expected = [
        "main;(off the stack);weights 14",
        "main;outer 70",
        r"main;outer;a\u{3b}b\n 70",
        r"main;outer;a\u{3b}b\n;dense 50",
        "main;outer;dense 10",
    ];
    assert_eq!(stacks(&[], &dir), expected);
    assert_eq!(stacks(&["--name", "outer", "--name", "dense"], &dir), ["main;outer 70", "main;outer;dense 60"]);
}

#[test]
fn folded_stacks_keep_overlapping_spans_and_show_the_gap() {
    let dir = tempdir().unwrap();
    Process::new().buffer_bytes(64 << 10).write(&dir, |recording| {
        let mut main = recording.thread("main");
        (0..100_000).for_each(|at_ns| main.span(Site::region("empty"), at_ns..at_ns, &[]));
        let first = main.begin(Site::region("first"), 200_000, &[]);
        let second = main.begin(Site::region("second"), 200_003, &[]);
        main.end(first, 200_005);
        main.end(second, 200_007);
    });
    let stacks = stacks(&[], &dir);
    assert!(stacks[0].starts_with("(lost events);") && stacks[0].contains(" events overwritten "), "{stacks:?}");
    assert_eq!(stacks[1..], ["main;first 3", "main;second 4"]);
}

#[test]
fn folded_stacks_nest_given_times_by_containment_in_any_order() {
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let given = |main: &mut Thread<'_>, name, at_ns, start_ns, end_ns| {
            main.span(Site::region(name), at_ns..at_ns, &[(key::START, Unix(start_ns)), (key::END, Unix(end_ns))]);
        };
        let mut main = recording.thread("main");
        main.nest(Site::region("run"), 0..1_000, |main| {
            given(main, "first", 900, 100, 130);
            given(main, "model", 901, 100, 300);
            given(main, "second", 902, 200, 250);
        });
        given(&mut main, "late", 5_000, 2_000, 2_400);
        given(&mut main, "part", 5_001, 2_100, 2_200);
    });
    let expected = [
        "main;(off the stack);late 300",
        "main;(off the stack);late;part 100",
        "main;run 800",
        "main;run;model 120",
        "main;run;model;first 30",
        "main;run;model;second 50",
    ];
    assert_eq!(stacks(&[], &dir), expected);
}

#[test]
fn a_cancelled_export_is_an_error() {
    let dir = tempdir().unwrap();
    nested(dir.path());
    let (run, context) = (Catalog::open([&dir]).unwrap().load_newest(), Context::default());
    context.cancel();
    for export in
        [steptrace_export::perfetto, steptrace_export::chrome, steptrace_export::xspace, steptrace_export::folded]
    {
        let error = export(&run, &Selection::default(), &context, &mut Vec::new()).unwrap_err();
        assert_eq!(error.to_string(), "the work was cancelled");
    }
}

#[test]
fn a_very_deep_stack_is_exported() {
    const DEPTH: u64 = 50_000;
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let mut main = recording.thread("main");
        let open: Vec<_> = (0..DEPTH).map(|_| main.begin(Site::region("f"), 0, &[])).collect();
        open.into_iter().rev().for_each(|span| main.end(span, 9));
    });
    assert_eq!(stacks(&[], &dir), [format!("main{} 9", ";f".repeat(DEPTH as usize))]);
    assert_eq!(export("chrome", &[], &dir).stdout.matches(r#""dur":0.009"#).count() as u64, DEPTH);
}

#[test]
fn frames_too_deep_to_repeat_keep_their_time() {
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let (mut main, site) = (recording.thread("main"), recording.site(Site::region(&"f".repeat(1000))));
        let open: Vec<_> = (0..100).map(|at_ns| main.begin(site, at_ns, &[])).collect();
        open.into_iter().rev().for_each(|span| main.end(span, 100));
    });
    let stacks = stacks(&[], &dir);
    assert_eq!((stacks.len(), stacks[17].rsplit(';').next()), (18, Some("(deeper) 83")));
}

/// Records with rank 0 sending and rank 1 receiving. Returns when each joined transfer left and arrived,
/// and what the tool said.
fn arrows(sender: impl Fn(&mut Thread<'_>), receiver: impl Fn(&mut Thread<'_>)) -> (Vec<(u64, u64)>, Ran) {
    let dir = tempdir().unwrap();
    let process = Process::new().run("job").buffer_bytes(64 << 10);
    process.clone().rank(0).write(&dir, |recording| sender(&mut recording.thread("main")));
    process.rank(1).write(&dir, |recording| receiver(&mut recording.thread("main")));
    let ran = export("chrome", &[], &dir);
    let trace = ran.json();
    let with_phase = |phase| trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase);
    let ns = |event: &Value| (event["ts"].as_f64().unwrap() * 1000.0).round() as u64;
    let arrival = |start: &Value| ns(with_phase("f").find(|end| end["id"] == start["id"]).unwrap());
    (with_phase("s").map(|start| (ns(start), arrival(start))).collect(), ran)
}

type Id<'a> = &'a [(u32, steptrace_testkit::synthetic::Value<'a>)];

fn send(thread: &mut Thread<'_>, at_ns: u64, id: Id<'_>) {
    thread.point(Site::new(EventKind::Sent, "x"), at_ns, id);
}

fn receive(thread: &mut Thread<'_>, at_ns: u64, id: Id<'_>) {
    thread.span(Site::transfer("x"), at_ns..at_ns, id);
}

fn in_step(thread: &mut Thread<'_>, session: Option<&str>, at_ns: u64, inside: impl FnOnce(&mut Thread<'_>)) {
    let (step, _) = thread.begin_step(1, session, at_ns);
    inside(thread);
    thread.end(step, at_ns);
    thread.enter(StepState::NONE);
}

#[test]
fn ids_are_compared_as_text() {
    let (arrows, ran) = arrows(
        |main| {
            send(main, 1, &[(key::ID, 7.into())]);
            send(main, 2, &[(key::ID, 8.into())]);
            send(main, 3, &[(key::FROM, "ab".into()), (key::TO, "c".into())]);
        },
        |main| {
            receive(main, 11, &[(key::ID, "7".into())]);
            receive(main, 12, &[(key::ID, "08".into())]);
            receive(main, 13, &[(key::FROM, "a".into()), (key::TO, "bc".into())]);
        },
    );
    assert_eq!(arrows, [(1, 11)]);
    ran.says("2 sends have no receive in the recording, and 2 receives have no send");
}

#[test]
fn sessions_tell_steps_apart() {
    let (arrows, _) = arrows(
        |main| {
            in_step(main, Some("train"), 1, |main| send(main, 1, &[]));
            in_step(main, Some("eval"), 2, |main| send(main, 2, &[]));
            main.enter(StepState { id: 1, serial: StepState::BY_ID, ..StepState::NONE });
            send(main, 3, &[(key::ID, 0.into())]);
        },
        |main| {
            in_step(main, Some("eval"), 11, |main| receive(main, 11, &[]));
            in_step(main, Some("train"), 12, |main| {
                receive(main, 12, &[]);
                receive(main, 12, &[(key::ID, 0.into())]);
            });
        },
    );
    assert_eq!(arrows, [(1, 12), (2, 11), (3, 12)]);
}

#[test]
fn a_repeated_step_joins_by_order_or_on_an_id_and_only_if_nothing_is_lost() {
    for (lost_events, expected) in [(0, vec![(1, 11), (2, 11)]), (100_000, vec![])] {
        let (arrows, ran) = arrows(
            |main| {
                (0..lost_events).for_each(|_| main.point(Site::instant("filler"), 0, &[]));
                in_step(main, None, 1, |main| send(main, 1, &[]));
                in_step(main, None, 2, |main| send(main, 2, &[(key::ID, 5.into())]));
            },
            |main| {
                in_step(main, None, 11, |main| {
                    receive(main, 11, &[]);
                    receive(main, 11, &[(key::ID, 5.into())]);
                });
            },
        );
        assert_eq!(arrows, expected);
        assert_eq!(ran.stderr.contains("2 sends have no receive"), lost_events > 0, "{}", ran.stderr);
    }
}

#[test]
fn no_arrow_points_back_in_time() {
    let (arrows, ran) = arrows(|main| send(main, 9, &[]), |main| receive(main, 5, &[]));
    assert_eq!(arrows, []);
    ran.says("arrived before they were sent");
}

#[test]
fn a_send_that_blocks_has_its_arrow_from_its_start() {
    let send = |main: &mut Thread<'_>| main.span(Site::new(EventKind::Sending, "x"), 2..9, &[]);
    assert_eq!(arrows(send, |main| receive(main, 11, &[])).0, [(2, 11)]);
}

#[test]
fn a_correlation_id_that_is_used_again_leads_to_the_work_of_each_launch() {
    let launches = |main: &mut Thread<'_>| {
        for at_ns in [1_000_000, 2_000_000] {
            main.point(Site::new(EventKind::Launch, "kernel"), at_ns, &[(key::CORRELATION, 7.into())]);
            let work = [(key::CORRELATION, 7.into()), (key::START, Unix(at_ns + 10)), (key::END, Unix(at_ns + 20))];
            main.span(Site::new(EventKind::DeviceWork, "kernel"), at_ns + 50..at_ns + 50, &work);
        }
    };
    assert_eq!(arrows(launches, |_| {}).0, [(1_000_000, 1_000_020), (2_000_000, 2_000_020)]);
}
