//! Where a recording's words go.

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use steptrace_format::layout::RingHeader;

/// Takes a recording piece by piece, so that no ring has to fit in memory.
pub trait Destination {
    /// Takes the committed words of a ring's next block.
    fn block(&mut self, ring: &RingHeader, words: &[u64]) -> io::Result<()>;

    /// Takes a ring's header and slots, after its last block.
    fn ring(&mut self, words: &[u64]) -> io::Result<()>;

    /// Takes the `process` and `names` files, after the last ring.
    fn process(&mut self, process: &[u64], names: &[u64]) -> io::Result<()>;
}

pub(crate) enum Storage {
    Folder(PathBuf),
    Image,
    Stream(Rc<RefCell<dyn Destination>>),
}
