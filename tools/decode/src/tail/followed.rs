//! One process of a tail: how far its files have been read, and the reading of the rest.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering::Acquire;

use steptrace_folder::{Life, life};
use steptrace_format::layout::{Anchor, BlockHeader, NAMES_FILE, RingHeader, SpanRef};
use steptrace_format::memory::Source;
use steptrace_format::reader::{Image, Original};
use steptrace_format::{block, word_of};

use crate::clock;
use crate::description::{Description, Role, State};
use crate::names::Names;
use crate::pairing::Round;
use crate::process::Process;
use crate::source::file::WordFile;
use crate::source::live_names::LiveNames;
use crate::source::live_slots::copy_ring;
use crate::source::{self, Contents, RingIndex, folder, relocated};

/// So many anchors go on to the next round, whose first records lie between them and its own.
const KEPT_ANCHORS: usize = 32;

/// How far a ring has been read.
struct Mark {
    header: RingHeader,
    end_position: u64,
    /// A time on the monotonic clock that is before the opening of every later block.
    since_ns: u64,
    /// The position since which no block was missed.
    unbroken_from: u64,
}

impl Mark {
    fn is_at_the_end(&self, file: &WordFile, header: &RingHeader) -> bool {
        let committed = header.block_at(header.index_of(header.newest)) + word_of!(BlockHeader, committed);
        let used = block::committed_length(file.load_word(committed, Acquire), header.block_words as usize);
        let end = used.map(|used| header.newest.wrapping_mul(header.block_words).wrapping_add(used as u64));
        // Only in a ring that has stopped do the slots and the count of drops change while the blocks do not.
        end == Some(self.end_position) && (header.dropped, header.stopped_ns) == (self.header.dropped, 0)
    }
}

/// What a running process has added to its rings.
struct News<'a> {
    folder: &'a Path,
    marks: &'a BTreeMap<u64, Mark>,
}

impl Original for News<'_> {
    fn rings(&self, since_ns: u64) -> impl Iterator<Item = Option<Vec<u64>>> {
        folder::live_rings(self.folder).filter_map(move |(file, header)| match self.marks.get(&header.number) {
            Some(mark) => (!mark.is_at_the_end(&file, &header)).then(|| copy_ring(&file, &header, mark.since_ns)),
            None => Some(copy_ring(&file, &header, since_ns)),
        })
    }

    fn process(&self, rings: usize) -> Vec<u64> {
        folder::Live(self.folder).process(rings)
    }

    /// Only the new ones are read, afterwards.
    fn names(&self) -> Vec<u64> {
        Vec::new()
    }
}

pub(super) struct Followed {
    /// As the catalog described it.
    pub(super) found: Description,
    pub(super) has_ended: bool,
    run: String,
    /// Where the reading of a ring starts, on the monotonic clock.
    since_ns: u64,
    marks: BTreeMap<u64, Mark>,
    anchors: Vec<Anchor>,
    names: LiveNames,
    name_table: Vec<u64>,
}

impl Followed {
    pub(super) fn new(run: &str, found: &Description, since_unix_ns: u64) -> Self {
        let started = found.header.started;
        Self {
            found: found.clone(),
            has_ended: false,
            run: run.to_owned(),
            since_ns: since_unix_ns
                .checked_sub(started.unix_ns)
                .map_or(0, |ns| ns.saturating_add(started.monotonic_ns)),
            marks: BTreeMap::new(),
            anchors: Vec::new(),
            names: LiveNames::new(),
            name_table: Vec::new(),
        }
    }

    /// `earlier` is what the last round gave, after a scan.
    pub(super) fn read(&mut self, earlier: Option<Process>) -> Process {
        let running = self.read_running();
        self.has_ended = running.is_none();
        let mut contents = running.unwrap_or_else(|| self.read_ended(earlier.as_ref()));
        let has_new_names = !self.has_ended && self.read_new_names();
        let has_since_taken_part = (self.found.header.took_part, contents.description.header.took_part) == (0, 1);
        contents.description.cast_as(if has_since_taken_part { Role::Holder } else { self.found.role });
        self.move_marks(&mut contents, earlier.as_ref());
        contents.anchors.append(&mut self.anchors);
        clock::thin(&mut contents.anchors);
        self.anchors = contents.anchors[contents.anchors.len().saturating_sub(KEPT_ANCHORS)..].to_vec();

        let has_table = !contents.names.is_empty();
        let mut process = Process::new(self.run.clone(), 0, contents);
        let (names, round) = earlier.map_or((None, None), |earlier| (Some(earlier.names), earlier.round));
        if !has_table {
            process.names = names.filter(|_| !has_new_names).unwrap_or_else(|| Names::parse(&self.name_table));
        }
        let unbroken_from = self.marks.iter().map(|(&number, mark)| (number as u32, mark.unbroken_from)).collect();
        process.round = Some(Box::new(Round::new(round, unbroken_from, self.has_ended)));
        process
    }

    /// Returns `None` if nothing more can be added to the recording.
    fn read_running(&self) -> Option<Contents> {
        let Description { path, home, header, .. } = &self.found;
        (header.copied.unix_ns == 0 && folder::may_grow(&self.found)).then_some(())?;
        let is_locked = life(path) == Life::Running;
        let image = Image::of(&News { folder: path, marks: &self.marks }, self.since_ns);
        let mut description = Description::parse(path, &image.process, is_locked).ok()?;
        description.home.clone_from(home);
        match description.state {
            State::Running => {}
            State::Exited => return None,
            _ => description.state = State::Unknown,
        }
        Some(source::from_image(description, image))
    }

    fn read_ended(&self, earlier: Option<&Process>) -> Contents {
        let contents = folder::load(&Description { state: State::Died, ..self.found.clone() });
        // `record -o` removes what it has archived, and a server recycles its forks.
        if self.found.is_out_of_reach() || self.found.path.exists() || relocated::moved_home(&self.found).is_some() {
            return contents;
        }
        let header = earlier.map_or(self.found.header, |earlier| earlier.description().header);
        let mut description = Description { state: State::Unknown, header, ..self.found.clone() };
        description.rank = description.helps.take().or(description.rank);
        source::from_image(description, Image::default())
    }

    /// Returns whether there were any.
    fn read_new_names(&mut self) -> bool {
        let Ok(file) = WordFile::open(&self.found.path.join(NAMES_FILE)) else { return false };
        let new = self.names.take_new(&file, file.used_words());
        for (at, words) in &new {
            self.name_table.resize(self.name_table.len().max(at + words.len()), 0);
            self.name_table[*at..][..words.len()].copy_from_slice(words);
        }
        !new.is_empty()
    }

    /// Leaves out the segments that have been read, and adds the rings that have gained nothing.
    fn move_marks(&mut self, contents: &mut Contents, earlier: Option<&Process>) {
        contents
            .rings
            .retain(|ring| self.marks.get(&ring.header.number).is_none_or(|it| ring.end_position >= it.end_position));
        for ring in &mut contents.rings {
            let (words, mark) = (ring.header.block_words, self.marks.get(&ring.header.number));
            let since_ns = mark.map_or(self.since_ns, |mark| mark.since_ns);
            let old = ring.segments.partition_point(|segment| segment.first_ns <= since_ns).saturating_sub(1);
            ring.segments.drain(..old);
            let (Some(first), Some(last)) = (ring.segments.first(), ring.segments.last()) else { continue };
            let start = first.sequences.start() * words;
            let unbroken_from = mark.filter(|mark| start < mark.end_position).map_or(start, |mark| mark.unbroken_from);
            let (header, end_position, since_ns) = (ring.header, ring.end_position, last.last_ns.saturating_sub(1));
            self.marks.insert(header.number, Mark { header, end_position, since_ns, unbroken_from });
        }
        let is_read = |number: &u64| contents.rings.binary_search_by_key(number, |ring| ring.header.number).is_ok();
        let idle: BTreeMap<_, _> = self.marks.iter().filter(|(number, _)| !is_read(number)).collect();
        let slots = earlier.into_iter().flat_map(|earlier| &earlier.slots).filter(|slot| {
            let span = slot.saved.origin().span;
            span.flags & SpanRef::DETACHED == 0 && idle.contains_key(&u64::from(span.ring))
        });
        contents.slots.extend(slots);
        contents.rings.extend(idle.values().map(|&&Mark { header, end_position, .. }| RingIndex {
            header,
            segments: Vec::new(),
            end_position,
            is_damaged: false,
        }));
        contents.rings.sort_by_key(|ring| ring.header.number);
    }
}
