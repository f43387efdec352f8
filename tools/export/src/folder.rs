//! Where an export of several files puts them.

use std::io::{self, Write};
use std::path::Path;

/// A place for files, such as a folder on disk or a bucket.
pub trait Folder {
    /// Starts the file at a relative path, in place of any that is there.
    fn create(&self, path: &Path) -> io::Result<Box<dyn NewFile>>;
}

/// A file that is being written. If it is dropped, the export has failed.
pub trait NewFile: Write + Send {
    /// The file is whole.
    fn finish(self: Box<Self>) -> io::Result<()>;
}
