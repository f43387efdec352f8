//! A folder of output files, each of which appears whole or not at all.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use steptrace_export::{Folder, NewFile};

use super::file::Output;
use super::place::create_folder;
use super::protection::Content;

pub(crate) struct OutputFolder<'a>(pub(crate) &'a Path);

struct OutputFile {
    output: Output<'static>,
    path: PathBuf,
}

fn cannot_write(path: &Path, error: impl Into<anyhow::Error>) -> io::Error {
    io::Error::other(format!("cannot write {}: {:#}", path.display(), error.into()))
}

impl Folder for OutputFolder<'_> {
    fn create(&self, path: &Path) -> io::Result<Box<dyn NewFile>> {
        let path = self.0.join(path);
        create_folder(path.parent().unwrap_or(self.0)).map_err(|error| io::Error::other(format!("{error:#}")))?;
        let output = Output::create(&path, Content::Derived).map_err(|error| cannot_write(&path, error))?;
        Ok(Box::new(OutputFile { output, path }))
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.file().write(bytes).map_err(|error| cannot_write(&self.path, error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for OutputFile {
    fn finish(self: Box<Self>) -> io::Result<()> {
        self.output.finish().map_err(|error| cannot_write(&self.path, error))
    }
}
