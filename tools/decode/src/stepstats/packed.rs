//! Nodes as they wait for their step to be asked for. A plain op takes about 8 bytes.

use steptrace_format::{EventKind, key};

use super::store::{Fact, Node, Site, TextId};
use crate::numbers::{Bytes, put, put_change};

/// A node starts with a byte of these flags, above its kind.
const KIND: u8 = 7;
const OWN_DEVICE: u8 = 1 << 3;
const INVALID: u8 = 1 << 4;
const UNFINISHED: u8 = 1 << 5;
/// Its thread or its device is not that of the node before it.
const MOVED: u8 = 1 << 6;
const HAS_FACTS: u8 = 1 << 7;

/// Nodes with their facts.
#[derive(Default)]
pub(super) struct Nodes {
    pub(super) nodes: Vec<Node>,
    pub(super) facts: Vec<Fact>,
}

/// What the next node is told apart from.
#[derive(Clone, Copy, Debug, Default)]
struct Previous {
    end_ns: u64,
    place: (u32, TextId),
}

#[derive(Debug, Default)]
pub(super) struct PackedNodes {
    bytes: Vec<u8>,
    previous: Previous,
    pub(super) count: usize,
    pub(super) invalid: usize,
    /// The first start and the last end.
    pub(super) extent: Option<(u64, u64)>,
}

/// What a fact's value is stored relative to.
fn base(key: u32, start_ns: u64) -> u64 {
    if matches!(key, key::SCHEDULED..=key::KERNEL_END | key::ALLOCATED_AT) { start_ns } else { 0 }
}

impl PackedNodes {
    /// `facts` are the node's own.
    #[inline(always)]
    pub(super) fn push(&mut self, node: &Node, facts: &[Fact], sites: &[Site]) {
        let (out, site, place) = (&mut self.bytes, &sites[node.site as usize], (node.thread, node.device));
        let (start_ns, end_ns) = (node.start_ns as u64, node.end_ns as u64);
        let (has_moved, has_own_names) =
            (place != self.previous.place, (node.name, node.op_type) != (site.name, site.op_type));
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
        put_change(out, self.previous.end_ns, end_ns);
        put(out, end_ns - start_ns);
        if has_own_names {
            [node.name.0, node.op_type.0].into_iter().for_each(|number| put(out, number.into()));
        }
        if has_moved {
            [node.thread, node.device.0].into_iter().for_each(|number| put(out, number.into()));
        }
        if !facts.is_empty() {
            put(out, facts.len() as u64);
            for fact in facts {
                put(out, fact.key.into());
                put_change(out, base(fact.key, start_ns), fact.value as u64);
            }
        }
        let (first_ns, last_ns) = self.extent.unwrap_or((start_ns, end_ns));
        (self.previous, self.extent) =
            (Previous { end_ns, place }, Some((first_ns.min(start_ns), last_ns.max(end_ns))));
        self.count += 1;
        self.invalid += usize::from(node.is_invalid);
    }

    pub(super) fn unpack_into(&self, out: &mut Nodes, sites: &[Site]) {
        let (mut bytes, mut previous) = (Bytes(&self.bytes), Previous::default());
        while let Some(node) = next_node(&mut bytes, &mut previous, &mut out.facts, sites) {
            out.nodes.push(node);
        }
    }
}

#[inline(always)]
fn next_node(bytes: &mut Bytes<'_>, previous: &mut Previous, facts: &mut Vec<Fact>, sites: &[Site]) -> Option<Node> {
    let (flags, site_and_names) = (bytes.byte()?, bytes.number()?);
    let (site, first_fact) = ((site_and_names >> 1) as u32, facts.len());
    previous.end_ns = bytes.changed(previous.end_ns)?;
    let start_ns = previous.end_ns - bytes.number()?;
    let (name, op_type) = match site_and_names & 1 {
        0 => (sites[site as usize].name, sites[site as usize].op_type),
        _ => (TextId(bytes.small()?), TextId(bytes.small()?)),
    };
    if flags & MOVED != 0 {
        previous.place = (bytes.small()?, TextId(bytes.small()?));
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
        device: previous.place.1,
        thread: previous.place.0,
        site,
        kind: EventKind::ALL[usize::from(flags & KIND)],
        has_own_device: flags & OWN_DEVICE != 0,
        is_invalid: flags & INVALID != 0,
        is_unfinished: flags & UNFINISHED != 0,
    })
}
