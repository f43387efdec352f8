//! Bytes that are appended and later read in any order, and that go to a nameless temporary file once they are many.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

#[derive(Debug)]
pub(super) struct Spool {
    /// The bytes after those in the file. Callers append to it.
    pub(super) held: Vec<u8>,
    most_held: usize,
    filed_bytes: u64,
    file: Option<Mutex<Filed>>,
}

#[derive(Debug)]
struct Filed {
    reader: BufReader<File>,
    /// Where the reader is. Moving from there keeps its buffer.
    position: u64,
}

impl Spool {
    pub(super) fn new(most_held: usize) -> Self {
        Self { held: Vec::new(), most_held, filed_bytes: 0, file: None }
    }

    pub(super) fn len(&self) -> u64 {
        self.filed_bytes + self.held.len() as u64
    }

    /// Keeps within its limit. No range that is read later may reach across this point.
    pub(super) fn make_room(&mut self) {
        // Where no file can be written, using more memory is better than failing.
        if self.held.len() > self.most_held && self.write_held().is_err() {
            self.most_held = usize::MAX;
        }
    }

    fn write_held(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(Mutex::new(Filed { reader: BufReader::new(tempfile::tempfile()?), position: 0 })),
        };
        let Filed { reader, position } = file.get_mut().unwrap_or_else(PoisonError::into_inner);
        reader.seek(SeekFrom::Start(self.filed_bytes))?;
        let written = reader.get_mut().write_all(&self.held);
        *position = reader.stream_position()?;
        written?;
        self.filed_bytes += self.held.drain(..).len() as u64;
        Ok(())
    }

    /// The bytes in `range`, which may have to be copied to `buffer`.
    pub(super) fn read<'a>(&'a self, range: Range<u64>, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let length = (range.end - range.start) as usize;
        let Some(file) = self.file.as_ref().filter(|_| range.start < self.filed_bytes) else {
            return &self.held[(range.start - self.filed_bytes) as usize..][..length];
        };
        let Filed { reader, position } = &mut *file.lock().unwrap_or_else(PoisonError::into_inner);
        buffer.resize(length, 0);
        let distance = range.start.wrapping_sub(std::mem::replace(position, range.end)) as i64;
        let read = reader.seek_relative(distance).and_then(|()| reader.read_exact(buffer));
        read.expect("a temporary file that was just written can be read");
        buffer
    }
}
