//! Text as words, and the cutting of text that is too long.

/// The longest name or text value, in bytes.
pub const MAX_TEXT_BYTES: usize = 1024;
/// Ends a text that was cut.
pub const CUT_MARK: &str = "…";

/// The last, partial word of `bytes`, padded with zeros.
#[inline(always)]
pub fn tail_word(bytes: &[u8]) -> Option<u64> {
    let extra = bytes.len() % 8;
    if extra == 0 {
        return None;
    }
    Some(match bytes.last_chunk::<8>() {
        Some(last) => u64::from_le_bytes(*last) >> (64 - 8 * extra),
        None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    })
}

/// `bytes` as little-endian words, padded with zeros.
#[inline(always)]
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let (whole, _) = bytes.as_chunks::<8>();
    whole.iter().map(|chunk| u64::from_le_bytes(*chunk)).chain(tail_word(bytes))
}

/// The longest prefix of `bytes` that is UTF-8.
pub fn valid_prefix(bytes: &[u8]) -> &str {
    bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

/// Copies as much of `bytes` as fits in `buffer` with [`CUT_MARK`], ending on a whole character.
pub fn cut<'a>(bytes: &[u8], buffer: &'a mut [u8]) -> &'a str {
    let room = buffer.len().saturating_sub(CUT_MARK.len());
    let kept = valid_prefix(bytes.get(..room).unwrap_or(bytes));
    let marked = kept.bytes().chain(CUT_MARK.bytes());
    let length = buffer.iter_mut().zip(marked).map(|(out, byte)| *out = byte).count();
    valid_prefix(buffer.get(..length).unwrap_or(&[]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_across_the_limit_is_left_out_whole() {
        assert_eq!(cut("abc🦀defgh".as_bytes(), &mut [0; 8]), "abc…");
        assert_eq!(cut("abc🦀defgh".as_bytes(), &mut [0; 10]), "abc🦀…");
    }

    #[test]
    fn words_are_padded_with_zeros() {
        assert!(words(b"ab").eq([0x6261]));
        assert!(words(b"\x01\0\0\0\0\0\0\0\x02\x03").eq([1, 0x0302]));
        assert_eq!(words(b"").count(), 0);
    }
}
