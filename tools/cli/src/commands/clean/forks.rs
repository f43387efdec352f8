//! What `clean` may take from an attempt that still runs: the ended forks that its server would recycle.

use std::io;

use steptrace_decode::{AttemptEntry, Description, State};
use steptrace_folder::ForkCounter;
use steptrace_format::forks::NEWEST_KEPT;

use super::{home, may_be_live};

/// An ended fork that may be recycled.
pub(super) struct Fork<'a> {
    process: &'a Description,
    /// A process of its attempt that stays, and that is to count its events as overwritten.
    counted_in: &'a Description,
    pub(super) bytes: u64,
    pub(super) last_seen_ns: u64,
}

impl<'a> Fork<'a> {
    pub(super) fn all_of(attempt: AttemptEntry<'a>) -> Vec<Self> {
        let running = attempt.processes().find(|process| process.state == State::Running);
        let Some(counted_in) = running.or(attempt.processes().last()) else {
            return Vec::new();
        };
        let forks: Vec<_> = attempt.last_seen().filter(|(process, _)| process.is_fork()).collect();
        let recyclable = |&(process, last_seen_ns): &(&'a Description, u64)| {
            steptrace_folder::loss_if_recycled(home(process)).filter(|_| !may_be_live(process))?;
            Some(Self { process, counted_in, bytes: steptrace_folder::bytes_on_disk(home(process)), last_seen_ns })
        };
        forks.iter().rev().skip(NEWEST_KEPT as usize).filter_map(recyclable).collect()
    }

    pub(super) fn recycle(&self) -> io::Result<()> {
        // The server may have got there first.
        let Some(loss) = steptrace_folder::loss_if_recycled(home(self.process)) else { return Ok(()) };
        let counter = ForkCounter::open(home(self.counted_in))?;
        steptrace_folder::recycle(home(self.process), || loss.add_to(counter.words()))
    }
}
