//! The list of the captures that a process and its forks keep, in memory that they share.
//!
//! The caps hold for all of them together, since a server can fork without end. Any of them may
//! remove any capture on the list. None waits for another, so one that is killed holds nobody up.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_format::handoff;

use super::Family;
use crate::os;

/// No cap on the number of captures is higher.
pub(crate) const MOST_CAPTURES: usize = 4096;
/// Entries beyond the cap, for the processes that have added a capture and not yet removed one.
const SPARE_ENTRIES: usize = 64;
/// So many captures get a line on stderr. A later one must be twice as long as any before it.
const MOST_LINES: u64 = 10;

/// The words before the entries.
const LAST_TICKET: usize = 0;
const LINES: usize = 1;
const LONGEST_NS: usize = 2;
const HAS_WARNED: usize = 3;
const ENTRIES: usize = 4;

/// The words of an entry. The first is 0 while it is free, and 1 while it is being filled.
const TICKET: usize = 0;
const HAS_FAILED: usize = 1;
const DURATION_NS: usize = 2;
const BYTES: usize = 3;
const PATH: usize = 4;
const ENTRY_WORDS: usize = 32;

/// What decides whether a capture stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Weight {
    pub(crate) has_failed: bool,
    pub(crate) duration_ns: u64,
    pub(crate) bytes: u64,
}

/// The part of the family's memory that holds its list. Pages beyond the cap are never touched.
#[repr(C)]
pub(super) struct Memory {
    /// A hash of the data folder and the cap, or 0.
    place: AtomicU64,
    words: [AtomicU64; words_for(MOST_CAPTURES)],
}

const fn words_for(captures: usize) -> usize {
    ENTRIES + (captures + SPARE_ENTRIES) * ENTRY_WORDS
}

pub(crate) struct Ledger {
    words: &'static [AtomicU64],
    /// The entries' paths start here.
    data_folder: PathBuf,
}

/// Names an entry for as long as it is on the list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ticket {
    index: usize,
    number: u64,
}

impl Ledger {
    /// The list of the process whose folder is `home`, with room for `count` captures. It is the `inherited` one or
    /// the family's, unless the process has chosen another data folder or cap than those have.
    pub(crate) fn join(
        inherited: Option<&'static Self>,
        family: Option<&'static Family>,
        home: &Path,
        count: usize,
    ) -> io::Result<&'static Self> {
        let (length, data_folder) = (words_for(count), home.parent().unwrap_or(home).to_owned());
        if let Some(ledger) = inherited.filter(|it| home.starts_with(&it.data_folder) && it.words.len() == length) {
            return Ok(ledger);
        }
        let words = match family.filter(|family| super::claim(&family.ledger.place, (&data_folder, count))) {
            Some(family) => &family.ledger.words[..length],
            None => os::words_shared_with_forks(length)?,
        };
        Ok(os::lasting(Self { words, data_folder }))
    }

    fn entries(&self) -> &[[AtomicU64; ENTRY_WORDS]] {
        self.words[ENTRIES..].as_chunks().0
    }

    /// Lists the capture at `path`, unless the list is full.
    pub(crate) fn add(&self, path: &Path, weight: Weight) -> Option<Ticket> {
        let (name, mut words) = (path.strip_prefix(&self.data_folder).ok()?.to_str()?, [0; ENTRY_WORDS - PATH]);
        bytemuck::cast_slice_mut(&mut words).get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        let index = self.entries().iter().position(|entry| handoff::acquire(&entry[TICKET]))?;
        let (entry, number) = (&self.entries()[index], self.words[LAST_TICKET].fetch_add(1, Relaxed) + 2);
        // Each is published, so that whoever reads a word of this path also sees the earlier ticket gone.
        entry[PATH..].iter().zip(words).for_each(|(place, word)| handoff::publish(place, word));
        set_weight(entry, weight);
        handoff::publish(&entry[TICKET], number);
        Some(Ticket { index, number })
    }

    pub(crate) fn has(&self, ticket: Ticket) -> bool {
        self.entries()[ticket.index][TICKET].load(Relaxed) == ticket.number
    }

    pub(crate) fn reweigh(&self, ticket: Ticket, weight: Weight) {
        if self.has(ticket) {
            set_weight(&self.entries()[ticket.index], weight);
        }
    }

    /// All the entries but one.
    pub(crate) fn list(&self, but: Option<Ticket>) -> (Vec<Ticket>, Vec<Weight>) {
        let read = |(index, entry): (usize, &[AtomicU64; ENTRY_WORDS])| {
            let ticket = Ticket { index, number: handoff::observe(&entry[TICKET]) };
            let [has_failed, duration_ns, bytes] = [HAS_FAILED, DURATION_NS, BYTES].map(|at| entry[at].load(Relaxed));
            let weight = Weight { has_failed: has_failed != 0, duration_ns, bytes };
            (ticket.number > handoff::OWNED && Some(ticket) != but).then_some((ticket, weight))
        };
        self.entries().iter().enumerate().filter_map(read).unzip()
    }

    /// Takes an entry off the list. The one caller that gets its path removes the capture.
    pub(crate) fn take(&self, ticket: Ticket) -> Option<PathBuf> {
        let entry = &self.entries()[ticket.index];
        let words: Vec<u64> = entry[PATH..].iter().map(handoff::observe).collect();
        handoff::publish_if(&entry[TICKET], ticket.number, 0).then_some(())?;
        let name = str::from_utf8(bytemuck::cast_slice(&words)).ok()?.trim_end_matches('\0');
        Some(self.data_folder.join(name))
    }

    /// Whether the capture of a step that took this long gets a line on stderr.
    pub(crate) fn may_announce(&self, duration_ns: u64) -> bool {
        let is_due = self.words[LINES].fetch_add(1, Relaxed) < MOST_LINES
            || duration_ns / 2 > self.words[LONGEST_NS].load(Relaxed);
        if is_due {
            self.words[LONGEST_NS].fetch_max(duration_ns, Relaxed);
        }
        is_due
    }

    /// True once.
    pub(crate) fn may_warn(&self) -> bool {
        self.words[HAS_WARNED].swap(1, Relaxed) == 0
    }
}

fn set_weight(entry: &[AtomicU64; ENTRY_WORDS], Weight { has_failed, duration_ns, bytes }: Weight) {
    for (at, word) in [(HAS_FAILED, has_failed.into()), (DURATION_NS, duration_ns), (BYTES, bytes)] {
        entry[at].store(word, Relaxed);
    }
}
