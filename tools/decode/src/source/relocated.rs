//! A folder that only points to its recording's files, because its file system is not safe to map.
//!
//! At a normal exit the process replaces the pointer by a copy, and removes the files that it named.

use std::path::Path;

use steptrace_folder::{Head, Life};
use steptrace_format::layout::ProcessHeader;

use super::{Contents, folder};
use crate::description::Description;

fn read(folder: &Path) -> Option<Description> {
    let life = steptrace_folder::life(folder);
    let words = folder::read_process(folder, life, ProcessHeader::SLOTS_AT).ok()?;
    Description::parse(folder, &words, life == Life::Running).ok()
}

/// The folder that `pointer` names, if that is the very same recording.
fn storage_of(pointer: &Description) -> Option<Description> {
    let found = read(&Head::read(&pointer.path).ok()?.storage()?)?;
    Some(Description { home: Some(pointer.path.clone()), ..found })
}

/// The copy that has taken the place of the pointer in `home`.
fn copy_in(home: &Path, original: &Description) -> Option<Description> {
    let identity = |found: &Description| (found.id, found.header.started);
    read(home).filter(|copy| identity(copy) == identity(original) && copy.storage.is_none())
}

/// Describes the files that a folder points to. Any other description is returned as it is.
pub(crate) fn follow(found: Description) -> Description {
    if found.storage.is_none() {
        return found;
    }
    storage_of(&found).or_else(|| copy_in(&found.path, &found)).unwrap_or(found)
}

/// The copy that the process has made at its exit, if it has since it was described.
pub(crate) fn moved_home(earlier: &Description) -> Option<Description> {
    copy_in(earlier.home.as_ref()?, earlier)
}

/// Reads a recording with `read_folder`, wherever its files are by now.
pub(crate) fn load(earlier: &Description, read_folder: impl Fn(&Description) -> Contents) -> Contents {
    if let Some(storage) = &earlier.storage {
        let mut nothing = super::from_image(earlier.clone(), Default::default());
        let (storage, host) = (storage.display(), &earlier.host);
        let problem = format_args!("the events are in {storage} on host {host}, and cannot be found from here");
        nothing.damage.add(&earlier.path, 0, problem);
        return nothing;
    }
    let mut contents = read_folder(earlier);
    contents.description.home.clone_from(&earlier.home);
    // The files can vanish while they are read, but only once the copy is whole.
    moved_home(earlier).map_or(contents, |copy| read_folder(&copy))
}
