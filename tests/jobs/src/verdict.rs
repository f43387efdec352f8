//! Judges what `explain` said of one job.

use std::fmt;

use serde_json::Value as Json;

use crate::answer::{Answer, Miss};
use crate::job::{Job, Loss};
use crate::simulation::Simulation;

/// A finding may come before one that cost this much more, since both figures are estimates.
const ORDER_TOLERANCE: f64 = 1.25;
const FIX_TOLERANCE: f64 = 0.1;

/// How `explain` did on one job. What does not apply to the job is `None`.
pub struct Verdict {
    /// Whether the fault's cause, place and pattern came first, after usual costs that are larger.
    pub fault: Option<Result<(), Miss>>,
    /// Whether a finding that is marked `shown` has a cause or a place that nothing in the job has.
    pub shows_wrong_cause: bool,
    /// Whether a healthy job has a finding other than its usual costs.
    pub has_false_alarm: Option<bool>,
    /// Whether the run's time less `lost_ns` is within 10% of the time of the job without its fault. This is asked
    /// where the fault was found, and the recording has the whole run.
    pub is_fixed_time_right: Option<bool>,
    /// Whether `lost_ns` itself is within 10%, which is harder.
    pub is_lost_time_right: Option<bool>,
    expected: Option<Answer>,
    usual: Vec<Answer>,
    findings: Vec<Json>,
}

impl Verdict {
    /// `explanation` is what `explain --json` prints.
    pub fn of(job: &Job, explanation: &Json) -> Self {
        let findings = explanation["findings"].as_array().cloned().unwrap_or_default();
        let (run, healthy) = (Simulation::of(job, job.fault.as_ref(), None), Simulation::of(job, None, None));
        let expected = job.fault.as_ref().map(|fault| Answer::of_fault(fault, &run, &healthy));
        let costs = job.usual_costs.iter().filter(|cost| Some(cost.op) != job.shape.idle_op());
        let usual: Vec<Answer> = costs.flat_map(|cost| Answer::of_usual(cost, &run)).collect();
        let usual_of = |finding: &Json| usual.iter().find(|answer| answer.miss(finding).is_none());

        let found = expected.as_ref().and_then(|answer| findings.iter().position(|one| answer.miss(one).is_none()));
        let fault = expected.as_ref().map(|answer| {
            let is_stall = job.fault.as_ref().is_some_and(|fault| fault.fault.is_stall());
            // Where part of the run is missing, so is part of each cost.
            let is_larger = |cost: &Answer| {
                job.loss != Loss::Nothing || ORDER_TOLERANCE * cost.lost_ns as f64 >= answer.lost_ns as f64
            };
            let may_lead = |cost: &Answer| !is_stall && (answer.is_warm_up() || !cost.is_warm_up() && is_larger(cost));
            match found {
                Some(at) if findings[..at].iter().all(|finding| usual_of(finding).is_some_and(may_lead)) => Ok(()),
                Some(_) => Err(Miss::NotFirst),
                None => {
                    let misses =
                        findings.iter().filter(|one| usual_of(one).is_none()).filter_map(|one| answer.miss(one));
                    Err(misses.max().unwrap_or(Miss::NothingFound))
                }
            }
        });
        let is_wrong = |finding: &Json| {
            let is_other = |answer: &Answer| answer.miss(finding).is_some_and(|miss| miss <= Miss::WrongPlace);
            expected.iter().chain(&usual).all(is_other)
        };
        let lost_ns = found.and_then(|at| findings[at]["lost_ns"].as_u64());
        let is_slowdown = job.loss == Loss::Nothing && job.fault.as_ref().is_some_and(|fault| !fault.fault.is_stall());
        let errors = expected.as_ref().zip(lost_ns).filter(|_| is_slowdown).map(|(answer, lost_ns)| {
            [healthy.run_ns(), answer.lost_ns].map(|whole| lost_ns.abs_diff(answer.lost_ns) as f64 / whole as f64)
        });
        Self {
            fault,
            shows_wrong_cause: findings.iter().any(|finding| finding["confidence"] == "shown" && is_wrong(finding)),
            has_false_alarm: expected.is_none().then(|| findings.iter().any(|finding| usual_of(finding).is_none())),
            is_fixed_time_right: errors.map(|[of_run, _]| of_run <= FIX_TOLERANCE),
            is_lost_time_right: errors.map(|[_, of_loss]| of_loss <= FIX_TOLERANCE),
            expected,
            usual,
            findings,
        }
    }

    /// The targets that the job counts against, in words.
    pub fn failures(&self) -> Vec<String> {
        let others = [
            (self.shows_wrong_cause, "WrongCauseShown"),
            (self.has_false_alarm == Some(true), "FalseAlarm"),
            (self.is_fixed_time_right == Some(false), "WrongFix"),
        ];
        let miss = self.fault.and_then(Result::err).map(|miss| format!("{miss:?}"));
        miss.into_iter()
            .chain(others.into_iter().filter(|(holds, _)| *holds).map(|(_, word)| word.to_owned()))
            .collect()
    }
}

/// What was expected, and what was said.
impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.expected.iter().try_for_each(|answer| writeln!(out, "  fault  {answer}"))?;
        self.usual.iter().try_for_each(|answer| writeln!(out, "  usual  {answer}"))?;
        self.findings.iter().take(5).try_for_each(|finding| {
            let [cause, name, rank, thread, pattern, step, confidence] =
                ["cause", "name", "rank", "thread_name", "pattern", "step", "confidence"]
                    .map(|key| finding[key].as_str().map_or_else(|| finding[key].to_string(), str::to_owned));
            let lost_ms = finding["lost_ns"].as_f64().unwrap_or(0.0) / 1e6;
            writeln!(out, "  said   {cause} {name} rank {rank} thread {thread} {pattern} step {step} lost {lost_ms:.1} ms {confidence}")
        })
    }
}
