//! Removing a program's older recordings, for a service that restarts often and asks for it.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::control::{APPLIED_FILE, CAPTURES_FOLDER, DRAINED_FOLDER_PREFIX, REQUEST_FILE};
use steptrace_format::key;
use steptrace_format::layout::{LOCK_FILE, MAJOR_VERSION, NAMES_FILE, PROCESS_FILE, ProcessHeader, RING_FILE_PREFIX};

use crate::sys;

/// What tells whose recording a folder is.
#[derive(PartialEq, Eq)]
struct Maker {
    program: Vec<u8>,
    host: Vec<u8>,
}

/// A recording's maker and start. `None` for anything else, and for one whose files are elsewhere.
fn identify(folder: &Path) -> Option<(Maker, u64)> {
    let (path, mut words) = (folder.join(PROCESS_FILE), vec![0u64; ProcessHeader::SLOTS_AT]);
    let is_plain = folder.symlink_metadata().ok()?.is_dir() && path.symlink_metadata().ok()?.is_file();
    File::open(is_plain.then_some(path)?).ok()?.read_exact(bytemuck::cast_slice_mut(&mut words)).ok()?;
    let header = ProcessHeader::from_words(&words)?;
    let description = words[ProcessHeader::WORDS..].get(..header.description_words as usize)?;
    let text = |key| {
        Attributes(description).find_map(|attribute| match attribute.value {
            Raw::Text(text) if attribute.key == key => Some(text.to_vec()),
            _ => None,
        })
    };
    let is_original = header.copied.unix_ns == 0 && folder.to_str()?.ends_with(&format!("-{:016x}", header.id));
    let is_known =
        header.magic == ProcessHeader::MAGIC && header.major <= MAJOR_VERSION && text(key::STORAGE).is_none();
    (is_original && is_known)
        .then_some((Maker { program: text(key::PROGRAM)?, host: text(key::HOST)? }, header.started.unix_ns))
}

fn has_ended(folder: &Path) -> bool {
    File::open(folder.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock_shared().is_ok())
}

/// Removes a recording's own files. Anything that a user has put beside them stays, with the folder.
fn remove(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_ring = name.strip_prefix(RING_FILE_PREFIX).is_some_and(|number| number.parse::<u32>().is_ok());
        if is_ring || [PROCESS_FILE, NAMES_FILE, LOCK_FILE, REQUEST_FILE, APPLIED_FILE].contains(&name.as_str()) {
            let _ = fs::remove_file(entry.path());
        } else if name == CAPTURES_FOLDER && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let _ = fs::remove_dir(folder);
}

/// Keeps the newest `keep` of the ended recordings beside `own` that this program made on this host.
pub(crate) fn keep_newest(own: &Path, live: &Path, keep: u64) {
    let data_folder = own.parent().and_then(Path::file_name).unwrap_or_default();
    if data_folder.as_encoded_bytes().starts_with(DRAINED_FOLDER_PREFIX.as_bytes()) {
        return;
    }
    let (Some((maker, _)), Some(Ok(entries))) = (identify(live), own.parent().map(fs::read_dir)) else { return };
    let ours = |entry: fs::DirEntry| {
        // What another user has put here could block a read, or turn into a link.
        let (other, started_ns) = identify(Some(&entry.path()).filter(|path| sys::have_one_owner(path, own))?)?;
        (other == maker && entry.path() != own && has_ended(&entry.path())).then(|| (started_ns, entry.path()))
    };
    let mut ended: Vec<_> = entries.flatten().filter_map(ours).collect();
    ended.sort();
    ended.iter().rev().skip(keep.try_into().unwrap_or(usize::MAX)).for_each(|(_, folder)| remove(folder));
}
