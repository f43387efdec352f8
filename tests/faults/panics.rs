//! Panics mark the spans that they end, and no others.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace::{Collector, Filter, Update, activity, region, step, transfer};
use steptrace_decode::Status;

use crate::support::{Launch, case, program, ticks};

static MARKED: AtomicU64 = AtomicU64::new(0);

struct CountMarks;

impl Collector for CountMarks {
    fn amend(&self, update: &Update<'_>) {
        MARKED.fetch_add(u64::from(update.option("panicked").is_some()), Relaxed);
    }
}

/// Records while its thread unwinds, and meanwhile lets another thread record.
struct Cleanup;

impl Drop for Cleanup {
    fn drop(&mut self) {
        let cleanup = activity!("cleanup", "Free", after: region!("before cleanup"));
        transfer!("farewell", from: "a", to: "b").end();
        std::thread::spawn(|| region!("bystander").end()).join().unwrap();
        cleanup.field("done", true);
    }
}

#[test]
fn a_panic_marks_the_spans_that_it_ends_and_no_others() {
    let program = program(|| {
        let _collector = (case() == "collector").then(|| steptrace::register(CountMarks, Filter::level(1)));
        let _survivor = region!("survivor");
        let result = catch_unwind(|| {
            let _step = step!(7);
            let outer = region!("outer");
            outer.fail("bad shape");
            ticks(if case() == "many blocks" { 20_000 } else { 1 });
            let (_pending, _cleanup) = (transfer!("pending", from: "a", to: "b"), Cleanup);
            let _inner = region!("inner");
            panic!("on purpose");
        });
        assert!(result.is_err());
        assert_eq!(MARKED.load(Relaxed), if case() == "collector" { 4 } else { 0 });
        region!("later").end();
    });
    for case in ["plain", "many blocks", "collector"] {
        let decoded = program.clone().env("CASE", case).env("RUST_BACKTRACE", "0").finish().decode();
        let is_marked = |name| {
            assert_eq!(decoded.one(name).status, Some(Status::Complete), "{case}: {name}");
            decoded.one(name).options.contains_key("panicked")
        };
        assert_eq!(["step", "outer", "pending", "inner"].map(is_marked), [true; 4], "{case}");
        assert_eq!(["survivor", "cleanup", "farewell", "bystander", "later"].map(is_marked), [false; 5], "{case}");
        assert!(["cleanup", "farewell"].iter().all(|name| decoded.one(name).options.contains_key("cleanup")), "{case}");
        assert_eq!(decoded.one("outer").options["failed"], "bad shape");
        assert_eq!(decoded.one("cleanup").fields.len(), 1, "{case}");
    }
}

#[test]
fn a_ring_that_has_stopped_still_takes_the_marks() {
    let program = program(|| {
        let _ = catch_unwind(|| {
            let _guards = (region!("outer"), transfer!("pending", from: "a", to: "b"));
            ticks(20_000);
            panic!("on purpose");
        });
    });
    let decoded = program.env("STEPTRACE_BUFFER", "64KiB").env("STEPTRACE_WHEN_FULL", "stop").finish().decode();
    assert!(decoded.all("tick").count() < 20_000);
    assert!(["outer", "pending"].iter().all(|name| decoded.one(name).options.contains_key("panicked")));
}
