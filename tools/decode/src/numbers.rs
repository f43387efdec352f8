//! Numbers of variable length: seven bits to a byte, the low ones first (LEB128).

#[inline(always)]
pub(crate) fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Puts `new - old`, with its sign in the lowest bit.
#[inline(always)]
pub(crate) fn put_change(out: &mut Vec<u8>, old: u64, new: u64) {
    let change = new.wrapping_sub(old) as i64;
    put(out, (change << 1 ^ change >> 63) as u64);
}

/// Puts a count, and then each number's distance from the one before it.
pub(crate) fn put_ascending(out: &mut Vec<u8>, numbers: &[u64]) {
    put(out, numbers.len() as u64);
    numbers.iter().fold(0, |previous, &number| {
        put(out, number.wrapping_sub(previous));
        number
    });
}

/// Bytes that are taken from the front. Each method returns `None` if they run out.
#[derive(Default)]
pub(crate) struct Bytes<'a>(pub(crate) &'a [u8]);

impl Bytes<'_> {
    #[inline(always)]
    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    #[inline(always)]
    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.array().map(|[byte]| byte)
    }

    #[inline(always)]
    pub(crate) fn number(&mut self) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
    }

    pub(crate) fn small<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.number()?.try_into().ok()
    }

    /// The counterpart of [`put_change`].
    #[inline(always)]
    pub(crate) fn changed(&mut self, old: u64) -> Option<u64> {
        let number = self.number()?;
        Some(old.wrapping_add(number >> 1 ^ (number & 1).wrapping_neg()))
    }

    /// A count and that many items, which are taken from the `room` that is left for items.
    pub(crate) fn list<T>(&mut self, room: &mut usize, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.small().filter(|&count: &usize| count <= self.0.len())?;
        *room = room.checked_sub(count)?;
        let mut items = Vec::with_capacity(count);
        for _ in 0..count {
            items.push(item(self)?);
        }
        Some(items)
    }

    /// The counterpart of [`put_ascending`].
    pub(crate) fn ascending(&mut self, room: &mut usize) -> Option<Vec<u64>> {
        let mut previous = 0u64;
        self.list(room, |bytes| {
            previous = previous.checked_add(bytes.number()?)?;
            Some(previous)
        })
    }
}
