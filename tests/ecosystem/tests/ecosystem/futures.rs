use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use steptrace::{FutureExt, instant, region, step};
use steptrace_decode::Status;
use steptrace_testkit::Scenario;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{LocalSet, yield_now};

fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(4).enable_time().build().unwrap()
}

fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn a_second_of_sleep_over_100_polls_is_one_span_with_its_busy_time() {
    let recorded = Scenario::new().run(|| {
        let mut sleeping = Box::pin(async {
            for _ in 0..100 {
                tokio::time::sleep(Duration::from_millis(10)).await;
                std::thread::sleep(Duration::from_micros(200));
            }
        });
        // The clock is read inside and outside of the adapter, which brackets the busy time.
        let (mut inner, mut outer) = (Duration::ZERO, Duration::ZERO);
        let timed = poll_fn(|context| {
            let started = Instant::now();
            (sleeping.as_mut().poll(context), inner += started.elapsed()).0
        });
        let mut recorded = Box::pin(timed.in_span(region!("sleep")));
        runtime().block_on(poll_fn(|context| {
            let started = Instant::now();
            (recorded.as_mut().poll(context), outer += started.elapsed()).0
        }));
        drop(recorded);
        instant!("bracket", inner = inner, outer = outer);
    });
    let decoded = recorded.decode();
    let (span, bracket) = (decoded.one("sleep"), decoded.one("bracket"));
    let busy: u64 = span.options["busy"].parse().unwrap();
    assert!(span.end_ns - span.start_ns >= 1_000_000_000);
    assert!(bracket.number("inner") >= 20_000_000);
    assert!(bracket.number("inner") * 99 / 100 <= busy && busy <= bracket.number("outer") * 101 / 100, "{busy}");
    assert!(!span.options.contains_key("cancelled"));
}

async fn work_in_step(id: u64) {
    for _ in 0..20 {
        instant!("work", id = id);
        yield_now().await;
    }
}

#[test]
fn tasks_keep_their_steps_on_both_executors() {
    let threads = Scenario::new().label("threads").run(|| {
        let runtime = runtime();
        let request = |id| async move {
            let child = tokio::spawn(work_in_step(id).in_span(region!("child", id = id)));
            work_in_step(id).in_span(region!("own", id = id)).await;
            child.await.unwrap();
        };
        let tasks: Vec<_> = (0..50).map(|id| runtime.spawn(request(id).in_step(step!(id, id = id)))).collect();
        tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
        runtime.block_on(runtime.spawn(async { instant!("outside") })).unwrap();
    });
    let local = Scenario::new().label("local").run(|| {
        let tasks = LocalSet::new();
        for id in (0..50).map(Rc::new) {
            let step = step!(*id, id = *id);
            let request = async move {
                tokio::task::spawn_local(work_in_step(*id).in_span(region!("child", id = *id)));
                work_in_step(*id).in_span(region!("own", id = *id)).await;
            };
            tasks.spawn_local(request.in_step(step));
        }
        Builder::new_current_thread().build().unwrap().block_on(tasks);
        instant!("outside");
    });
    for decoded in [threads.decode(), local.decode()] {
        for event in &decoded.events {
            assert_eq!(event.step, (event.name != "outside").then(|| event.number("id")), "{event:?}");
            assert!(event.status.is_none_or(|status| status == Status::Complete && event.options.contains_key("busy")));
        }
        assert_eq!(["step", "own", "child", "work"].map(|name| decoded.all(name).count()), [50, 50, 50, 2000]);
    }
}

#[test]
fn each_poll_on_another_thread_is_in_the_step_and_leaves_it() {
    let recorded = Scenario::new().run(|| {
        let context = step!(3).context();
        let mut future = Box::pin(poll_fn(|_| (instant!("inside"), Poll::<()>::Pending).1).in_step(context));
        for _ in 0..3 {
            std::thread::scope(|scope| _ = scope.spawn(|| (poll_once(&mut future), instant!("outside"))));
        }
    });
    let decoded = recorded.decode();
    assert_eq!(decoded.all("inside").map(|event| event.step).collect::<Vec<_>>(), [Some(3); 3]);
    assert_eq!(decoded.all("outside").map(|event| event.step).collect::<Vec<_>>(), [None; 3]);
    assert_eq!(decoded.events.len(), 7);
}

#[test]
fn a_dropped_future_is_cancelled_and_cleans_up_in_its_step() {
    struct Cleanup;
    impl Drop for Cleanup {
        fn drop(&mut self) {
            instant!("cleanup");
        }
    }
    let recorded = Scenario::new().run(|| {
        let runtime = runtime();
        let cleanup = Cleanup;
        let stuck = async move {
            let _cleanup = cleanup;
            pending::<()>().await;
        };
        let task = runtime.spawn(stuck.in_step(step!(9)));
        task.abort();
        assert!(runtime.block_on(task).unwrap_err().is_cancelled());
        drop(async {}.in_span(region!("never polled")));
        let mut finished = Box::pin(async {}.in_span(region!("finished")));
        assert!(poll_once(&mut finished).is_ready());
        instant!("after");
    });
    let decoded = recorded.decode();
    let cancelled = |name| decoded.one(name).options.contains_key("cancelled");
    assert_eq!(["step", "never polled", "finished"].map(cancelled), [true, true, false]);
    assert_eq!((decoded.one("cleanup").step, decoded.one("after").step), (Some(9), None));
    assert!(decoded.one("finished").end_ns <= decoded.one("after").start_ns);
}

#[test]
fn a_poll_that_panics_fails_its_span_and_leaves_its_step() {
    let recorded = Scenario::new().run(|| {
        let mut future = Box::pin(async { panic!("on purpose") }.in_step(step!(1)));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| poll_once::<_>(&mut future))).is_err());
        instant!("after");
    });
    let decoded = recorded.decode();
    assert_eq!(decoded.one("step").options["panicked"], "true");
    assert!(!decoded.one("step").options.contains_key("cancelled"));
    assert_eq!(decoded.one("after").step, None);
}

#[test]
fn a_future_that_hangs_is_open_after_a_kill() {
    let mut running = Scenario::new().spawn(|| {
        let stuck = async {
            println!("waiting");
            pending::<()>().await;
        };
        runtime().block_on(stuck.in_span(region!("stuck", shard = 4)));
    });
    running.wait_for("waiting");
    let decoded = running.kill().decode();
    assert_eq!((decoded.one("stuck").status, decoded.one("stuck").number("shard")), (Some(Status::Open), 4));
}
