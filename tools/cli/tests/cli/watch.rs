//! The figures and the verdicts behind `top`, from rounds whose times are known.

use steptrace_analysis::watch::{Standing, View, Watch};
use steptrace_decode::{Run, Selection};
use steptrace_testkit::synthetic::{Category, EventKind, Process, Recording, Site, key};

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;

/// Gives a watch one round for each of some seconds. `record` gets the rank and the start of the second.
fn watch(ranks: u64, seconds: u64, record: impl Fn(&Recording, u64, u64)) -> Watch {
    let (mut watch, processes) =
        (Watch::default(), Vec::from_iter((0..ranks).map(|it| Process::new().run("job").rank(it).pid(100 + it))));
    for from_ns in (1..=seconds).map(|second| second * SECOND) {
        let image = |(rank, process): (u64, &Process)| {
            process.clone().copied_at(from_ns + SECOND).image(|recording| record(recording, rank, from_ns))
        };
        let round = Run::from_images((0..).zip(&processes).map(image)).unwrap();
        watch.add(&round, &Selection::default(), round.processes()[0].ended_ns().unwrap());
    }
    watch
}

fn standings(view: &View<'_>) -> Vec<Standing> {
    view.processes.iter().map(|process| process.standing).collect()
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= expected / 100.0, "{found} is not {expected}");
}

#[test]
fn the_rank_that_the_others_wait_for_is_named_and_the_rates_are_of_one_rank() {
    let watch = watch(3, 5, |recording, rank, from_ns| {
        let mut main = recording.thread("main");
        for start_ns in (from_ns..from_ns + SECOND).step_by(100 * MS as usize) {
            let (id, arrival_ns) = (start_ns / (100 * MS), start_ns + if rank == 1 { 90 * MS } else { 30 * MS });
            main.step(id, start_ns..start_ns + 100 * MS, |main| {
                main.point(Site::new(EventKind::Counter, "depth"), start_ns, &[(key::VALUE, id.into())]);
                main.span(Site::activity("dense", "MatMul"), start_ns..arrival_ns, &[]);
                let during = arrival_ns..start_ns + 100 * MS;
                main.nest(Site::region("reduce").category(Category::Communication), during.clone(), |main| {
                    main.span(
                        Site::collective("all_reduce"),
                        during,
                        &[(key::GROUP, "all".into()), (key::SEQ, id.into())],
                    );
                });
            });
        }
    });
    let view = watch.view();
    assert_eq!(standings(&view), [Standing::Running, Standing::HoldsUp, Standing::Running]);
    assert_near(view.processes[0].communication, 0.7);
    assert_near(view.sessions[0].per_second, 10.0);
    let dense = view.ops.iter().find(|op| op.row.name.as_deref() == Some("dense")).unwrap();
    assert_near(dense.load, 1.5);
    assert_near(dense.per_second, 30.0);
    assert_eq!((view.counters[0].last, view.counters[0].range), (59.0, Some((10.0, 59.0))));
}

#[test]
fn a_rank_that_falls_behind_is_counted_in_steps_of_its_main_session() {
    let watch = watch(2, 4, |recording, rank, from_ns| {
        let (mut main, mut loader, step_ns) =
            (recording.thread("main"), recording.thread("loader"), (1 + rank) * 100 * MS);
        for start_ns in (from_ns..from_ns + SECOND).step_by(step_ns as usize) {
            main.step((start_ns - SECOND) / step_ns, start_ns..start_ns + step_ns, |main| {
                main.span(Site::region("work"), start_ns..start_ns + MS, &[]);
            });
        }
        let (load, _) = loader.begin_step(7, Some("input"), from_ns + 990 * MS);
        loader.end(load, from_ns + 995 * MS);
    });
    let view = watch.view();
    assert_eq!(standings(&view), [Standing::Running, Standing::Behind(20)]);
    assert_eq!(view.processes[1].step, Some(("", 19)));
}

#[test]
fn a_step_that_several_threads_open_counts_once() {
    let watch = watch(1, 3, |recording, _, from_ns| {
        for mut worker in ["one", "other"].map(|name| recording.thread(name)) {
            for start_ns in (from_ns..from_ns + SECOND).step_by(250 * MS as usize) {
                worker.step(start_ns, start_ns..start_ns + 250 * MS, |_| {});
            }
        }
    });
    assert_near(watch.view().sessions[0].per_second, 4.0);
}

#[test]
fn a_heartbeat_does_not_hide_a_stuck_step() {
    let watch = watch(1, 12, |recording, _, from_ns| {
        let (mut main, mut heartbeat) = (recording.thread("main"), recording.thread("heartbeat"));
        if from_ns == SECOND {
            main.step(0, SECOND..SECOND + MS, |_| {});
        }
        let _step = main.begin_step(1, None, SECOND + MS);
        let _op = main.begin(Site::region("load"), SECOND + 2 * MS, &[]);
        heartbeat.point(Site::instant("beat"), from_ns + 900 * MS, &[]);
    });
    let view = watch.view();
    assert!(matches!(standings(&view)[..], [Standing::Stuck(ns)] if ns.abs_diff(12 * SECOND) < 10 * MS), "{view:?}");
    assert_eq!(view.processes[0].inside.unwrap().name, "load");
    assert_eq!(view.sessions[0].per_second, 0.0);
}
