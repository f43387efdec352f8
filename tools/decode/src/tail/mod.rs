//! Following processes while they run, by reading only what is new.

mod followed;

use std::collections::HashMap;

use self::followed::Followed;
use crate::description::Description;
use crate::error::DamageLog;
use crate::index::Carried;
use crate::process::Process;
use crate::run::Run;

/// Reads processes in *rounds*. It never writes to a recording, or makes its process wait.
///
/// A round is an ordinary [`Run`]. Its scans give the events that have ended since the round before, whole and with
/// their self times, and then the spans that are open now. So each event comes once as it ends, and a span comes
/// in each round in which it is open. A [`Report`](crate::Report) has the counts of all the rounds so far, and the
/// gaps of its own.
///
/// The index of a round knows only that round. Of earlier ones, it has only the latest launches, for their work.
///
/// ```no_run
/// use steptrace_decode::{Batch, Catalog, Flags, Selection, Tail};
///
/// let (catalog, mut tail) = (Catalog::open(["steptrace.data"])?, Tail::default());
/// for run in catalog.runs() {
///     run.processes().for_each(|process| tail.follow(run.id(), process));
/// }
/// while !tail.is_done() {
///     tail.read().scan(&Selection::default(), &mut |batch: &Batch<'_>| {
///         for event in batch.events().filter(|event| !event.flags().contains(Flags::OPEN)) {
///             println!("{}", event.name());
///         }
///     });
///     std::thread::sleep(std::time::Duration::from_millis(100));
/// }
/// # Ok::<(), steptrace_decode::Error>(())
/// ```
#[derive(Default)]
pub struct Tail {
    followed: Vec<Followed>,
    latest: Option<Run>,
    since_ns: u64,
}

impl Tail {
    /// Leaves out most of what was recorded before this Unix time. Each ring's last events are read anyway.
    pub fn since(unix_ns: u64) -> Self {
        Self { since_ns: unix_ns, ..Self::default() }
    }

    /// Adds a process of the run with this id to the next rounds. It must be in a folder, and not in an archive.
    /// For one that is being followed, this only changes its role.
    pub fn follow(&mut self, run: &str, process: &Description) {
        match self.followed.iter_mut().find(|followed| followed.found.id == process.id) {
            Some(followed) => followed.found = process.clone(),
            None => self.followed.push(Followed::new(run, process, self.since_ns)),
        }
    }

    /// Whether a process is in the next round. Its last is the one in which it is seen to have ended.
    pub fn is_following(&self, process: &Description) -> bool {
        self.followed.iter().any(|followed| followed.found.id == process.id)
    }

    /// Whether all the processes have had their last rounds.
    pub fn is_done(&self) -> bool {
        self.followed.is_empty()
    }

    /// Reads the next round.
    pub fn read(&mut self) -> &Run {
        let mut earlier = self.latest.take().map(close_round).unwrap_or_default();
        let read = |followed: &mut Followed| {
            let (before, carried) = earlier.remove(&followed.found.id).unzip();
            let mut process = followed.read(before);
            process.answers.carried = carried.unwrap_or_default();
            process
        };
        let processes = self.followed.iter_mut().map(read).collect();
        self.followed.retain(|followed| !followed.has_ended);
        self.latest.insert(Run::new(processes, DamageLog::default()))
    }

    /// The round that was read last.
    pub fn latest(&self) -> Option<&Run> {
        self.latest.as_ref()
    }
}

/// What the next round needs of each process that runs on, by its id.
fn close_round(run: Run) -> HashMap<u64, (Process, Carried)> {
    let close = |process: &Process| {
        let carried = process.has_later_rounds().then(|| Carried::after(&run, process));
        if process.round.as_ref().is_some_and(|round| round.awaits_scan()) {
            run.scan_as_recorded(process, |_| {});
        }
        carried
    };
    let carried: Vec<_> = run.processes().iter().map(close).collect();
    let pairs = run.into_processes().into_iter().zip(carried);
    pairs.filter_map(|(process, carried)| Some((process.description().id, (process, carried?)))).collect()
}
