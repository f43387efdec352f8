//! What an output must not replace. Everything that the tool writes asks here first.
//!
//! The files of a recording are never written to. An archive is replaced only by an archive that was not made from it,
//! and not while it is being written. A trace is not replaced by what is made from it.
//! Files are known by their content, whatever name or link leads to them.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use steptrace_decode::file_kind::{FileKind, belongs_to_recording};
use steptrace_decode::{Catalog, Description, RunEntry};

/// What is going to be written.
#[derive(Clone, Copy)]
pub(crate) enum Content<'a> {
    /// An archive that is made from these paths.
    Archive(&'a [PathBuf]),
    /// Anything from which the events cannot be read back.
    Derived,
}

/// Fails if `content` must not take the place of `path`, which is absolute and no link.
pub(crate) fn check(path: &Path, content: Content<'_>) -> Result<()> {
    ensure!(!belongs_to_recording(path), "in a recording's folder, names without an ending are the recorder's");
    let is_trace = crate::sources::protected_traces().iter().any(|trace| is_same_file(trace, path));
    ensure!(!is_trace, "it is a trace that this command reads; give -o another name");
    match (FileKind::of(path), content) {
        (Ok(FileKind::PartOfRecording), _) => bail!("it is part of a recording; give -o another name"),
        (Ok(FileKind::Archive { .. }), Content::Derived) => {
            bail!("it is an archive, whose events would be lost; give -o another name")
        }
        (Ok(FileKind::Archive { .. }), Content::Archive(inputs)) => {
            // The path of a capture leads through its archive.
            let mut files = inputs.iter().flat_map(|input| input.ancestors());
            let is_input = files.any(|input| is_same_file(input, path) || crate::sources::is_copy(input, path));
            ensure!(!is_input, "it is an archive that this command reads; give -o another name");
            Ok(())
        }
        (Err(error), _) if error.kind() == ErrorKind::PermissionDenied && path.exists() => {
            bail!("it cannot be read, so it may be another user's archive; give -o another name")
        }
        _ => Ok(()),
    }
}

/// Whether `path` is an archive that a `record`, on this host or another, may still be writing.
///
/// A lock that is free proves little, since some file systems keep locks within a host or have none.
pub(crate) fn may_be_growing(path: &Path) -> bool {
    /// A `record` whose archive has held no process for this long is taken to be gone.
    const LONGEST_START: Duration = Duration::from_secs(3600);
    if !matches!(FileKind::of(path), Ok(FileKind::Archive { is_finished: false })) {
        return false;
    }
    let is_locked = || !File::open(path).is_ok_and(|file| file.try_lock_shared().is_ok());
    match Catalog::open([path]) {
        // One that went through a pipe has its end, though its header does not say so.
        Ok(catalog) if catalog.unfinished().next().is_none() => false,
        Ok(catalog) => is_locked() || !catalog.runs().iter().flat_map(RunEntry::processes).all(is_gone_from_this_host),
        Err(_) => is_locked() || !is_older_than(path, LONGEST_START),
    }
}

pub(crate) fn is_older_than(path: &Path, age: Duration) -> bool {
    let modified = path.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|modified| modified.elapsed().is_ok_and(|elapsed| elapsed > age))
}

#[cfg(unix)]
fn is_gone_from_this_host(process: &Description) -> bool {
    let pid = i32::try_from(process.pid).ok().and_then(rustix::process::Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
        && rustix::system::uname().nodename().to_bytes() == process.host.as_bytes()
}

#[cfg(not(unix))]
fn is_gone_from_this_host(_: &Description) -> bool {
    false
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    #[cfg(unix)]
    let identity = |path: &Path| {
        use std::os::unix::fs::MetadataExt;
        path.metadata().map(|metadata| (metadata.dev(), metadata.ino())).ok()
    };
    #[cfg(not(unix))]
    let identity = |path: &Path| path.canonicalize().ok();
    identity(one).is_some_and(|one| Some(one) == identity(other))
}
