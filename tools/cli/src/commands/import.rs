//! `steptrace import`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::output::file::Output;
use crate::output::protection::Content;
use crate::{Outcome, WrongUsage, input, output, sources};

/// Save traces of PyTorch, TensorFlow or Chrome's format as one archive. Other commands also read them directly
#[derive(clap::Args)]
#[command(after_help = "Example:\n  steptrace import traces/ -o job.steptrace")]
pub(crate) struct Import {
    /// Traces, plain or gzipped, or folders of them
    #[arg(value_name = "TRACE", required = true)]
    paths: Vec<PathBuf>,
    /// The archive to write, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Import {
    pub(crate) fn run(self) -> Result<Outcome> {
        if output::place::Place::is_terminal(&self.output) {
            return Err(WrongUsage("an archive is not text; give a file, or redirect stdout".to_owned()).into());
        }
        let mut traces = Vec::new();
        for path in &self.paths {
            let path = sources::readable(path)?;
            let found = steptrace_import::traces_in(&path);
            ensure!(
                !found.is_empty() || !path.is_dir(),
                "{} has no traces, or has recordings; `steptrace snapshot` archives those",
                path.display()
            );
            // The importer says what is wrong with a file that is no trace.
            traces.extend(if found.is_empty() { vec![path] } else { found });
        }
        sources::protect(&traces);
        let cannot_write = || format!("cannot write {}", self.output.display());
        let archive = Output::create(&self.output, Content::Archive(&traces)).with_context(cannot_write)?;
        let imported = steptrace_import::import(&traces, &input::context(), archive.file().try_clone()?)?;
        archive.finish().with_context(cannot_write)?;
        imported.notes.into_iter().for_each(output::note_once);
        Ok(super::snapshot::announce(&self.output, imported.archive))
    }
}
