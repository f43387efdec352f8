//! Applying the index to the batches of a scan, and keeping the steps and the fields that its selection chooses.

use std::sync::Arc;

use super::conditions::Conditions;
use super::steps::{StepNumber, Steps};
use super::{devices, discarded, nesting, told_apart};
use crate::batch::{Batch, Refine};
use crate::context::Context;
use crate::run::Run;
use crate::selection::Selection;

/// The steps that a selection keeps.
struct Kept {
    steps: Arc<Steps>,
    /// In order. `None` stands for all.
    numbers: Option<Vec<StepNumber>>,
    /// By session.
    is_session_kept: Vec<bool>,
}

/// The index, made ready for one scan.
pub(crate) struct Applied<'a> {
    run: &'a Run,
    /// The ids of the only steps that matter, in order.
    ids: Option<Vec<u64>>,
    kept: Option<Kept>,
    nests: bool,
    conditions: Option<(Arc<Conditions>, Context)>,
}

impl<'a> Applied<'a> {
    /// For the pass that finds the steps, or those with one id.
    pub(super) fn for_survey(run: &'a Run, id: Option<u64>) -> Self {
        Self { run, ids: id.map(|id| vec![id]), kept: None, nests: false, conditions: None }
    }

    /// If `context` is cancelled meanwhile, no step is kept.
    pub(crate) fn new(run: &'a Run, selection: &Selection, context: &Context) -> Self {
        let prepare = || Some((Conditions::of(run, &selection.conditions, context).ok()?, context.clone()));
        let conditions = (!selection.conditions.is_empty()).then(prepare).flatten();
        if selection.step.is_none() && selection.session.is_none() && selection.steps.is_empty() {
            return Self { run, ids: None, kept: None, nests: true, conditions };
        }
        let steps = steps_for(run, selection, context).unwrap_or_default();
        let mut numbers = selection.step.as_ref().map(|_| steps.chosen(selection));
        if !selection.steps.is_empty() {
            let numbers = numbers.get_or_insert_with(|| selection.steps.clone());
            numbers.retain(|number| {
                number.index() < steps.len() && (selection.step.is_none() || selection.steps.contains(number))
            });
        }
        numbers.iter_mut().for_each(|numbers| numbers.sort_unstable());
        let mut ids = numbers.as_ref().map(|numbers| Vec::from_iter(numbers.iter().map(|&number| steps.id_of(number))));
        ids.iter_mut().for_each(|ids| ids.sort_unstable());
        let is_kept = |session: &super::Session| selection.session.as_ref().is_none_or(|name| session.is_named(name));
        let is_session_kept = steps.sessions().iter().map(is_kept).collect();
        Self { run, ids, kept: Some(Kept { steps, numbers, is_session_kept }), nests: true, conditions }
    }
}

/// All steps, or only those with the chosen id if they are enough to tell which is meant.
fn steps_for(run: &Run, selection: &Selection, context: &Context) -> Option<Arc<Steps>> {
    if let Some(choice) =
        selection.step.as_ref().filter(|_| run.index.steps.get().is_none() && selection.steps.is_empty())
    {
        let steps = run.index.steps_with_id(choice.id, || context.steps_with_id(run, choice.id).ok())?;
        // Which of several sessions is the main one depends on the whole run.
        if steps.candidates(selection) == steps.chosen(selection) {
            return Some(steps);
        }
    }
    context.steps(run).ok().and(run.index.steps.get().cloned())
}

impl Kept {
    fn retain(&self, batch: &mut Batch<'_>) {
        let is_kept = |number: StepNumber| {
            self.numbers.as_ref().is_none_or(|numbers| numbers.binary_search(&number).is_ok())
                && self.is_session_kept[self.steps.session_of(number).number.index()]
        };
        let mut kept = vec![false; batch.len()];
        self.steps.split(batch, |events, _, number| kept[events].fill(number.is_some_and(is_kept)));
        batch.retain(|event| kept[event.index()]);
    }
}

impl Refine for Applied<'_> {
    fn refine(&self, batch: &mut Batch<'_>) {
        devices::apply(self.run, batch);
        discarded::apply(batch);
        if self.nests {
            nesting::apply(self.run, batch);
            told_apart::apply(batch);
        }
        match (&self.kept, &self.ids) {
            (Some(kept), _) => kept.retain(batch),
            (None, Some(ids)) => batch.retain(|event| event.step_id().is_some_and(|id| ids.contains(&id))),
            (None, None) => {}
        }
        if let Some((conditions, context)) = &self.conditions {
            conditions.retain(self.run, context, batch);
        }
    }

    fn step_ids(&self) -> Option<&[u64]> {
        self.ids.as_deref()
    }
}
