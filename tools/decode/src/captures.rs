//! Captures: copies of a process's rings that its recorder made around a slow or failed step.
//!
//! A capture is a recording of its own, with the id of its process. It is never read as a part of
//! that process, so no event counts twice.

use std::path::Path;

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::control::CAPTURES_FOLDER;
use steptrace_format::key;

use crate::description::Description;
use crate::selection::StepChoice;
use crate::source::folder;

/// The step that a capture is for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CapturedStep {
    /// Chooses it. Format 1.0 tells only its id.
    pub step: StepChoice,
    /// `slow`, `failed`, or `open` if it had not ended.
    pub cause: Option<String>,
    /// How long it had taken.
    pub duration_ns: Option<u64>,
}

impl CapturedStep {
    pub(crate) fn from_description(attributes: &[u64]) -> Option<Self> {
        let find = |key| Attributes(attributes).find(|attribute| attribute.key == key).map(|found| found.value);
        let text = |key| match find(key)? {
            Raw::Text(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
            _ => None,
        };
        let Raw::Uints(&[id, serial]) = find(key::CAPTURED_STEP)? else { return None };
        let duration_ns = if let Some(Raw::Uint(ns)) = find(key::CAPTURED_NS) { Some(ns) } else { None };
        let step = StepChoice { id, session: text(key::SESSION).filter(|name| !name.is_empty()), serial: Some(serial) };
        Some(Self { step, cause: text(key::CAPTURED_AS), duration_ns })
    }

    /// What the name of a capture at `path` tells.
    pub(crate) fn from_name(path: &Path) -> Option<Self> {
        let (_, id) = number_and_step(path.file_name()?.to_str()?)?;
        Some(Self { step: StepChoice::new(id), cause: None, duration_ns: None })
    }
}

/// Reads a capture's name, such as `3-step-8123`.
pub(crate) fn number_and_step(name: &str) -> Option<(u64, u64)> {
    let (number, id) = name.split_once("-step-")?;
    Some((number.parse().ok()?, id.parse().ok()?))
}

/// One of a process's captures, before it is read.
#[derive(Clone, Debug)]
pub struct Capture {
    pub(crate) name: String,
    pub(crate) description: Description,
    /// Its frames, if it is in an archive.
    #[cfg(feature = "archive")]
    pub(crate) archived: Option<std::sync::Arc<crate::archive::ArchivedProcess>>,
}

impl Capture {
    /// Its number in its process and its step's id, such as `3-step-8123`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What [`Catalog::open`](crate::Catalog::open) takes to read it. In an archive, that is a path
    /// below the archive's own.
    pub fn path(&self) -> &Path {
        &self.description.path
    }

    /// The step that it is for.
    pub fn captured(&self) -> Option<&CapturedStep> {
        self.description.captured.as_ref()
    }

    /// When it was made, in Unix nanoseconds on the host's own clock.
    pub fn saved_ns(&self) -> u64 {
        self.description.header.copied.unix_ns
    }
}

impl Description {
    /// The process's captures, in the order in which they were made. A folder is listed at each call.
    pub fn captures(&self) -> Vec<Capture> {
        if !self.archived_captures.is_empty() {
            return self.archived_captures.clone();
        }
        let path = self.home.as_ref().unwrap_or(&self.path).join(CAPTURES_FOLDER);
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        let read = |entry: std::fs::DirEntry| {
            let name = entry.file_name().into_string().ok().filter(|name| number_and_step(name).is_some())?;
            entry.file_type().ok().filter(std::fs::FileType::is_dir)?;
            Some(Capture {
                name,
                description: folder::describe(&entry.path()).ok()??,
                #[cfg(feature = "archive")]
                archived: None,
            })
        };
        let entries = is_folder.then(|| std::fs::read_dir(path).ok()).flatten();
        let mut captures: Vec<_> = entries.into_iter().flatten().flatten().filter_map(read).collect();
        captures.sort_by_key(|capture| number_and_step(&capture.name));
        captures
    }
}
