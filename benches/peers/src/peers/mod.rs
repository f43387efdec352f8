//! Each recorder, set up as its documentation advises. Files go to the current folder.

mod dial9;
mod fastrace;
mod measureme;
mod perfetto;
mod puffin;
mod sparkles;
mod steptrace;
mod tracing_chrome;
mod tracy;

use std::ffi::CString;
use std::path::Path;

use crate::measure::{Case, Figures, Job, run};

/// A name that is chosen at run time, in the forms that the peers take.
pub struct Name {
    pub text: String,
    pub c_text: CString,
}

/// What a peer has recorded.
#[derive(Default)]
pub struct Kept {
    pub spans: u64,
    pub bytes_per_span: Option<f64>,
}

impl Kept {
    fn new(spans: usize, bytes: usize) -> Self {
        Self { spans: spans as u64, bytes_per_span: Some(bytes as f64 / spans as f64) }
    }
}

pub trait Peer: Sync + Sized {
    /// After how many spans a thread reuses its memory, if that takes more than a short warm-up.
    const LAP: u64 = 0;
    /// Whether it drops events when its own thread falls behind. The tables show how many.
    const CAN_DROP: bool = false;

    /// The peer compiled in and switched off, if it has a switch.
    fn off() -> Option<Self> {
        None
    }

    /// The peer recording, if it can record this case.
    fn on(_: Case) -> Option<Self> {
        None
    }

    /// Does what the peer needs around each frame or request.
    #[inline(always)]
    fn frame(&self, spans: impl FnOnce()) {
        spans();
    }

    fn static_name(&self, body: impl FnOnce());

    fn number(&self, number: u64, body: impl FnOnce());

    fn dynamic_name(&self, name: &Name, body: impl FnOnce());

    /// Writes out all that it holds.
    fn finish(self) {}

    /// Counts its spans, in this process after `finish`, or in another one after a kill.
    fn kept(_folder: &Path) -> Kept {
        Kept::default()
    }
}

/// The contents of the files in a folder.
fn files(folder: &Path) -> impl Iterator<Item = Vec<u8>> {
    let entries = std::fs::read_dir(folder).expect("the peer's folder");
    entries.filter_map(|entry| std::fs::read(entry.expect("an entry").path()).ok())
}

/// The loop alone, which every other row includes.
struct Nothing;

impl Peer for Nothing {
    fn off() -> Option<Self> {
        Some(Self)
    }

    fn static_name(&self, body: impl FnOnce()) {
        body();
    }

    fn number(&self, _: u64, body: impl FnOnce()) {
        body();
    }

    fn dynamic_name(&self, _: &Name, body: impl FnOnce()) {
        body();
    }
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub name: &'static str,
    pub is_on_disk: bool,
    pub run: fn(Job, u64) -> Figures,
    pub kept: fn(&Path) -> Kept,
}

const fn entry<P: Peer>(name: &'static str) -> Entry {
    Entry { name, is_on_disk: false, run: run::<P>, kept: P::kept }
}

pub const ENTRIES: [Entry; 11] = [
    entry::<Nothing>("The loop alone"),
    entry::<steptrace::Steptrace>("steptrace"),
    Entry { is_on_disk: true, ..entry::<steptrace::Steptrace>("steptrace, on disk") },
    entry::<sparkles::Sparkles>("sparkles 0.1.8"),
    entry::<tracy::Tracy>("tracy-client 0.19.1, not started"),
    entry::<dial9::Dial9>("dial9 0.5.7"),
    entry::<measureme::Measureme>("measureme 12.0.3"),
    entry::<fastrace::Fastrace>("fastrace 0.7.19"),
    entry::<puffin::Puffin>("puffin 0.20.0"),
    entry::<perfetto::Perfetto>("perfetto-sdk 1.2.1"),
    entry::<tracing_chrome::TracingChrome>("tracing-chrome 0.7.2"),
];
