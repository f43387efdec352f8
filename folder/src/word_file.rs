//! A file as words. It is read, not mapped: a mapping would fault on a hole, or if the file were truncated.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{Ordering, fence};

use steptrace_format::memory::Source;

/// An open file.
#[derive(Debug)]
pub struct WordFile(File);

impl WordFile {
    /// Opens a plain file. Links, pipes and devices are refused.
    pub fn open(path: &Path) -> io::Result<Self> {
        crate::open_plain(path).map(Self)
    }

    /// The file's length.
    pub fn words(&self) -> usize {
        self.0.metadata().map_or(0, |metadata| (metadata.len() / 8) as usize)
    }

    /// The words of the file, without most of a long hole at its end, as root's files have.
    pub fn used_words(&self) -> usize {
        /// Copying can turn the zeros at the end of an entry or a slot into a hole.
        const LONGEST_ENTRY_WORDS: usize = 9 << 10;
        let words = self.words();
        let data_end = (words > LONGEST_ENTRY_WORDS).then(|| data_end(&self.0)).flatten();
        data_end.map_or(words, |bytes| words.min((bytes / 8) as usize + LONGEST_ENTRY_WORDS))
    }

    /// The first of its [used words](Self::used_words), up to `limit`.
    pub fn read_start(&self, limit: usize) -> Vec<u64> {
        let mut words = vec![0; self.used_words().min(limit)];
        self.copy_words(0, &mut words);
        words
    }

    /// Fills `out` from word `at` on, with zeros past the end. Returns whether the file had it all.
    pub fn read(&self, at: usize, out: &mut [u64]) -> bool {
        let bytes = bytemuck::cast_slice_mut::<u64, u8>(out);
        let read = read_at(&self.0, (at as u64).saturating_mul(8), bytes);
        bytes[read..].fill(0);
        read == bytes.len()
    }
}

/// Where the file's last hole starts, if the system says so within a few steps.
#[cfg(target_os = "linux")]
fn data_end(file: &File) -> Option<u64> {
    const MOST_HOLES: usize = 16;
    let seek = |from: u64, to| {
        // SAFETY: the call takes only numbers.
        let found = unsafe { libc::lseek64(std::os::fd::AsRawFd::as_raw_fd(file), from as libc::off64_t, to) };
        u64::try_from(found).map_err(|_| io::Error::last_os_error())
    };
    let mut end = 0;
    for _ in 0..MOST_HOLES {
        match seek(end, libc::SEEK_DATA) {
            Ok(start) => end = seek(start, libc::SEEK_HOLE).ok()?,
            Err(error) => return (error.raw_os_error() == Some(libc::ENXIO)).then_some(end),
        }
    }
    None
}

#[cfg(not(target_os = "linux"))]
fn data_end(_: &File) -> Option<u64> {
    None
}

/// Fills `out` from `offset` on, as far as the file can be read, and returns how far that is.
pub fn read_at(file: &File, offset: u64, out: &mut [u8]) -> usize {
    let mut done = 0;
    while done < out.len() {
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_at(file, &mut out[done..], offset + done as u64);
        #[cfg(windows)]
        let read = std::os::windows::fs::FileExt::seek_read(file, &mut out[done..], offset + done as u64);
        match read {
            Ok(bytes @ 1..) => done += bytes,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => break,
        }
    }
    done
}

impl Source for WordFile {
    fn load_word(&self, at: usize, order: Ordering) -> u64 {
        let mut word = [0];
        self.read(at, &mut word);
        if order != Ordering::Relaxed {
            fence(order);
        }
        word[0]
    }

    fn copy_words(&self, at: usize, out: &mut [u64]) {
        self.read(at, out);
    }

    fn fence(&self, order: Ordering) {
        fence(order);
    }
}
