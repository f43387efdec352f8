//! Copying the rings to a folder, from inside the process.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, io};

use steptrace_format::layout::{NAMES_FILE, PROCESS_FILE, ProcessHeader, RING_FILE_PREFIX, RingHeader};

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

impl Snapshot {
    /// Copies one ring at a time, which bounds the memory. To stay within `most_bytes`, it leaves
    /// out the oldest blocks of the rings that are over their share. `about` is added to the description.
    pub(crate) fn write(
        recording: &Recording,
        path: &Path,
        since_ns: u64,
        most_bytes: u64,
        about: &[Arg<'_>],
    ) -> io::Result<Self> {
        let over_budget = || io::Error::other("STEPTRACE_CAPTURE_BUDGET has no room for it");
        let hidden = hidden_beside(path);
        os::create_private_folder(&hidden)?;
        let mut snapshot = Self { hidden, path: path.to_owned(), written: Written::default() };
        let tables_bytes = (recording.copy_process(0).len() + recording.names_words()) as u64 * 8;
        let rings = recording.ring_count();
        let mut rings_left = rings as u64;
        for mut ring in recording.copy_rings(since_ns) {
            let Some(header) = RingHeader::from_words(&ring) else { continue };
            let room = most_bytes.saturating_sub(tables_bytes + snapshot.written.bytes);
            // The rings still to come keep enough for a few blocks each.
            let kept_back = (rings_left.saturating_sub(1) * header.block_at(2) as u64 * 8).min(room / 2);
            let fitting = ((room - kept_back) / 8).saturating_sub(header.block_at(0) as u64) / header.block_words;
            let header = RingHeader { blocks: header.blocks.min(fitting), ..header };
            if fitting == 0 {
                return Err(over_budget());
            }
            ring.truncate(header.block_at(header.blocks));
            ring[..RingHeader::WORDS].copy_from_slice(&header.words());
            snapshot.add(&format!("{RING_FILE_PREFIX}{}", header.number), &ring)?;
            snapshot.written.oldest.insert(header.number, header.newest + 1 - header.blocks);
            rings_left = rings_left.saturating_sub(1);
        }
        // A ring whose file could not be opened shows as missing.
        let mut process = recording.copy_process(rings.max(snapshot.written.oldest.len()));
        add_to_description(&mut process, about);
        snapshot.add(PROCESS_FILE, &process)?;
        snapshot.add(NAMES_FILE, &recording.copy_names())?;
        if snapshot.written.bytes > most_bytes { Err(over_budget()) } else { Ok(snapshot) }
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
