//! What a recording says about its process. Arguments and the environment can hold secrets, so they
//! are left out.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_format::layout::{Anchor, ProcessHeader};
use steptrace_format::{Category, key, word_of};

use super::Recording;
use crate::os::{self, Published, clock};
use crate::store::family::Family;
use crate::store::settings::{Launch, Settings};
use crate::store::value::{Arg, encode_to_fit};

pub(super) fn random_id() -> u64 {
    // The keys are random but a forked child inherits them, so the process and the time go in too.
    RandomState::new().hash_one((std::process::id(), clock::anchor()))
}

/// What is found out once for a process. A fork starts from its parent's, which saves most of the time.
struct Identity {
    /// The pid, and how many forks lie behind it. A fork into another namespace can have its parent's pid.
    process: (u32, u32),
    program: String,
    boot_id: Option<String>,
    ancestry: os::Ancestry,
}

static IDENTITY: Published<Identity> = Published::new();

impl Identity {
    /// Siblings matter only to a process without a run id.
    fn get(with_siblings: bool) -> &'static Self {
        let process = (std::process::id(), os::generation());
        let identity = match IDENTITY.get() {
            Some(own) if own.process == process => return own,
            Some(Self { program, boot_id, ancestry, .. }) => {
                Self { process, program: program.clone(), boot_id: boot_id.clone(), ancestry: ancestry.of_fork() }
            }
            None => Self {
                process,
                program: program(),
                boot_id: os::boot_id(),
                ancestry: os::Ancestry::of_this_process(with_siblings),
            },
        };
        let identity = os::lasting(identity);
        IDENTITY.set(Some(identity));
        identity
    }
}

/// Whether this process was forked and has not called `exec` since.
pub(super) fn is_fork(settings: &Settings) -> bool {
    Identity::get(settings.run.is_none()).ancestry.is_fork || os::generation() > 0
}

pub(super) fn program() -> String {
    IDENTITY.get().map(|identity| identity.program.clone()).unwrap_or_else(|| {
        let path = std::env::current_exe().unwrap_or_default();
        let name = path.file_name().map_or("program".into(), |name| name.to_string_lossy());
        // Linux adds this once an upgrade has replaced the file.
        name.trim_end_matches(" (deleted)").to_owned()
    })
}

impl Recording {
    /// Says that the process has taken a step or joined a collective.
    #[inline]
    pub(crate) fn mark_took_part(&self) {
        let word = self.process.words().get(word_of!(ProcessHeader, took_part));
        // A store each time would dirty the page again after every writeback.
        if let Some(word) = word.filter(|word| word.load(Relaxed) == 0) {
            self.begin_taking_part(word);
        }
    }

    #[cold]
    #[inline(never)]
    fn begin_taking_part(&self, word: &AtomicU64) {
        let holds = |(family, rank): (&Family, u64)| family.claim_rank(rank, self.is_fork());
        let is_holder = self.family.zip(self.settings.rank).is_none_or(holds);
        word.store(if is_holder { 1 } else { ProcessHeader::AS_HELPER }, Relaxed);
    }
}

/// What a recording of this process would say about it.
pub(crate) fn described(settings: &Settings) -> Vec<u64> {
    process_start(0, Anchor::default(), settings, [None; 2], None)
}

/// The `process` file up to its slots, with the ids of its parent's recording and of its family.
/// With `storage`, it only points to that folder.
pub(super) fn process_start(
    id: u64,
    started: Anchor,
    settings: &Settings,
    [parent, family]: [Option<u64>; 2],
    storage: Option<&str>,
) -> Vec<u64> {
    let Identity { program, boot_id, ancestry, .. } = Identity::get(settings.run.is_none());
    let Launch { restarts, rendezvous, made_up_run } = &settings.launch;
    let (is_fork, siblings) =
        (is_fork(settings).then_some(true), Some(&ancestry.live_siblings).filter(|all| !all.is_empty()));
    let host = settings.host.clone().or_else(os::host_name);
    let host_is_given = settings.host.is_some().then_some(true);
    let categories: Vec<_> = Category::ALL.iter().map(|category| category.as_str()).collect();
    let sampling = settings.sampling.rule();
    let mut args = vec![
        Arg::new(key::PROGRAM, program),
        Arg::uint(key::PID, std::process::id().into()),
        Arg::new(key::RUN, &settings.run),
        Arg::new(key::RANK, &settings.rank),
        Arg::new(key::SIZE, &settings.ranks),
        Arg::new(key::HOST, &host),
        Arg::new(key::HOST_IS_GIVEN, &host_is_given),
        Arg::new(key::BOOT_ID, boot_id),
        Arg::new(key::LINEAGE, &ancestry.lineage),
        Arg::new(key::FORKED, &is_fork),
        Arg::new(key::SIBLINGS, &siblings),
        Arg::new(key::RESTARTS, restarts),
        Arg::new(key::RENDEZVOUS, rendezvous),
        Arg::new(key::MADE_UP_RUN, made_up_run),
        Arg::new(key::PARENT, &parent),
        Arg::new(key::FAMILY, &family),
        Arg::new(key::CLOCK, clock::name()),
        Arg::new(key::STORAGE, &storage),
        Arg::new(key::SAMPLING, &sampling),
    ];
    args.extend(categories.iter().map(|name| Arg::new(key::CATEGORY_NAME, name)));
    let mut words = vec![0; ProcessHeader::SLOTS_AT];
    let (header, description) = words.split_at_mut(ProcessHeader::WORDS);
    let length = encode_to_fit(&args, description).len();
    header.copy_from_slice(&ProcessHeader::new(id, started, length).words());
    words
}
