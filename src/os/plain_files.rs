//! Space for mapped files on systems other than Linux, which get no reserve, no holes and no headroom.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use memmap2::{MmapOptions, MmapRaw};

use super::reserve::Room;

/// The largest in use, so that no page is partly a hole.
pub(crate) fn page_bytes() -> usize {
    64 << 10
}

pub(super) fn room_in(_: &Path) -> Room {
    Room::default()
}

pub(super) fn room_around(_: &File) -> Room {
    Room::default()
}

#[cfg(unix)]
pub(super) fn room_if_on(_: &std::ffi::CStr, _device: u64) -> Option<Room> {
    None
}

pub(crate) fn can_lock_itself_out() -> bool {
    false
}

pub(crate) fn session() -> u32 {
    0
}

pub(super) fn can_use_headroom(_: &io::Error) -> bool {
    false
}

pub(super) fn reserve_space(file: &File, _from: u64, to: u64) -> io::Result<()> {
    super::append_zeros(file, to)
}

pub(super) fn fill(mut file: &File, bytes: Range<usize>, _is_in_memory: bool) -> io::Result<()> {
    file.seek(SeekFrom::Start(bytes.start as u64))?;
    let mut starts = bytes.clone().step_by(super::ZEROS.len());
    starts.try_for_each(|start| file.write_all(&super::ZEROS[..(bytes.end - start).min(super::ZEROS.len())]))
}

pub(super) fn give_back(_: &File, _bytes: Range<usize>) {}

pub(super) fn populate(_: &MmapRaw, _bytes: Range<usize>, _is_before_hole: bool) -> io::Result<()> {
    Ok(())
}

pub(super) fn is_in_memory(_: &File) -> bool {
    false
}

pub(super) fn populate_in_memory(_: &MmapRaw, _bytes: Range<usize>) {}

pub(super) fn close_off(_: &MmapRaw, _bytes: usize) {}

pub(super) fn open_up(_: &MmapRaw, _bytes: usize) -> io::Result<()> {
    Ok(())
}

pub(super) fn lengthen(map: &mut MmapRaw, file: Option<&File>, bytes: usize) -> io::Result<()> {
    let file = file.ok_or(io::ErrorKind::NotFound)?;
    super::prepare_to_map(file, bytes as u64)?;
    *map = MmapOptions::new().len(bytes).map_raw(file)?;
    Ok(())
}

/// Nothing handles SIGBUS here.
pub(super) struct BusErrorGuard;

impl BusErrorGuard {
    pub(super) fn new(_: super::mapping::Sever) -> Self {
        Self
    }

    pub(super) fn cover(&self, _: Option<&MmapRaw>) {}
}

pub(crate) fn take_news_of_severing() -> bool {
    false
}
