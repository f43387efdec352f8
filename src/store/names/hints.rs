//! A shortcut from a dynamic name to its id, for the hot path.
//!
//! It hashes at most 48 bytes, with no loop, and then compares the whole name. The first name to
//! reach a slot keeps it, so threads never write the same line over and over.

use std::sync::atomic::AtomicU64;

use steptrace_format::handoff;

const SLOTS: usize = 1 << 14;

/// The [`tag`] of a name's length in the high half and its id in the low half, or 0.
static HINTS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

/// It is never 0, so no name matches an empty slot.
#[inline(always)]
fn tag(bytes: &[u8]) -> u64 {
    bytes.len() as u64 + 1
}

/// Two words that, with the length, tell any two texts of up to 16 bytes apart.
#[inline(always)]
fn ends(bytes: &[u8]) -> (u64, u64) {
    if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u64::from_le_bytes(*first), u64::from_le_bytes(*last))
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into())
    } else {
        let byte = |at: usize| bytes.get(at).map_or(0, |&byte| u64::from(byte));
        (byte(0) << 8 | byte(1), byte(2))
    }
}

#[inline(always)]
fn fold(bytes: &[u8], seed: u64) -> u64 {
    let (first, last) = ends(bytes);
    let product = u128::from(first ^ 0x9e37_79b9_7f4a_7c15) * u128::from(last ^ seed);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn slot(bytes: &[u8]) -> &'static AtomicU64 {
    const SEED: u64 = 0xd6e8_feb8_6659_fd93;
    let hash = match (bytes.first_chunk::<16>(), bytes.last_chunk::<16>()) {
        (Some(first), Some(last)) if bytes.len() <= 32 => fold(last, fold(first, SEED)),
        (Some(first), Some(last)) => {
            let middle = bytes.get(bytes.len() / 2 - 8..).and_then(<[u8]>::first_chunk::<16>).unwrap_or(first);
            fold(last, fold(middle, fold(first, SEED)))
        }
        _ => fold(bytes, SEED),
    };
    &HINTS[(hash as usize ^ bytes.len()) % SLOTS]
}

/// Compares texts of equal length.
#[inline(always)]
fn same(one: &[u8], other: &[u8]) -> bool {
    match one.len() {
        ..16 => ends(one) == ends(other),
        16..=32 => one.first_chunk::<16>() == other.first_chunk() && one.last_chunk::<16>() == other.last_chunk(),
        _ => one == other,
    }
}

/// The id of `name`, which is added to the table if it is new.
#[inline(always)]
pub(crate) fn intern_dynamic(name: &str) -> Option<u32> {
    #[cold]
    #[inline(never)]
    fn without_hint(name: &str, slot: &AtomicU64) -> Option<u32> {
        let id = super::find_or_insert_dynamic(name)?;
        if handoff::observe(slot) == 0 {
            handoff::publish(slot, tag(name.as_bytes()) << 32 | u64::from(id));
        }
        Some(id)
    }
    let slot = slot(name.as_bytes());
    id_in(slot, name.as_bytes()).or_else(|| without_hint(name, slot))
}

/// The id of the name that has these bytes, if it has a hint.
#[inline(always)]
pub(crate) fn hinted_id(bytes: &[u8]) -> Option<u32> {
    id_in(slot(bytes), bytes)
}

#[inline(always)]
fn id_in(slot: &AtomicU64, bytes: &[u8]) -> Option<u32> {
    let hint = Some(handoff::observe(slot)).filter(|hint| hint >> 32 == tag(bytes))?;
    same(bytes, super::bytes_of(hint as u32, bytes.len())?).then_some(hint as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_that_differ_in_any_one_byte_get_their_own_ids() {
        for length in 0..100 {
            for changed in 0..=length {
                let text: String = (0..length).map(|at| if at == changed { 'b' } else { 'a' }).collect();
                assert_eq!(same(text.as_bytes(), "a".repeat(length).as_bytes()), changed == length);
                for _ in 0..2 {
                    assert_eq!(crate::store::names::text_of(intern_dynamic(&text).unwrap()), text);
                }
            }
        }
    }
}
