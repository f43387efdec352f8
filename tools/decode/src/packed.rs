//! Tables of tens of millions of records, in a few bytes each.
//!
//! A [`Record`] is a struct of `u64`s. A [`Table`] keeps each field as its distance from a straight line
//! through a page of records, in as few bits as the page needs. So a field that is constant or counts up
//! takes none. A [`Sorter`] puts records in order while they stay packed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::marker::PhantomData;
use std::ops::Range;

pub use bytemuck::{Pod, Zeroable};

const PAGE: usize = 512;
/// A page starts with this many words for each field: the line's base, its slope's whole part, and a word
/// with the place of the bits, the slope's fraction (16 bits) and the width of the bits (8).
const FIELD_WORDS: usize = 3;
/// How many records a [`Sorter`] holds unpacked.
const UNPACKED: usize = 1 << 15;

/// A struct of `u64`s, ordered by its fields. [`record!`](crate::record) declares one.
pub trait Record: Pod + Ord {
    /// Takes in `next`, if both are about one thing. A [`Sorter`] then yields them as one.
    fn absorb(&mut self, _next: &Self) -> bool {
        false
    }
}

/// Declares a struct whose fields are all `u64`, with what [`Record`] needs. The caller depends on `bytemuck`.
#[macro_export]
macro_rules! record {
    ($(#[$about:meta])* $visibility:vis struct $name:ident { $($(#[$about_field:meta])* $field:ident),* $(,)? }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, $crate::packed::Pod, $crate::packed::Zeroable)]
        #[repr(C)]
        $visibility struct $name { $($(#[$about_field])* $visibility $field: u64),* }
    };
}

/// How far a line rises in so many records.
#[inline(always)]
fn rise(slope: u64, fraction: u16, records: u64) -> u64 {
    slope.wrapping_mul(records).wrapping_add((u64::from(fraction) * records) >> u16::BITS)
}

#[derive(Debug)]
struct Page<R>(Box<[u64]>, PhantomData<R>);

impl<R: Pod> Page<R> {
    const FIELDS: usize = size_of::<R>() / size_of::<u64>();

    fn pack(records: &[R]) -> Self {
        let cells: &[u64] = bytemuck::cast_slice(records);
        let mut words = vec![0; Self::FIELDS * FIELD_WORDS];
        for field in 0..Self::FIELDS {
            let (first, last) = (cells[field], cells[cells.len() - Self::FIELDS + field]);
            let (total, gaps) = (last.wrapping_sub(first) as i64, (records.len() as i64 - 1).max(1));
            let (slope, fraction) =
                (total.div_euclid(gaps) as u64, ((total.rem_euclid(gaps) << u16::BITS) / gaps) as u16);
            let values = cells[field..].iter().step_by(Self::FIELDS).zip(0u64..);
            let distances =
                values.map(|(value, at)| value.wrapping_sub(first).wrapping_sub(rise(slope, fraction, at)) as i64);
            let (least, most) = distances.clone().fold((0, 0), |(least, most), next| (next.min(least), next.max(most)));
            let (width, place) = (64 - most.abs_diff(least).leading_zeros() as usize, words.len());
            let head = [
                first.wrapping_add_signed(least),
                slope,
                (place as u64) << 24 | u64::from(fraction) << 8 | width as u64,
            ];
            words[field * FIELD_WORDS..][..FIELD_WORDS].copy_from_slice(&head);
            if width > 0 {
                words.resize(place + records.len() * width / 64 + 2, 0);
                for (at, distance) in distances.enumerate() {
                    let (word, bits) =
                        (place + at * width / 64, u128::from(distance.abs_diff(least)) << (at * width % 64));
                    words[word] |= bits as u64;
                    words[word + 1] |= (bits >> 64) as u64;
                }
            }
        }
        // A copy has no spare room to leave a hole.
        Self(words.as_slice().into(), PhantomData)
    }

    #[inline]
    fn get(&self, at: usize) -> R {
        let mut record = [R::zeroed()];
        for (value, head) in
            bytemuck::cast_slice_mut::<R, u64>(&mut record).iter_mut().zip(self.0.chunks_exact(FIELD_WORDS))
        {
            *value = head[0].wrapping_add(rise(head[1], (head[2] >> 8) as u16, at as u64));
            let width = head[2] as usize & 0xff;
            if width > 0 {
                let word = (head[2] >> 24) as usize + at * width / 64;
                let bits = (u128::from(self.0[word + 1]) << 64 | u128::from(self.0[word])) >> (at * width % 64);
                *value = value.wrapping_add(bits as u64 & u64::MAX >> (64 - width));
            }
        }
        record[0]
    }
}

/// A list of records that grows at its end.
#[derive(Debug)]
pub struct Table<R> {
    pages: Vec<Page<R>>,
    /// The first record of each page, for searches.
    firsts: Vec<R>,
    /// The records after the last page.
    rest: Vec<R>,
}

impl<R> Default for Table<R> {
    fn default() -> Self {
        Self { pages: Vec::new(), firsts: Vec::new(), rest: Vec::new() }
    }
}

impl<R: Pod> Table<R> {
    /// How many records it has.
    pub fn len(&self) -> usize {
        self.pages.len() * PAGE + self.rest.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a record at the end.
    #[inline]
    pub fn push(&mut self, record: R) {
        self.rest.push(record);
        if self.rest.len() == PAGE {
            self.pages.push(Page::pack(&self.rest));
            self.firsts.push(self.rest[0]);
            self.rest.clear();
        }
    }

    /// Removes all records.
    pub fn clear(&mut self) {
        self.pages.clear();
        self.firsts.clear();
        self.rest.clear();
    }

    /// The record at a place.
    #[inline]
    pub fn get(&self, at: usize) -> Option<R> {
        match self.pages.get(at / PAGE) {
            Some(page) => Some(page.get(at % PAGE)),
            None => self.rest.get(at - self.pages.len() * PAGE).copied(),
        }
    }

    /// The records at those of these places that it has.
    pub fn range(&self, places: Range<usize>) -> impl DoubleEndedIterator<Item = R> + Clone {
        (places.start..places.end.min(self.len())).filter_map(|at| self.get(at))
    }

    /// All its records.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = R> + Clone {
        self.range(0..self.len())
    }

    /// The place of the first record for which `is_before` does not hold, as for a slice.
    #[inline]
    pub fn partition_point(&self, is_before: impl Fn(&R) -> bool) -> usize {
        if self.rest.first().is_some_and(&is_before) {
            return self.pages.len() * PAGE + self.rest.partition_point(is_before);
        }
        let Some(page) = self.firsts.partition_point(&is_before).checked_sub(1) else { return 0 };
        let (mut at, mut stride) = (0, PAGE / 2);
        while stride > 0 {
            at += if is_before(&self.pages[page].get(at + stride)) { stride } else { 0 };
            stride /= 2;
        }
        page * PAGE + at + 1
    }

    /// The last record for which `is_before` holds.
    #[inline]
    pub fn last_before(&self, is_before: impl Fn(&R) -> bool) -> Option<R> {
        self.get(self.partition_point(is_before).checked_sub(1)?)
    }

    /// All its records. The memory is given back as they are read.
    pub fn drain(self) -> Drain<R> {
        Drain { pages: self.pages.into_iter(), page: None, at: PAGE, rest: self.rest.into_iter() }
    }
}

impl<R: Pod> FromIterator<R> for Table<R> {
    fn from_iter<I: IntoIterator<Item = R>>(records: I) -> Self {
        let mut table = Self::default();
        records.into_iter().for_each(|record| table.push(record));
        table.rest.shrink_to_fit();
        table
    }
}

/// The records of a [`Table`] that is being used up.
#[derive(Debug)]
pub struct Drain<R> {
    pages: std::vec::IntoIter<Page<R>>,
    page: Option<Page<R>>,
    at: usize,
    rest: std::vec::IntoIter<R>,
}

impl<R: Pod> Iterator for Drain<R> {
    type Item = R;

    #[inline]
    fn next(&mut self) -> Option<R> {
        if self.at == PAGE {
            (self.page, self.at) = (self.pages.next(), 0);
        }
        let Some(page) = &self.page else { return self.rest.next() };
        self.at += 1;
        Some(page.get(self.at - 1))
    }
}

/// Takes records in any order, and yields them sorted.
#[derive(Debug)]
pub struct Sorter<R> {
    /// Each is in order.
    tables: Vec<Table<R>>,
    unpacked: Vec<R>,
}

impl<R> Default for Sorter<R> {
    fn default() -> Self {
        Self { tables: Vec::new(), unpacked: Vec::new() }
    }
}

impl<R: Record> Sorter<R> {
    /// Adds a record.
    #[inline]
    pub fn push(&mut self, record: R) {
        if !self.unpacked.last_mut().is_some_and(|last| last.absorb(&record)) {
            self.unpacked.push(record);
            if self.unpacked.len() == UNPACKED {
                self.pack();
            }
        }
    }

    fn sort_unpacked(&mut self) {
        self.unpacked.sort();
        self.unpacked.dedup_by(|next, kept| kept.absorb(next));
    }

    fn pack(&mut self) {
        self.sort_unpacked();
        let follows = |table: &&mut Table<R>| table.iter().next_back().as_ref() <= self.unpacked.first();
        match self.tables.last_mut().filter(follows) {
            Some(table) => self.unpacked.drain(..).for_each(|record| table.push(record)),
            None => self.tables.push(self.unpacked.drain(..).collect()),
        }
    }

    /// Takes the records of another.
    pub fn append(&mut self, other: Self) {
        self.tables.extend(other.tables);
        other.unpacked.into_iter().for_each(|record| self.push(record));
    }

    /// All the records in order. The memory is given back as they are read.
    pub fn sorted(mut self) -> impl Iterator<Item = R> {
        self.sort_unpacked();
        let mut unpacked = self.unpacked.into_iter().peekable();
        let mut tables: Vec<_> = self.tables.into_iter().map(Table::drain).collect();
        let heads = tables.iter_mut().enumerate().filter_map(|(at, table)| Some(Reverse((table.next()?, at))));
        let mut heads: BinaryHeap<_> = heads.collect();
        let merged = std::iter::from_fn(move || {
            let Some(mut head) = heads.peek_mut() else { return unpacked.next() };
            let Reverse((least, table)) = *head;
            unpacked.next_if(|next| *next < least).or_else(|| {
                match tables[table].next() {
                    Some(next) => head.0.0 = next,
                    None => _ = PeekMut::pop(head),
                }
                Some(least)
            })
        });
        let mut merged = merged.peekable();
        std::iter::from_fn(move || {
            let mut record = merged.next()?;
            while merged.next_if(|next| record.absorb(next)).is_some() {}
            Some(record)
        })
    }
}

#[cfg(test)]
mod tests {
    use steptrace_format::layout::mix;

    use super::*;

    record!(
        struct Count {
            key,
            rising,
            extreme,
            count,
        }
    );

    impl Record for Count {
        fn absorb(&mut self, next: &Self) -> bool {
            (self.key == next.key).then(|| self.count += next.count).is_some()
        }
    }

    fn of_key(key: u64) -> Count {
        Count { key, rising: key * 1000, extreme: [0, u64::MAX, 1 << 63, mix(key, 1)][key as usize % 4], count: 1 }
    }

    #[test]
    fn a_table_gives_back_what_it_took_and_finds_each_record() {
        for length in [0, 1, PAGE - 1, PAGE, 3 * PAGE + 7] {
            let records: Vec<_> = (0..length as u64).map(of_key).collect();
            let table: Table<_> = records.iter().copied().collect();
            assert_eq!(table.iter().collect::<Vec<_>>(), records);
            (0..=length).for_each(|at| assert_eq!(table.partition_point(|found| found.key < at as u64), at));
            assert_eq!(table.drain().collect::<Vec<_>>(), records);
        }
    }

    #[test]
    fn fields_that_count_up_take_no_bits() {
        let records: Vec<_> = (0..PAGE as u64).map(|key| Count { extreme: 9, ..of_key(key) }).collect();
        assert_eq!(Page::pack(&records).0.len(), 4 * FIELD_WORDS);
    }

    #[test]
    fn a_field_that_rises_by_a_fraction_takes_a_bit_or_two() {
        let records: Vec<_> = (0..PAGE as u64).map(|at| Count { key: at / 3, ..Count::default() }).collect();
        assert!(Page::pack(&records).0.len() <= 4 * FIELD_WORDS + 2 * PAGE / 64 + 2);
    }

    #[test]
    fn sorters_merge_what_is_about_one_thing() {
        let (mut sorters, mut expected) = ([Sorter::default(), Sorter::default()], std::collections::BTreeMap::new());
        for number in 0..3 * UNPACKED as u64 {
            let key = mix(number, 2) % 50_000;
            sorters[usize::from(number % 4 == 0)].push(of_key(key));
            expected.entry(key).or_insert(Count { count: 0, ..of_key(key) }).count += 1;
        }
        let [mut all, other] = sorters;
        all.append(other);
        assert!(all.sorted().eq(expected.into_values()));
    }
}
