use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use steptrace::{Builder, Filter};
use steptrace_testkit::Scenario;
use tracing::level_filters::LevelFilter;
use tracing::span::Id;
use tracing::{Event, Subscriber, info, info_span, trace, trace_span};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, registry};

/// Counts entries and events.
#[derive(Clone, Default)]
struct Other(Arc<AtomicUsize>);

impl<S: Subscriber> Layer<S> for Other {
    fn on_enter(&self, _: &Id, _: Context<'_, S>) {
        self.0.fetch_add(1, Relaxed);
    }

    fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// The same call sites each time, so that what `tracing` has cached of them matters.
fn work(turn: u64) {
    info_span!("coarse", turn).in_scope(|| info!(name: "coarse", turn));
    trace_span!("fine", turn).in_scope(|| trace!(name: "fine", turn));
}

#[test]
fn call_sites_are_disabled_when_recording_is_off() {
    let recorded = Scenario::new().env("STEPTRACE", "").run(|| {
        registry().with(steptrace::tracing::layer()).init();
        assert_eq!(LevelFilter::current(), LevelFilter::OFF);
        assert!(tracing::error_span!("span").is_disabled());
        let mut is_evaluated = false;
        tracing::error!(value = std::mem::replace(&mut is_evaluated, true));
        assert!(!is_evaluated);
    });
    assert!(!recorded.dir.exists());
}

#[test]
fn other_layers_see_everything_in_any_order() {
    for level in ["", "1"] {
        let recorded = Scenario::new().env("STEPTRACE", level).run(|| {
            let (other, layer) = (Other::default(), steptrace::tracing::layer);
            tracing::subscriber::with_default(registry().with(layer()).with(other.clone()), || work(0));
            let above = registry().with(other.clone()).with(steptrace::tracing::layer());
            tracing::subscriber::with_default(above, || work(1));
            let filtered = registry().with(layer()).with(other.clone().with_filter(LevelFilter::TRACE));
            tracing::subscriber::with_default(filtered, || work(2));
            let muted = registry().with(layer().with_filter(LevelFilter::WARN)).with(other.clone());
            tracing::subscriber::with_default(muted, || work(3));
            assert_eq!(other.0.load(Relaxed), 16);
        });
        if level == "1" {
            assert_eq!(recorded.decode().names(), ["coarse"; 6]);
        }
    }
}

#[test]
fn call_sites_follow_later_changes_from_any_thread() {
    let elsewhere = |filter| std::thread::spawn(move || steptrace::set_filter(filter)).join().unwrap();
    let body = || {
        work(0);
        Builder::from_env().filter(Filter::level(1)).start().unwrap();
        work(1);
        assert_eq!(LevelFilter::current(), LevelFilter::INFO);
        elsewhere(Filter::level(3));
        work(2);
        elsewhere(Filter::OFF);
        work(3);
        assert!(info_span!("off").is_disabled());
        elsewhere(Filter::level(1));
        work(4);
    };
    let scenario = Scenario::new().env("STEPTRACE", "");
    let global = scenario.clone().label("global").run(|| {
        registry().with(steptrace::tracing::layer()).init();
        body();
    });
    let scoped = scenario
        .label("scoped")
        .run(|| tracing::subscriber::with_default(registry().with(steptrace::tracing::layer()), body));
    for decoded in [global.decode(), scoped.decode()] {
        let turns = |name| decoded.all(name).map(|event| event.number("turn")).collect::<Vec<_>>();
        assert_eq!((turns("coarse"), turns("fine")), (vec![1, 1, 2, 2, 4, 4], vec![2, 2]));
    }
}

#[test]
fn sampling_and_a_steps_own_level_apply() {
    let recorded = Scenario::new().env("STEPTRACE_SAMPLE", "2").run(|| {
        registry().with(steptrace::tracing::layer()).init();
        (0..4).for_each(|id| info_span!("step", steptrace.step = id).in_scope(|| work(id)));
        let detailed = steptrace::step!(5, trace: 3).detach();
        work(6);
        let _in_step = detailed.context().enter();
        work(5);
    });
    let decoded = recorded.decode();
    let turns = |name| decoded.all(name).map(|event| event.number("turn")).collect::<Vec<_>>();
    assert_eq!((turns("coarse"), turns("fine")), (vec![0, 0, 2, 2, 6, 6, 5, 5], vec![5, 5]));
}
