//! What holds a run's events together: steps, sessions, links, times, and what is missing.
//!
//! Each of those questions is answered here and nowhere else. The index belongs to a [`Run`], and each part of
//! it is built when it is first needed. No answer depends on the number of threads or the order of files.
//!
//! | Question | Answer |
//! |---|---|
//! | Which spans are one step? Which step is an event in? Which session is meant? | [`Run::steps`] |
//! | What does an event's step have in a field? | [`Context::step_codes`](crate::Context::step_codes) |
//! | Which send goes with a receive? Who calls a collective together? | [`Run::links`] |
//! | What launched or scheduled this? | [`Run::launch_of`], [`Run::caused_by`] |
//! | What time is it on another host? | [`Run::align_hosts`] |
//! | What is a span with given times inside? | [`Run::container_of`] |
//! | What is not in the recording? | [`Run::missing`] |
//!
//! Every scan applies the index to its batches. So device work comes in the step of its launch and on its
//! host's clock, self times follow containment, and a [`Selection`](crate::Selection) chooses whole steps.
//!
//! ```no_run
//! let mut run = steptrace_decode::Catalog::open(["steptrace.data"])?.load_newest();
//! run.align_hosts();
//! for step in run.steps().iter() {
//!     println!("step {} took {} ns", step.label(), step.duration_ns());
//! }
//! # Ok::<(), steptrace_decode::Error>(())
//! ```

mod align;
mod apply;
mod conditions;
mod devices;
mod discarded;
mod links;
mod missing;
mod nesting;
mod step_fields;
mod steps;
mod survey;
mod told_apart;

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub use align::{Alignment, share_a_clock};
pub(crate) use apply::Applied;
pub use conditions::StepsMeeting;
pub(crate) use devices::Carried;
pub use devices::{Annotation, Cause, Launch};
pub use links::{
    Call, CallId, Group, GroupNumber, Links, Member, OtherSide, TransferEnd, TransferLink, Unjoined, sizes_may_differ,
    waits_for_all,
};
pub use missing::{Missing, MissingCause};
pub(crate) use nesting::gives_times_that_nest;
pub use step_fields::StepCodes;
pub use steps::{Occurrence, Session, SessionNumber, Step, StepNumber, Steps};
use steptrace_format::EventKind;
pub use survey::Troubles;

use crate::run::Run;

/// The parts of the index that span processes.
#[derive(Debug, Default)]
pub(crate) struct RunIndex {
    steps: OnceLock<Arc<Steps>>,
    links: OnceLock<Links>,
    /// The steps with the id that was last selected. A command scans one selection several times.
    latest_id: Mutex<Option<(u64, Arc<Steps>)>>,
    latest_conditions: Mutex<Option<Arc<conditions::Conditions>>>,
}

impl RunIndex {
    fn steps_with_id(&self, id: u64, find: impl FnOnce() -> Option<Steps>) -> Option<Arc<Steps>> {
        let mut latest = self.latest_id.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.as_ref().is_none_or(|(known, _)| *known != id) {
            *latest = Some((id, Arc::new(find()?)));
        }
        latest.as_ref().map(|(_, steps)| Arc::clone(steps))
    }
}

/// The parts of the index that one process needs no other for.
#[derive(Debug, Default)]
pub(crate) struct ProcessIndex {
    devices: OnceLock<devices::Devices>,
    pub(crate) carried: Carried,
    discarded: OnceLock<Vec<u64>>,
    nesting: OnceLock<nesting::Nesting>,
}

/// Stands for a key of texts and numbers, so that tables of them stay small. All of its bits are well mixed.
fn hash(key: impl Hash) -> u64 {
    steptrace_format::layout::mix(rustc_hash::FxBuildHasher.hash_one(key), 0)
}

impl Run {
    fn may_have_any(&self, kinds: &[EventKind]) -> bool {
        self.processes().iter().any(|process| kinds.iter().any(|&kind| process.may_have(kind)))
    }
}
