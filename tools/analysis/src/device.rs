//! What device work is, which its category says.

use steptrace_decode::Category;

/// What a piece of work uses a device for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    Compute,
    Communication,
    Memcpy,
    Memset,
}

impl Use {
    pub(crate) const COUNT: usize = 4;

    /// A stream that waits for another has none.
    pub(crate) fn of(category: Category) -> Option<Self> {
        match category {
            Category::Wait => None,
            Category::Communication => Some(Self::Communication),
            Category::Memcpy => Some(Self::Memcpy),
            Category::Memory => Some(Self::Memset),
            _ => Some(Self::Compute),
        }
    }
}
