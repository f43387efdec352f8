//! JSON that means the same to every reader, appended to a buffer.

use std::io::Write;

use steptrace_decode::Value;

/// Readers hold numbers as doubles, which are exact up to here.
pub(super) const LARGEST_EXACT: u64 = (1 << 53) - 1;

#[inline(always)]
pub(super) fn integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Does as [`integer`]. Up to eight digits are worked out together in one word, and never touch memory alone.
#[inline(always)]
pub(super) fn unsigned(out: &mut Vec<u8>, value: u64) {
    const EIGHT_DIGITS: u64 = 100_000_000;
    const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);
    let low = value % EIGHT_DIGITS;
    let fours = (low / 10_000) | (low % 10_000) << 32;
    // These products and shifts divide each lane by 100, and then by 10.
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let twos = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    let digits = tens | (twos - tens * 10) << 8;
    let mut leading_zeros = 0;
    match value / EIGHT_DIGITS {
        0 => leading_zeros = (digits | 1 << 56).trailing_zeros() / 8,
        high @ ..10 => out.push(b'0' + high as u8),
        high => integer(out, high),
    }
    out.extend_from_slice(&((digits | ZEROS) >> (8 * leading_zeros)).to_le_bytes());
    out.truncate(out.len() - leading_zeros as usize);
}

#[inline(always)]
pub(super) fn quoted_integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.push(b'"');
    integer(out, value);
    out.push(b'"');
}

/// The inside of a string. It is also safe on a terminal.
#[inline(always)]
pub(super) fn escaped(out: &mut Vec<u8>, text: &str) {
    #[cold]
    fn slowly(out: &mut Vec<u8>, text: &str) {
        for character in text.chars() {
            match character {
                '"' | '\\' => out.extend([b'\\', character as u8]),
                '\n' => out.extend_from_slice(br"\n"),
                '\0'..' ' | '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' => {
                    let _ = write!(out, "\\u{:04x}", u32::from(character));
                }
                _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
    }
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\')) {
        out.extend_from_slice(text.as_bytes());
    } else {
        slowly(out, text);
    }
}

pub(super) fn string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    escaped(out, text);
    out.push(b'"');
}

/// What a double cannot hold exactly, or JSON cannot spell, becomes a string.
pub(super) fn value(out: &mut Vec<u8>, found: Value<'_>) {
    fn list<'a>(out: &mut Vec<u8>, items: impl Iterator<Item = Value<'a>>) {
        out.push(b'[');
        for (index, item) in items.enumerate() {
            out.extend((index > 0).then_some(b','));
            value(out, item);
        }
        out.push(b']');
    }
    match found {
        Value::Uint(number) if number <= LARGEST_EXACT => integer(out, number),
        Value::Int(number) if number.unsigned_abs() <= LARGEST_EXACT => integer(out, number),
        Value::Float(number) if number.is_finite() => drop(serde_json::to_writer(out, &number)),
        Value::Bool(truth) => out.extend_from_slice(if truth { b"true" } else { b"false" }),
        Value::Text(text) => string(out, text),
        Value::Ints(items) => list(out, items.iter().map(|&item| Value::Int(item))),
        Value::Uints(items) => list(out, items.iter().map(|&item| Value::Uint(item))),
        _ => string(out, &found.to_string()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_of_every_length_equal_the_standard_librarys() {
        let edges = (0..20).flat_map(|digits| [10u64.pow(digits) - 1, 10u64.pow(digits), u64::MAX / 10u64.pow(digits)]);
        for value in edges.chain((0..10_000).flat_map(|four| [four, four * 10_001])) {
            let mut out = b"x".to_vec();
            super::unsigned(&mut out, value);
            assert_eq!(out, format!("x{value}").as_bytes());
        }
    }
}
