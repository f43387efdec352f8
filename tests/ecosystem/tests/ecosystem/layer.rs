use std::collections::BTreeMap;

use steptrace_decode::{Category, EventKind, Status};
use steptrace_testkit::{Decoded, OwnedEvent, Scenario};
use tracing::field::Empty;
use tracing::{Instrument, debug_span, info, info_span, trace_span};
use tracing_subscriber::prelude::*;

fn record(body: impl FnOnce()) -> Decoded {
    let scenario = Scenario::new().env("STEPTRACE", "all");
    let recorded = scenario.run(|| {
        tracing_subscriber::registry().with(steptrace::tracing::layer()).init();
        body();
    });
    recorded.decode()
}

fn fields(event: &OwnedEvent) -> Vec<String> {
    event.fields.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

#[test]
fn spans_events_fields_and_levels_carry_over() {
    let decoded = record(|| {
        let _outer = info_span!("outer", a = -1, b = u64::MAX, c = 0.5, d = true, e = "text", f = ?[1, 2]).entered();
        debug_span!("debug", wide = u128::MAX, narrow = -3i128).in_scope(|| trace_span!("trace").in_scope(|| ()));
        let error = std::io::Error::other("broken");
        tracing::warn!(target: "loader", error = &error as &dyn std::error::Error, "retry {}", 2);
        tracing::debug!(name: "named", { "steptrace.name" = Empty }, "");
        drop(info_span!("never entered"));
    });
    assert_eq!(decoded.names(), ["trace", "debug", "loader", "named", "outer"]);
    assert_eq!(decoded.events.iter().map(|event| event.level).collect::<Vec<_>>(), [3, 2, 1, 2, 1]);
    let outer = decoded.one("outer");
    assert_eq!(fields(outer), ["a=-1", "b=18446744073709551615", "c=0.5", "d=true", "e=text", "f=[1, 2]"]);
    assert_eq!(fields(decoded.one("debug")), ["narrow=-3".to_owned(), format!("wide={}", u128::MAX)]);
    assert_eq!(fields(decoded.one("loader")), ["error=broken", "message=retry 2", "severity=WARN"]);
    assert_eq!((decoded.one("loader").parent, decoded.one("trace").parent), (outer.id, decoded.one("debug").id));
    assert!(outer.options["file"].ends_with("layer.rs"));
}

#[test]
fn fields_mark_steps_and_ops() {
    let decoded = record(|| {
        let step = info_span!("train", steptrace.step = 7, steptrace.session = "main", batch = 2, loss = Empty);
        for node in ["dense", "logits"] {
            let _in_step = step.enter();
            info_span!("op", steptrace.name = node, steptrace.op_type = "MatMul", steptrace.device = "/gpu:0")
                .in_scope(|| ());
            steptrace::instant!("native");
        }
        step.record("loss", 0.25);
        drop(step);
        info_span!("as text", steptrace.step = %8).in_scope(|| ());
        info_span!("no id", steptrace.step = -1).in_scope(|| ());
    });
    let train = decoded.one("train");
    assert_eq!((train.kind, train.step, train.status), (EventKind::Step, Some(7), Some(Status::Complete)));
    assert_eq!(fields(train), ["batch=2", "loss=0.25"]);
    let op = decoded.one("logits");
    assert_eq!((op.kind, op.category, op.step), (EventKind::Activity, Category::Compute, Some(7)));
    assert_eq!((op.op_type.as_deref(), op.device.as_str(), op.fields.len()), (Some("MatMul"), "/gpu:0", 0));
    assert!(decoded.all("native").map(|event| event.step).eq([Some(7); 2]));
    assert_eq!(decoded.one("as text").step, Some(8));
    assert_eq!((decoded.one("no id").kind, decoded.one("no id").step), (EventKind::Region, None));
}

#[test]
fn a_later_value_reaches_the_open_entry_the_next_ones_or_the_close() {
    let decoded = record(|| {
        let span = info_span!("job", fixed = 1, state = Empty);
        span.in_scope(|| ());
        span.in_scope(|| _ = span.record("state", "running"));
        span.in_scope(|| ());
        span.record("state", "waiting");
        span.in_scope(|| ());
        span.record("state", "done");
    });
    let states: Vec<_> = decoded.events.iter().map(|event| event.fields.get("state").map(String::as_str)).collect();
    assert_eq!(states, [None, Some("running"), Some("running"), Some("waiting"), Some("done")]);
    assert!(decoded.events.iter().all(|event| event.number("fixed") == 1));
    assert_eq!(decoded.events[4].kind, EventKind::Instant);
}

#[test]
fn follows_from_links_spans_whether_or_not_they_are_entered() {
    let decoded = record(|| {
        let (cause, effect) = (info_span!("entered cause"), info_span!("later effect"));
        cause.in_scope(|| _ = effect.follows_from(&cause));
        std::thread::spawn(move || (effect.in_scope(|| ()), effect.in_scope(|| ()))).join().unwrap();
        info_span!("entered effect").entered().follows_from(info_span!("idle cause").id());
    });
    let link = |name, key| decoded.all(name).map(|event| event.options.get(key)).collect::<Vec<_>>();
    assert_eq!(link("later effect", "follows"), [Some(&decoded.one("entered cause").options["flow"]), None]);
    assert_eq!(link("entered effect", "follows"), [Some(&decoded.one("idle cause").options["flow"])]);
}

#[test]
fn one_span_is_entered_many_times_on_many_threads_while_it_changes() {
    let decoded = record(|| {
        let loading = steptrace::step!(0);
        let shared = info_span!("layer", width = 384, note = Empty);
        drop(loading);
        std::thread::scope(|scope| {
            for id in 1..=4 {
                let shared = &shared;
                scope.spawn(move || {
                    let _step = steptrace::step!(id);
                    for turn in 0..500 {
                        let _entries = (shared.enter(), shared.enter());
                        if turn == 250 {
                            shared.record("note", id);
                        }
                    }
                });
            }
        });
    });
    let mut per_step = BTreeMap::new();
    for entry in decoded.all("layer") {
        assert_eq!((entry.status, entry.number("width")), (Some(Status::Complete), 384));
        *per_step.entry(entry.step.unwrap()).or_insert(0) += 1;
    }
    assert_eq!(per_step, BTreeMap::from([(1, 1000), (2, 1000), (3, 1000), (4, 1000)]));
}

#[test]
fn steps_follow_tasks_and_explicit_parents() {
    let decoded = record(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let work = |id: u64| async move {
            tokio::task::yield_now().await;
            info!(name: "work", id);
        };
        let request = |id| async move { tokio::spawn(work(id).instrument(info_span!("child", id))).await.unwrap() };
        let spawn = |id| runtime.spawn(request(id).instrument(info_span!("request", steptrace.step = id, id)));
        (0..20).map(spawn).collect::<Vec<_>>().into_iter().for_each(|task| runtime.block_on(task).unwrap());

        let parent = info_span!("request", steptrace.step = 20, id = 20);
        let _other = steptrace::step!(21, id = 21);
        info_span!(parent: &parent, "child", id = 20).in_scope(|| ());
        info!(name: "work", parent: &parent, id = 20);
    });
    assert!(decoded.events.iter().all(|event| event.step == Some(event.number("id"))), "{:#?}", decoded.events);
    // `tracing` enters a task's span for each of its two polls, and to drop it.
    assert_eq!(["request", "child", "work"].map(|name| decoded.all(name).count()), [21, 3 * 20 + 1, 21]);
}

#[test]
fn many_live_spans_and_long_values_keep_their_own_fields() {
    let decoded = record(|| {
        let spans: Vec<_> = (0..5000usize).map(|n| info_span!("live", n, text = "x".repeat(n % 400))).collect();
        let mut entries: Vec<_> = spans.iter().map(|span| span.enter()).collect();
        // Oldest first, which is out of order.
        entries.drain(..100).for_each(drop);
        entries.into_iter().rev().for_each(drop);
        info!(name: "long", endless = ?std::fmt::from_fn(|out| loop { out.write_str("🦀")? }));
    });
    assert_eq!(decoded.all("live").count(), 5000);
    assert!(decoded.all("live").all(|span| span.fields["text"].len() as u64 == span.number("n") % 400));
    assert!(decoded.one("long").is_cut && decoded.one("long").fields["endless"].ends_with("🦀…"));
}

#[test]
fn a_long_value_may_unwrap_its_writes() {
    let decoded = record(|| {
        let rows = |count: u64| {
            std::fmt::from_fn(move |out| {
                (0..count).for_each(|_| out.write_str("a row of the table, ").unwrap());
                Ok(())
            })
        };
        info!(name: "endless", rows = ?rows(u64::MAX));
        // As with `panic = "abort"`.
        std::panic::set_hook(Box::new(|_| std::process::abort()));
        info_span!("long", rows = %rows(100_000)).in_scope(|| ());
    });
    for event in [decoded.one("endless"), decoded.one("long")] {
        assert!(event.is_cut && event.fields["rows"].starts_with("a row of the table, a row"));
    }
}

#[test]
fn log_records_are_named_after_their_target() {
    let decoded = record(|| {
        log::warn!(target: "loader", "retry {}", 2);
        log::warn!("slow");
    });
    assert_eq!(decoded.names(), ["loader", module_path!()]);
    let fields = &decoded.one("loader").fields;
    assert_eq!((&*fields["message"], &*fields["severity"]), ("retry 2", "WARN"));
}

#[test]
fn the_prelude_goes_with_the_tracing_crate() {
    use steptrace::prelude::*;
    use tracing::*;
    let decoded = record(|| {
        let _step = step!(1);
        let span: Span = tracing::info_span!("theirs", is_on = enabled!(Level::INFO));
        span.in_scope(|| instant!("ours"));
    });
    assert_eq!(decoded.names(), ["ours", "theirs", "step"]);
}

#[test]
fn a_value_and_a_collector_may_use_tracing_themselves() {
    struct Chatty;
    impl steptrace::Collector for Chatty {
        fn begin(&self, _: &steptrace::Event<'_>) {
            tracing::Span::current().record("seen", true);
        }
    }
    let decoded = record(|| {
        steptrace::register(Chatty, steptrace::Filter::level(1));
        let noisy = std::fmt::from_fn(|out| (info!(name: "nested", "inner"), out.write_str("outer")).1);
        let span = info_span!("span", value = ?noisy, seen = Empty);
        (0..2).for_each(|_| span.in_scope(|| ()));
    });
    assert_eq!(decoded.one("nested").fields["message"], "inner");
    assert_eq!(fields(decoded.all("span").nth(1).unwrap()), ["seen=true", "value=outer"]);
}

#[test]
fn entered_spans_are_open_after_a_kill() {
    let mut running = Scenario::new().spawn(|| {
        tracing_subscriber::registry().with(steptrace::tracing::layer()).init();
        let _spans = (info_span!("serve", steptrace.step = 3).entered(), info_span!("stuck", shard = 4).entered());
        println!("waiting");
        std::io::stdin().read_line(&mut String::new()).unwrap();
    });
    running.wait_for("waiting");
    let decoded = running.kill().decode();
    assert!(decoded.events.iter().all(|span| (span.status, span.step) == (Some(Status::Open), Some(3))));
    assert_eq!((decoded.events.len(), decoded.one("stuck").number("shard")), (2, 4));
}

#[test]
fn the_later_polls_of_a_span_are_numbered_but_not_the_entries_of_a_models_layer() {
    let decoded = record(|| {
        let work = || async {
            tokio::task::yield_now().await;
            tracing::Span::current().record("late", 1);
            tokio::task::yield_now().await;
        };
        let (runtime, layer) = (tokio::runtime::Builder::new_current_thread().build().unwrap(), info_span!("layer"));
        runtime.block_on(work().instrument(info_span!("bare")));
        for id in 0..2 {
            let _step = steptrace::step!(id);
            runtime.block_on(work().instrument(info_span!("changed", id, late = Empty)));
            layer.in_scope(|| ());
        }
    });
    let polls =
        |name| decoded.all(name).map(|span| span.options.get("poll").map_or("-", String::as_str)).collect::<String>();
    // The last entry drops the future.
    assert_eq!(["bare", "changed", "layer"].map(polls), ["-234", "-234-234", "--"]);
}
