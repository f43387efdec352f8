//! A device's timeline as protobuf, without a message in memory for each plain op.

use std::io::{self, Write};

use prost::Message;
use rustc_hash::FxHashMap;

use super::node::Execution;
use super::proto::{DeviceStepStats, NodeExecStats};
use super::store::TextId;
use crate::wire::{Wire, write_large};

/// Writes what `encode_to_vec` would, byte for byte.
#[derive(Debug, Default)]
pub(super) struct Encoder {
    /// By site, name and op type: where the name and the label of a plain op are in `texts`, and where they end.
    places: FxHashMap<(u32, TextId, TextId), [usize; 3]>,
    texts: Vec<u8>,
    buffer: Vec<u8>,
}

/// Past this, names that never repeat are forgotten.
const MOST_TEXT_BYTES: usize = 32 << 20;

pub(super) fn too_large() -> io::Error {
    io::Error::other("protobuf cannot hold over 2 GiB; use --each, or a filter")
}

#[inline(always)]
fn unless_zero(out: &mut Vec<u8>, field: u32, value: i64) {
    if value != 0 {
        out.uint(field, value as u64);
    }
}

impl Encoder {
    /// Writes a device, whose message has all but its nodes. Returns the bytes that this took of `room`.
    pub(super) fn device(
        &mut self,
        out: &mut dyn Write,
        room: usize,
        mut device: DeviceStepStats,
        executions: &[&Execution<'_>],
    ) -> io::Result<usize> {
        let (name, mut buffer) = (std::mem::take(&mut device.device), std::mem::take(&mut self.buffer));
        let encode = |out: &mut Vec<u8>, part: usize| match part.checked_sub(1).map(|index| executions.get(index)) {
            None => out.text(1, &name),
            Some(Some(execution)) => out.message(2, |out| self.node(out, execution)),
            Some(None) => device.encode_raw(out),
        };
        let written = write_large(out, &mut buffer, (1, room), 0..executions.len() + 2, encode);
        self.buffer = buffer;
        written?.ok_or_else(too_large)
    }

    #[inline(always)]
    fn node(&mut self, out: &mut Vec<u8>, execution: &Execution<'_>) {
        if !execution.is_plain() {
            return execution.to_stats().encode_raw(out);
        }
        let node = execution.node;
        let known = self.places.get(&(node.site, node.name, node.op_type)).copied();
        let [name, label, end] = known.unwrap_or_else(|| self.add_texts(execution));
        let (start_micros, ns) = (node.start_ns / 1000, node.end_ns - node.start_ns);
        let micros = node.end_ns / 1000 - start_micros;
        out.extend_from_slice(&self.texts[name..label]);
        unless_zero(out, 2, start_micros);
        unless_zero(out, 4, micros);
        unless_zero(out, 5, micros);
        out.extend_from_slice(&self.texts[label..end]);
        unless_zero(out, 10, execution.thread_id().into());
        unless_zero(out, 13, node.start_ns);
        unless_zero(out, 15, ns);
        unless_zero(out, 16, ns);
    }

    #[cold]
    fn add_texts(&mut self, execution: &Execution<'_>) -> [usize; 3] {
        if self.texts.len() + self.places.len() * 64 > MOST_TEXT_BYTES {
            *self = Self::default();
        }
        let (NodeExecStats { node_name, timeline_label, .. }, name) = (execution.to_stats(), self.texts.len());
        NodeExecStats { node_name, ..Default::default() }.encode_raw(&mut self.texts);
        let label = self.texts.len();
        NodeExecStats { timeline_label, ..Default::default() }.encode_raw(&mut self.texts);
        let (node, place) = (execution.node, [name, label, self.texts.len()]);
        self.places.insert((node.site, node.name, node.op_type), place);
        place
    }
}
