//! Sorting any number of lines in bounded memory.
//!
//! Lines gather in memory. Whenever that is full, they are sorted and written to a file without a name, as one *pile*
//! of compressed pages. At the end the piles are merged, with one page of each in memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use anyhow::{Context, Result};
use zstd::bulk::{Compressor, Decompressor};

const PAGE_BYTES: usize = 32 << 10;

/// Lines with equal keys stay in the order in which they came.
pub(super) type Key = u128;
/// In a page, each line follows its key and its length.
const HEAD_BYTES: usize = size_of::<Key>() + size_of::<usize>();

struct Page {
    /// Where it is in the file.
    at: u64,
    stored_bytes: usize,
    bytes: usize,
}

pub(super) struct Sorter {
    most_bytes: usize,
    text: Vec<u8>,
    lines: Vec<(Key, Range<usize>)>,
    file: Option<File>,
    piles: Vec<Vec<Page>>,
}

impl Sorter {
    pub(super) fn new(most_bytes: usize) -> Self {
        Self { most_bytes, text: Vec::new(), lines: Vec::new(), file: None, piles: Vec::new() }
    }

    /// Adds the line that `write` appends.
    pub(super) fn add(&mut self, key: Key, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Result<()> {
        let start = self.text.len();
        write(&mut self.text)?;
        self.lines.push((key, start..self.text.len()));
        if self.text.len() + size_of_val(&*self.lines) >= self.most_bytes { self.spill() } else { Ok(()) }
    }

    fn sort(&mut self) {
        self.lines.sort_unstable_by_key(|(key, text)| (*key, text.start));
    }

    fn spill(&mut self) -> Result<()> {
        self.write_pile().with_context(|| format!("cannot sort in {}; set TMPDIR", std::env::temp_dir().display()))
    }

    fn write_pile(&mut self) -> io::Result<()> {
        self.sort();
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let (mut compressor, mut page, mut pile) = (Compressor::new(1)?, Vec::new(), Vec::new());
        let mut lines = self.lines.drain(..).peekable();
        while let Some((key, text)) = lines.next() {
            page.extend(key.to_le_bytes());
            page.extend(text.len().to_le_bytes());
            page.extend_from_slice(&self.text[text]);
            if page.len() >= PAGE_BYTES || lines.peek().is_none() {
                let stored = compressor.compress(&page)?;
                pile.push(Page { at: file.stream_position()?, stored_bytes: stored.len(), bytes: page.len() });
                file.write_all(&stored)?;
                page.clear();
            }
        }
        self.text.clear();
        self.piles.push(pile);
        Ok(())
    }

    /// Passes on all the lines, in order.
    pub(super) fn finish(mut self, mut take: impl FnMut(Key, &[u8]) -> Result<()>) -> Result<()> {
        if self.file.is_none() {
            self.sort();
            return self.lines.into_iter().try_for_each(|(key, text)| take(key, &self.text[text]));
        }
        self.spill()?;
        let Self { file: Some(file), piles, .. } = self else { return Ok(()) };
        let mut source = Source { file, decompressor: Decompressor::new()?, stored: Vec::new() };
        let reader = |pile: Vec<Page>| Reader { pages: pile.into_iter(), page: Vec::new(), line: 0..0 };
        let (mut readers, mut next) = (Vec::from_iter(piles.into_iter().map(reader)), BinaryHeap::new());
        for (index, reader) in readers.iter_mut().enumerate() {
            next.extend(reader.advance(&mut source)?.map(|key| Reverse((key, index))));
        }
        while let Some(Reverse((key, index))) = next.pop() {
            let reader = &mut readers[index];
            take(key, &reader.page[reader.line.clone()])?;
            next.extend(reader.advance(&mut source)?.map(|key| Reverse((key, index))));
        }
        Ok(())
    }
}

struct Source {
    file: File,
    decompressor: Decompressor<'static>,
    stored: Vec<u8>,
}

/// A place in a pile.
struct Reader {
    pages: std::vec::IntoIter<Page>,
    page: Vec<u8>,
    line: Range<usize>,
}

impl Reader {
    /// Moves on to the next line, and returns its key.
    fn advance(&mut self, source: &mut Source) -> io::Result<Option<Key>> {
        if self.line.end == self.page.len() {
            let Some(page) = self.pages.next() else { return Ok(None) };
            source.stored.resize(page.stored_bytes, 0);
            source.file.seek(SeekFrom::Start(page.at))?;
            source.file.read_exact(&mut source.stored)?;
            (self.page, self.line) = (source.decompressor.decompress(&source.stored, page.bytes)?, 0..0);
        }
        let (mut head, mut key, mut length) = (&self.page[self.line.end..], [0; _], [0; _]);
        head.read_exact(&mut key).and_then(|()| head.read_exact(&mut length))?;
        let start = self.line.end + HEAD_BYTES;
        self.line = start..start + usize::from_le_bytes(length);
        Ok(Some(Key::from_le_bytes(key)))
    }
}

#[cfg(test)]
mod tests {
    use steptrace_format::layout::mix;

    use super::*;

    #[test]
    fn lines_come_out_as_a_stable_sort_gives_them_however_little_memory_there_is() {
        let line = |n: u64| (Key::from(mix(1, n) % 500), format!("{n}").repeat(if n == 77 { 50_000 } else { 3 }));
        let mut expected: Vec<_> = (0..20_000).map(line).collect();
        expected.sort_by_key(|(key, _)| *key);
        for most_bytes in [10_000, 300_000, usize::MAX] {
            let (mut sorter, mut sorted) = (Sorter::new(most_bytes), Vec::new());
            for (key, text) in (0..20_000).map(line) {
                sorter.add(key, |out| out.write_all(text.as_bytes())).unwrap();
            }
            assert_eq!(sorter.piles.is_empty(), most_bytes == usize::MAX);
            let mut keep = |key, text: &[u8]| String::from_utf8(text.into()).map(|text| sorted.push((key, text)));
            sorter.finish(|key, text| Ok(keep(key, text)?)).unwrap();
            assert!(sorted == expected);
        }
    }
}
