//! Encoded bytes that are written again and again.

/// Up to `N` bytes are kept in place and copied as one block, which costs less than a call to copy fewer.
#[derive(Clone)]
pub(super) enum Snippet<const N: usize> {
    Short([u8; N], u8),
    Long(Box<[u8]>),
}

impl<const N: usize> Default for Snippet<N> {
    fn default() -> Self {
        Self::Short([0; N], 0)
    }
}

impl<const N: usize> From<Vec<u8>> for Snippet<N> {
    fn from(bytes: Vec<u8>) -> Self {
        match u8::try_from(bytes.len()).ok().filter(|_| bytes.len() <= N) {
            Some(length) => Self::Short(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)), length),
            None => Self::Long(bytes.into()),
        }
    }
}

impl<const N: usize> Snippet<N> {
    #[inline(always)]
    pub(super) fn append_to(&self, out: &mut Vec<u8>) {
        match self {
            Self::Short(bytes, length) => {
                let end = out.len() + usize::from(*length);
                out.extend_from_slice(bytes);
                out.truncate(end);
            }
            Self::Long(bytes) => out.extend_from_slice(bytes),
        }
    }
}
