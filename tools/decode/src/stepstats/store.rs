//! A run's nodes in compact form. Messages are many times larger, so they are made a step at a time.

use std::ops::{Index, Range};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use steptrace_format::EventKind;

use super::encode::Encoder;
use super::packed::{PackedNodes, Piece};
use crate::packed::{Record, Table};
use crate::record;

/// Equal ids mean equal texts, in all processes. The default is the empty text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TextId(pub(super) u32);

#[derive(Debug)]
pub(super) struct Texts {
    all: Vec<Arc<str>>,
    ids: FxHashMap<Arc<str>, TextId>,
}

impl Default for Texts {
    fn default() -> Self {
        let mut texts = Self { all: Vec::new(), ids: FxHashMap::default() };
        texts.intern("");
        texts
    }
}

impl Texts {
    pub(super) fn intern(&mut self, text: &str) -> TextId {
        if let Some(&id) = self.ids.get(text) {
            return id;
        }
        let (text, id) = (Arc::<str>::from(text), TextId(self.all.len() as u32));
        self.all.push(Arc::clone(&text));
        self.ids.insert(text, id);
        id
    }
}

impl Index<TextId> for Texts {
    type Output = str;

    #[inline]
    fn index(&self, id: TextId) -> &str {
        &self.all[id.0 as usize]
    }
}

/// An attribute of a node, under the format's key. A text is its id, and a shape has one for each
/// dimension.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fact {
    pub(super) key: u32,
    pub(super) value: i64,
}

impl Fact {
    pub(super) fn text(self) -> TextId {
        TextId(self.value as u32)
    }
}

/// An op's execution, a transfer or a piece of device work.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    /// Its share of the facts that are kept beside it.
    pub(super) facts: Range<usize>,
    pub(super) name: TextId,
    pub(super) op_type: TextId,
    pub(super) device: TextId,
    /// Its place in [`Store::threads`].
    pub(super) thread: u32,
    /// Its place in [`Store::sites`].
    pub(super) site: u32,
    pub(super) kind: EventKind,
    pub(super) has_own_device: bool,
    pub(super) is_invalid: bool,
    pub(super) is_unfinished: bool,
}

impl Node {
    pub(super) fn is_op(&self) -> bool {
        matches!(self.kind, EventKind::Activity | EventKind::Annotation)
    }
}

/// What the nodes of one registered op or macro call share. Its names are those of the first.
#[derive(Debug)]
pub(super) struct Site {
    pub(super) name: TextId,
    pub(super) op_type: TextId,
    pub(super) device: Option<TextId>,
    pub(super) inputs: Vec<TextId>,
    /// The label of an op that has these names and adds nothing to them.
    pub(super) label: String,
}

#[derive(Debug)]
pub(super) struct Thread {
    pub(super) process: usize,
    pub(super) serial: u32,
    pub(super) os_id: u32,
    pub(super) name: TextId,
    pub(super) device: TextId,
}

/// Stands for the step of what is in none. It is above all steps' numbers.
pub(super) const OUTSIDE: u64 = 1 << u32::BITS;

record! {
    /// When the allocation with this link was released. It is `Copy`, so that can happen twice.
    pub(super) struct Release { process, link, at_ns }
}

impl Record for Release {}

#[derive(Debug)]
pub(super) struct Store {
    pub(super) texts: Texts,
    pub(super) threads: Vec<Thread>,
    pub(super) sites: Vec<Site>,
    pub(super) nodes: PackedNodes,
    /// By step.
    pub(super) pieces: Table<Piece>,
    pub(super) releases: Table<Release>,
    pub(super) encoder: Mutex<Encoder>,
}

impl Store {
    pub(super) fn new(nodes: PackedNodes) -> Self {
        let (texts, threads, sites, pieces, releases, encoder) = Default::default();
        Self { texts, threads, sites, nodes, pieces, releases, encoder }
    }

    /// When an allocation was first released.
    pub(super) fn released_ns(&self, process: usize, link: i64) -> Option<i64> {
        let wanted = Release { process: process as u64, link: link as u64, at_ns: 0 };
        let found = self.releases.get(self.releases.partition_point(|release| *release < wanted))?;
        (Release { at_ns: 0, ..found } == wanted).then(|| signed(found.at_ns))
    }

    /// The process of each piece that is in no step.
    pub(super) fn processes_outside(&self) -> impl Iterator<Item = usize> {
        let pieces = self.pieces.iter().rev().take_while(|piece| piece.step == OUTSIDE);
        pieces.map(|piece| self.threads[piece.thread as usize].process)
    }
}

/// Protobuf has signed times and sizes, and none of ours may turn negative.
#[inline]
pub(super) fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
