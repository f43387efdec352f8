//! Recycling the recording of a forked child that has ended.
//!
//! A server can fork without end, so its ended forks are a ring of their own. To recycle one is to
//! remove its folder and add its events to the [`ForkLoss`] in another recording of the server.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};
use steptrace_format::control::CAPTURES_FOLDER;
use steptrace_format::layout::{ForkLoss, PROCESS_FILE, ProcessHeader};
use steptrace_format::memory::cells;
use steptrace_format::{key, reader, slot};

use crate::{Head, WordFile, hold, remove, ring_files};

/// What recycling this recording would lose, if it may be recycled. Its process must have [ended](crate::life).
///
/// It may not if it is no fork's, held a rank of a job, has a capture or a span open, or has yet to be
/// archived by a `record` that follows it. Whoever asks also leaves the newest forks alone.
pub fn loss_if_recycled(folder: &Path) -> Option<ForkLoss> {
    let head = Head::read(folder).ok()?;
    let held_a_rank =
        ![0, ProcessHeader::AS_HELPER].contains(&head.header.took_part) && head.value(key::RANK).is_some();
    if head.value(key::FORKED).is_none() || held_a_rank || hold::is_held(folder.parent()?, head.header.id) {
        return None;
    }
    let files = if head.is_pointer() { head.storage()? } else { folder.to_owned() };
    let has_captures =
        |folder: &Path| fs::read_dir(folder.join(CAPTURES_FOLDER)).is_ok_and(|mut found| found.next().is_some());
    if has_captures(folder) || files != folder && has_captures(&files) {
        return None;
    }
    let most_words = ProcessHeader::SLOTS_AT + ProcessHeader::MAX_SLOTS * slot::WORDS;
    let mut process = WordFile::open(&files.join(PROCESS_FILE)).ok()?.read_start(most_words);
    let (header, slots) = (ProcessHeader::from_words(&process)?, process.len() / slot::WORDS);
    let mut detached = reader::occupied_slots(cells(&mut process), ProcessHeader::SLOTS_AT, slots);
    if header.slots_ran_out != 0 || detached.next().is_some() {
        return None;
    }
    let add = |loss: ForkLoss, (_, ring): &(_, _)| loss.with_ring(&WordFile::open(Path::new(ring)).ok()?);
    ring_files(&files).iter().try_fold(ForkLoss::of_process(&header), add)
}

/// Removes a fork's recording, and then calls `count`. Of several processes that try, only one does either.
pub fn recycle(folder: &Path, count: impl FnOnce()) -> io::Result<()> {
    let mut hidden_name = std::ffi::OsString::from(".");
    hidden_name.push(folder.file_name().ok_or(io::ErrorKind::InvalidInput)?);
    // Readers never find half of it.
    let hidden = folder.with_file_name(hidden_name);
    match fs::rename(folder, &hidden) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        renamed => renamed?,
    }
    count();
    remove(&hidden)?;
    // What a user has put there is not to be hidden.
    let _ = fs::rename(hidden, folder);
    Ok(())
}

/// The counts of lost forks in some recording's `process` file.
#[derive(Debug)]
pub struct ForkCounter(MmapRaw);

impl ForkCounter {
    /// Maps the header of the recording in `folder`, or of the one that it points to.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let files = Head::read(folder)?.storage().unwrap_or_else(|| folder.to_owned());
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let file = options.read(true).write(true).open(files.join(PROCESS_FILE))?;
        MmapOptions::new().len(ProcessHeader::WORDS * 8).map_raw(&file).map(Self)
    }

    /// The header, for [`ForkLoss::add_to`].
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned and this long, the file had a whole header, and all who
        // write to that use atomics.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), ProcessHeader::WORDS) }
    }
}
