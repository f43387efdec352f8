//! The one pass over a run that finds its steps and links.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use steptrace_format::{EventKind, key};

use super::align::CallSample;
use super::apply::Applied;
use super::links::{LinkCollector, Links};
use super::steps::{StepCollector, Steps};
use crate::batch::{Batch, BatchSink, Flags, Keys, Split};
use crate::context::{Cancelled, Context};
use crate::run::Run;
use crate::selection::Selection;

/// How much a pass looks for. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wanted {
    Steps,
    Links,
    CallSample,
}

/// Signs that a process did not end well, which save a healthy run a closer look.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Troubles {
    /// The earliest start of a step, a transfer, a send or a collective that is open.
    pub open_since_ns: Option<u64>,
    /// Whether a span failed, or was ended by a panic.
    pub has_failure: bool,
}

impl Troubles {
    fn of(batch: &Batch<'_>) -> Self {
        use EventKind::{Collective, Sending, Step, Transfer};
        let keys = batch.keys().iter().fold(Keys::default(), |all, &keys| all.union(keys));
        let flags = batch.flags().iter().fold(Flags::empty(), |all, &flags| all | flags);
        let searched = if flags.contains(Flags::OPEN) { batch.len() } else { 0 };
        let waits = |&at: &usize| {
            batch.flags()[at].contains(Flags::OPEN)
                && matches!(batch.kinds()[at], Step | Transfer | Sending | Collective)
        };
        Self {
            open_since_ns: (0..searched).filter(waits).map(|at| batch.start_ns()[at]).min(),
            has_failure: keys.intersects(Keys::of(&[key::FAILED, key::PANICKED])),
        }
    }

    fn merge(&mut self, other: Self) {
        self.open_since_ns = self.open_since_ns.into_iter().chain(other.open_since_ns).min();
        self.has_failure |= other.has_failure;
    }
}

/// One thread's share of the pass.
#[derive(Default)]
struct Surveyor<'a> {
    steps: Option<StepCollector<'a>>,
    troubles: FxHashMap<usize, Troubles>,
    links: Option<LinkCollector>,
    sample: Option<CallSample>,
}

impl BatchSink for Surveyor<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        if let Some(steps) = &mut self.steps {
            steps.see(batch);
            self.troubles.entry(batch.process().index()).or_default().merge(Troubles::of(batch));
        }
        self.links.iter_mut().for_each(|links| links.see(batch));
        self.sample.iter_mut().for_each(|sample| sample.see(batch));
    }
}

/// For each process, the first one of its run and attempt.
fn executions(run: &Run) -> Vec<u64> {
    let mut firsts = FxHashMap::default();
    run.processes().iter().map(|process| *firsts.entry(process.execution()).or_insert(process.index() as u64)).collect()
}

impl Context {
    /// Does as [`Run::steps`].
    pub fn steps<'a>(&self, run: &'a Run) -> Result<&'a Steps, Cancelled> {
        if run.index.steps.get().is_none() {
            self.survey(run, Wanted::Steps)?;
        }
        Ok(run.index.steps.get().ok_or(Cancelled)?)
    }

    /// Does as [`Run::links`].
    pub fn links<'a>(&self, run: &'a Run) -> Result<&'a Links, Cancelled> {
        use EventKind::{Collective, DeviceWork, Sending, Sent, Transfer};
        if run.index.links.get().is_none() && run.may_have_any(&[Sent, Sending, Transfer, Collective, DeviceWork]) {
            self.survey(run, Wanted::Links)?;
        }
        Ok(run.index.links.get_or_init(Links::default))
    }

    /// Builds what is wanted and not yet there.
    pub(super) fn survey(&self, run: &Run, wanted: Wanted) -> Result<CallSample, Cancelled> {
        let (executions, known) = (executions(run), run.index.steps.get());
        let new = || Surveyor {
            steps: known.is_none().then(|| StepCollector::new(&executions, false)),
            links: (wanted >= Wanted::Links).then(LinkCollector::default),
            sample: (wanted >= Wanted::CallSample).then(CallSample::default),
            ..Surveyor::default()
        };
        let (mut surveyors, found) = self.find_steps(run, None, new)?;
        let steps = run.index.steps.get_or_init(|| Arc::new(found));
        if wanted >= Wanted::Links {
            let collectors = surveyors.iter_mut().filter_map(|surveyor| surveyor.links.take());
            run.index.links.get_or_init(|| LinkCollector::finish(collectors, run, steps));
        }
        Ok(surveyors.into_iter().filter_map(|surveyor| surveyor.sample).reduce(CallSample::merge).unwrap_or_default())
    }

    /// Only the steps with one id. An archive is read only where they are.
    pub(super) fn steps_with_id(&self, run: &Run, id: u64) -> Result<Steps, Cancelled> {
        let executions = executions(run);
        let new = || Surveyor { steps: Some(StepCollector::new(&executions, false)), ..Surveyor::default() };
        Ok(self.find_steps(run, Some(id), new)?.1)
    }

    fn find_steps<'a>(
        &self,
        run: &Run,
        id: Option<u64>,
        new: impl Fn() -> Surveyor<'a>,
    ) -> Result<(Vec<Surveyor<'a>>, Steps), Cancelled> {
        let (applied, all) = (Applied::for_survey(run, id), Selection::default());
        let (mut surveyors, report) = self.scan_refined(run, &all, &applied, Split::Batches, new)?;
        let found = StepCollector::finish(surveyors.iter_mut().filter_map(|surveyor| surveyor.steps.take()), run);
        let mut steps = if let Some(steps) = found {
            steps
        } else {
            let executions = executions(run);
            let new = || Surveyor { steps: Some(StepCollector::new(&executions, true)), ..Surveyor::default() };
            let again = self.scan_refined(run, &all, &applied, Split::Batches, new)?.0;
            StepCollector::finish(again.into_iter().filter_map(|surveyor| surveyor.steps), run).unwrap_or_default()
        };
        (steps.report, steps.troubles) = (report, vec![Troubles::default(); run.processes().len()]);
        for (&process, &troubles) in surveyors.iter().flat_map(|surveyor| &surveyor.troubles) {
            steps.troubles[process].merge(troubles);
        }
        Ok((surveyors, steps))
    }
}

impl Run {
    /// Its steps. The first call takes a pass over the run.
    pub fn steps(&self) -> &Steps {
        let found = self.index.steps.get().map(|steps| &**steps);
        found.unwrap_or_else(|| Context::default().steps(self).expect("nobody can cancel this context"))
    }

    /// Its transfers and groups. The first call takes a pass over the run, unless the call sites show that it has
    /// none. That pass also finds the steps, so a caller that needs both asks for these first.
    pub fn links(&self) -> &Links {
        let found = self.index.links.get();
        found.unwrap_or_else(|| Context::default().links(self).expect("nobody can cancel this context"))
    }
}
