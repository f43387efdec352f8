//! TensorFlow's `StepStats`, alone or in a `RunMetadata`. A file is one step.

mod binary;
mod label;
mod nodes;
mod text;

use std::io::Read;
use std::path::Path;

pub(crate) use self::binary::is_binary;
pub(crate) use self::text::is_text;
use crate::error::{Error, Result};
use crate::timeline::Timeline;

/// A step is read whole.
const MOST_BYTES: u64 = 256 << 20;

fn read_all(input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(Error::new("it is longer than 256 MiB, which is the limit for TensorFlow's formats").at(MOST_BYTES));
    }
    Ok(bytes)
}

pub(crate) fn read_binary(path: &Path, input: impl Read, timeline: &mut Timeline) -> Result<()> {
    let devices = binary::devices(&read_all(input)?)?;
    nodes::add_step(path, &devices, timeline)
}

pub(crate) fn read_text(path: &Path, input: impl Read, timeline: &mut Timeline) -> Result<()> {
    let encoded = text::to_binary(&read_all(input)?)?;
    // An offset in the binary form would mean nothing in the text.
    let devices = binary::devices(&encoded).map_err(Error::without_offset)?;
    drop(encoded);
    nodes::add_step(path, &devices, timeline)
}
