//! The code, commands, output and links that `README.md` and `docs/*.md` show.
#![cfg(unix)]

mod console;
mod links;
mod programs;
mod usage;

use std::fs;
use std::path::{Path, PathBuf};

fn in_checkout(path: impl AsRef<Path>) -> PathBuf {
    let package = std::env::var("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").to_owned());
    Path::new(&package).join("../..").join(path)
}

/// The files of a folder, as paths from the root of the checkout.
fn files(folder: &str) -> Vec<PathBuf> {
    let names = fs::read_dir(in_checkout(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    names.map(|name| Path::new(folder).join(name)).filter(|path| in_checkout(path).is_file()).collect()
}

struct Page {
    path: PathBuf,
    text: String,
}

impl Page {
    fn read(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { text: fs::read_to_string(in_checkout(&path)).unwrap(), path }
    }

    fn all() -> impl Iterator<Item = Self> {
        let pages = files("docs").into_iter().filter(|path| path.extension().is_some_and(|ending| ending == "md"));
        pages.chain(["README.md".into()]).map(Self::read)
    }

    fn blocks<'a>(&'a self, language: &'a str) -> impl Iterator<Item = &'a str> {
        let blocks = self.text.split("```").skip(1).step_by(2);
        blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
    }

    /// All but the blocks.
    fn prose(&self) -> String {
        self.text.split("```").step_by(2).collect()
    }
}

/// Fails with all the faults at once.
#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
