//! Sorting items in bounded memory.
//!
//! Items gather in a *load*. A full load is sorted and written to a file without a name, and the loads are merged at the
//! end. The order is by track, then by start, with a longer span before one that it contains, and then as they came.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use super::Item;
use crate::error::{Error, Result};

const BUFFER_BYTES: usize = 1 << 17;

type Order = (u32, i64, Reverse<i64>);

fn order(item: &Item) -> Order {
    (item.track, item.start_ns, Reverse(item.end_ns))
}

/// A record is the number of its attributes' words, an item's words, and then those.
const HEAD_WORDS: usize = 1 + Item::WORDS;

fn parse(record: &[u64]) -> (Item, &[u64]) {
    let [length, item @ ..] = record.first_chunk::<HEAD_WORDS>().expect("a whole record");
    (Item::from_words(item), &record[HEAD_WORDS..][..*length as usize])
}

pub(super) struct Spool {
    load_words: usize,
    records: Vec<u64>,
    /// With where each record starts.
    orders: Vec<(Order, usize)>,
    full_loads: Vec<File>,
    items: u64,
}

impl Default for Spool {
    /// A load of 96 MiB, and at most 55 MiB for its order.
    fn default() -> Self {
        Self { load_words: 12 << 20, records: Vec::new(), orders: Vec::new(), full_loads: Vec::new(), items: 0 }
    }
}

impl Spool {
    pub(super) fn items(&self) -> u64 {
        self.items
    }

    pub(super) fn push(&mut self, item: &Item, attributes: &[u64]) -> io::Result<()> {
        if self.records.len() + HEAD_WORDS + attributes.len() > self.load_words {
            self.write_load()?;
        }
        self.items += 1;
        self.orders.push((order(item), self.records.len()));
        self.records.push(attributes.len() as u64);
        self.records.extend(item.to_words());
        self.records.extend_from_slice(attributes);
        Ok(())
    }

    fn write_load(&mut self) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile()?);
        self.orders.sort_unstable();
        for (_, at) in self.orders.drain(..) {
            out.write_all(bytemuck::cast_slice(&self.records[at..][..HEAD_WORDS + self.records[at] as usize]))?;
        }
        self.records.clear();
        let mut file = out.into_inner()?;
        file.rewind()?;
        self.full_loads.push(file);
        Ok(())
    }

    /// Ends the adding.
    pub(super) fn sorted(mut self) -> Result<Sorted> {
        if self.full_loads.is_empty() {
            self.orders.sort_unstable();
            return Ok(Sorted::InMemory { records: self.records, orders: self.orders.into_iter() });
        }
        self.write_load().map_err(Error::of_scratch)?;
        let (mut loads, mut heads) = (Vec::new(), BinaryHeap::new());
        for file in self.full_loads {
            let mut load = Load { file: BufReader::with_capacity(BUFFER_BYTES, file), record: Vec::new() };
            heads.extend(load.step()?.map(|order| Reverse((order, loads.len()))));
            loads.push(load);
        }
        Ok(Sorted::Merged { loads, heads, taken: None })
    }
}

pub(super) struct Load {
    file: BufReader<File>,
    record: Vec<u64>,
}

impl Load {
    /// Reads the next record.
    fn step(&mut self) -> Result<Option<Order>> {
        let mut read = || {
            if self.file.fill_buf()?.is_empty() {
                return Ok(None);
            }
            let mut length = [0; 8];
            self.file.read_exact(&mut length)?;
            self.record.resize(HEAD_WORDS + u64::from_ne_bytes(length) as usize, 0);
            self.record[0] = u64::from_ne_bytes(length);
            self.file.read_exact(bytemuck::cast_slice_mut(&mut self.record[1..]))?;
            Ok(Some(order(&parse(&self.record).0)))
        };
        read().map_err(Error::of_scratch)
    }
}

pub(super) enum Sorted {
    InMemory { records: Vec<u64>, orders: std::vec::IntoIter<(Order, usize)> },
    Merged { loads: Vec<Load>, heads: BinaryHeap<Reverse<(Order, usize)>>, taken: Option<usize> },
}

impl Sorted {
    /// The next item, and its attributes.
    pub(super) fn next(&mut self) -> Result<Option<(Item, &[u64])>> {
        match self {
            Self::InMemory { records, orders } => Ok(orders.next().map(|(_, at)| parse(&records[at..]))),
            Self::Merged { loads, heads, taken } => {
                if let Some(at) = *taken {
                    heads.extend(loads[at].step()?.map(|order| Reverse((order, at))));
                }
                *taken = heads.pop().map(|Reverse((_, at))| at);
                Ok(taken.map(|at| parse(&loads[at].record)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use steptrace_format::{Category, EventKind};

    use super::super::{Placement, Role, StepTie};
    use super::*;

    #[test]
    fn loads_on_disk_give_the_order_of_a_stable_sort() {
        let item = |n: u64| {
            let (track, start_ns) = ((n * 7 % 3) as u32, (n * 7919 % 23) as i64 - 10);
            let item =
                Item::new(track, EventKind::Sending, Category::User, n as u32, start_ns..start_ns + n as i64 % 2);
            (
                Item { placement: Placement::Given, role: Role::FlowToNext(n), step: StepTie::Id(!n), ..item },
                vec![n; n as usize % 5],
            )
        };
        let mut expected: Vec<_> = (0..1000).map(item).collect();
        expected.sort_by_key(|(item, _)| order(item));
        for (load_words, is_on_disk) in [(300, true), (1 << 20, false)] {
            let mut spool = Spool { load_words, ..Spool::default() };
            (0..1000).map(item).for_each(|(item, attributes)| spool.push(&item, &attributes).unwrap());
            assert_eq!(spool.full_loads.len() > 20, is_on_disk);
            let mut sorted = spool.sorted().unwrap();
            let found = std::iter::from_fn(|| sorted.next().unwrap().map(|(item, words)| (item, words.to_vec())));
            assert_eq!(found.collect::<Vec<_>>(), expected);
        }
    }
}
