//! Archives, made from recordings with given times, so that the folder says what is right.

mod damage;
mod kept;
mod selection;
mod snapshot;
mod workload;

use std::ops::Range;
use std::path::Path;

use steptrace_decode::archive::{self, Options};
use steptrace_decode::{Catalog, Run};
use steptrace_testkit::Decoded;

pub fn load(path: &Path) -> Run {
    let catalog = Catalog::open([path]).unwrap();
    catalog.load(catalog.runs())
}

pub fn load_bytes(bytes: &[u8]) -> Result<Run, steptrace_decode::Error> {
    archive::catalog_of_bytes(bytes.to_vec()).map(|catalog| catalog.load(catalog.runs()))
}

/// An archive of everything in `dir`, with a chunk for each block.
fn finely_chunked(dir: &Path) -> Vec<u8> {
    let (catalog, mut bytes) = (Catalog::open([dir]).unwrap(), Vec::new());
    let options = Options { chunk_words: 1, ..Options::default() };
    archive::snapshot(&catalog, &catalog.runs().iter().collect::<Vec<_>>(), options, &mut bytes).unwrap();
    bytes
}

pub const CHUNK: u32 = 4;

/// A frame, as `docs/archive.md` lays it out.
pub struct Frame {
    pub kind: u32,
    pub bytes: Range<usize>,
    pub payload: usize,
}

pub fn frames(archive: &[u8]) -> Vec<Frame> {
    let number = |at: usize| u32::from_le_bytes(archive[at..at + 4].try_into().unwrap());
    let frame_at = |start: usize| {
        let payload = start + 36 + (start + 36 <= archive.len()).then(|| number(start + 16))? as usize;
        Some(Frame { kind: number(start + 4), bytes: start..payload + number(start + 20) as usize, payload })
    };
    std::iter::successors(frame_at(24), |frame| frame_at(frame.bytes.end)).collect()
}

/// Asserts that every event and every figure is the same, in whatever order the events came.
#[track_caller]
fn assert_same(found: &Decoded, expected: &Decoded, case: &str) {
    let lines = |decoded: &Decoded| {
        let mut lines: Vec<_> = decoded.events.iter().map(|event| format!("{event:?}")).collect();
        lines.sort_unstable();
        lines
    };
    let (found_lines, expected_lines) = (lines(found), lines(expected));
    found_lines.iter().zip(&expected_lines).for_each(|(found, expected)| assert_eq!(found, expected, "{case}"));
    assert_eq!(found_lines.len(), expected_lines.len(), "{case}");
    assert_eq!(format!("{:?}", found.report), format!("{:?}", expected.report), "{case}");
}
