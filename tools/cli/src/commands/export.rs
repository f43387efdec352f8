//! `steptrace export`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use steptrace_decode::{Context, Run, Selection};
use steptrace_export::{self as export, Exported};

use crate::input::{self, Input};
use crate::output::{self, file::write_whole, folder::OutputFolder, place::names_folder};
use crate::selection::Filters;
use crate::{Outcome, WrongUsage};

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    /// A timeline for ui.perfetto.dev (.pftrace, .perfetto-trace)
    Perfetto,
    /// A timeline in Chrome's JSON format (.json)
    #[value(alias = "json")]
    Chrome,
    /// Op totals and step times for xprof (.xplane.pb, or a folder)
    #[value(alias = "xplane", alias = "xprof")]
    Xspace,
    /// Stacks with their self times, for flame graphs (.folded)
    Folded,
    /// A folder of tables for DuckDB and Spark (.parquet)
    Parquet,
}

impl Format {
    /// The format that a file's name stands for.
    fn of(path: &Path) -> Option<Self> {
        const ENDINGS: [(&str, Format); 8] = [
            (".pftrace", Format::Perfetto),
            (".perfetto", Format::Perfetto),
            (".perfetto-trace", Format::Perfetto),
            (".json", Format::Chrome),
            (".xplane.pb", Format::Xspace),
            (".xspace", Format::Xspace),
            (".folded", Format::Folded),
            (".parquet", Format::Parquet),
        ];
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        ENDINGS.into_iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, format)| format)
    }

    fn write(self, run: &Run, selection: &Selection, path: &Path) -> Result<Exported> {
        let context = &input::context();
        let is_stdout = path == Path::new("-");
        let to_file = |write: fn(&Run, &Selection, &Context, &mut dyn Write) -> export::Result<Exported>| {
            write_whole(path, |out| Ok(write(run, selection, context, out)?))
        };
        match self {
            Self::Perfetto => to_file(export::perfetto),
            Self::Chrome => to_file(export::chrome),
            Self::Folded => to_file(export::folded),
            Self::Xspace if names_folder(path) || path.extension().is_none() && !is_stdout && !path.exists() => {
                Ok(export::xspace_by_process(run, selection, context, &OutputFolder(path))?)
            }
            Self::Xspace => to_file(export::xspace),
            Self::Parquet if is_stdout || path.exists() && !path.is_dir() => {
                Err(WrongUsage(format!("Parquet tables need a folder, which {} is not", path.display())).into())
            }
            Self::Parquet => Ok(export::parquet(run, selection, context, &OutputFolder(path))?),
        }
    }
}

/// Write the events for a viewer or a query engine
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  steptrace export -o trace.pftrace\n  steptrace export --step 7 -o step7.json\n  \
                        steptrace export --format parquet -o /shared/tables")]
pub(crate) struct Export {
    #[command(flatten)]
    input: Input,
    /// The format [default: from the ending of the output's name]
    #[arg(long, short, ignore_case = true)]
    format: Option<Format>,
    /// The file to write, or - for stdout. A folder for parquet, and if you like for xspace
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    filters: Filters,
}

impl Export {
    pub(crate) fn run(self) -> Result<Outcome> {
        let format = self.format.or_else(|| Format::of(&self.output)).ok_or_else(|| {
            let name = self.output.display();
            WrongUsage(format!(
                "cannot tell the format from the name {name}; add --format perfetto, chrome, xspace, folded or parquet"
            ))
        })?;
        let run = self.input.load()?;
        let exported = format.write(&run, &self.filters.resolve(&run)?, &self.output)?;
        output::notes(&exported.notes);
        Ok(input::conclude(&exported.report))
    }
}
