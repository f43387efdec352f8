//! Writing the sorted items as recordings, one track after another, into an archive.

mod stack;
mod table;
mod track;

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

use steptrace_decode::Context;
use steptrace_decode::archive::Builder;
use steptrace_format::key;
use steptrace_format::layout::RingHeader;
use steptrace_write::{Destination, Recording};

use self::table::Table;
use self::track::TrackReplay;
use super::Timeline;
use super::runs::Planned;
use super::spool::Sorted;
use crate::Imported;
use crate::error::{Error, Result};

struct Archive<W>(Builder<W>);

impl<W: Write> Destination for Archive<W> {
    fn block(&mut self, ring: &RingHeader, words: &[u64]) -> io::Result<()> {
        self.0.block(ring, words)
    }

    fn ring(&mut self, words: &[u64]) -> io::Result<()> {
        self.0.ring(words)
    }

    fn process(&mut self, process: &[u64], names: &[u64]) -> io::Result<()> {
        self.0.process(process, names)
    }
}

/// Progress counts each item as so many bytes.
const ITEM_BYTES: u64 = 64;
const ITEMS_BETWEEN_CHECKS: u64 = 1 << 14;

impl Timeline {
    pub(crate) fn write(mut self, context: &Context, out: impl Write + 'static) -> Result<Imported> {
        let (planned, run_of) = self.plan();
        self.number_calls(&run_of);
        let spool = std::mem::take(&mut self.spool);
        let archive = Rc::new(RefCell::new(Archive(Builder::new(out)?)));
        let destination = Rc::clone(&archive);
        context.pass(spool.items() * ITEM_BYTES, || self.replay(&planned, spool.sorted()?, context, destination))?;
        let archive = archive.borrow_mut().0.finish()?;
        Ok(Imported { archive, notes: self.notes })
    }

    /// What is added to a part's times. A recording cannot start at or before 0, as many traces do.
    fn shifts_ns(&self) -> Vec<i64> {
        const SECOND_NS: i64 = 1_000_000_000;
        let earliest_ns = (0..self.parts.len()).filter_map(|part| self.unix_ns(part)).min().unwrap_or_default().0;
        let lead_ns = if earliest_ns > 0 { 0 } else { (1 - earliest_ns / SECOND_NS) * SECOND_NS };
        self.parts.iter().map(|part| self.files[part.file].whole.origin_ns + lead_ns).collect()
    }

    fn start(&self, planned: &Planned, shifts_ns: &[i64], destination: Rc<RefCell<dyn Destination>>) -> Recording {
        let (mut recording, mut covered_ns) = (None, None);
        for &at in &planned.parts {
            let (part, (first_ns, last_ns)) = (&self.parts[at], self.parts[at].times_ns.unwrap_or_default());
            let shifted = |ns: i64| (ns.clamp(first_ns, last_ns) + shifts_ns[at]) as u64;
            let start = || planned.process.stream(planned.id, shifted(first_ns), Rc::clone(&destination));
            let recording = recording.get_or_insert_with(start);
            let between = covered_ns.replace(shifted(last_ns)).map(|end_ns| end_ns..shifted(first_ns));
            let gaps = part.gaps_ns.iter().map(|gap| shifted(gap.start)..shifted(gap.end));
            for gap in between.into_iter().chain(gaps).filter(|gap| !gap.is_empty()) {
                recording.note(gap.start, key::FILTER, "0");
                recording.note(gap.end, key::FILTER, "1");
            }
            recording.live_until(shifted(last_ns));
        }
        recording.expect("a process has a part")
    }

    fn replay(
        &self,
        planned: &[Planned],
        mut sorted: Sorted,
        context: &Context,
        destination: Rc<RefCell<dyn Destination>>,
    ) -> Result<()> {
        let (shifts_ns, mut process_of) = (self.shifts_ns(), vec![0; self.parts.len()]);
        planned
            .iter()
            .enumerate()
            .for_each(|(at, planned)| planned.parts.iter().for_each(|&part| process_of[part] = at));
        let mut last_tracks = vec![0; planned.len()];
        for (at, track) in self.tracks.iter().enumerate().filter(|(_, track)| !track.is_empty()) {
            last_tracks[process_of[track.part]] = at;
        }
        let mut unfinished: Vec<Option<Box<(Recording, Table)>>> = planned.iter().map(|_| None).collect();
        let (mut next, mut count) = (sorted.next()?, 0);
        while let Some(track) = next.map(|(item, _)| item.track) {
            let part = self.tracks[track as usize].part;
            let process = process_of[part];
            let start =
                || (self.start(&planned[process], &shifts_ns, Rc::clone(&destination)), Table::default()).into();
            let (recording, table) = &mut **unfinished[process].get_or_insert_with(start);
            let mut replay = TrackReplay::new(self, track, shifts_ns[part], recording, table);
            while let Some((item, attributes)) = next.filter(|(item, _)| item.track == track) {
                replay
                    .take(item, attributes)
                    .map_err(|error| error.in_file(self.files[self.parts[part].file].name.as_ref()))?;
                count += 1;
                if count % ITEMS_BETWEEN_CHECKS == 0 {
                    context.advance(ITEMS_BETWEEN_CHECKS * ITEM_BYTES);
                    context.check().map_err(Error::new)?;
                }
                next = sorted.next()?;
            }
            replay.finish();
            if let Some(finished) = unfinished[process].take_if(|_| last_tracks[process] == track as usize) {
                finished.0.finish()?;
            }
        }
        Ok(())
    }
}
