//! A sample of jobs, and the generator's own checks.

use std::collections::BTreeMap;

use serde_json::json;
use steptrace_decode::{EventKind, Selection, Sink, Span};
use steptrace_jobs::{Job, Miss, Scores, Verdict};

fn jobs_with(text: &str) -> impl Iterator<Item = Job> {
    (0..2000).map(Job::new).filter(move |job| job.to_string().contains(text))
}

/// The quick form of `check-explain`. So few jobs cannot show a share to a percent, so this catches a rule that breaks.
#[test]
fn explain_is_right_on_a_sample_of_jobs() {
    let (mut scores, mut failures) = (Scores::default(), String::new());
    for job in (0..100).map(Job::new) {
        let verdict = Verdict::of(&job, &job.explain());
        if !verdict.failures().is_empty() {
            failures += &format!("{job}\n{verdict}");
        }
        scores.add(&job, &verdict);
    }
    let total = scores.total;
    assert!(total.wrong_cause_shown.yes == 0 && total.false_alarms.yes <= 1, "{failures}{scores}");
    assert!(total.right_first.percent() >= 95.0 && total.fixed_time_right.percent() >= 90.0, "{failures}{scores}");
}

#[test]
fn explain_is_right_on_jobs_that_need_a_rare_rule() {
    // A strike of a recurring cause at the edge of a wrapped ring, and drifts that a typical step has much of.
    for job in [22268, 23594, 24652, 26469].map(Job::new) {
        let verdict = Verdict::of(&job, &job.explain());
        assert!(verdict.failures().is_empty(), "{job}\n{verdict}");
    }
    // Noise beside a fault, and broadcasts that seem to end before their root came.
    for job in [502899, 505985, 600038, 610131, 713957, 801606, 804555, 813420, 601950, 613024, 703481].map(Job::new) {
        let verdict = Verdict::of(&job, &job.explain());
        assert!(!verdict.shows_wrong_cause, "{job}\n{verdict}");
    }
}

#[test]
fn a_seed_gives_the_same_recordings_each_time() {
    let rings = |seed| Job::new(seed).images().into_iter().map(|image| image.rings).collect::<Vec<_>>();
    assert!((0..8).all(|seed| rings(seed) == rings(seed) && rings(seed) != rings(seed + 1)));
}

#[test]
fn silence_is_a_miss_and_a_made_up_finding_is_wrong() {
    let made_up = json!({"findings": [{"cause": "slow_op", "name": "?", "pattern": "once", "confidence": "shown"}]});
    for job in (0..20).map(Job::new) {
        let (silent, wrong) = (Verdict::of(&job, &json!({"findings": []})), Verdict::of(&job, &made_up));
        assert!(wrong.shows_wrong_cause && !silent.shows_wrong_cause, "{job}");
        match silent.fault {
            Some(fault) => assert_eq!((fault, wrong.fault), (Err(Miss::NothingFound), Some(Err(Miss::WrongCause)))),
            None => assert_eq!((silent.has_false_alarm, wrong.has_false_alarm), (Some(false), Some(true))),
        }
    }
}

/// For each step id, how many spans it has.
#[derive(Default)]
struct StepSpans(BTreeMap<u64, usize>);

impl Sink for StepSpans {
    fn span(&mut self, span: &Span<'_>) {
        if let (EventKind::Step, Some(id)) = (span.kind(), span.step_id()) {
            *self.0.entry(id).or_default() += 1;
        }
    }
}

fn step_spans(job: &Job) -> BTreeMap<u64, usize> {
    let mut spans = StepSpans::default();
    assert!(job.read().decode(&Selection::default(), &mut spans).events.overwritten > 0, "{job}");
    spans.0
}

#[test]
fn wrapped_rings_keep_the_half_of_the_run_that_faults_are_planted_in() {
    for job in jobs_with("loss Wrapped").filter(|job| job.to_string().contains("pattern")).take(8) {
        let spans = step_spans(&job);
        let (&last, whole) = spans.last_key_value().unwrap();
        assert!((last / 2..last).all(|id| spans.get(&id) == Some(whole)), "{job}");
    }
}

#[test]
fn a_fault_that_is_overwritten_is_so_on_one_rank() {
    for job in jobs_with("loss FaultOverwritten").take(2) {
        let spans = step_spans(&job);
        assert!((5..=25).all(|id| spans[&id] == spans[&99] - 1), "{job}");
    }
}
