//! Which events, and which steps, meet the conditions of a selection.

use std::sync::{Arc, PoisonError};

use super::step_fields::StepCodes;
use super::{Session, StepNumber, Steps};
use crate::batch::{Batch, BatchSink, Split};
use crate::condition::Condition;
use crate::context::{Cancelled, Context};
use crate::event::Field;
use crate::run::Run;
use crate::selection::Selection;

/// Conditions, made ready for one run.
#[derive(Debug)]
pub(super) struct Conditions {
    conditions: Vec<Condition>,
    fields: Vec<Field>,
    /// The first word of a code is 1 if the step's value meets the condition.
    of_steps: Vec<StepCodes>,
}

impl Conditions {
    /// Takes a pass, unless they are the same as last time. A command scans one selection several times.
    pub(super) fn of(run: &Run, conditions: &[Condition], context: &Context) -> Result<Arc<Self>, Cancelled> {
        let mut latest = run.index.latest_conditions.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = latest.as_ref().filter(|known| known.conditions == conditions) {
            return Ok(Arc::clone(known));
        }
        let fields: Vec<_> = conditions.iter().map(|condition| Field::new(run, condition.field())).collect();
        let of_steps = context.step_codes(run, &fields, |at, value| [conditions[at].holds_for(value).into(), 0])?;
        Ok(Arc::clone(latest.insert(Arc::new(Self { conditions: conditions.to_vec(), fields, of_steps }))))
    }

    pub(super) fn retain(&self, run: &Run, context: &Context, batch: &mut Batch<'_>) {
        let mut kept = vec![true; batch.len()];
        for ((condition, field), of_steps) in self.conditions.iter().zip(&self.fields).zip(&self.of_steps) {
            of_steps.split(run, context, batch, |events, code| {
                let of_step = code.is_some_and(|[holds, _]| holds == 1);
                for (at, is_kept) in events.clone().zip(&mut kept[events]).filter(|(_, is_kept)| **is_kept) {
                    *is_kept = field.of(&batch.event(at)).map_or(of_step, |own| condition.holds_for(own));
                }
            });
        }
        batch.retain(|event| kept[event.index()]);
    }
}

/// The steps that hold an event that meets some conditions. A step's own span counts.
#[derive(Clone, Debug)]
pub struct StepsMeeting {
    /// A bit for each step. `None` stands for all.
    bits: Option<Vec<u64>>,
}

impl StepsMeeting {
    /// Whether the step is one of them.
    pub fn contains(&self, step: StepNumber) -> bool {
        self.bits.as_ref().is_none_or(|bits| bits[step.index() / 64] >> (step.index() % 64) & 1 == 1)
    }

    /// The [session that is meant](Steps::session). If none is named and the conditions leave the main one no step,
    /// they mean that of the first step that they leave.
    pub fn session<'a>(&self, steps: &'a Steps, selection: &Selection) -> Option<&'a Session> {
        let meant = steps.session(selection)?;
        let left = steps.numbers().filter(|&number| self.contains(number)).map(|number| steps.session_of(number));
        let is_settled = self.bits.is_none() || selection.session.is_some() || selection.step.is_some();
        if is_settled || left.clone().any(|session| session.number == meant.number) {
            return Some(meant);
        }
        left.chain([meant]).next()
    }
}

struct Marker<'a> {
    steps: &'a Steps,
    bits: Vec<u64>,
}

impl BatchSink for Marker<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        self.steps.split(batch, |_, _, number| {
            number.into_iter().for_each(|step| self.bits[step.index() / 64] |= 1 << (step.index() % 64));
        });
    }
}

impl Context {
    /// The steps that the selection's conditions leave in its processes. If it has any, this takes a pass.
    pub fn steps_meeting(&self, run: &Run, selection: &Selection) -> Result<StepsMeeting, Cancelled> {
        let Selection { conditions, processes, .. } = selection.clone();
        if conditions.is_empty() {
            return Ok(StepsMeeting { bits: None });
        }
        let (steps, selection) = (self.steps(run)?, Selection { conditions, processes, ..Selection::default() });
        let new = || Marker { steps, bits: vec![0; steps.len().div_ceil(64)] };
        let mut all = new().bits;
        for marker in self.scan_parallel(run, &selection, Split::Batches, new)?.0 {
            all.iter_mut().zip(marker.bits).for_each(|(word, more)| *word |= more);
        }
        Ok(StepsMeeting { bits: Some(all) })
    }
}
