//! Nodes as they wait for their step to be asked for. A plain op takes about 8 bytes.

use steptrace_format::{EventKind, key};

use super::spool::Spool;
use super::store::{Fact, Node, Site, TextId};
use crate::numbers::{Bytes, put, put_change};
use crate::packed::Record;
use crate::record;

/// A node starts with a byte of these flags, above its kind.
const KIND: u8 = 7;
const OWN_DEVICE: u8 = 1 << 3;
const INVALID: u8 = 1 << 4;
const UNFINISHED: u8 = 1 << 5;
/// Its device is not that of the node before it.
const MOVED: u8 = 1 << 6;
const HAS_FACTS: u8 = 1 << 7;

/// Nodes with their facts.
#[derive(Default)]
pub(super) struct Nodes {
    pub(super) nodes: Vec<Node>,
    pub(super) facts: Vec<Fact>,
}

record! {
    /// Nodes of one thread and one step that lie together. The first one's end is stored relative to `end_ns`.
    pub(super) struct Piece { step, first_byte, bytes, thread, end_ns }
}

impl Record for Piece {}

/// A piece that is being written or read, and what its next node is told apart from.
pub(super) struct Cursor {
    piece: Piece,
    end_ns: u64,
    device: TextId,
}

impl Cursor {
    fn new(piece: Piece) -> Self {
        Self { piece, end_ns: piece.end_ns, device: TextId::default() }
    }

    pub(super) fn thread(&self) -> u32 {
        self.piece.thread as u32
    }
}

#[derive(Debug)]
pub(super) struct PackedNodes(Spool);

/// What a fact's value is stored relative to.
fn base(key: u32, start_ns: u64) -> u64 {
    if matches!(key, key::SCHEDULED..=key::KERNEL_END | key::ALLOCATED_AT) { start_ns } else { 0 }
}

impl PackedNodes {
    /// It keeps about so many bytes in memory.
    pub(super) fn new(most_held: usize) -> Self {
        Self(Spool::new(most_held))
    }

    pub(super) fn begin_piece(&self, step: u64, thread: u32, end_ns: i64) -> Cursor {
        Cursor::new(Piece { step, first_byte: self.0.len(), bytes: 0, thread: thread.into(), end_ns: end_ns as u64 })
    }

    /// `facts` are the node's own.
    #[inline(always)]
    pub(super) fn push(&mut self, previous: &mut Cursor, node: &Node, facts: &[Fact], sites: &[Site]) {
        let (out, site) = (&mut self.0.held, &sites[node.site as usize]);
        let (start_ns, end_ns) = (node.start_ns as u64, node.end_ns as u64);
        let (has_moved, has_own_names) =
            (node.device != previous.device, (node.name, node.op_type) != (site.name, site.op_type));
        let flag = |is_set: bool, flag: u8| u8::from(is_set) * flag;
        out.push(
            node.kind as u8
                | flag(node.has_own_device, OWN_DEVICE)
                | flag(node.is_invalid, INVALID)
                | flag(node.is_unfinished, UNFINISHED)
                | flag(has_moved, MOVED)
                | flag(!facts.is_empty(), HAS_FACTS),
        );
        put(out, u64::from(node.site) << 1 | u64::from(has_own_names));
        put_change(out, previous.end_ns, end_ns);
        put(out, end_ns - start_ns);
        if has_own_names {
            [node.name.0, node.op_type.0].into_iter().for_each(|number| put(out, number.into()));
        }
        if has_moved {
            put(out, node.device.0.into());
        }
        if !facts.is_empty() {
            put(out, facts.len() as u64);
            for fact in facts {
                put(out, fact.key.into());
                put_change(out, base(fact.key, start_ns), fact.value as u64);
            }
        }
        (previous.end_ns, previous.device) = (end_ns, node.device);
    }

    pub(super) fn end_piece(&mut self, cursor: Cursor) -> Piece {
        self.0.make_room();
        Piece { bytes: self.0.len() - cursor.piece.first_byte, ..cursor.piece }
    }

    pub(super) fn unpack_into(&self, pieces: impl Iterator<Item = Piece>, out: &mut Nodes, sites: &[Site]) {
        let mut buffer = Vec::new();
        for piece in pieces {
            let mut bytes = Bytes(self.0.read(piece.first_byte..piece.first_byte + piece.bytes, &mut buffer));
            let mut previous = Cursor::new(piece);
            while let Some(node) = next_node(&mut bytes, &mut previous, &mut out.facts, sites) {
                out.nodes.push(node);
            }
        }
    }
}

#[inline(always)]
fn next_node(bytes: &mut Bytes<'_>, previous: &mut Cursor, facts: &mut Vec<Fact>, sites: &[Site]) -> Option<Node> {
    let (flags, site_and_names) = (bytes.byte()?, bytes.number()?);
    let (site, first_fact) = ((site_and_names >> 1) as u32, facts.len());
    previous.end_ns = bytes.changed(previous.end_ns)?;
    let start_ns = previous.end_ns - bytes.number()?;
    let (name, op_type) = match site_and_names & 1 {
        0 => (sites[site as usize].name, sites[site as usize].op_type),
        _ => (TextId(bytes.small()?), TextId(bytes.small()?)),
    };
    if flags & MOVED != 0 {
        previous.device = TextId(bytes.small()?);
    }
    if flags & HAS_FACTS != 0 {
        for _ in 0..bytes.number()? {
            let key = bytes.small()?;
            facts.push(Fact { key, value: bytes.changed(base(key, start_ns))? as i64 });
        }
    }
    Some(Node {
        start_ns: start_ns as i64,
        end_ns: previous.end_ns as i64,
        facts: first_fact..facts.len(),
        name,
        op_type,
        device: previous.device,
        thread: previous.thread(),
        site,
        kind: EventKind::ALL[usize::from(flags & KIND)],
        has_own_device: flags & OWN_DEVICE != 0,
        is_invalid: flags & INVALID != 0,
        is_unfinished: flags & UNFINISHED != 0,
    })
}
