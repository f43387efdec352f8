//! Archiving running processes from outside. Nothing here writes to a recording, or makes it wait.
//!
//! A round reads blocks, then slots, then names, and writes them in the opposite order. So wherever
//! the archive is cut, it has the names that its chunks use, and a state that is no older than they are.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use steptrace_format::layout::{Anchor, ForkLoss, NAMES_FILE, PROCESS_FILE, ProcessHeader, RING_FILE_PREFIX};
use steptrace_format::memory::Source;
use steptrace_format::word_of;

use super::captures::AddedCaptures;
use super::copy::{ArchiveWriter, Copied, Cursor, described};
use super::frame::{FileHeader, kind};
use super::live_ring::{LiveRing, Staging, Urgency};
use super::writer::state_words;
use crate::description::{Description, State};
use crate::source::file::WordFile;
use crate::source::live_names::LiveNames;
use crate::source::live_slots::read_slots;
use crate::source::{RingIndex, folder};

/// An event is in the archive after two of these at most.
const TICK: Duration = Duration::from_millis(500);
/// How often the archive notes that an idle process still runs.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// Staged chunks are written once they are this large.
const STAGED_BYTES: usize = 4 << 20;

/// How many rings can stay open. Further ones are opened at each turn.
fn room_for_files(any: &File) -> usize {
    const MOST: usize = 768;
    const FOR_OTHER_FILES: usize = 32;
    let held: Vec<_> = std::iter::from_fn(|| any.try_clone().ok()).take(MOST + FOR_OTHER_FILES).collect();
    held.len().saturating_sub(FOR_OTHER_FILES)
}

/// What one round did.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Polled {
    /// Whether it found blocks to archive, so that more may be waiting.
    pub was_busy: bool,
    /// The processes that have ended, and are now in the archive for good, with nothing that could not be read.
    pub ended: Vec<Description>,
}

/// Writes an archive of the processes that it follows.
pub struct Drain {
    output: ArchiveWriter<File>,
    followed: Vec<LiveProcess>,
    processes: usize,
    staged: Vec<u8>,
    last_tick: Instant,
    most_open_files: usize,
    /// Whether the archive starts its file, which can be written at any place.
    can_go_back: bool,
    started_ns: u64,
}

impl Drain {
    /// Starts an archive in an empty file.
    ///
    /// # Errors
    ///
    /// If the file cannot be written, as with all the methods. The archive then stays as it is.
    pub fn new(file: File) -> io::Result<Self> {
        let (most_open_files, output) = (room_for_files(&file), ArchiveWriter::start(file, 0)?);
        Ok(Self {
            output,
            followed: Vec::new(),
            processes: 0,
            staged: Vec::new(),
            last_tick: Instant::now(),
            most_open_files,
            can_go_back: true,
            started_ns: folder::now_ns(),
        })
    }

    /// Starts an archive where `file` stands, and only ever adds to it.
    pub fn onto_stream(file: File) -> io::Result<Self> {
        Ok(Self { can_go_back: false, ..Self::new(file)? })
    }

    /// Notes the rank that a launcher gave to the writer. This must come before anything else is added.
    pub fn note_writer_rank(&mut self, rank: u64) -> io::Result<()> {
        let summary = rank.to_le_bytes();
        let header = super::frame::FrameHeader::new(super::frame::kind::WRITER_RANK, 0, &summary, &[]);
        self.output.frames.extend([bytemuck::bytes_of(&header), &summary].concat());
        self.output.flush()
    }

    /// Adds a process's folder, whether or not the process still runs.
    pub fn follow(&mut self, description: Description) {
        self.processes += 1;
        self.output.is_sampled |= description.sampling.is_some();
        let is_older = description.started_ns < self.started_ns;
        self.followed.push(LiveProcess {
            recycled_before: if is_older { description.header.forks } else { ForkLoss::default() },
            description,
            rings: BTreeMap::new(),
            rings_created: 0,
            names: LiveNames::new(),
            state: Vec::new(),
            state_written: None,
            captures: None,
        });
    }

    /// The processes that have not been seen to end.
    pub fn following(&self) -> impl ExactSizeIterator<Item = &Description> {
        self.followed.iter().map(|process| &process.description)
    }

    /// Archives what is due.
    pub fn poll(&mut self) -> io::Result<Polled> {
        if self.last_tick.elapsed() < TICK {
            return self.round(Urgency::Routine);
        }
        self.last_tick = Instant::now();
        self.round(Urgency::Tick)
    }

    fn round(&mut self, urgency: Urgency) -> io::Result<Polled> {
        let files = self.followed.iter().flat_map(|process| process.rings.values()).filter(|ring| ring.1.is_some());
        let (mut spare_files, mut polled) = (self.most_open_files.saturating_sub(files.count()), Polled::default());
        for mut process in std::mem::take(&mut self.followed) {
            if folder::may_grow(&process.description) {
                polled.was_busy |= process.round(&mut self.output, &mut self.staged, urgency, &mut spare_files)?;
                // Those from before the drain began can be replaced, and hold what it never saw.
                if process.captures.is_none() || urgency == Urgency::Last {
                    process.add_captures(&mut self.output)?;
                }
                self.followed.push(process);
            } else {
                let damage_before = self.output.damage.count;
                process.add_the_rest(&mut self.output)?;
                process.add_captures(&mut self.output)?;
                polled.ended.extend((self.output.damage.count == damage_before).then_some(process.description));
            }
        }
        Ok(polled)
    }

    /// Archives all that has been recorded so far, and ends the archive.
    pub fn finish(mut self) -> io::Result<Copied> {
        self.round(Urgency::Last)?;
        let copied = self.output.end(self.processes)?;
        let mut file = self.output.out;
        // A pipe cannot go back, and readers take the end frame's word for it.
        if self.can_go_back && file.metadata()?.is_file() {
            file.sync_data()?;
            file.rewind()?;
            file.write_all(bytemuck::bytes_of(&FileHeader::new(FileHeader::FINISHED)))?;
        }
        Ok(copied)
    }
}

struct LiveProcess {
    description: Description,
    /// Forks that are recycled later than these are in the archive, and no loss.
    recycled_before: ForkLoss,
    rings: BTreeMap<u64, (LiveRing, Option<WordFile>)>,
    /// The header's count when the folder was last listed.
    rings_created: u64,
    names: LiveNames,
    /// The words of the last `PROCESS` frame, but for the time of the copy.
    state: Vec<u64>,
    state_written: Option<Instant>,
    /// `None` until its captures have been looked for.
    captures: Option<AddedCaptures>,
}

impl LiveProcess {
    fn open(&self, name: &str) -> Option<WordFile> {
        WordFile::open(&self.description.path.join(name)).ok()
    }

    /// Takes the forks that the archive has out of the loss in the start of a `process` file.
    fn leave_out_archived_forks(&self, start: &mut [u64]) {
        let words = start.get_mut(word_of!(ProcessHeader, forks)..).and_then(<[u64]>::first_chunk_mut);
        if let Some(words) = words {
            let ForkLoss { refused, refused_events, .. } = (*words).into();
            *words = ForkLoss { refused, refused_events, ..self.recycled_before }.words();
        }
    }

    /// Returns whether it found blocks.
    fn round(
        &mut self,
        output: &mut ArchiveWriter<File>,
        staged: &mut Vec<u8>,
        urgency: Urgency,
        spare_files: &mut usize,
    ) -> io::Result<bool> {
        let Some(process) = self.open(PROCESS_FILE) else { return Ok(false) };
        let created = process.load_word(word_of!(ProcessHeader, rings), Relaxed);
        if std::mem::replace(&mut self.rings_created, created) != created || urgency != Urgency::Routine {
            for (number, _) in folder::ring_files(&self.description.path) {
                self.rings.entry(number).or_insert_with(|| (LiveRing::new(), None));
            }
        }
        let (mut rings, mut states, mut was_busy) = (std::mem::take(&mut self.rings), Vec::new(), false);
        for (&number, (ring, kept)) in &mut rings {
            let is_kept = kept.is_some();
            let Some(file) = kept.take().or_else(|| self.open(&format!("{RING_FILE_PREFIX}{number}"))) else {
                continue;
            };
            let mut staging = Staging { framer: &mut output.framer, blocks: &mut output.blocks, chunks: staged };
            states.extend(ring.turn(&file, urgency, &mut staging)?.map(|state| (number, state.to_vec())));
            if is_kept || *spare_files > 0 {
                (*kept, *spare_files) = (Some(file), *spare_files - usize::from(!is_kept));
            }
            was_busy |= !staged.is_empty();
            if staged.len() >= STAGED_BYTES {
                self.commit(output, &process, &mut states, staged, urgency)?;
            }
        }
        self.rings = rings;
        if !staged.is_empty() || !states.is_empty() || urgency != Urgency::Routine || self.state_written.is_none() {
            self.commit(output, &process, &mut states, staged, urgency)?;
        }
        Ok(was_busy)
    }

    /// Writes the staged chunks, after the names and the states that go with them.
    fn commit(
        &mut self,
        output: &mut ArchiveWriter<File>,
        process: &WordFile,
        ring_states: &mut Vec<(u64, Vec<u64>)>,
        staged: &mut Vec<u8>,
        urgency: Urgency,
    ) -> io::Result<()> {
        let id = self.description.id;
        let used_slots = process.used_words().saturating_sub(ProcessHeader::SLOTS_AT) / steptrace_format::slot::WORDS;
        let slots = read_slots(process, ProcessHeader::SLOTS_AT, used_slots.min(ProcessHeader::MAX_SLOTS));
        let mut state = state_words(&described(&process.read_start(ProcessHeader::SLOTS_AT)), &slots);
        self.leave_out_archived_forks(&mut state);
        if let Some(table) = self.open(NAMES_FILE) {
            let mut new = self.names.take_new(&table, table.used_words()).into_iter();
            new.try_for_each(|(place, words)| output.words(kind::NAMES, id, place as u64, &words))?;
        }
        ring_states.drain(..).try_for_each(|(number, state)| output.words(kind::RING, id, number, &state))?;
        let is_due = self.state_written.is_none_or(|written| written.elapsed() >= HEARTBEAT);
        if is_due || !staged.is_empty() || urgency == Urgency::Last || state != self.state {
            (self.state, self.state_written) = (state.clone(), Some(Instant::now()));
            let now = Anchor { unix_ns: folder::now_ns(), ..Anchor::default() };
            state[word_of!(ProcessHeader, copied)..][..Anchor::WORDS].copy_from_slice(&now.words());
            output.words(kind::PROCESS, id, 0, &state)?;
        }
        output.frames.append(staged);
        output.flush()
    }

    fn add_captures(&mut self, output: &mut ArchiveWriter<File>) -> io::Result<()> {
        output.add_captures(&self.description, self.captures.get_or_insert_default())
    }

    /// Once the process is gone, the decoder reads its folder, wherever that is by now.
    fn add_the_rest(&mut self, output: &mut ArchiveWriter<File>) -> io::Result<()> {
        let mut contents = folder::load(&Description { state: State::Died, ..self.description.clone() });
        self.leave_out_archived_forks(&mut contents.start);
        let cursor =
            |ring: &RingIndex| self.rings.get(&ring.header.number).map_or(Cursor::default(), |ring| ring.0.cursor);
        output.add(&contents, self.names.unseen.iter().cloned(), cursor)
    }
}
