//! Numbers of variable length: seven bits to a byte, the low ones first (LEB128).

#[inline(always)]
pub(crate) fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Puts `new - old`, with its sign in the lowest bit.
#[inline(always)]
pub(crate) fn put_change(out: &mut Vec<u8>, old: u64, new: u64) {
    let change = new.wrapping_sub(old) as i64;
    put(out, (change << 1 ^ change >> 63) as u64);
}

/// Numbers in ascending order, kept as each one's distance from the one before it. Rising ids take a byte each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ascending {
    count: usize,
    last: u64,
    distances: Box<[u8]>,
}

impl Ascending {
    pub(crate) fn of(mut numbers: Vec<u64>) -> Self {
        numbers.sort_unstable();
        numbers.dedup();
        let mut distances = Vec::new();
        let last = numbers.iter().fold(0, |previous, &number| {
            put(&mut distances, number - previous);
            number
        });
        Self { count: numbers.len(), last, distances: distances.into() }
    }

    pub(crate) fn len(&self) -> usize {
        self.count
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = u64> {
        let (mut distances, mut number) = (Bytes(&self.distances), 0);
        std::iter::from_fn(move || {
            number += distances.number()?;
            Some(number)
        })
    }

    /// Whether it has one of `sorted`.
    pub(crate) fn has_any(&self, sorted: &[u64]) -> bool {
        let Some(first) = self.iter().next() else { return false };
        let within = &sorted[sorted.partition_point(|&n| n < first)..sorted.partition_point(|&n| n <= self.last)];
        !within.is_empty() && self.iter().any(|number| within.binary_search(&number).is_ok())
    }

    /// Puts the count and the distances.
    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        put(out, self.count as u64);
        out.extend_from_slice(&self.distances);
    }
}

/// Bytes that are taken from the front. Each method returns `None` if they run out.
#[derive(Default)]
pub(crate) struct Bytes<'a>(pub(crate) &'a [u8]);

impl Bytes<'_> {
    #[inline(always)]
    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    #[inline(always)]
    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.array().map(|[byte]| byte)
    }

    #[inline(always)]
    pub(crate) fn number(&mut self) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
    }

    pub(crate) fn small<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.number()?.try_into().ok()
    }

    /// The counterpart of [`put_change`].
    #[inline(always)]
    pub(crate) fn changed(&mut self, old: u64) -> Option<u64> {
        let number = self.number()?;
        Some(old.wrapping_add(number >> 1 ^ (number & 1).wrapping_neg()))
    }

    /// The count of a list, which is taken from the `room` that is left for items.
    fn count(&mut self, room: &mut usize) -> Option<usize> {
        let count = self.small().filter(|&count: &usize| count <= self.0.len())?;
        *room = room.checked_sub(count)?;
        Some(count)
    }

    /// A count and that many items.
    pub(crate) fn list<T>(&mut self, room: &mut usize, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.count(room)?;
        let mut items = Vec::with_capacity(count);
        for _ in 0..count {
            items.push(item(self)?);
        }
        Some(items)
    }

    /// The counterpart of [`Ascending::put`].
    pub(crate) fn ascending(&mut self, room: &mut usize) -> Option<Ascending> {
        const GROUP: usize = 64;
        let count = self.count(room)?;
        let (all, mut left, mut last) = (self.0, count, 0u64);
        // Most distances have one byte, and a group of those adds up in vector instructions.
        while left > 0 {
            let group = left.min(GROUP);
            if self.0.get(..group)?.is_ascii() {
                let sum: u16 = self.0.split_off(..group)?.iter().map(|&byte| u16::from(byte)).sum();
                last = last.checked_add(sum.into())?;
            } else {
                last = (0..group).try_fold(last, |last, _| last.checked_add(self.number()?))?;
            }
            left -= group;
        }
        Some(Ascending { count, last, distances: all[..all.len() - self.0.len()].into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ascending_numbers_survive_a_round_trip_and_are_found() {
        for stride in [1, 127, 128, 1 << 50] {
            let numbers: Vec<u64> = (0..200).map(|n| 1000 + n * stride).collect();
            let mut bytes = Vec::new();
            Ascending::of(numbers.iter().rev().chain(&numbers).copied().collect()).put(&mut bytes);
            let read = Bytes(&bytes).ascending(&mut 200).unwrap();
            assert!(read.iter().eq(numbers.iter().copied()));
            assert!(numbers.iter().all(|&number| read.has_any(&[0, number, u64::MAX])));
            assert!(!read.has_any(&[999, numbers[199] + 1]) && read.has_any(&[1001]) == (stride == 1));
            assert_eq!(Bytes(&bytes).ascending(&mut 199), None);
            assert_eq!(Bytes(&bytes[..bytes.len() - 1]).ascending(&mut 200), None);
        }
    }
}
