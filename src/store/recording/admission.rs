//! Whether a forked child gets a recording, and what becomes of its events if not. See [`family`].
//!
//! Those of a refused fork are counted in the header of the **founder**, its oldest ancestor with a recording in files.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_folder::ForkCounter;
use steptrace_folder::family::is_annex;
use steptrace_format::layout::ForkLoss;
use steptrace_format::shortage::Shortage;

use super::space::{note_shortage_in, shortage_of};
use super::{Recording, description, folder};
use crate::os;
use crate::store::family::{self, Family, Siblings};
use crate::store::settings::{Error, Settings};

/// A refused fork that still records after this long is no short one, and has a budget of its own.
const SHORT_LIFE_NS: u64 = 1_000_000_000;

/// The header in which a family counts the events of forks that have no recording.
enum Counter {
    Inherited(&'static Recording),
    Mapped(ForkCounter),
}

impl Counter {
    /// That of the oldest ancestor, while its files are there, or else that of the latest fork.
    fn find(founder: Option<&'static Recording>, siblings: &Siblings<'_>) -> Option<Self> {
        // A child that has dropped its privileges cannot look, but it can count.
        let inherited = founder.filter(|founder| founder.folder().is_some_and(|it| it.try_exists().unwrap_or(true)));
        let latest = || ForkCounter::open(&siblings.latest()?).ok();
        inherited.map(Self::Inherited).or_else(|| latest().map(Self::Mapped))
    }

    fn words(&self) -> &[AtomicU64] {
        match self {
            Self::Inherited(recording) => recording.process.words(),
            Self::Mapped(counter) => counter.words(),
        }
    }
}

/// What a fork has in place of files.
pub(super) struct Refusal {
    counter: Counter,
    shortage: Shortage,
    /// When to try again, on the monotonic clock.
    due_ns: AtomicU64,
}

impl Refusal {
    pub(super) fn count_dropped(&self, events: u64) {
        ForkLoss { refused_events: events, ..ForkLoss::default() }.add_to(self.counter.words());
    }
}

fn with_siblings<R>(
    family: Option<&'static Family>,
    settings: &Settings,
    work: impl FnOnce(Option<Siblings<'_>>) -> R,
) -> R {
    let program = description::program();
    let name = |id| folder::name(&program, id);
    work(
        family
            .filter(|_| description::is_fork(settings))
            .and_then(|family| Siblings::in_folder(family, &settings.dir, &name)),
    )
}

impl Recording {
    /// Prepares this process's recording. A fork makes room first, and can get one that only counts.
    pub(crate) fn prepare(
        mut settings: Settings,
        parent: Option<&'static Self>,
        family: Option<&'static Family>,
    ) -> Result<Self, Error> {
        // The host may change its directory later.
        settings.dir = std::path::absolute(&settings.dir).map_err(|error| Error::io(&settings.dir, error))?;
        let founder = parent.and_then(|parent| parent.founder.or(parent.location.as_ref().map(|_| parent)));
        let founder = founder.filter(|founder| founder.settings.dir == settings.dir || is_annex(&settings.dir));
        // The tool finds an annex through `record`, or through a recording of the family in the data folder.
        let key = settings.annex.or(founder.and(family).map(Family::id));
        if let Some(annex) = key.filter(|_| os::is_forbidden(&settings.dir)).map(steptrace_folder::family::annex) {
            settings.dir = annex;
        }
        let prepared = with_siblings(family, &settings, |siblings| match siblings {
            Some(siblings) => Self::prepare_fork(&settings, parent, &siblings, Counter::find(founder, &siblings)),
            None => Self::prepare_files(&settings, parent, family),
        });
        prepared.map(|recording| Self { founder, family, ..recording }).map_err(|error| Error::io(&settings.dir, error))
    }

    fn prepare_fork(
        settings: &Settings,
        parent: Option<&Self>,
        siblings: &Siblings<'_>,
        counter: Option<Counter>,
    ) -> io::Result<Self> {
        // Nothing is recycled that could not be counted.
        let Some(counter) = counter else { return Self::prepare_files(settings, parent, Some(siblings.family)) };
        let count = |loss: ForkLoss| loss.add_to(counter.words());
        let (shortage, cause) = if siblings.make_room(settings.budget, &count) {
            match Self::prepare_in_place_of(settings, parent, siblings, &count) {
                Ok(recording) => return Ok(recording),
                Err(error) => (shortage_of(&error), Error::io(&settings.dir, error).to_string()),
            }
        } else {
            (Shortage::Forks, "ended forks that must be kept have used up STEPTRACE_BUDGET".to_owned())
        };
        family::warn_about_space(
            Some(siblings.family),
            format_args!("a forked child is not recorded: {cause}; its events will be counted"),
        );
        let due_ns = AtomicU64::new(os::monotonic_ns() + SHORT_LIFE_NS);
        Ok(Self { refusal: Some(Refusal { counter, shortage, due_ns }), ..Self::in_memory(settings.clone())? })
    }

    /// On a file system that is full before the budget is, old forks make room all the same.
    fn prepare_in_place_of(
        settings: &Settings,
        parent: Option<&Self>,
        siblings: &Siblings<'_>,
        count: &dyn Fn(ForkLoss),
    ) -> io::Result<Self> {
        loop {
            let is_full = |error: &io::Error| shortage_of(error) == Shortage::FileSystem;
            match Self::prepare_files(settings, parent, Some(siblings.family)) {
                Err(error) if is_full(&error) && siblings.recycle_one(count) => {}
                prepared => return prepared,
            }
        }
    }

    /// Tells the family of the recording that was chosen.
    pub(super) fn join_family(&self) {
        match &self.refusal {
            Some(Refusal { counter, shortage, .. }) => {
                ForkLoss { refused: 1, ..ForkLoss::default() }.add_to(counter.words());
                note_shortage_in(counter.words(), *shortage);
            }
            None => {
                with_siblings(self.family, &self.settings, |siblings| siblings.iter().for_each(|it| it.join(self.id)))
            }
        }
    }

    pub(crate) fn is_refused(&self) -> bool {
        self.refusal.is_some()
    }

    /// Prepares a real recording for a refused fork that has lived on. Only one thread at a time gets one.
    pub(crate) fn ask_again(&self, parent: Option<&Self>) -> Option<Self> {
        let (due_ns, now) = (&self.refusal.as_ref()?.due_ns, os::monotonic_ns());
        due_ns.fetch_update(Relaxed, Relaxed, |due_ns| (due_ns <= now).then_some(u64::MAX)).ok()?;
        let prepared = with_siblings(self.family, &self.settings, |siblings| {
            let siblings = siblings?;
            let counter = Counter::find(self.founder, &siblings)?;
            Self::prepare_in_place_of(&self.settings, parent, &siblings, &|loss| loss.add_to(counter.words())).ok()
        });
        if prepared.is_none() {
            // Each wait is as long as all before it.
            due_ns.store(now + now.saturating_sub(self.started.monotonic_ns), Relaxed);
        }
        prepared.map(|recording| Self { founder: self.founder, ..recording })
    }
}
