//! The binary form. The outer messages are walked here, so that an error has an offset and the nodes have a limit.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use steptrace_decode::stepstats::{DeviceStepStats, Message};

use crate::error::{Error, Result};

const MOST_NODES: usize = 1 << 19;
/// A node's message can be far smaller than what it decodes to.
const MOST_NODE_BYTES: usize = 1 << 20;
/// The key of field 1 as a message or a text. Both formats begin with it at each level, down to a device's name.
const FIRST_FIELD: u8 = 0x0a;

/// How many messages are around the first device's name: 2 in a `StepStats`, and 3 in a `RunMetadata`.
fn depth(mut start: &[u8]) -> Option<usize> {
    let mut room = u64::MAX;
    for depth in 1..=3 {
        start = start.strip_prefix(&[FIRST_FIELD])?;
        room = decode_varint(&mut start).ok().filter(|&length| length < room)?;
        let name = start.get(..room as usize).filter(|name| !name.is_empty());
        // A graph begins alike, but with a node's name.
        if depth > 1
            && name.is_some_and(|name| name.contains(&b':') && name.iter().all(|byte| (b' '..=b'~').contains(byte)))
        {
            return Some(depth);
        }
    }
    None
}

pub(crate) fn is_binary(start: &[u8]) -> bool {
    depth(start).is_some()
}

/// Gives `take` each field of a message that is in `whole`: its number, all its bytes, and its content if it has a length.
fn fields<'a>(
    whole: &[u8],
    mut message: &'a [u8],
    mut take: impl FnMut(u32, &'a [u8], &'a [u8]) -> Result<()>,
) -> Result<()> {
    while !message.is_empty() {
        let (start, offset) = (message, (message.as_ptr().addr() - whole.as_ptr().addr()) as u64);
        let refusal = |error| Error::new(format_args!("it is damaged or cut short ({error})")).at(offset);
        let (number, wire) = decode_key(&mut message).map_err(refusal)?;
        let mut content = message;
        skip_field(wire, number, &mut message, DecodeContext::default()).map_err(refusal)?;
        let length = if wire == WireType::LengthDelimited { decode_varint(&mut content).map_err(refusal)? } else { 0 };
        take(number, &start[..start.len() - message.len()], &content[..length as usize])
            .map_err(|error| error.at(offset))?;
    }
    Ok(())
}

pub(super) fn devices(whole: &[u8]) -> Result<Vec<DeviceStepStats>> {
    let (mut devices, mut count) = (Vec::new(), 0);
    let mut read_step = |step: &[u8]| {
        fields(whole, step, |number, _, content| {
            let mut device = DeviceStepStats::default();
            fields(whole, if number == 1 { content } else { &[] }, |_, field, _| {
                count += 1;
                match (count > MOST_NODES, field.len() > MOST_NODE_BYTES) {
                    (true, _) => {
                        Err(Error::new(format_args!("it has more than {MOST_NODES} nodes, which is the limit")))
                    }
                    (_, true) => Err(Error::new("this node is longer than 1 MiB, which is the limit")),
                    _ => device.merge(field).map_err(Error::new),
                }
            })?;
            devices.extend((!device.node_stats.is_empty()).then_some(device));
            Ok(())
        })
    };
    match depth(whole) {
        Some(3) => fields(whole, whole, |number, _, content| if number == 1 { read_step(content) } else { Ok(()) })?,
        _ => read_step(whole)?,
    }
    Ok(devices)
}
