//! What all readers fill, and what becomes recordings.
//!
//! | Term | Means |
//! |---|---|
//! | **Item** | One event, with its times as its file has them |
//! | **Track** | The items that become one thread's |
//! | **Part** | A process, as far as one file shows it |
//!
//! Only the items grow with every event, and they go to disk when they are many. The tables here grow with the threads,
//! the steps, the launches and the collectives.

mod collectives;
mod item;
mod launches;
mod replay;
mod runs;
mod spool;
mod steps;
mod texts;

use std::ops::Range;
use std::path::Path;

use steptrace_format::attribute::Raw;
use steptrace_format::{Category, EventKind, key};

pub(crate) use self::collectives::Call;
use self::item::AttributeBuffer;
pub(crate) use self::item::{Item, OPEN, Placement, Role, StepTie};
pub(crate) use self::launches::{HostCall, Launches, Target, Work, device_name};
use self::spool::Spool;
pub(crate) use self::steps::{Step, StepIndex};
pub(crate) use self::texts::TextId;
use self::texts::{Purpose, Texts};
use crate::error::{Error, Result};

/// Each thread takes a ring, and a reader keeps an index of each ring.
const MOST_TRACKS: usize = 1 << 17;
/// No time is further from zero than this, which is 126 years. The format counts half nanoseconds in 63 bits.
pub(crate) const MOST_NS: i64 = 4_000_000_000_000_000_000;

#[derive(Debug, Default)]
pub(crate) struct Track {
    /// Its place in [`Timeline::parts`], which its reader sets by the end of the file.
    pub(crate) part: usize,
    pub(crate) name: String,
    pub(crate) os_id: Option<u32>,
    /// From its first item to the end of its last.
    times_ns: Option<(i64, i64)>,
}

/// Who a process is.
#[derive(Clone, Debug, Default)]
pub(crate) struct Identity {
    pub(crate) program: String,
    pub(crate) host: Option<String>,
    pub(crate) pid: u64,
    pub(crate) rank: Option<u64>,
    pub(crate) ranks: Option<u64>,
    pub(crate) is_helper: bool,
    /// Which steps were recorded, unless all were.
    pub(crate) sampling: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Part {
    pub(crate) who: Identity,
    /// Times of which the file says that it lacks events.
    pub(crate) gaps_ns: Vec<Range<i64>>,
    steps: StepIndex,
    times_ns: Option<(i64, i64)>,
    /// Its place in [`Timeline::files`].
    file: usize,
}

/// What a reader has found out about its file as a whole.
#[derive(Debug, Default)]
pub(crate) struct Whole {
    /// The Unix time from which its times count.
    pub(crate) origin_ns: i64,
    pub(crate) launches: Launches,
    /// Whether its processes took their times from one clock, or have been put on one, whatever their hosts.
    pub(crate) is_on_one_clock: bool,
}

#[derive(Debug)]
struct File {
    name: String,
    whole: Whole,
    parts: Range<usize>,
}

#[derive(Default)]
pub(crate) struct Timeline {
    pub(crate) tracks: Vec<Track>,
    pub(crate) parts: Vec<Part>,
    pub(crate) steps: Vec<Step>,
    pub(crate) calls: Vec<Call>,
    files: Vec<File>,
    /// How many tracks and steps the files that are done have.
    done: (usize, usize),
    notes: Vec<String>,
    texts: Texts,
    /// Those of the next item.
    attributes: AttributeBuffer,
    spool: Spool,
}

fn widen(times_ns: &mut Option<(i64, i64)>, (start_ns, end_ns): (i64, i64)) {
    let (first_ns, last_ns) = times_ns.get_or_insert((start_ns, end_ns));
    (*first_ns, *last_ns) = (start_ns.min(*first_ns), end_ns.max(*last_ns));
}

impl Track {
    pub(crate) fn is_empty(&self) -> bool {
        self.times_ns.is_none()
    }
}

impl Timeline {
    pub(crate) fn is_empty(&self) -> bool {
        self.tracks.iter().all(Track::is_empty)
    }

    /// How many files have been read.
    pub(crate) fn files(&self) -> usize {
        self.files.len()
    }

    pub(crate) fn note(&mut self, path: &Path, text: impl std::fmt::Display) {
        self.notes.push(format!("{}: {text}", path.display()));
    }

    pub(crate) fn add_track(&mut self, name: &str, os_id: Option<u32>) -> Result<u32> {
        if self.tracks.len() == MOST_TRACKS {
            return Err(Error::new(format_args!("there are more than {MOST_TRACKS} threads, which is the limit")));
        }
        self.tracks.push(Track { name: name.to_owned(), os_id, ..Track::default() });
        Ok(self.tracks.len() as u32 - 1)
    }

    /// Returns its place in `parts`.
    pub(crate) fn add_part(&mut self, who: Identity) -> usize {
        self.parts.push(Part { who, file: self.files.len(), ..Part::default() });
        self.parts.len() - 1
    }

    /// The id of a name, or 0 if there are too many.
    pub(crate) fn name(&mut self, text: &str) -> TextId {
        self.texts.intern(text, Purpose::Name).unwrap_or(0)
    }

    /// Begins an item, which gets the attributes that are added until it is pushed.
    pub(crate) fn item(&mut self, track: u32, kind: EventKind, category: Category, name: &str, ns: Range<i64>) -> Item {
        self.attributes.clear();
        let id = self.name(name);
        if id == 0 {
            self.attributes.add(key::NAME, Raw::Text(name.as_bytes()));
        }
        Item::new(track, kind, category, id, ns)
    }

    pub(crate) fn add(&mut self, key: u32, value: Raw<'_>) {
        self.attributes.add(key, value);
    }

    pub(crate) fn add_text(&mut self, key: u32, text: &str) {
        let value = self.texts.intern(text, Purpose::Value).map_or(Raw::Text(text.as_bytes()), Raw::Name);
        self.attributes.add(key, value);
    }

    /// The key of the field with this name.
    pub(crate) fn field(&mut self, name: &str) -> u32 {
        self.texts.intern(name, Purpose::Field).map_or(key::UNNAMED_FIELD, |id| key::NAMED_FIELD + id)
    }

    /// Takes away the attributes so far, for an item that has to wait for its end.
    pub(crate) fn put_aside(&mut self) -> Box<[u64]> {
        self.attributes.words().into()
    }

    /// Goes on with attributes that were put aside.
    pub(crate) fn resume(&mut self, words: &[u64]) {
        self.attributes.replace(words);
    }

    /// Makes `item` the span of a step.
    pub(crate) fn make_step(&mut self, item: &mut Item, id: u64, session: TextId) {
        (item.kind, item.category, item.role) = (EventKind::Step, Category::Step, Role::Step(self.steps.len() as u64));
        let Item { track, start_ns, end_ns, .. } = *item;
        self.steps.push(Step { id, session, track, start_ns, end_ns, is_void: false });
    }

    /// Makes a track last for at least this time. It must also get an item.
    pub(crate) fn extend(&mut self, track: u32, ns: Range<i64>) {
        widen(&mut self.tracks[track as usize].times_ns, (ns.start, if ns.end == OPEN { ns.start } else { ns.end }));
    }

    pub(crate) fn push(&mut self, item: &Item) -> Result<()> {
        self.extend(item.track, item.start_ns..item.end_ns);
        self.spool.push(item, self.attributes.words()).map_err(Error::of_scratch)
    }

    /// Ends the file that the parts, tracks and steps since the last one are from.
    pub(crate) fn end_file(&mut self, path: &Path, whole: Whole) -> Result<()> {
        let parts = self.files.last().map_or(0, |last| last.parts.end)..self.parts.len();
        let (first_track, first_step) = std::mem::replace(&mut self.done, (self.tracks.len(), self.steps.len()));
        for track in &self.tracks[first_track..] {
            let Some((first_ns, last_ns)) = track.times_ns else { continue };
            if last_ns.saturating_add(whole.origin_ns) > MOST_NS
                || first_ns.saturating_add(whole.origin_ns) < -MOST_NS / 8
            {
                return Err(Error::new("it has times before 1955 or after 2095"));
            }
            widen(&mut self.parts[track.part].times_ns, (first_ns, last_ns));
        }
        for (at, step) in self.steps.iter().enumerate().skip(first_step).filter(|(_, step)| !step.is_void) {
            self.parts[self.tracks[step.track as usize].part].steps.add(at);
        }
        self.parts[parts.clone()].iter_mut().for_each(|part| part.steps.sort(&self.steps));
        if self.tracks[first_track..].iter().all(Track::is_empty) {
            self.note(path, "it has no events");
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.files.push(File { name, whole, parts });
        Ok(())
    }

    /// When a part's events begin and end, in Unix nanoseconds, unless it has none.
    fn unix_ns(&self, part: usize) -> Option<(i64, i64)> {
        let Part { times_ns, file, .. } = self.parts[part];
        let origin_ns = self.files[file].whole.origin_ns;
        times_ns.map(|(first_ns, last_ns)| (first_ns + origin_ns, last_ns + origin_ns))
    }
}
