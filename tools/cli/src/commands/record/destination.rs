//! The file of an archive that grows for as long as its run lasts.
//!
//! A new file is written in place, so that it is there however `record` ends. A file that exists is replaced only by a
//! finished archive, which grows as `FILE.partial` until then.
//!
//! Several `record`s can be given one name, as the ranks of a job are. One that finds it in use takes a *sibling*, such
//! as `run.rank3.steptrace` for `run.steptrace`. They can be on several hosts, so nothing here depends on a lock: a name
//! is taken by creating it exclusively.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::peers::{Job, Relation, launcher_rank};
use crate::output::draft::create_new;
use crate::output::place::{self, Place};
use crate::output::protection::{self, Content};

/// Tells one state of a file from another. An inode's number does not, since some file systems make those up.
#[derive(PartialEq, Eq)]
struct Stamp {
    bytes: u64,
    modified: SystemTime,
    start: Vec<u8>,
}

impl Stamp {
    /// The file is opened, because that makes NFS ask its server.
    fn of(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().filter(|found| found.is_file())?;
        Self::of_file(&File::open(path).ok()?).ok()
    }

    fn of_file(mut file: &File) -> io::Result<Self> {
        /// This takes in the random id of an archive's first recording.
        const START_BYTES: u64 = 128;
        let (metadata, mut start) = (file.metadata()?, Vec::new());
        file.rewind()?;
        file.take(START_BYTES).read_to_end(&mut start)?;
        Ok(Self { bytes: metadata.len(), modified: metadata.modified()?, start })
    }
}

/// Creates the first of `names` that is free.
fn create_first(names: impl IntoIterator<Item = PathBuf>) -> io::Result<(PathBuf, File)> {
    for name in names {
        match create_new(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return Ok((name, created?)),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}

/// The names beside `path`, the best first.
fn siblings(path: &Path) -> impl Iterator<Item = PathBuf> {
    let own = launcher_rank().map_or_else(|| "part".to_owned(), |rank| format!("rank{rank}"));
    let numbered = (2u64..).map({
        let own = own.clone();
        move |number| format!("{own}-{number}")
    });
    launcher_rank().map(|_| own).into_iter().chain(numbered).map(move |label| {
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(format!(".{label}"));
        path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
    })
}

fn partials(path: &Path) -> impl Iterator<Item = PathBuf> {
    let endings = ["partial".to_owned()].into_iter().chain((2u64..).map(|number| format!("partial-{number}")));
    endings.map(|ending| path.with_added_extension(ending))
}

/// Renames `from` to `to` if that still has this stamp. Of several that try at once, one succeeds.
fn replace(from: &Path, to: &Path, stamp: &Stamp) -> io::Result<bool> {
    /// A turn lasts three system calls, so one this old was left by a `record` that was killed.
    const LONGEST_TURN: Duration = Duration::from_secs(600);
    let turn = to.with_added_extension("turn");
    if protection::is_older_than(&turn, LONGEST_TURN) && turn.metadata().is_ok_and(|found| found.len() == 0) {
        let _ = fs::remove_file(&turn);
    }
    match create_new(&turn) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        created => drop(created?),
    }
    let replaced = if Stamp::of(to).as_ref() == Some(stamp) { fs::rename(from, to).map(|()| true) } else { Ok(false) };
    let _ = fs::remove_file(&turn);
    replaced
}

/// Renames `from` to `to` unless that exists.
fn move_if_free(from: &Path, to: &Path) -> io::Result<bool> {
    // Not every file system has hard links, or a rename that refuses to replace.
    match create_new(to) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
        Ok(claim) => {
            let _ = claim.try_lock();
            fs::rename(from, to).map(|()| true).inspect_err(|_| _ = fs::remove_file(to))
        }
    }
}

/// An archive that grows in a file of its own.
struct Growing {
    file: File,
    /// The file that `-o` names.
    wanted: PathBuf,
    /// That file when `record` began, if the archive is a `.partial`.
    earlier: Option<Stamp>,
    /// When `record` began, by the file system's clock.
    began: SystemTime,
}

pub(super) struct Destination {
    /// What `-o` says.
    given: PathBuf,
    /// Where the archive is.
    path: PathBuf,
    /// `None` for a stream.
    growing: Option<Growing>,
}

impl Destination {
    pub(super) fn create(given: &Path) -> Result<(Self, File)> {
        let stream = |file| (Self { given: given.to_owned(), path: given.to_owned(), growing: None }, file);
        let wanted = match Place::of(given)? {
            Place::Descriptor(number) => return Ok(stream(place::open_descriptor(number)?)),
            Place::Special(path) => return Ok(stream(File::options().write(true).open(path)?)),
            Place::File(path) => path,
        };
        protection::check(&wanted, Content::Archive(&[]))?;
        let mut earlier = None;
        let (path, file) = match create_new(&wanted) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                earlier = Stamp::of(&wanted).filter(|_| !protection::may_be_growing(&wanted));
                if earlier.is_some() { create_first(partials(&wanted)) } else { create_first(siblings(&wanted)) }?
            }
            created => (wanted.clone(), created?),
        };
        // Where locks work, this is one more sign that the file is in use.
        let _ = file.try_lock();
        let growing = Growing { file: file.try_clone()?, wanted, earlier, began: file.metadata()?.modified()? };
        Ok((Self { given: given.to_owned(), path, growing: Some(growing) }, file))
    }

    /// Where the archive is, spelled like `-o` if that leads there.
    pub(super) fn path(&self) -> PathBuf {
        match (&self.growing, self.path.file_name()) {
            (Some(growing), _) if growing.wanted == self.path => self.given.clone(),
            (Some(_), Some(name)) if !self.given.is_symlink() => self.given.with_file_name(name),
            _ => self.path.clone(),
        }
    }

    /// Whether the archive can be read back.
    pub(super) fn is_plain(&self) -> bool {
        self.growing.is_some()
    }

    /// Whether the archive has a sibling's name.
    pub(super) fn is_beside(&self) -> bool {
        self.growing.as_ref().is_some_and(|growing| growing.earlier.is_none() && growing.wanted != self.path)
    }

    /// Puts the finished archive in its place.
    pub(super) fn commit(&mut self) -> io::Result<()> {
        let Some(growing) = &mut self.growing else { return Ok(()) };
        if !growing.is_at(&self.path) {
            // Something took its name while it grew, but it is still open.
            let names = [growing.wanted.clone()].into_iter().chain(siblings(&growing.wanted));
            let (path, mut copy) = create_first(names)?;
            growing.file.rewind()?;
            io::copy(&mut growing.file, &mut copy)?;
            self.path = path;
        } else if let Some(earlier) = &growing.earlier {
            self.path = growing.settle(&self.path, earlier)?;
        }
        growing.earlier = None;
        Ok(())
    }

    /// Removes an archive that has nothing in it.
    pub(super) fn discard(&self) {
        if self.growing.as_ref().is_some_and(|growing| growing.is_at(&self.path)) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Growing {
    fn is_at(&self, path: &Path) -> bool {
        let content = |stamp: Stamp| (stamp.bytes, stamp.start);
        // What cannot be compared is left where it is.
        Stamp::of_file(&self.file).map_or(true, |ours| Stamp::of(path).map(content) == Some(content(ours)))
    }

    /// Gives the finished `partial` its name, and returns that.
    fn settle(&self, partial: &Path, earlier: &Stamp) -> io::Result<PathBuf> {
        let job = Job::of(partial);
        if job.relation_to(&self.wanted) != Relation::Peer && replace(partial, &self.wanted, earlier)?
            || move_if_free(partial, &self.wanted)?
        {
            return Ok(self.wanted.clone());
        }
        for sibling in siblings(&self.wanted) {
            // Nobody named a sibling, so it goes only if an earlier run of these very ranks wrote it.
            let is_superseded = |stamp: &Stamp| {
                stamp.modified < self.began
                    && job.relation_to(&sibling) == Relation::SameRanks
                    && !protection::may_be_growing(&sibling)
            };
            let is_taken = match Stamp::of(&sibling) {
                Some(stamp) => is_superseded(&stamp) && replace(partial, &sibling, &stamp)?,
                None => move_if_free(partial, &sibling)?,
            };
            if is_taken {
                return Ok(sibling);
            }
        }
        Err(ErrorKind::AlreadyExists.into())
    }
}
