//! Archives: a whole run in one compressed file, as `docs/archive.md` specifies it.
//!
//! A [`Catalog`] reads them as it reads folders. [`snapshot`] writes one of what has been recorded so far, and a
//! [`Drain`] writes one while processes run, so that it keeps what their rings overwrite later. A [`Builder`]
//! writes one of recordings that are in no folder.
//!
//! An archive is a list of *frames*. Most are *chunks*: some blocks of one ring, compressed, with a *summary* by
//! which a reader can tell whether it needs them.

mod builder;
mod captures;
mod columns;
mod copy;
mod drain;
mod frame;
mod live_ring;
mod reading;
mod store;
mod summary;
mod writer;

use std::path::Path;

pub use self::builder::Builder;
pub(crate) use self::captures::{archive_above, open_capture};
pub use self::copy::{Copied, Options, snapshot};
pub use self::drain::{Drain, Polled};
pub(crate) use self::frame::says_finished;
pub use self::frame::writer_rank;
pub(crate) use self::reading::{Archive, ArchivedProcess, open};
use crate::{Catalog, Error};

/// Finds the runs in an archive that is in memory.
///
/// # Errors
///
/// As [`Catalog::open`].
pub fn catalog_of_bytes(bytes: Vec<u8>) -> Result<Catalog, Error> {
    let archive = reading::read(Path::new("(memory)"), frame::Input::Memory(bytes))?;
    Ok(Catalog::of_archive(archive))
}
