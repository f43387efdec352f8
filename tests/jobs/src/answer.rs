//! What `explain` should say of a job, and how a finding compares with that.

use std::fmt;

use serde_json::Value as Json;

use crate::cost::{Cost, Fault, Pattern};
use crate::job::{Job, Loss};
use crate::op::{Class, Op};
use crate::simulation::{Action, Simulation};

/// Why a job's fault was not named first, from the furthest miss to the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Miss {
    /// There is no finding but the job's usual costs.
    NothingFound,
    /// The cause or the op is another.
    WrongCause,
    /// The rank or the thread is another.
    WrongPlace,
    /// The pattern is another.
    WrongPattern,
    /// It happened, or began, in another step.
    WrongStep,
    /// It is there, after a finding that is wrong or cost less.
    NotFirst,
}

/// The finding that one cost deserves. Each list holds what is right, and an empty one accepts anything.
#[derive(Clone, Debug)]
pub(crate) struct Answer {
    causes: &'static [&'static str],
    names: Vec<Option<String>>,
    ranks: Vec<Option<u64>>,
    threads: Vec<String>,
    patterns: Vec<&'static str>,
    steps: Vec<u64>,
    /// How much sooner the job ends without it.
    pub lost_ns: u64,
}

fn allows<T: PartialEq>(right: &[T], given: Option<T>) -> bool {
    right.is_empty() || given.is_some_and(|given| right.contains(&given))
}

impl Answer {
    /// For the job's fault. `run` has it, and `healthy` does not.
    pub fn of_fault(fault: &Cost, run: &Simulation<'_>, healthy: &Simulation<'_>) -> Self {
        let (job, mut answer) = (run.job, Self::of(fault, run, healthy));
        let (first, stride) = (fault.steps().next().unwrap_or(0), job.steps.stride);
        let around = match fault.pattern {
            _ if job.loss == Loss::FaultNotSampled => first - 1..=first - 1 + stride,
            // A pause has a step on either side.
            Pattern::Once if fault.fault == Fault::Pause => first - stride..=first,
            Pattern::Once if !fault.fault.is_stall() => first..=first,
            Pattern::Since => first - stride..=first + stride,
            _ => return answer,
        };
        let served = around.clone().flat_map(|id| &run.steps[id as usize].served);
        answer.steps = around.chain(served.copied()).collect();
        if matches!(job.loss, Loss::FaultOverwritten | Loss::FaultNotSampled) {
            return Self { causes: &["unknown"], names: Vec::new(), ranks: Vec::new(), ..answer };
        }
        answer
    }

    /// For a cost that the job has when it is healthy.
    pub fn of_usual(cost: &Cost, run: &Simulation<'_>) -> Vec<Self> {
        let job = run.job;
        let mut answer = Self::of(cost, run, &Simulation::of(job, job.fault.as_ref(), Some(cost.op)));
        // What is left of it in the recording can have any pattern.
        if job.loss != Loss::Nothing {
            answer.patterns.clear();
        }
        // In steps that are not sampled, it shows only as a longer gap between those that are.
        let is_unseen = |id: u64| !id.is_multiple_of(job.steps.stride);
        let has_unseen = job.steps.stride > 1 && (cost.weights.is_empty() || cost.steps().any(is_unseen));
        let patterns = vec![cost.pattern.as_str()];
        let unseen = Self { causes: &["unknown"], names: Vec::new(), ranks: Vec::new(), patterns, ..answer.clone() };
        [answer].into_iter().chain(has_unseen.then_some(unseen)).collect()
    }

    fn of(cost: &Cost, run: &Simulation<'_>, without: &Simulation<'_>) -> Self {
        let job = run.job;
        let causes: &[&str] = match (cost.fault, cost.op.class) {
            (Fault::Hang, _) => &["hung"],
            (Fault::Death, _) => &["died"],
            (Fault::Deadlock, _) => &["deadlock"],
            (_, Class::Unspanned) => &["late_start", "uncovered"],
            (_, Class::Input) => &["input_wait"],
            (_, Class::Wait) => &["wait"],
            (_, Class::Transfer) => &["slow_transfer"],
            (_, Class::Collective) => &["slow_collective"],
            _ => &["slow_op"],
        };
        let name = |op: Op| job.naming.name(job.seed, op);
        let mut names = match cost.fault {
            Fault::Deadlock => Vec::new(),
            Fault::Straggler => {
                let activity = |action: &Action| match *action {
                    Action::Begin(op) if op.class == Class::Activity => Some(name(op)),
                    _ => None,
                };
                run.events.iter().filter_map(|event| activity(&event.action)).chain([None]).collect()
            }
            _ => vec![name(cost.op)],
        };
        names.sort();
        names.dedup();
        let (ranks, threads) = Self::places(job, cost);
        let patterns = if cost.fault.is_stall() { Vec::new() } else { vec![cost.pattern.as_str()] };
        let lost_ns = run.run_ns().saturating_sub(without.run_ns());
        Self { causes, names, ranks, threads, patterns, steps: Vec::new(), lost_ns }
    }

    /// What all workers share, or have in turn, may be given any of their ranks, or none.
    fn places(job: &Job, cost: &Cost) -> (Vec<Option<u64>>, Vec<String>) {
        let crate::cost::Who::One(worker) = cost.who else { return Default::default() };
        let (rank, thread) = job.shape.place(cost.op, worker);
        let ranks = match cost.fault {
            Fault::Deadlock => vec![None, Some(rank), Some(rank + 1)],
            _ if job.shape.ranks() == 1 => Vec::new(),
            _ => vec![Some(rank)],
        };
        (ranks, thread.filter(|_| !cost.fault.is_stall()).into_iter().collect())
    }

    pub fn is_warm_up(&self) -> bool {
        self.patterns == ["warm_up"]
    }

    /// `None` if the finding is right.
    pub fn miss(&self, finding: &Json) -> Option<Miss> {
        let text = |key: &str| finding[key].as_str().map(str::to_owned);
        let is_same_cause = allows(self.causes, finding["cause"].as_str()) && allows(&self.names, Some(text("name")));
        let is_same_place =
            allows(&self.ranks, Some(finding["rank"].as_u64())) && allows(&self.threads, text("thread_name"));
        let checks = [
            (is_same_cause, Miss::WrongCause),
            (is_same_place, Miss::WrongPlace),
            (allows(&self.patterns, finding["pattern"].as_str()), Miss::WrongPattern),
            (allows(&self.steps, text("step").and_then(|id| id.parse().ok())), Miss::WrongStep),
        ];
        checks.into_iter().find(|(holds, _)| !holds).map(|(_, miss)| miss)
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn any(items: impl Iterator<Item = impl ToString>) -> String {
            Some(items.map(|item| item.to_string()).collect::<Vec<_>>().join("|"))
                .filter(|text| !text.is_empty())
                .unwrap_or("*".into())
        }
        let names = any(self.names.iter().map(|name| name.as_deref().unwrap_or("null")));
        let ranks = any(self.ranks.iter().map(|&rank| Json::from(rank)));
        let [causes, patterns] = [self.causes, &self.patterns].map(|words| any(words.iter()));
        write!(
            out,
            "{causes} {names} rank {ranks} thread {} {patterns} step {}",
            any(self.threads.iter()),
            any(self.steps.iter())
        )?;
        if self.patterns.is_empty() { Ok(()) } else { write!(out, " lost {:.1} ms", self.lost_ns as f64 / 1e6) }
    }
}
