//! With the `off` feature, everything compiles and nothing is recorded, whatever the environment says.
#![cfg(feature = "off")]

#[path = "recorder/uses.rs"]
mod uses;

use steptrace::{Builder, Collector, Event, Filter, Name, Op};
use steptrace_testkit::Scenario;

struct Refuses;

impl Collector for Refuses {
    fn begin(&self, _: &Event<'_>) {
        std::process::abort();
    }

    fn point(&self, _: &Event<'_>) {
        std::process::abort();
    }
}

#[test]
fn nothing_is_evaluated_recorded_or_collected() {
    let recorded = Scenario::new().env("STEPTRACE", "all").run(|| {
        Builder::from_env().start().unwrap();
        let registration = steptrace::register(Refuses, Filter::level(4));
        steptrace::set_filter(Filter::level(4));
        assert_eq!((uses::evaluated_arguments(), uses::with_question_marks(["x"; 3])), (0, Ok(())));
        uses::without_prelude::record();
        uses::with_awaits();
        assert!(!steptrace::enabled!() && steptrace::recording_folder().is_none());
        registration.remove();
    });
    assert!(!recorded.dir.exists() && recorded.stderr.is_empty(), "{}", recorded.stderr);
}

#[test]
fn guards_are_inert_and_handles_keep_their_texts() {
    let (op, step) = (Op::builder("dense", "MatMul").register(), steptrace::step!(1, trace: 4));
    assert_eq!((op.name(), op.op_type(), Name::new("name").as_str()), ("dense", "MatMul", "name"));
    assert!(!op.is_enabled() && !op.begin().detach().is_recording() && !step.is_recording());
    assert_eq!(step.context().id(), None);
}
