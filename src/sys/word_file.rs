//! Reading a file that a thread writes through a mapping. Unlike a load, a read can bear a hole.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::{Ordering, fence};

use steptrace_format::memory::Source;

pub(crate) struct WordFile(File);

impl WordFile {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        super::file_options().open(path).map(Self)
    }
}

impl Source for WordFile {
    fn load_word(&self, at: usize, order: Ordering) -> u64 {
        let mut word = [0];
        self.copy_words(at, &mut word);
        if order != Ordering::Relaxed {
            fence(order);
        }
        word[0]
    }

    fn copy_words(&self, at: usize, out: &mut [u64]) {
        let mut file = &self.0;
        let read =
            file.seek(SeekFrom::Start(at as u64 * 8)).and_then(|_| file.read_exact(bytemuck::cast_slice_mut(out)));
        if read.is_err() {
            out.fill(0);
        }
    }

    fn fence(&self, order: Ordering) {
        fence(order);
    }
}
