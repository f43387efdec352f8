//! The spans that are open on a thread, in the order in which they began. They can end in any order.

use super::open_span::OpenSpan;

#[derive(Default)]
pub(super) struct Stack {
    /// The first `length` are in use, and the last of those is live. The others keep their memory.
    entries: Vec<OpenSpan>,
    length: usize,
    /// How many of those in use have ended.
    ended: usize,
}

impl Stack {
    /// The innermost span.
    #[inline(always)]
    pub(super) fn top(&mut self) -> Option<&mut OpenSpan> {
        self.entries.get_mut(self.length.wrapping_sub(1))
    }

    /// A new innermost entry, for the caller to fill.
    #[inline(always)]
    pub(super) fn push(&mut self) -> &mut OpenSpan {
        if self.length == self.entries.len() {
            self.entries.push(OpenSpan::default());
        }
        self.length += 1;
        &mut self.entries[self.length - 1]
    }

    /// The index of the live span that began at `position`.
    #[inline(always)]
    pub(super) fn find(&self, position: u64) -> Option<usize> {
        let in_use = &self.entries[..self.length];
        if in_use.last()?.id.position == position {
            return Some(self.length - 1);
        }
        in_use.binary_search_by_key(&position, |span| span.id.position).ok().filter(|&index| in_use[index].is_live)
    }

    #[inline(always)]
    pub(super) fn get(&mut self, index: usize) -> &mut OpenSpan {
        &mut self.entries[index]
    }

    #[inline(always)]
    pub(super) fn is_top(&self, index: usize) -> bool {
        index + 1 == self.length
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, index: usize) {
        if self.is_top(index) && self.ended == 0 {
            self.length -= 1;
        } else {
            self.remove_among_ended(index);
        }
    }

    #[inline(never)]
    fn remove_among_ended(&mut self, index: usize) {
        self.entries[index].is_live = false;
        self.ended += 1;
        while self.top().is_some_and(|top| !top.is_live) {
            (self.length, self.ended) = (self.length - 1, self.ended - 1);
        }
        if self.ended > self.length / 2 + 16 {
            self.entries.truncate(self.length);
            self.entries.retain(|span| span.is_live);
            (self.length, self.ended) = (self.entries.len(), 0);
        }
    }

    /// Takes all the live spans out.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = OpenSpan> {
        let length = std::mem::take(&mut self.length);
        self.ended = 0;
        self.entries[..length].iter_mut().filter(|span| span.is_live).map(std::mem::take)
    }
}
