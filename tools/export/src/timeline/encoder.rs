//! What a timeline asks of a file format.

use steptrace_decode::{Category, Event, Process, Value};

use super::{Track, TrackKind};
use crate::details::{Details, Label};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Closed,
    /// A slice with no end.
    Open,
    Instant,
}

/// The ids of the arrows at one slice.
#[derive(Clone, Copy, Default)]
pub(crate) struct Arrows<'a> {
    pub(crate) out: &'a [u64],
    /// Those whose source is known to come before the slice's start.
    pub(crate) to_start: &'a [u64],
    pub(crate) to_end: &'a [u64],
}

#[derive(Clone, Copy)]
pub(crate) struct Slice<'a> {
    pub(crate) track: Track,
    pub(crate) name: Label<'a>,
    pub(crate) category: Option<Category>,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) shape: Shape,
    pub(crate) details: Details<'a>,
    pub(crate) arrows: Arrows<'a>,
}

/// A file format. The numbers of fields' names mean something else after each process's track.
pub(crate) trait Encoder {
    /// Whether times are absolute, viewers keep the file's order within one time, and arrows bind to slices.
    const IS_EXACT: bool;
    const SHOWS_CRITICAL_PATH: bool = false;
    /// Over a longer time than this, readers round the times.
    const EXACT_FOR_NS: u64 = u64::MAX;

    fn new(first_ns: u64) -> Self;
    /// What must be in the file before anything that has been encoded since it was last emptied.
    fn definitions(&mut self) -> &mut Vec<u8>;
    fn track(&mut self, track: Track, kind: TrackKind, name: &str);
    /// Adds to the track that was just defined who its process is.
    fn describe_process(&mut self, _process: &Process) {}
    /// Adds to the counter's value that was just written what else its event has.
    fn describe_sample(&mut self, _out: &mut Vec<u8>, _sample: &Event<'_>) {}
    fn end_file(&self, _out: &mut Vec<u8>) {}
    /// Sets the track and the step of the plain spans that follow.
    fn enter_stretch(&mut self, track: Track, step: Option<u64>);
    /// Does what `begin` and `end` do, for a plain span. Returns false if it cannot, and may then have written a part.
    fn plain(&mut self, out: &mut Vec<u8>, span: &Event<'_>) -> bool;
    fn begin(&mut self, out: &mut Vec<u8>, slice: &Slice<'_>);
    fn end(&mut self, out: &mut Vec<u8>, slice: &Slice<'_>);
    /// Returns false if the format cannot hold the value.
    fn counter(&mut self, out: &mut Vec<u8>, track: Track, name: Label<'_>, at_ns: u64, value: Value<'_>) -> bool;
}
