//! Which steps get a capture, and which captures stay. Nothing here reads a clock or touches a file.
//!
//! An *outlier* is a step that failed or passed its limit. An *incident* is the outliers that seem
//! to have one cause, and it has one capture: that of its worst step. When the caps leave no room,
//! a worse incident takes the place of the least.

use crate::store::family::ledger::Weight;

/// Steps are alike while neither takes this many times as long as the other.
const ALIKE_WITHIN: u64 = 4;
/// A row of slow steps is over once this many ordinary ones have followed it.
const QUIET_STEPS: u64 = 8;
/// A step takes another's place only if it is this much longer, so that noise causes few rewrites.
const WORSE_BY: f64 = 1.25;
/// One part in so many of the budget stays free, so that a replacement is whole before anything goes.
const SPARE_PART: u64 = 4;

/// Why a step is worth saving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    StillOpen,
    Slow,
    /// With the [`kind_of_failure`].
    Failed(u64),
}

/// Is equal for reasons that differ only in their numbers and ids, and is never 0.
pub(crate) fn kind_of_failure(reason: &str) -> u64 {
    let words = reason.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
    words.flat_map(str::bytes).fold(0, |hash, byte| steptrace_format::layout::mix(hash, byte.into())) | 1
}

/// A step that is worth saving.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outlier {
    pub(crate) id: u64,
    pub(crate) serial: u64,
    /// In the name table, or 0.
    pub(crate) session: u32,
    /// How many steps of its session have ended, up to its own end or up to now.
    pub(crate) place: u64,
    pub(crate) cause: Cause,
    pub(crate) start_ns: u64,
    /// So far, if it is still open.
    pub(crate) duration_ns: u64,
    /// Where its capture starts.
    pub(crate) since_ns: u64,
}

impl Outlier {
    pub(crate) fn is_open(&self) -> bool {
        self.cause == Cause::StillOpen
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.cause, Cause::Failed(_))
    }

    pub(crate) fn weight(&self, bytes: u64) -> Weight {
        Weight { has_failed: self.has_failed(), duration_ns: self.duration_ns, bytes }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.start_ns < other.start_ns + other.duration_ns && other.start_ns < self.start_ns + self.duration_ns
    }

    fn dwarfs(&self, other: &Self) -> bool {
        self.duration_ns / ALIKE_WITHIN >= other.duration_ns
    }
}

pub(crate) fn is_worse(duration_ns: u64, than_ns: u64) -> bool {
    duration_ns as f64 > than_ns as f64 * WORSE_BY
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Incident {
    pub(crate) worst: Outlier,
    /// The place of its latest step in the session of its worst.
    last_place: u64,
}

impl Incident {
    pub(crate) fn new(worst: Outlier) -> Self {
        Self { worst, last_place: worst.place }
    }

    fn includes(&self, step: &Outlier) -> bool {
        let (worst, is_same_session) = (&self.worst, self.worst.session == step.session);
        let is_in_a_row = is_same_session && step.place <= self.last_place + QUIET_STEPS + 1;
        if step.is_open() {
            // It may yet end as one of them, so it is left until it does, or outgrows them.
            return !step.dwarfs(worst)
                && (is_in_a_row || step.overlaps(worst) || is_same_session && worst.has_failed());
        }
        let is_alike = !step.dwarfs(worst) && !worst.dwarfs(step);
        let is_same_failure = is_same_session && step.has_failed() && step.cause == worst.cause;
        let is_same_stall =
            step.overlaps(worst) && (is_alike || is_in_a_row && worst.dwarfs(step) && !step.has_failed());
        let is_same_slowdown = is_in_a_row && is_alike && !step.has_failed() && !worst.has_failed();
        is_same_failure || is_same_stall || is_same_slowdown
    }
}

/// What an outlier is to the incidents that have a capture. The numbers are places in their list.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Relation {
    /// It starts an incident.
    New,
    /// It is the captured step of this incident, which has been brought up to date.
    Captured(usize),
    /// It is in this incident, and should be its captured step.
    Worse(usize),
    /// It is in an incident whose capture stands for it.
    Covered,
}

/// Finds an outlier's incident, and notes there that it goes on.
pub(crate) fn relate<'a>(incidents: impl Iterator<Item = (usize, &'a mut Incident)>, step: &Outlier) -> Relation {
    let distance = |incident: &Incident| {
        let ratio = (step.duration_ns + 1) as f64 / (incident.worst.duration_ns + 1) as f64;
        if incident.worst.serial == step.serial { -1.0 } else { ratio.ln().abs() }
    };
    let related = incidents.filter(|(_, incident)| incident.worst.serial == step.serial || incident.includes(step));
    let Some((index, incident)) = related.min_by(|one, other| distance(one.1).total_cmp(&distance(other.1))) else {
        return Relation::New;
    };
    if !step.is_open() && step.session == incident.worst.session {
        incident.last_place = incident.last_place.max(step.place);
    }
    if incident.worst.serial == step.serial {
        incident.worst = *step;
        return Relation::Captured(index);
    }
    // How long a failure took says little, unless it is far longer.
    let replaces = match (step.cause, incident.worst.cause) {
        (Cause::StillOpen, _) | (_, Cause::StillOpen) | (Cause::Slow, Cause::Failed(_)) => false,
        (_, Cause::Failed(_)) => step.dwarfs(&incident.worst),
        _ => is_worse(step.duration_ns, incident.worst.duration_ns),
    };
    if replaces { Relation::Worse(index) } else { Relation::Covered }
}

/// The capture to give up first: the shortest of the failed steps or of the slow ones, whichever are
/// more. So neither kind crowds out the other.
fn least(kept: &[Weight]) -> Option<usize> {
    let failed = kept.iter().filter(|weight| weight.has_failed).count();
    let is_of_the_many = |weight: &Weight| 2 * failed == kept.len() || weight.has_failed == (2 * failed > kept.len());
    (0..kept.len()).filter(|&index| is_of_the_many(&kept[index])).min_by_key(|&index| kept[index].duration_ns)
}

fn bytes(kept: &[Weight]) -> u64 {
    kept.iter().map(|weight| weight.bytes).sum()
}

/// `STEPTRACE_CAPTURES` and `STEPTRACE_CAPTURE_BUDGET`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caps {
    pub(crate) count: usize,
    pub(crate) bytes: u64,
}

impl Caps {
    fn lasting_bytes(&self) -> u64 {
        self.bytes - self.bytes / SPARE_PART
    }

    /// How many bytes a capture of `step` may take beside `others`, and beside one of `replaced_bytes`
    /// that it replaces. `None` if it is not worth a place, or would get less than `usual_bytes`.
    pub(crate) fn room(&self, step: &Outlier, others: &[Weight], replaced_bytes: u64, usual_bytes: u64) -> Option<u64> {
        let challenger = Weight { duration_ns: (step.duration_ns as f64 / WORSE_BY) as u64, ..step.weight(0) };
        let is_replacement = replaced_bytes > 0;
        let mut staying = [&[challenger], others].concat();
        while let Some(index @ 1..) = least(&staying) {
            staying.remove(index);
        }
        let free = self.bytes.saturating_sub(bytes(others) + replaced_bytes);
        let room = free.min(self.lasting_bytes().saturating_sub(bytes(&staying)));
        let is_enough = room >= usual_bytes.min(self.bytes / SPARE_PART).max(1);
        (is_enough && (is_replacement || staying.len() <= self.count)).then_some(room)
    }

    /// The capture that has to go, if these are more than the caps allow.
    pub(crate) fn surplus(&self, kept: &[Weight]) -> Option<usize> {
        least(kept).filter(|_| kept.len() > self.count || bytes(kept) > self.lasting_bytes())
    }
}

#[cfg(test)]
mod tests;
