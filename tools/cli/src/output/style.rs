//! The choice between text and JSON, for the commands that print an analysis.

use std::io::{self, Write};

use super::{print, print_json};

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Style {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Print the text after the JSON. The Python package gets both from one reading
    #[arg(long, hide = true, requires = "json")]
    and_text: bool,
}

impl Style {
    pub(crate) fn has_text(self) -> bool {
        !self.json || self.and_text
    }

    pub(crate) fn print(
        self,
        result: &impl serde::Serialize,
        text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.json {
            print_json(result)?;
        }
        if self.has_text() { print(text) } else { Ok(()) }
    }
}
