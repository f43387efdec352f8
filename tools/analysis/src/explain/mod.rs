//! Why a run was slow, and who a job is waiting for. `docs/explain.md` has the rules.
//!
//! For slow runs, each stage feeds the next:
//!
//! | Modules | Answer |
//! |---|---|
//! | `timing`, `series` | How long is each step, which are usual, and which to examine? |
//! | `load`, `graph`, `streams`, `waits` | What ran on each thread, task and stream, and what did it wait for? |
//! | `path`, `costs`, `excess`, `meanwhile`, `other_steps`, `evidence` | What on a step's critical path took longer than usual? |
//! | `patterns`, `peers` | Which causes struck which steps, and what is slow in all of them? |
//! | `losses`, `replay` | What did the run lose to each? |
//! | `bound` | What keeps a device from computing? |
//! | `findings`, `fields`, `step`, `tail`, `wording` | The results, which `model` has |
//!
//! The index's pass gives the steps, and one more loads the examined ones. So memory follows the size of a step, and
//! not the length of the run.

mod bound;
mod costs;
mod evidence;
mod excess;
mod fields;
mod findings;
mod graph;
pub mod hangs;
mod limits;
mod load;
mod losses;
mod meanwhile;
mod model;
mod other_steps;
mod path;
mod patterns;
mod peers;
mod replay;
mod series;
mod step;
mod streams;
mod tail;
mod timing;
mod waits;
mod who;
mod wording;

use steptrace_decode::index::{Session, Step, StepNumber};
use steptrace_decode::{Context, EventKind, Process, Run, Selection};

use self::bound::Occasion;
use self::excess::Inquiry;
use self::losses::{Judge, Loss};
pub use self::model::*;
use self::patterns::RunModel;
use self::timing::{Timed, Timing};
pub use self::who::Who;
use crate::{Error, Result};

/// What to work out besides the findings.
#[derive(Clone, Debug)]
pub struct Options {
    /// How many steps to explain in full.
    pub steps: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { steps: 1 }
    }
}

/// A helper is no rank. It matters only when someone waits for it.
fn is_helper(process: &Process) -> bool {
    process.description().role == steptrace_decode::Role::Helper
}

/// Judges the session that `selection` means. The step that it names, or that a capture is for, comes first.
pub fn explain(run: &Run, selection: &Selection, context: &Context, options: &Options) -> Result<Explanation> {
    context.links(run)?;
    let (steps, given, mut selection) = (context.steps(run)?, selection, selection.clone());
    let asked = selection.step.as_ref().map(|step| step.id);
    selection.step = selection.step.or_else(|| crate::captured::step(run));
    let chosen = steps.chosen(&selection).first().copied();
    if let Some(id) = asked.filter(|_| chosen.is_none()) {
        return Err(Error::NoSuchStep(id));
    }
    selection.step = None;
    // Like a session, conditions choose the steps to judge. A cause can be in any other.
    let meeting = context.steps_meeting(run, &selection)?;
    let session = chosen.map(|number| steps.get(number).session).or_else(|| meeting.session(steps, &selection));
    (selection.session, selection.conditions) = Default::default();

    let mut timing = session.map(|session| Timing::of(run, &selection, &meeting, session, chosen)).unwrap_or_default();
    let typical_ns = (!timing.steps.is_empty()).then_some(timing.typical_ns as u64);
    let stalls = hangs::find(run, &selection, context, session, typical_ns)?;
    // A stall accounts for the time of the steps in which the job stopped.
    let is_stalled = !stalls.findings.is_empty();
    let open = timing.unfinished.iter().filter(|step| is_stalled || step.is_open);
    let stopped: Vec<_> = open
        .enumerate()
        .filter(|(at, step)| *at == 0 || Some(step.number) == chosen)
        .map(|(_, step)| step.clone())
        .collect();
    if !is_stalled && !timing.unfinished.is_empty() {
        timing.end_unfinished();
        timing.choose_baseline();
    }
    let failed = || steps.iter().filter(Step::has_failed);
    let mut explanation = Explanation {
        text: String::new(),
        findings: stalls.findings.into_iter().map(Finding::Stall).collect(),
        remarks: stalls.remarks,
        session: None,
        bound: None,
        tail: None,
        steps: Vec::new(),
        attempt: None,
        other_attempts: None,
        missing_ranks: stalls.missing_ranks,
        failed_steps: failed().count() as u64,
        completeness: steps.report().into(),
        report: steps.report().clone(),
        is_chosen: chosen.is_some(),
    };
    let other_sessions = session.and_then(|session| crate::sessions::left_out(steps, given, session.name.as_deref()));
    let has_other_sessions = other_sessions.is_some();
    if let Some(session) = session {
        let request = Request { run, selection: &selection, context, options, session, chosen, stopped: &stopped };
        request.judge(&timing, &mut explanation)?;
        explanation.remarks.extend(other_sessions);
    } else if run.processes().iter().any(|process| process.may_have(EventKind::DeviceWork)) && load::fits_whole(run) {
        let wanted = load::Wanted { steps: &[], is_whole: true, shortest_ns: 0, long_ns: u64::MAX };
        let graph = load::load(run, &selection, context, &wanted)?;
        let occasions: Vec<_> = graph.process_numbers().map(|process| Occasion { process, step: None }).collect();
        explanation.bound = bound::find(run, &graph, &occasions, "The run");
    }
    if let Some(latest) = (explanation.failed_steps > 0).then(|| failed().max_by_key(Step::end_ns)).flatten()
        && (explanation.failed_steps > 1 || explanation.steps.iter().all(|step| step.number != latest.number))
    {
        let name = StepName { id: latest.id, session: latest.session.name.clone() };
        explanation.remarks.push(wording::failed_steps(explanation.failed_steps, &name));
    }
    explanation.text = headline(run, &explanation, stalls.headline, has_other_sessions);
    Ok(explanation)
}

impl Explanation {
    /// What the chosen step is bound by, or else a typical one.
    pub fn main_bound(&self) -> Option<&Bound> {
        self.steps.first().filter(|_| self.is_chosen).map_or(self.bound.as_ref(), |step| step.bound.as_ref())
    }

    /// Adds how the run's other attempts ended. Where nothing keeps this one from going on, that is the news.
    pub fn add_history(&mut self, history: hangs::History) {
        let is_well = !self.findings.iter().any(|finding| matches!(finding, Finding::Stall(_)));
        let mut text = history.text(is_well);
        if is_well && !self.is_chosen {
            std::mem::swap(&mut self.text, &mut text);
        }
        self.remarks.insert(0, text);
        self.other_attempts = Some(history);
    }
}

fn headline(run: &Run, explanation: &Explanation, of_stalls: Option<String>, has_other_sessions: bool) -> String {
    match (explanation.findings.first(), explanation.steps.first(), of_stalls) {
        (None, Some(step), None) if step.verdict == Verdict::Normal => {
            format!("Nothing stands out{}. {}", if has_other_sessions { " in the main session" } else { "" }, step.text)
        }
        (_, Some(step), _) if explanation.is_chosen => step.text.clone(),
        (Some(first), ..) => first.text().to_owned(),
        (_, _, Some(text)) => text,
        (_, Some(step), _) => step.text.clone(),
        _ if explanation.session.is_some() => "The filters leave no step to explain.".to_owned(),
        _ if run.processes().iter().any(|process| process.description().sampling.is_some()) => {
            "The recording has no sampled step to explain.".to_owned()
        }
        _ if explanation.bound.is_some() => {
            "The recording has no steps to compare, so it is taken as a whole.".to_owned()
        }
        _ => "The recording has no steps to explain. Mark them with `step!`, or see `steptrace summary`.".to_owned(),
    }
}

struct Request<'a> {
    run: &'a Run,
    selection: &'a Selection,
    context: &'a Context,
    options: &'a Options,
    session: &'a Session,
    chosen: Option<StepNumber>,
    /// The step in which the job stopped or still is, and the chosen one if it comes after that.
    stopped: &'a [Timed],
}

impl Request<'_> {
    /// Adds the session's slowdowns, its tail, and its steps in full.
    fn judge(&self, timing: &Timing, explanation: &mut Explanation) -> Result<()> {
        let chosen = self.chosen.and_then(|number| timing.place_of(number));
        let examined = timing.examined(chosen);
        let loaded: Vec<_> = examined.iter().map(|&at| &timing.steps[at]).chain(self.stopped).collect();
        let threads = explanation.report.processes.iter().map(|process| process.threads.len().clamp(1, 4)).sum();
        let shortest_ns = timing::shortest_ns(&loaded, threads);
        let wanted = load::Wanted { steps: &loaded, is_whole: false, shortest_ns, long_ns: timing.least_ns() as u64 };
        let graph = load::load(self.run, self.selection, self.context, &wanted)?;
        let inquiry = Inquiry::new(self.run, &graph, (self.session.number, timing), &examined, self.selection);
        let model = RunModel::of(&inquiry);
        self.context.check()?;

        let mut losses = Judge::new(&inquiry, &model).losses(chosen);
        let delay = |loss: &Loss<'_>, at: Option<usize>| {
            let strike = loss.strikes.binary_search_by_key(&at?, |strike| strike.at).ok().map(|at| loss.strikes[at].ns);
            strike.filter(|&ns| ns > timing.least_ns() && loss.pattern != Pattern::Always).map(|ns| ns as u64)
        };
        let order = |loss: &Loss<'_>| (delay(loss, chosen), loss.pattern != Pattern::WarmUp, loss.lost_ns as u64);
        losses.sort_by_key(|loss| std::cmp::Reverse(order(loss)));
        let slowdowns: Vec<_> = losses.iter().map(|loss| inquiry.slowdown(loss)).collect();

        let is_stalled = !explanation.findings.is_empty();
        let first = loaded.iter().copied().filter(|step| Some(step.number) == self.chosen);
        let places = losses.iter().map(|loss| loss.example).chain(timing.slowest());
        let slow = places.filter(|at| examined.binary_search(at).is_ok()).map(|at| &timing.steps[at]);
        for step in first.chain(self.stopped.iter().filter(|_| is_stalled)).chain(slow).chain(self.stopped) {
            if explanation.steps.len() >= self.options.steps {
                break;
            } else if explanation.steps.iter().all(|known| known.number != step.number) {
                let at = timing.place_of(step.number);
                let worst = (0..losses.len())
                    .rev()
                    .filter_map(|place| Some((delay(&losses[place], at)?, place)))
                    .max_by_key(|worst| worst.0);
                let finding =
                    worst.map(|(_, place)| (Some(losses[place].example) == at).then(|| slowdowns[place].text.clone()));
                explanation.steps.push(inquiry.explain_step(step, model.step_noise_ns, shortest_ns, finding));
            }
        }
        let leading = losses.iter().take_while(|loss| delay(loss, chosen).is_some()).count();
        let mut slowdowns = slowdowns.into_iter().map(Finding::Slow);
        explanation.findings.splice(0..0, slowdowns.by_ref().take(leading).collect::<Vec<_>>());
        explanation.findings.extend(slowdowns);

        let typical =
            series::spaced(&inquiry.usual_steps, 1).first().map(|&at| inquiry.rank_times(timing.steps[at].number));
        let waiting_share = typical.filter(|ranks| ranks.len() > 1).map(|ranks| {
            let sum = |time: fn(&RankTime) -> u64| ranks.iter().map(|rank| time(rank) as f64).sum::<f64>();
            1.0 - (sum(|rank| rank.compute_ns) + sum(|rank| rank.input_ns)).min(sum(|rank| rank.duration_ns))
                / sum(|rank| rank.duration_ns).max(1.0)
        });
        let mut usual: Vec<_> = inquiry.usual_steps.iter().map(|&at| &timing.steps[at]).collect();
        usual.sort_by_key(|step| step.window.end - step.window.start);
        explanation.bound = usual.get(usual.len().saturating_sub(1) / 2).and_then(|step| match usual.len() {
            1 => inquiry.bound(step, &inquiry.step_name(step.number).title()),
            _ => inquiry.bound(step, "A typical step"),
        });
        let times = SessionTimes {
            name: self.session.name.clone(),
            steps: self.session.steps,
            examined_steps: if examined.len() == timing.steps.len() { self.session.steps } else { loaded.len() as u64 },
            total_ns: inquiry.run_ns(),
            typical_ns: timing.typical_ns as u64,
            noise_ns: model.noise_ns as u64,
            between_steps_ns: timing.typical_gap_ns as u64,
            waiting_share,
        };
        explanation.remarks.extend(wording::session(&times, explanation.bound.is_some()));
        (explanation.session, explanation.tail) = (Some(times), inquiry.tail());
        Ok(())
    }
}
