//! Protobuf's wire format, for exports that write a message for each event.
//!
//! Fields are appended to a buffer as they come: building each message first would cost more than decoding its event.

use std::io::{self, Write};

/// Appends fields to a message.
pub trait Wire {
    /// A number without a tag.
    fn varint(&mut self, value: u64);
    /// A field of any integer type but the fixed and zigzag ones.
    fn uint(&mut self, field: u32, value: u64);
    /// A `fixed64`, or the bits of a `double`.
    fn fixed64(&mut self, field: u32, value: u64);
    /// A `bytes` field, or a message that is already encoded.
    fn bytes(&mut self, field: u32, bytes: &[u8]);
    /// The start of a field whose `length` bytes are to follow.
    fn head(&mut self, field: u32, length: usize);
    /// A field that holds what `write` appends.
    fn message(&mut self, field: u32, write: impl FnOnce(&mut Self));

    /// A `string` field.
    #[inline(always)]
    fn text(&mut self, field: u32, text: &str) {
        self.bytes(field, text.as_bytes());
    }
}

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const DELIMITED: u64 = 2;

#[inline(always)]
fn tag(field: u32, wire_type: u64) -> u64 {
    u64::from(field) << 3 | wire_type
}

/// The low 56 bits, seven to a byte.
#[inline(always)]
fn spread(value: u64) -> u64 {
    let halves = (value & 0x0fff_ffff) | (value & 0x00ff_ffff_f000_0000) << 4;
    let quarters = (halves & 0x0000_3fff_0000_3fff) | (halves & 0x0fff_c000_0fff_c000) << 2;
    (quarters & 0x007f_007f_007f_007f) | (quarters & 0x3f80_3f80_3f80_3f80) << 1
}

/// Fills `out`, which has 2 to 9 bytes and must have enough, with one varint. Readers accept the padding.
#[inline(always)]
pub fn put_padded(out: &mut [u8], value: u64) {
    let last = out.len() - 1;
    match out.first_chunk_mut() {
        Some(low) => *low = (spread(value) | 0x8080_8080_8080_8080).to_le_bytes(),
        None => out[..last].iter_mut().enumerate().for_each(|(at, byte)| *byte = (value >> (7 * at)) as u8 | 0x80),
    }
    out[last] = (value >> (7 * last)) as u8 & 0x7f;
}

#[inline]
fn long_varint(out: &mut Vec<u8>, value: u64) {
    const CONTINUES: u64 = 0x8080_8080_8080_8080;
    if value >> 56 == 0 {
        let last = (value | 1).ilog2() / 7;
        out.extend_from_slice(&(spread(value) | CONTINUES & ((1 << (8 * last)) - 1)).to_le_bytes());
        return out.truncate(out.len() - 7 + last as usize);
    }
    out.extend_from_slice(&(spread(value) | CONTINUES).to_le_bytes());
    out.extend_from_slice(&[(value >> 56) as u8, 1]);
    out.truncate(out.len() - 1 + (value >> 63) as usize);
}

/// Gives the body that starts at `body` a length of more than the one byte that was left for it.
#[cold]
fn widen_length(out: &mut Vec<u8>, body: usize) {
    let end = out.len();
    out.varint((end - body) as u64);
    let width = out.len() - end;
    let mut length = [0; 10];
    length[..width].copy_from_slice(&out[end..]);
    out.pop();
    out.copy_within(body..end, body - 1 + width);
    out[body - 1..][..width].copy_from_slice(&length[..width]);
}

impl Wire for Vec<u8> {
    #[inline(always)]
    fn varint(&mut self, value: u64) {
        match value {
            ..0x80 => self.push(value as u8),
            0x80..0x4000 => self.extend_from_slice(&[value as u8 | 0x80, (value >> 7) as u8]),
            _ => long_varint(self, value),
        }
    }

    #[inline(always)]
    fn uint(&mut self, field: u32, value: u64) {
        if field < 16 && value < 0x80 {
            return self.extend_from_slice(&[tag(field, VARINT) as u8, value as u8]);
        }
        self.varint(tag(field, VARINT));
        self.varint(value);
    }

    #[inline(always)]
    fn fixed64(&mut self, field: u32, value: u64) {
        self.varint(tag(field, FIXED64));
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn head(&mut self, field: u32, length: usize) {
        self.varint(tag(field, DELIMITED));
        self.varint(length as u64);
    }

    #[inline]
    fn bytes(&mut self, field: u32, bytes: &[u8]) {
        self.head(field, bytes.len());
        self.extend_from_slice(bytes);
    }

    #[inline(always)]
    fn message(&mut self, field: u32, write: impl FnOnce(&mut Self)) {
        if field < 16 {
            self.extend_from_slice(&[tag(field, DELIMITED) as u8, 0]);
        } else {
            self.varint(tag(field, DELIMITED));
            self.push(0);
        }
        let body = self.len();
        write(self);
        match self.len() - body {
            length @ ..0x80 => self[body - 1] = length as u8,
            _ => widen_length(self, body),
        }
    }
}

/// No protobuf reader takes more.
pub const LARGEST_MESSAGE: usize = i32::MAX as usize;

/// Writes a message field whose body is what `encode` appends for each of `parts`, in little memory: a
/// body that outgrows `buffer` is encoded twice, since its length comes first. Returns the bytes written,
/// or `None` without writing if they would be more than `room`.
pub fn write_large<T>(
    out: &mut dyn Write,
    buffer: &mut Vec<u8>,
    (field, room): (u32, usize),
    parts: impl Iterator<Item = T> + Clone,
    mut encode: impl FnMut(&mut Vec<u8>, T),
) -> io::Result<Option<usize>> {
    const BUFFER_BYTES: usize = 8 << 20;
    let (mut measured, mut head) = (0, Vec::new());
    buffer.clear();
    for part in parts.clone() {
        encode(buffer, part);
        if buffer.len() >= BUFFER_BYTES {
            measured += buffer.drain(..).len();
            if measured > room {
                return Ok(None);
            }
        }
    }
    head.head(field, measured + buffer.len());
    let Some(written) = Some(head.len() + measured + buffer.len()).filter(|&bytes| bytes <= room) else {
        return Ok(None);
    };
    out.write_all(&head)?;
    if measured > 0 {
        buffer.clear();
        for part in parts {
            encode(buffer, part);
            if buffer.len() >= BUFFER_BYTES {
                out.write_all(buffer.drain(..).as_slice())?;
            }
        }
    }
    out.write_all(buffer).map(|()| Some(written))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_of_every_width_equal_prosts() {
        let edges = (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, 0x9e37_79b9_7f4a_7c15 >> bit]);
        for value in edges.chain([u64::MAX]) {
            let (mut ours, mut theirs) = (vec![7], vec![7]);
            ours.uint(3, value);
            prost::encoding::uint64::encode(3, &value, &mut theirs);
            assert_eq!(ours, theirs, "{value}");
        }
    }

    #[test]
    fn messages_of_every_length_equal_prosts() {
        for (field, length) in [(1, 0), (15, 127), (16, 128), (60, 16_383), (1, 16_384), (1, 1 << 21)] {
            let body: Vec<u8> = (0..length).map(|index: u32| index as u8).collect();
            let (mut ours, mut theirs) = (vec![7], vec![7]);
            ours.message(field, |out| out.extend_from_slice(&body));
            prost::encoding::bytes::encode(field, &body, &mut theirs);
            assert!(ours == theirs, "{length}");
        }
    }

    #[test]
    fn a_large_message_equals_a_small_ones_form_or_is_refused_whole() {
        for parts in [0, 3, 20] {
            let part = |out: &mut Vec<u8>, byte: u8| out.resize(out.len() + (1 << 20), byte);
            let (mut expected, mut found) = (Vec::new(), Vec::new());
            expected.message(5, |out| (0..parts).for_each(|byte| part(out, byte)));
            let mut write = |room| write_large(&mut found, &mut Vec::new(), (5, room), 0..parts, part).unwrap();
            assert_eq!([write(expected.len() - 1), write(expected.len())], [None, Some(expected.len())]);
            assert!(found == expected, "{parts}");
        }
    }
}
