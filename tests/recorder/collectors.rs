use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::thread::{self, ThreadId};

use steptrace::{Category, Collector, Event, Filter, SpanId, Update, Value, register};
use steptrace::{activity, counter, enabled, instant, region, step, transfer};
use steptrace_testkit::Scenario;

/// Writes down each callback.
#[derive(Default)]
struct Log {
    lines: Mutex<Vec<String>>,
    open: Mutex<Vec<(SpanId, String)>>,
}

impl Log {
    fn registered(filter: Filter) -> (Arc<Self>, steptrace::Registration) {
        let log = Arc::new(Self::default());
        (Arc::clone(&log), register(log, filter))
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.lines.lock().unwrap())
    }

    fn write<'a>(&self, what: &str, name: &str, values: impl Iterator<Item = (&'a str, Value<'a>)>) {
        let values: String = values.map(|(name, value)| format!(" {name}={value}")).collect();
        self.lines.lock().unwrap().push(format!("{what} {name}{values}"));
    }

    fn name_of(&self, update: &Update<'_>) -> String {
        self.open.lock().unwrap().iter().find(|(id, _)| *id == update.span_id()).unwrap().1.clone()
    }
}

fn options<'a>(option: impl Fn(&str) -> Option<Value<'a>>) -> impl Iterator<Item = (&'a str, Value<'a>)> {
    ["from", "bytes", "device", "value", "failed"].into_iter().filter_map(move |name| Some((name, option(name)?)))
}

impl Collector for Log {
    fn begin(&self, event: &Event<'_>) {
        self.open.lock().unwrap().push((event.span_id(), event.name().to_owned()));
        self.write("begin", event.name(), options(|name| event.option(name)).chain(event.fields()));
    }

    fn amend(&self, update: &Update<'_>) {
        self.write("amend", &self.name_of(update), options(|name| update.option(name)).chain(update.fields()));
    }

    fn end(&self, update: &Update<'_>) {
        self.write("end", &self.name_of(update), std::iter::empty());
    }

    fn point(&self, event: &Event<'_>) {
        self.write("point", event.name(), options(|name| event.option(name)).chain(event.fields()));
    }
}

fn unrecorded() -> Scenario {
    Scenario::new().env("STEPTRACE", "0")
}

#[test]
fn each_collector_and_the_recording_have_their_own_filters() {
    let recorded = Scenario::new().env("STEPTRACE", "user=1").run(|| {
        let (ops, _) = Log::registered(Filter::OFF.with(Category::Compute, 2));
        let (fine, registration) = Log::registered(Filter::OFF.with(Category::User, 3));
        activity!("cheap", "Op", expensive: false).end();
        activity!("finer", "Op", level: 3).end();
        instant!("coarse");
        instant!("fine", level: 3);
        instant!("finest", level: 4);
        assert_eq!(ops.take(), ["begin cheap", "end cheap"]);
        assert_eq!(fine.take(), ["point coarse", "point fine"]);
        assert!(enabled!(level: 3));
        registration.remove();
        assert!(enabled!(level: 1) && !enabled!(level: 2));
    });
    let decoded = recorded.decode();
    assert_eq!((decoded.names(), decoded.counts()), (vec!["coarse"], (1, 1, 0, 0)));
}

#[test]
fn a_collector_sees_options_fields_and_amendments_without_a_recording() {
    let recorded = unrecorded().run(|| {
        let (log, _) = Log::registered(Filter::level(1));
        let op = activity!(format!("dense{}", 1), "MatMul", device: "/gpu", rows = 64, shape = [2u32, 3]);
        op.field("loss", 0.5);
        op.fail("no memory");
        op.end();
        counter!("depth", -3);
        let transfer = transfer!("tensor", from: "a", to: "b");
        thread::spawn(move || transfer.bytes(16)).join().unwrap();
        let expected = [
            "begin dense1 device=/gpu rows=64 shape=[2, 3]",
            "amend dense1 loss=0.5",
            "amend dense1 failed=no memory",
            "end dense1",
            "point depth value=-3",
            "begin tensor from=a",
            "amend tensor bytes=16",
            "end tensor",
        ];
        assert_eq!(log.take(), expected);
    });
    assert!(!recorded.dir.exists());
}

#[test]
fn a_collector_sees_an_events_kind_category_level_and_step() {
    struct Facts(Mutex<Vec<String>>);
    impl Collector for Facts {
        fn begin(&self, event: &Event<'_>) {
            let facts = (event.kind(), event.op_type(), event.category(), event.level(), event.step_id());
            self.0.lock().unwrap().push(format!("{facts:?}"));
        }
    }
    unrecorded().run(|| {
        let (facts, category, level) = (Arc::new(Facts(Mutex::default())), Category::Backward, 3);
        register(Arc::clone(&facts), Filter::level(4).with(Category::Step, 0));
        region!("outside").end();
        let _step = step!(7);
        activity!("grad", String::from("MatMul"), category: (category), level: level).end();
        let expected = ["(Region, None, User, 1, None)", r#"(Activity, Some("MatMul"), Backward, 3, Some(7))"#];
        assert_eq!(*facts.0.lock().unwrap(), expected);
    });
}

#[test]
fn a_span_ends_in_exactly_the_collectors_that_saw_it_begin() {
    let recorded = Scenario::new().run(|| {
        let before = region!("before");
        let (removed, registration) = Log::registered(Filter::level(1));
        let inside = region!("inside");
        registration.remove();
        let (added, _) = Log::registered(Filter::level(1));
        instant!("after");
        inside.field("late", 1);
        drop((before, inside));
        assert_eq!(removed.take(), ["begin inside", "amend inside late=1", "end inside"]);
        assert_eq!(added.take(), ["point after"]);
    });
    assert_eq!(recorded.decode().names(), ["after", "before", "inside"]);
}

#[test]
fn a_removed_collector_is_not_dropped_by_a_thread_that_records() {
    static DROPPED_ON: Mutex<Option<ThreadId>> = Mutex::new(None);
    struct Witness;
    impl Collector for Witness {}
    impl Drop for Witness {
        fn drop(&mut self) {
            *DROPPED_ON.lock().unwrap() = Some(thread::current().id());
        }
    }
    unrecorded().run(|| {
        let (registration, barrier) = (register(Witness, Filter::level(1)), Barrier::new(2));
        thread::scope(|scope| {
            let worker = scope.spawn(|| {
                let _span = region!("holds the collector");
                barrier.wait();
                barrier.wait();
            });
            barrier.wait();
            registration.remove();
            barrier.wait();
            worker.join().unwrap();
        });
        assert_eq!(*DROPPED_ON.lock().unwrap(), None);
        Log::registered(Filter::OFF);
        assert_eq!(*DROPPED_ON.lock().unwrap(), Some(thread::current().id()));
    });
}

#[test]
fn collectors_that_come_and_go_while_threads_record_see_balanced_spans() {
    const COLLECTORS: u64 = 100_000;
    static BEGINS: AtomicU64 = AtomicU64::new(0);
    static BALANCED: AtomicU64 = AtomicU64::new(0);
    static STOP: AtomicBool = AtomicBool::new(false);
    /// Holds the ids of its open spans, and `None` for an end without a begin.
    struct Balance(Mutex<Vec<Option<SpanId>>>, ThreadId);
    impl Collector for Balance {
        fn begin(&self, event: &Event<'_>) {
            self.0.lock().unwrap().push(Some(event.span_id()));
            BEGINS.fetch_add(1, Relaxed);
        }
        fn end(&self, update: &Update<'_>) {
            let mut open = self.0.lock().unwrap();
            match open.iter().position(|&id| id == Some(update.span_id())) {
                Some(index) => _ = open.swap_remove(index),
                None => open.push(None),
            }
        }
    }
    impl Drop for Balance {
        fn drop(&mut self) {
            let is_balanced = self.0.lock().unwrap().is_empty() && self.1 == thread::current().id();
            BALANCED.fetch_add(is_balanced.into(), Relaxed);
        }
    }
    let recorded = Scenario::new().env("STEPTRACE_BUFFER", "64K").run(|| {
        let record = || {
            let (mut rounds, mut transfer) = (0u64, transfer!("first", from: "a", to: "b"));
            while !STOP.load(Relaxed) {
                let (outer, inner) = (region!("outer"), region!("inner"));
                drop((outer, std::mem::replace(&mut transfer, inner.detach())));
                rounds += 1;
            }
            1 + 2 * rounds
        };
        let workers = [thread::spawn(record), thread::spawn(record)];
        for index in 0..COLLECTORS {
            let begins = BEGINS.load(Relaxed);
            let registration = register(Balance(Mutex::default(), thread::current().id()), Filter::level(1));
            // However the threads are scheduled, some collectors are removed in the midst of spans.
            while index % 1000 == 0 && BEGINS.load(Relaxed) < begins + 5 {
                thread::yield_now();
            }
            registration.remove();
        }
        STOP.store(true, Relaxed);
        let spans: u64 = workers.into_iter().map(|worker| worker.join().unwrap()).sum();
        Log::registered(Filter::OFF);
        assert_eq!(BALANCED.load(Relaxed), COLLECTORS);
        println!("\nspans {spans}");
    });
    let (written, .., dropped) = recorded.decode().counts();
    assert!(recorded.stdout.contains(&format!("spans {written}\n")) && dropped == 0, "{written} {}", recorded.stdout);
}
