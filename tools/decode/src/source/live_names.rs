//! Following a name table while threads add to it. They can complete their entries in any order.

use std::ops::Range;

use steptrace_format::memory::Source;
use steptrace_format::names::{self, Entry, MAX_WORDS, UNIT_WORDS};

/// The words that an entry takes up, with its padding.
pub(crate) fn place_of(entry: &Entry<'_>) -> Range<usize> {
    let start = entry.id as usize * UNIT_WORDS;
    start..start + (1 + entry.words.len()).next_multiple_of(UNIT_WORDS)
}

pub(crate) struct LiveNames {
    /// The parts of the table in which no entry has been found yet.
    pub(crate) unseen: Vec<Range<usize>>,
}

impl LiveNames {
    pub(crate) fn new() -> Self {
        Self { unseen: std::iter::once(UNIT_WORDS..MAX_WORDS).collect() }
    }

    /// Each run of entries that have been completed since the last call, with the word it starts at.
    pub(crate) fn take_new(&mut self, table: &(impl Source + ?Sized), words: usize) -> Vec<(usize, Vec<u64>)> {
        let mut runs: Vec<(usize, Vec<u64>)> = Vec::new();
        for part in std::mem::take(&mut self.unseen) {
            // The walk leaves out the first unit, which a table does not use.
            let (base, mut next) = (part.start - UNIT_WORDS, part.start);
            let mut copy = vec![0; part.end.min(words).saturating_sub(base).next_multiple_of(UNIT_WORDS)];
            table.copy_words(base, &mut copy);
            for place in names::entries(&copy).map(|entry| place_of(&entry)) {
                let (start, entry) = (base + place.start, &copy[place]);
                match runs.last_mut() {
                    Some((first, run)) if *first + run.len() == start => run.extend(entry),
                    _ => runs.push((start, entry.to_vec())),
                }
                self.unseen.extend((next < start).then_some(next..start));
                next = start + entry.len();
            }
            self.unseen.extend((next < part.end).then_some(next..part.end));
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use steptrace_format::memory::cells;

    use super::*;

    #[test]
    fn an_entry_that_is_completed_after_later_ones_is_found_once() {
        let entry = |text: &[u8; 8]| vec![names::header(names::TEXT, text), u64::from_le_bytes(*text)];
        let (first, slow, last) = (entry(b"thefirst"), entry(b"too slow"), entry(b"the last"));
        let mut table = [&[0, 0][..], &first, &[slow[0], 0], &last, &[0, 0]].concat();
        let mut names = LiveNames::new();
        assert_eq!(names.take_new(cells(&mut table), 10), [(2, first), (6, last)]);
        table[5] = slow[1];
        assert_eq!(names.take_new(cells(&mut table), 10), [(4, slow)]);
        assert_eq!(names.take_new(cells(&mut table), 10), []);
    }
}
