//! Which segments a decoding can skip, with the same selected events and the same loss figures.
//!
//! The segments that can hold selected events are read, and so are those with any other record of
//! such a span, with the begins and ends of its ancestors, or next to a gap.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::DamageLog;
use crate::event::SpanId;
use crate::process::Process;
use crate::selection::Selection;
use crate::source::outline::{Outline, Outliner, Reach};
use crate::source::{RingIndex, Segment};

/// Segments, numbered through all of a process's rings.
type Segments = RangeInclusive<usize>;

/// A set of segments, kept as the count of members before each, so that a stretch costs one step.
struct Set(Vec<usize>);

impl Set {
    fn new(segments: usize, stretches: &[Segments]) -> Self {
        let mut ends = vec![0; segments];
        stretches.iter().for_each(|stretch| ends[*stretch.start()] = ends[*stretch.start()].max(stretch.end() + 1));
        let (mut before, mut end) = (vec![0], 0);
        for (index, own_end) in ends.into_iter().enumerate() {
            end = own_end.max(end);
            before.push(before[index] + usize::from(index < end));
        }
        Self(before)
    }

    fn meets(&self, stretch: &Segments) -> bool {
        self.0[stretch.end() + 1] > self.0[*stretch.start()]
    }

    fn has(&self, segment: usize) -> bool {
        self.meets(&(segment..=segment))
    }
}

struct OutlinedSegment<'a> {
    segment: &'a Segment,
    outline: Cow<'a, Outline>,
    /// All the segments of its ring.
    ring: Segments,
    /// The first segment of its run of consecutive blocks.
    run: usize,
}

/// The number of each ring's first segment.
struct Numbering<'a> {
    process: &'a Process,
    firsts: Vec<usize>,
}

impl Numbering<'_> {
    fn holder(&self, ring: u32, position: u64) -> Option<usize> {
        let rings = &self.process.rings;
        let index = rings.binary_search_by_key(&ring.into(), |ring| ring.header.number).ok()?;
        Some(self.firsts[index] + rings[index].segment_of(position)?)
    }
}

pub(super) struct ReadPlan<'a> {
    numbering: Numbering<'a>,
    read: Set,
    /// The spans that begin in a segment that is read, and leave the stack in one that is not.
    closed_unseen: FxHashSet<SpanId>,
}

fn outline<'a>(process: &Process, ring: &RingIndex, segment: &'a Segment) -> Cow<'a, Outline> {
    segment.outline.as_deref().map(Cow::Borrowed).unwrap_or_else(|| {
        let mut outliner = Outliner::new(&ring.header);
        process.store.read(segment, &mut Vec::new(), &mut DamageLog::default(), &mut |block| outliner.add(block.words));
        Cow::Owned(outliner.finish())
    })
}

impl<'a> ReadPlan<'a> {
    /// Returns `None` if everything has to be read.
    pub(super) fn new(process: &'a Process, selection: &Selection, step_ids: Option<&[u64]>) -> Option<Self> {
        let is_narrowed = step_ids.is_some() || selection.from_ns.is_some() || selection.to_ns.is_some();
        let has_outlines = process.rings.iter().flat_map(|ring| &ring.segments).any(|found| found.outline.is_some());
        // Nothing says where an open span that found no slot begins.
        if !is_narrowed || !has_outlines || process.description().header.slots_ran_out != 0 {
            return None;
        }
        let (mut entries, mut firsts): (Vec<OutlinedSegment<'_>>, _) = (Vec::new(), Vec::new());
        for ring in &process.rings {
            let first = entries.len();
            firsts.push(first);
            for segment in &ring.segments {
                let previous = entries[first..].last();
                let joined = previous.filter(|before| before.segment.is_followed_by(segment));
                let run = joined.map_or(entries.len(), |before| before.run);
                let outline = outline(process, ring, segment);
                entries.push(OutlinedSegment { segment, outline, ring: first..=first + ring.segments.len() - 1, run });
            }
        }
        let has_launches = process.may_have(crate::EventKind::Launch);
        let planner = Planner { numbering: Numbering { process, firsts }, selection, step_ids, has_launches, entries };
        let read = planner.segments_to_read();
        let mut closed_unseen = FxHashSet::default();
        for (ring, &first) in process.rings.iter().zip(&planner.numbering.firsts) {
            let skipped = (first..first + ring.segments.len()).filter(|&index| !read.has(index));
            let closes = skipped.flat_map(|index| planner.entries[index].outline.closes.iter());
            let was_read = |&position: &u64| ring.segment_of(position).is_some_and(|at| read.has(first + at));
            let id = |position| SpanId { ring: ring.header.number as u32, position };
            closed_unseen.extend(closes.filter(was_read).map(id));
        }
        Some(Self { numbering: planner.numbering, read, closed_unseen })
    }

    pub(super) fn skips(&self, ring: usize, segment: usize) -> bool {
        !self.read.has(self.numbering.firsts[ring] + segment)
    }

    /// Whether the span enters or leaves the stack in a skipped segment. Such a span is never selected.
    pub(super) fn leaves_out(&self, id: SpanId) -> bool {
        self.closed_unseen.contains(&id)
            || self.numbering.holder(id.ring, id.position).is_some_and(|segment| !self.read.has(segment))
    }
}

struct Planner<'a, 'b> {
    numbering: Numbering<'a>,
    selection: &'b Selection,
    step_ids: Option<&'b [u64]>,
    has_launches: bool,
    entries: Vec<OutlinedSegment<'a>>,
}

impl Planner<'_, '_> {
    fn set(&self, stretches: &[Segments]) -> Set {
        Set::new(self.entries.len(), stretches)
    }

    /// Whether something from the start of `first` to the end of `last` can be within the selected times.
    fn is_in_time(&self, first: usize, last: usize) -> bool {
        // A record can have been timed just before its block was opened, so the neighbours count too.
        let start_ns = |from: usize, at: usize| {
            let unix_ns = || self.numbering.process.unix_ns(self.entries[at].segment.first_ns);
            self.entries[from].ring.contains(&at).then(unix_ns)
        };
        let (start_ns, end_ns) = (start_ns(first, first.wrapping_sub(1)), start_ns(last, last + 2));
        start_ns.zip(self.selection.to_ns).is_none_or(|(start_ns, to_ns)| start_ns <= to_ns)
            && end_ns.zip(self.selection.from_ns).is_none_or(|(end_ns, from_ns)| end_ns >= from_ns)
    }

    /// The segments with the begins, and whether all of those are still there.
    fn reached(&self, reach: &Reach) -> (Option<Segments>, bool) {
        let rings = &self.numbering.process.rings;
        let Ok(index) = rings.binary_search_by_key(&reach.ring.into(), |ring| ring.header.number) else {
            return (None, false);
        };
        let (ring, base) = (&rings[index], self.numbering.firsts[index]);
        let [low, high] = [reach.first_position, reach.last_position].map(|at| at / ring.header.block_words);
        let first = base + ring.segments.partition_point(|segment| *segment.sequences.end() < low);
        let end = base + ring.segments.partition_point(|segment| *segment.sequences.start() <= high);
        let stretch = (first < end).then(|| first..=end - 1);
        let is_unbroken = stretch.is_some() && self.entries[first].run == self.entries[end - 1].run;
        (stretch, is_unbroken && ring.holds(reach.first_position) && ring.holds(reach.last_position))
    }

    /// Whether a selected event can have a record in this segment.
    fn is_candidate(&self, index: usize) -> bool {
        let outline = &self.entries[index].outline;
        let reached = || outline.reaches.iter().filter_map(|reach| self.reached(reach).0);
        match self.step_ids {
            // Device work is in the step of its launch, wherever it is reported.
            Some(ids) => outline.may_hold_any_step(ids) || self.has_launches && outline.has_given_times,
            None => {
                outline.has_given_times
                    || self.is_in_time(index, index)
                    || reached().any(|begins| self.is_in_time(*begins.start(), index))
            }
        }
    }

    fn segments_to_read(&self) -> Set {
        let alone = |index: usize| index..=index;
        let mut wanted: Vec<_> = (0..self.entries.len()).filter(|&index| self.is_candidate(index)).map(alone).collect();
        let (candidates, mut read, mut links) = (self.set(&wanted), Vec::new(), Vec::new());
        for (index, entry) in self.entries.iter().enumerate() {
            let mut is_candidate = candidates.has(index);
            if entry.outline.reaches.iter().any(|reach| !self.reached(reach).1) {
                // A span that is known only from its end counts in the loss equation.
                wanted.push(alone(index));
                is_candidate = true;
            }
            for reach in &entry.outline.reaches {
                let begins = self.reached(reach).0;
                wanted.extend(begins.clone().filter(|_| is_candidate));
                links.extend(begins.map(|begins| (index, begins)));
            }
            if entry.run == index || self.entries.get(index + 1).is_none_or(|next| next.run != entry.run) {
                read.push(alone(index));
            }
        }
        let open = self.numbering.process.slots.iter().map(|slot| slot.saved.origin().span);
        wanted.extend(open.filter_map(|span| self.numbering.holder(span.ring, span.position)).map(alone));
        let wanted_set = self.set(&wanted);
        read.extend(links.into_iter().filter(|(_, begins)| wanted_set.meets(begins)).map(|(index, _)| alone(index)));
        self.add_enclosing_spans(&candidates, &wanted_set, &mut read);
        read.append(&mut wanted);
        self.set(&read)
    }

    /// Adds the begin and the end of each span that is on a stack during a wanted segment. If the
    /// span can be selected itself, its self time needs all that lies between them as well.
    fn add_enclosing_spans(&self, candidates: &Set, wanted: &Set, read: &mut Vec<Segments>) {
        let mut add = |begin: Option<usize>, end: Option<usize>, ring: &Segments| {
            let (first, last) = (begin.unwrap_or(*ring.start()), end.unwrap_or(*ring.end()));
            let can_be_selected = match self.step_ids {
                Some(_) => begin.into_iter().chain(end).all(|segment| candidates.has(segment)),
                None => candidates.meets(&(first..=last)),
            };
            if can_be_selected {
                read.push(first..=last);
            } else if begin.is_none() || wanted.meets(&(first..=last)) {
                read.extend([first..=first, last..=last]);
            }
        };
        let mut open = FxHashMap::default();
        for (index, entry) in self.entries.iter().enumerate() {
            entry.outline.closes.iter().for_each(|position| add(open.remove(&position), Some(index), &entry.ring));
            open.extend(entry.outline.opens.iter().map(|position| (position, index)));
            if index == *entry.ring.end() {
                std::mem::take(&mut open).into_values().for_each(|begin| add(Some(begin), None, &entry.ring));
            }
        }
    }
}
