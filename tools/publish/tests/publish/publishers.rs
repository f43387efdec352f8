//! Publishers and profile handlers: what they get, and that they cannot hurt the runtime.

use std::sync::{Arc, Barrier};
use std::time::{Duration, UNIX_EPOCH};

use steptrace::{Op, Schedule, activity};
use steptrace_publish::*;

use crate::{CPU, Log, PATIENCE, names, traced, unrecorded, work};

const ALL_BUT_ASKED: &[&str] = &["graph", "node", "done", "stats"];

fn run_steps(graph: &Graph, ids: std::ops::Range<u64>) {
    for id in ids {
        let step = graph.begin_step(id, &RunOptions::new());
        activity!("op", "Op").end();
        assert_eq!(step.finish(), None);
    }
}

#[test]
fn the_factory_makes_one_publisher_for_each_graph() {
    unrecorded(|| {
        let (log, options) = (Log::default(), SessionOptions::new().timeline_step(1));
        let (for_factory, expected_options) = (log.clone(), options.clone());
        let session = Session::new("train", options).publisher_factory(move |graph| {
            assert_eq!(graph.options, &expected_options);
            for_factory
                .add(format!("made {} {:?} {:?} {:?}", graph.session, graph.feeds, graph.fetches, graph.targets));
            Box::new(for_factory.clone())
        });
        let ops = [Op::builder("x", "Const").register(), Op::builder("y", "Relu").input("x").device("/gpu").register()];
        run_steps(&session.register(GraphSpec::new().ops(&ops).feeds(["in:0"]).fetches(["y:0"]).targets(["t"])), 5..7);
        let made = r#"made train ["in:0"] ["y:0"] ["t"]"#;
        let expected = [made, "graph /gpu y=Relu(x)", &format!("graph {CPU} x=Const()"), "stats 5: op", "stats 6: op"];
        assert_eq!(log.lines(&session, &["made", "graph", "stats"]), expected);
        session.register(GraphSpec::new());
        assert_eq!(log.lines(&session, &["made"]), [made, "made train [] [] []"]);
    });
}

#[test]
fn the_default_publisher_does_nothing() {
    unrecorded(|| {
        let without = Session::new("train", SessionOptions::new().timeline_step(1));
        let no_op = Session::new("train", SessionOptions::new()).publisher_factory(|_| Box::new(NoOpPublisher));
        for session in [without, no_op] {
            let step = session.register(GraphSpec::new()).begin_step(0, &RunOptions::new());
            assert!(!activity!("op", "Op").is_recording());
            assert_eq!(
                (step.finish(), session.flush(PATIENCE), session.counts()),
                (None, true, PublishCounts::default())
            );
        }
    });
}

#[test]
fn timeline_step_publishes_in_full_and_returns_only_what_was_asked_for() {
    unrecorded(|| {
        let log = Log::default();
        let session = log.session(SessionOptions::new().timeline_step(3));
        let graph = session.register(GraphSpec::new());
        for id in 100..107 {
            let is_traced = matches!(id, 103 | 104);
            let step = graph.begin_step(id, &traced(if is_traced { TraceLevel::Software } else { TraceLevel::None }));
            work();
            let returned = step.finish().map(|metadata| names(&metadata.step_stats.unwrap()));
            assert_eq!(returned.as_deref(), is_traced.then_some("conv"));
        }
        let full = |id| format!("stats {id}: conv:Conv2D RecvTensor conv");
        assert_eq!(log.lines(&session, &["stats"]), [full(100), full(103), "stats 104: conv".to_owned(), full(106)]);
        assert_eq!((session.counts().published, graph.execution_count()), (4, 7));
    });
}

#[test]
fn a_schedule_publishes_its_record_steps() {
    unrecorded(|| {
        let log = Log::default();
        let session = log.session(SessionOptions::new().schedule(Schedule::new(1, 1, 2).repeat(2).skip_first(1)));
        run_steps(&session.register(GraphSpec::new()), 0..20);
        assert_eq!(log.lines(&session, &["stats"]), [3, 4, 7, 8].map(|id| format!("stats {id}: op")));
    });
}

#[test]
fn a_handler_gets_the_ops_then_the_transfers_then_the_outcome() {
    unrecorded(|| {
        let now = || UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
        let pause = Duration::from_millis(3);
        let (log, dense) = (Log::profiling(71), Op::builder("dense", "MatMul").input("x").device("/tpu").register());
        let session = log.session(SessionOptions::new());
        let graph = session.register(GraphSpec::new().ops([&dense]));
        graph.begin_step(70, &RunOptions::new()).finish();
        let (before, mut step) = (now(), graph.begin_step(71, &RunOptions::new()));
        dense.begin().end();
        work();
        std::thread::sleep(pause);
        step.begin_cleanup();
        std::thread::sleep(pause);
        step.fail("out of memory");
        assert_eq!(step.finish(), None);
        let expected = [
            "graph /tpu dense=MatMul(x)",
            "node /gpu/stream:0|conv:Conv2D|false|conv:Conv2D|conv:Conv2D|winograd@@conv",
            &format!("node {CPU}|conv|false|conv|conv|conv = Conv2D()"),
            "node /tpu|dense|false|dense|MatMul|dense = MatMul(x)",
            &format!("node {CPU}|RecvTensor|true||RecvTensor|[8B] w from /task:1 to {CPU}"),
            r#"done 2 Some("out of memory")"#,
            "stats 71: conv:Conv2D RecvTensor conv dense",
        ];
        assert_eq!(log.lines(&session, ALL_BUT_ASKED), expected);
        let (start_ns, end_ns, cleanup) = log.outcomes.lock().unwrap()[0];
        assert!(before < start_ns && end_ns < now() + 1_000_000, "{before} {start_ns} {end_ns}");
        assert!(pause <= cleanup && Duration::from_nanos(end_ns - start_ns) >= 2 * pause - pause / 10, "{cleanup:?}");
        graph.begin_step(72, &traced(TraceLevel::Hardware)).finish();
        assert_eq!(log.lines(&session, &["asked"]), ["asked 70 0 None", "asked 71 1 None", "asked 72 2 Hardware"]);
    });
}

#[test]
fn a_step_that_panics_is_published_as_failed() {
    unrecorded(|| {
        let log = Log::profiling(1);
        let session = log.session(SessionOptions::new());
        let graph = session.register(GraphSpec::new());
        let fail = move || {
            let (_step, _op) = (graph.begin_step(1, &RunOptions::new()), activity!("op", "Op"));
            panic!("in a kernel");
        };
        assert!(std::thread::spawn(fail).join().is_err());
        assert_eq!(log.lines(&session, &["done", "stats"]), [r#"done 1 Some("panicked")"#, "stats 1: op"]);
    });
}

#[test]
fn a_stuck_publisher_misses_steps_and_stalls_nothing() {
    struct Stuck(Arc<Barrier>, Log);

    impl Publisher for Stuck {
        fn publish_stats(&self, step: &StepInfo, stats: &StepStats) {
            if step.id == 0 {
                self.0.wait();
                self.0.wait();
            }
            self.1.publish_stats(step, stats);
        }
    }

    unrecorded(|| {
        let (barrier, log) = (Arc::new(Barrier::new(2)), Log::default());
        let parts = (Arc::clone(&barrier), log.clone());
        let session = Session::new("train", SessionOptions::new().timeline_step(1).queue_capacity(2))
            .publisher_factory(move |_| Box::new(Stuck(Arc::clone(&parts.0), parts.1.clone())));
        let graph = session.register(GraphSpec::new());
        run_steps(&graph, 0..1);
        barrier.wait();
        run_steps(&graph, 1..50);
        assert!(graph.begin_step(50, &traced(TraceLevel::Full)).finish().is_some());
        drop(graph);
        assert!(!session.flush(Duration::ZERO));
        barrier.wait();
        assert_eq!(log.lines(&session, &["stats"]), ["stats 0: op", "stats 1: op", "stats 2: op"]);
        assert_eq!((session.counts().published, session.counts().dropped), (3, 48));
    });
}

#[test]
fn a_handler_that_panics_and_panics_again_as_it_drops_does_not_abort() {
    struct Twice;

    impl Publisher for Twice {
        fn profile_handler(&self, _: &StepInfo) -> Option<Box<dyn ProfileHandler>> {
            Some(Box::new(Bomb))
        }
    }

    struct Bomb;

    impl ProfileHandler for Bomb {
        fn node(&mut self, _: &NodeProfile<'_>) {
            std::panic::panic_any(Bomb);
        }
    }

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("drop");
        }
    }

    unrecorded(|| {
        let session = Session::new("train", SessionOptions::new()).publisher_factory(|_| Box::new(Twice));
        let graph = session.register(GraphSpec::new());
        let step = graph.begin_step(1, &RunOptions::new());
        activity!("op", "Op").end();
        drop(step);
        assert!(session.flush(std::time::Duration::from_secs(120)));
        assert_eq!((session.counts().published, session.counts().panicked), (1, 2));
    });
}

#[test]
fn a_panic_in_any_call_loses_only_that_call() {
    struct Faulty(Log);

    impl Publisher for Faulty {
        fn publish_graphs(&self, _: &[GraphDef]) {
            panic!("graphs");
        }

        fn publish_stats(&self, step: &StepInfo, stats: &StepStats) {
            assert_ne!(step.id, 2);
            self.0.publish_stats(step, stats);
        }

        fn profile_handler(&self, step: &StepInfo) -> Option<Box<dyn ProfileHandler>> {
            assert_ne!(step.id, 0);
            (step.id == 1).then(|| Box::new(Faulty(self.0.clone())) as _)
        }
    }

    impl ProfileHandler for Faulty {
        fn node(&mut self, _: &NodeProfile<'_>) {
            panic!("node");
        }
    }

    unrecorded(|| {
        let log = Log::default();
        let for_factory = log.clone();
        let session = Session::new("train", SessionOptions::new().timeline_step(1)).publisher_factory(move |graph| {
            assert!(graph.targets.is_empty());
            Box::new(Faulty(for_factory.clone()))
        });
        run_steps(&session.register(GraphSpec::new().targets(["refused"])), 10..12);
        run_steps(&session.register(GraphSpec::new()), 0..4);
        assert_eq!(log.lines(&session, &["stats"]), ["stats 0: op", "stats 1: op", "stats 3: op"]);
        assert_eq!((session.counts().published, session.counts().panicked), (3, 5));
    });
}
