use steptrace::{Category, region, step};
use steptrace_testkit::Scenario;

use crate::uses;

#[test]
fn arguments_are_evaluated_once_when_recorded() {
    let recorded = Scenario::new().run(|| assert_eq!(uses::evaluated_arguments(), 22));
    assert_eq!(recorded.decode().counts(), (13, 13, 0, 0));
}

#[test]
fn arguments_are_not_evaluated_when_off_or_filtered_even_by_the_first_event() {
    for filter in ["0", "nonsense", "memory=4"] {
        Scenario::new()
            .env("STEPTRACE", filter)
            .run(|| (0..2).for_each(|_| assert_eq!(uses::evaluated_arguments(), 0)));
    }
}

#[test]
fn a_step_that_is_the_first_event_evaluates_nothing_when_off() {
    Scenario::new().env("STEPTRACE", "0").run(|| {
        let mut is_evaluated = false;
        let step = step!(std::mem::replace(&mut is_evaluated, true).into());
        assert!(!is_evaluated && step.context().id().is_none());
    });
}

#[test]
fn arguments_are_not_evaluated_in_a_step_that_is_not_sampled() {
    let recorded = Scenario::new().env("STEPTRACE_SAMPLE", "2").run(|| {
        let _step = step!(3);
        // These are the device work's, which may belong to another step.
        assert_eq!(uses::evaluated_arguments(), 3);
    });
    let decoded = recorded.decode();
    assert_eq!((decoded.counts(), decoded.events[0].kind), ((1, 1, 0, 0), steptrace::EventKind::DeviceWork));
}

#[test]
fn macros_need_no_prelude_and_take_trailing_commas() {
    let decoded = Scenario::new().run(uses::without_prelude::record).decode();
    assert_eq!((decoded.counts(), decoded.one("region").category), ((12, 12, 0, 0), Category::Input));
    let locals = [("step", "gate"), ("region", "route"), ("activity", "previous")];
    assert_eq!(locals.map(|(event, field)| decoded.one(event).number(field)), [1, 2, 3]);
}

#[test]
fn a_question_mark_in_an_argument_returns_and_leaves_nothing_open() {
    let recorded = Scenario::new().run(|| {
        let results = [["x", "7", "8"], ["1", "x", "8"], ["1", "7", "x"]].map(uses::with_question_marks);
        assert!(results.iter().all(Result::is_err));
        region!("after").end();
    });
    let decoded = recorded.decode();
    let events: Vec<_> = decoded.events.iter().map(|event| (event.name.as_str(), event.step, event.parent)).collect();
    assert_eq!(events, [("parsed", Some(7), None), ("after", None, None)]);
}

#[test]
fn arguments_can_be_awaited() {
    let decoded = Scenario::new().run(uses::with_awaits).decode();
    assert_eq!((decoded.one("awaited").options["bytes"].as_str(), decoded.one("waited").number("second")), ("4", 2));
}
