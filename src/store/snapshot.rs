//! Copying a recording to a folder, from inside the process.
//!
//! Such a **snapshot** is written under a hidden name, so that a reader finds all of it or nothing. The capture of a
//! slow step is one too.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, io};

use steptrace_format::layout::{NAMES_FILE, PROCESS_FILE, ProcessHeader, RING_FILE_PREFIX, RingHeader};
use steptrace_format::reader::{self, File, Original};

use crate::os;
use crate::store::recording::Recording;
use crate::store::value::{Arg, encode_to_fit};

/// What a snapshot holds.
#[derive(Default)]
pub(crate) struct Written {
    pub(crate) bytes: u64,
    /// For each ring, the sequence number of its oldest block.
    oldest: HashMap<u64, u64>,
}

/// A snapshot under a hidden name. Dropping this removes whatever has that name.
pub(crate) struct Snapshot {
    hidden: PathBuf,
    path: PathBuf,
    written: Written,
}

fn hidden_beside(path: &Path) -> PathBuf {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    path.with_file_name(format!(
        ".steptrace-{}-{}-{}",
        std::process::id(),
        os::monotonic_ns(),
        NEXT.fetch_add(1, Relaxed)
    ))
}

/// Removes a snapshot so that no reader finds a part of it.
pub(crate) fn remove(path: &Path) {
    let hidden = hidden_beside(path);
    let _ = fs::rename(path, &hidden).and_then(|()| steptrace_folder::remove(&hidden));
}

fn add_to_description(process: &mut [u64], about: &[Arg<'_>]) {
    let Some(mut header) = ProcessHeader::from_words(process) else { return };
    let end = ProcessHeader::WORDS + header.description_words as usize;
    let Some(room) = process.get_mut(end..ProcessHeader::SLOTS_AT) else { return };
    header.description_words += encode_to_fit(about, room).len() as u64;
    process[..ProcessHeader::WORDS].copy_from_slice(&header.words());
}

fn over_budget() -> io::Error {
    io::Error::other("STEPTRACE_CAPTURE_BUDGET has no room for it")
}

impl Snapshot {
    /// To stay within `most_bytes`, it leaves
    /// out the oldest blocks of the rings that are over their share. `about` is added to the description.
    pub(crate) fn write(
        recording: &Recording,
        path: &Path,
        since_ns: u64,
        most_bytes: u64,
        about: &[Arg<'_>],
    ) -> io::Result<Self> {
        let hidden = hidden_beside(path);
        os::create_private_folder(&hidden)?;
        let mut snapshot = Self { hidden, path: path.to_owned(), written: Written::default() };
        let tables_bytes = (recording.process(0).len() + recording.names_words()) as u64 * 8;
        let mut later_rings = (0..recording.ring_count() as u64).rev();
        reader::copy(recording, since_ns, |file| match file {
            File::Ring(ring) => {
                let room = most_bytes.saturating_sub(tables_bytes + snapshot.written.bytes);
                snapshot.add_ring(ring.unwrap_or_default(), room, later_rings.next().unwrap_or(0))
            }
            File::Names(names) => snapshot.add(NAMES_FILE, &names),
            File::Process(mut process) => {
                add_to_description(&mut process, about);
                snapshot.add(PROCESS_FILE, &process)
            }
        })?;
        if snapshot.written.bytes > most_bytes { Err(over_budget()) } else { Ok(snapshot) }
    }

    /// Adds the newest blocks that fit. A ring that could not be read is left out, and shows as missing.
    fn add_ring(&mut self, mut ring: Vec<u64>, room: u64, later_rings: u64) -> io::Result<()> {
        let Some(header) = RingHeader::from_words(&ring) else { return Ok(()) };
        // The rings still to come keep enough for a few blocks each.
        let kept_back = (later_rings * header.block_at(2) as u64 * 8).min(room / 2);
        let fitting = ((room - kept_back) / 8).saturating_sub(header.block_at(0) as u64) / header.block_words;
        if fitting == 0 {
            return Err(over_budget());
        }
        let header = RingHeader { blocks: header.blocks.min(fitting), ..header };
        ring.truncate(header.block_at(header.blocks));
        ring[..RingHeader::WORDS].copy_from_slice(&header.words());
        self.written.oldest.insert(header.number, header.newest + 1 - header.blocks);
        self.add(&format!("{RING_FILE_PREFIX}{}", header.number), &ring)
    }

    fn add(&mut self, name: &str, words: &[u64]) -> io::Result<()> {
        self.written.bytes += words.len() as u64 * 8;
        os::write_new_file(&self.hidden.join(name), bytemuck::cast_slice(words))
    }

    /// Whether this holds all that an earlier snapshot does.
    pub(crate) fn covers(&self, earlier: &Written) -> bool {
        earlier.oldest.iter().all(|(ring, then)| self.written.oldest.get(ring).is_some_and(|now| now <= then))
    }

    /// Gives the snapshot its name, which must be free or an empty folder.
    pub(crate) fn finish(mut self) -> io::Result<Written> {
        fs::rename(&self.hidden, &self.path).map(|()| std::mem::take(&mut self.written))
    }

    /// Puts the snapshot in the place of an earlier one.
    pub(crate) fn replace(self) -> io::Result<Written> {
        let (earlier, path) = (hidden_beside(&self.path), self.path.clone());
        fs::rename(&path, &earlier)?;
        let replaced = self.finish();
        let _ = if replaced.is_ok() { fs::remove_dir_all(&earlier) } else { fs::rename(&earlier, &path) };
        replaced
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.hidden);
    }
}
