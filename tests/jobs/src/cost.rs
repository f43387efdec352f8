//! What makes some steps longer than others.
//!
//! A **cost** adds time to one op, on some workers, in some steps. A **worker** is a rank, or in a pool a thread. The
//! fault that is planted in a job is a cost, and so are the checkpoints and the warm-up that a healthy job has too.

use crate::op::{Class, Op};
use crate::random::Random;

/// What can be wrong with a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    SlowOp,
    /// Every activity of one rank is slower.
    Straggler,
    /// An op runs that usually does not.
    ExtraOp,
    /// An op has more data, as one of its fields shows.
    Skew,
    Input,
    /// Something outside the recording answers late.
    Wait,
    Transfer,
    Collective,
    /// Time passes between steps.
    Pause,
    Hang,
    Death,
    Deadlock,
}

impl Fault {
    pub fn is_stall(self) -> bool {
        matches!(self, Self::Hang | Self::Death | Self::Deadlock)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pattern {
    Once,
    WarmUp,
    Periodic,
    Since,
    Drift,
    Always,
}

/// The ids of a job's steps. Those that its recording is sure to keep count from 0 as `kept`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Steps {
    pub kept: u64,
    /// So many come before those, and may be overwritten.
    pub before: u64,
    /// One step in this many is sampled.
    pub stride: u64,
}

impl Steps {
    pub fn id(self, kept: u64) -> u64 {
        (self.before + kept) * self.stride
    }

    pub fn count(self) -> u64 {
        self.id(self.kept - 1) + 1
    }

    pub fn weights(self, weight: impl FnMut(u64) -> f64) -> Vec<f64> {
        (0..self.count()).map(weight).collect()
    }

    pub fn only(self, is_hit: impl Fn(u64) -> bool) -> Vec<f64> {
        self.weights(|id| f64::from(is_hit(id)))
    }
}

impl Pattern {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::WarmUp => "warm_up",
            Self::Periodic => "periodic",
            Self::Since => "since",
            Self::Drift => "drift",
            Self::Always => "always",
        }
    }

    /// How much of a cost each step gets. What recurs does so at least four times, and a shift lasts at least eight steps.
    pub fn weights(self, steps: Steps, random: &mut Random) -> Vec<f64> {
        let Steps { kept, stride, .. } = steps;
        match self {
            Self::Once => {
                let at = steps.id(random.within(5..=kept - 2));
                steps.only(|id| id == at)
            }
            Self::WarmUp => {
                let (length, fading) = (random.within(1..=3), random.pick(&[1.0, 0.5f64]));
                steps.weights(|id| if id < length { fading.powi(id as i32) } else { 0.0 })
            }
            Self::Periodic if random.chance(0.6) => {
                let period = random.within(2..=(kept / 4).min(25));
                let phase = random.within(0..=period - 1);
                steps.only(|id| id % (period * stride) == phase * stride)
            }
            Self::Periodic => {
                let mut next = random.within(3..=5) * stride;
                steps.weights(|id| {
                    if id != next {
                        return 0.0;
                    }
                    next += random.within(2..=(kept / 5).min(25)) * stride;
                    1.0 + 0.3 * random.part()
                })
            }
            Self::Since => {
                let first = random.within(kept / 3..=kept - 9);
                let end = if random.chance(0.3) { random.within(first + 8..=kept) } else { kept };
                steps.only(|id| (steps.id(first)..steps.id(end)).contains(&id))
            }
            Self::Drift => steps.weights(|id| id as f64 / steps.count() as f64),
            Self::Always => steps.only(|_| true),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Who {
    One(u64),
    All,
    /// Each time one of this many.
    InTurn(u64),
}

/// Which call of an op this is.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub worker: u64,
    pub step: u64,
    /// Tells apart the calls of one step.
    pub number: u64,
}

impl Call {
    pub fn new(worker: u64, step: u64) -> Self {
        Self { worker, step, number: 0 }
    }

    pub fn numbered(self, number: u64) -> Self {
        Self { number, ..self }
    }
}

#[derive(Clone)]
pub(crate) struct Cost {
    pub fault: Fault,
    pub op: Op,
    pub who: Who,
    pub pattern: Pattern,
    /// By step id.
    pub weights: Vec<f64>,
    /// What a call gains at a weight of 1, as a part of the job's nominal step.
    pub extra: f64,
}

impl Cost {
    pub fn worker_in(&self, step: u64) -> Option<u64> {
        match self.who {
            Who::One(worker) => Some(worker),
            Who::All => None,
            Who::InTurn(workers) => {
                Some(self.weights[..step as usize].iter().filter(|&&weight| weight > 0.0).count() as u64 % workers)
            }
        }
    }

    /// What it adds to a call that would take `usual`.
    pub fn added(&self, op: Op, call: Call, usual: f64) -> f64 {
        let scale = match self.fault {
            Fault::Straggler if op.class == Class::Activity => usual,
            Fault::Straggler => return 0.0,
            _ if op == self.op => 1.0,
            _ => return 0.0,
        };
        let weight = self.weights.get(call.step as usize).copied().unwrap_or(0.0);
        let is_hit = weight > 0.0 && self.worker_in(call.step).is_none_or(|worker| worker == call.worker);
        if is_hit { self.extra * weight * scale } else { 0.0 }
    }

    /// The steps that it strikes.
    pub fn steps(&self) -> impl Iterator<Item = u64> {
        (0..).zip(&self.weights).filter(|(_, weight)| **weight > 0.0).map(|(id, _)| id)
    }
}
