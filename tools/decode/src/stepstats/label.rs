//! Names and labels in the forms that TensorFlow writes, and that its timeline parses.

use std::fmt::{self, Write};

use super::proto::{AllocatorMemoryUsed, NodeDef, NodeExecStats};
use crate::value::Value;

/// A tenth of a megabyte, rounded up. Sizes from here on are shown in megabytes.
const THRESHOLD_BYTES: i64 = 104_858;

struct Megabytes(i64);

impl fmt::Display for Megabytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // C's `%.1f` rounds a tie to even, and float formatting is slow.
        let tenths = (self.0 as f64 * 10.0 / f64::from(1 << 20)).round_ties_even() as i64;
        write!(formatter, "{}.{}MB", tenths / 10, tenths % 10)
    }
}

fn write_call<'a>(label: &mut String, name: &str, op_type: &str, inputs: impl Iterator<Item = &'a str>) {
    label.extend([name, " = ", op_type, "("]);
    for (index, input) in inputs.enumerate() {
        label.extend([if index == 0 { "" } else { ", " }, input]);
    }
    label.push(')');
}

/// Whether an op's label names this allocator.
pub(super) fn is_shown(used: &AllocatorMemoryUsed) -> bool {
    used.total_bytes >= THRESHOLD_BYTES
}

#[inline(never)]
pub(super) fn op<'a>(
    name: &str,
    op_type: &str,
    inputs: impl Iterator<Item = &'a str> + Clone,
    memory: &[AllocatorMemoryUsed],
) -> String {
    let input_bytes: usize = inputs.clone().map(|input| input.len() + ", ".len()).sum();
    let mut label = String::with_capacity(name.len() + op_type.len() + " = ()".len() + input_bytes);
    for used in memory.iter().filter(|used| is_shown(used)) {
        let (allocator, total) = (&used.allocator_name, Megabytes(used.total_bytes));
        let _ = match used.peak_bytes {
            0 => write!(label, "[{allocator} {total}] "),
            peak => write!(label, "[{allocator} {total} {}] ", Megabytes(peak)),
        };
    }
    write_call(&mut label, name, op_type, inputs);
    label
}

pub(super) fn transfer(bytes: Option<i64>, tensor: &str, from: &str, to: &str, details: &str) -> String {
    match bytes {
        None => format!("[?B] {tensor} from {from} to {to}{details}"),
        Some(bytes @ ..THRESHOLD_BYTES) => format!("[{bytes}B] {tensor} from {from} to {to}{details}"),
        Some(bytes) => format!("[{}] {tensor} from {from} to {to}{details}", Megabytes(bytes)),
    }
}

/// The node name and the label of device work that `op`, a name and a type, launched under `tag`.
pub(super) fn device_work(kernel: &str, op: Option<(&str, &str)>, tag: Option<&str>) -> (String, String) {
    let name = match op {
        None => format!("{kernel}:Kernel"),
        Some((part, "") | ("", part)) => part.to_owned(),
        Some((name, op_type)) => format!("{name}:{op_type}"),
    };
    (name, tag.map_or_else(|| kernel.to_owned(), |tag| format!("{kernel}@@{tag}")))
}

pub(super) fn is_stream_device(device: &str) -> bool {
    device.contains("/stream:") || device.contains("/memcpy")
}

pub(super) fn stream_device(device: &str, stream: Option<Value<'_>>) -> String {
    match stream {
        Some(stream) => format!("{device}/stream:{stream}"),
        None if is_stream_device(device) => device.to_owned(),
        None => format!("{device}/stream:all"),
    }
}

impl NodeExecStats {
    /// What stands in for a missing label, given the op's node in the graph.
    pub fn detail_text(&self, node: &NodeDef) -> String {
        let buffers = self.output.iter().filter_map(|output| output.tensor_description.as_ref());
        let sizes = buffers.filter_map(|tensor| Some(tensor.allocation_description.as_ref()?.requested_bytes));
        let mut text = match sizes.fold(0, i64::saturating_add) {
            ..THRESHOLD_BYTES => String::new(),
            bytes => format!("[{}] ", Megabytes(bytes)),
        };
        write_call(&mut text, &node.name, &node.op, node.input.iter().map(String::as_str));
        text
    }

    /// Whether it has the form of a transfer: a label with both ends, and one output that is only a size.
    pub fn is_transfer(&self) -> bool {
        let [output] = &self.output[..] else { return false };
        output.tensor_description.as_ref().is_some_and(|tensor| tensor.dtype == 0 && tensor.shape.is_none())
            && self.timeline_label.starts_with('[')
            && self.timeline_label.contains(" from ")
    }
}
