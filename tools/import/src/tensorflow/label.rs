//! What a node's `timeline_label` and its device's name say.

/// What follows the sizes and rates in brackets.
fn after_brackets(mut label: &str) -> &str {
    while let Some((_, rest)) = label.split_once("] ").filter(|_| label.starts_with('[')) {
        label = rest;
    }
    label
}

/// The type and the inputs in `NAME = TYPE(INPUT, INPUT)`.
pub(super) fn op<'a>(label: &'a str, name: &str) -> Option<(&'a str, impl Iterator<Item = &'a str> + use<'a>)> {
    let (op_type, inputs) =
        after_brackets(label).strip_prefix(name)?.strip_prefix(" = ")?.strip_suffix(')')?.split_once('(')?;
    Some((op_type, inputs.split(", ").filter(|input| !input.is_empty())))
}

/// A label of the form `TENSOR from DEVICE to DEVICE`.
#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    pub(super) tensor: &'a str,
    pub(super) from: &'a str,
    /// What follows the second device.
    pub(super) details: &'a str,
}

impl<'a> Route<'a> {
    pub(super) fn parse(label: &'a str, to: &str) -> Option<Self> {
        let (tensor, ends) = after_brackets(label).split_once(" from ")?;
        let (from, rest) = ends.split_once(" to ")?;
        Some(Self { tensor, from, details: rest.strip_prefix(to)? })
    }

    /// The node whose output the tensor is. Its name is `edge_N_NODE`.
    pub(super) fn producer(&self) -> &'a str {
        self.tensor.strip_prefix("edge_").and_then(|rest| rest.split_once('_')).map_or(self.tensor, |(_, node)| node)
    }
}

/// The node that an input such as `n`, `n:1` or `^n` comes from.
pub(super) fn node_of_input(input: &str) -> &str {
    input.trim_start_matches('^').split(':').next().unwrap_or("")
}

/// The node in another task that `node` receives from. TensorFlow names such a receiver `NODE_S3`.
pub(super) fn remote_node(node: &str) -> Option<&str> {
    node.rsplit_once("_S").filter(|(_, number)| number.parse::<u64>().is_ok()).map(|(name, _)| name)
}

/// The job and the task in `/job:worker/replica:0/task:1/device:CPU:0`. A stream's name can lack them.
pub(super) fn task(device: &str) -> Option<(&str, u64)> {
    let part = |prefix: &str| device.split('/').find_map(|part| part.strip_prefix(prefix));
    Some((part("job:")?, part("task:").and_then(|task| task.parse().ok()).unwrap_or(0)))
}

/// The device and the stream in `/device:GPU:0/stream:7`. Copies are under `/device:GPU:0/memcpy`, which stays whole.
pub(super) fn stream(device: &str) -> Option<(&str, Option<&str>)> {
    let numbered = device.split_once("/stream:").map(|(device, stream)| (device, Some(stream)));
    numbered.or_else(|| device.contains("/memcpy").then_some((device, None)))
}
