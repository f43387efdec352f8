//! Links between processes: from a send to its receive, and among the members of a collective.

mod groups;
mod transfers;

use std::sync::Arc;

pub(super) use groups::CallSite;
pub use groups::{Call, CallId, Group, GroupNumber, Member};
use steptrace_format::EventKind;
pub use transfers::{OtherSide, TransferEnd, TransferLink, Unjoined};

use super::steps::Steps;
use crate::batch::Batch;
use crate::event::{Span, Status};
use crate::run::Run;

/// The transfers and the groups of a run.
#[derive(Debug, Default)]
pub struct Links {
    steps: Arc<Steps>,
    transfers: transfers::Transfers,
    groups: groups::Groups,
}

/// One thread's share of the search for links.
#[derive(Default)]
pub(super) struct LinkCollector {
    transfers: transfers::SideCollector,
    groups: groups::StreakCollector,
}

impl LinkCollector {
    pub(super) fn see(&mut self, batch: &Batch<'_>) {
        for (at, &kind) in batch.kinds().iter().enumerate() {
            if may_be_call(kind) {
                batch.span(at).into_iter().for_each(|span| self.groups.see(&span));
            } else if kind == EventKind::Transfer || kind.is_send() {
                self.transfers.see(&batch.event(at));
            }
        }
        self.groups.end_batch();
    }

    pub(super) fn finish(collectors: impl Iterator<Item = Self>, run: &Run, steps: &Arc<Steps>) -> Links {
        let (transfers, groups): (Vec<_>, Vec<_>) = collectors.map(|one| (one.transfers, one.groups)).unzip();
        let (transfers, groups) =
            (transfers::Transfers::join(transfers, run, steps), groups::Groups::form(groups, run));
        Links { steps: Arc::clone(steps), transfers, groups }
    }
}

/// The kinds of event that can be a member's part in a collective.
const CALLS: [EventKind; 2] = [EventKind::Collective, EventKind::DeviceWork];

pub(super) fn may_be_call(kind: EventKind) -> bool {
    CALLS.contains(&kind)
}

pub(super) fn has_succeeded(span: &Span<'_>) -> bool {
    span.status() == Status::Complete && !span.is_invalid() && span.failure().is_none() && !span.is_cancelled()
}

fn letters(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphabetic).map(|letter| letter.to_ascii_lowercase()).collect()
}

/// Whether no rank can finish this collective before all have begun it. One with a root can end early.
pub fn waits_for_all(name: &str) -> bool {
    let name = letters(name);
    let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    has_any(&["allreduce", "allgather", "alltoall", "reducescatter"])
        || !has_any(&["broadcast", "bcast", "scatter", "gather", "reduce", "scan", "send", "recv", "permute"])
}

/// Whether the ranks of this collective may bring different amounts of data.
pub fn sizes_may_differ(name: &str) -> bool {
    let name = letters(name);
    !name.contains("reduce") && ["gather", "scatter", "toall"].iter().any(|word| name.contains(word))
}
