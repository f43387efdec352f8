//! The spans that are open on a thread, in the order in which they began. They can end in any order.

use super::open_span::OpenSpan;

#[derive(Clone, Default)]
pub(super) struct Stack {
    /// The first `length` are in use, and the last of those is live. The others keep their memory.
    entries: Vec<OpenSpan>,
    length: usize,
    /// How many of those in use have ended.
    ended: usize,
}

impl Stack {
    /// The innermost span.
    pub(super) fn top(&mut self) -> Option<&mut OpenSpan> {
        self.entries.get_mut(self.length.wrapping_sub(1))
    }

    pub(super) fn is_full(&self) -> bool {
        self.length == self.entries.len()
    }

    pub(super) fn capacity(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn grow(&mut self, entries: usize) {
        self.entries.reserve_exact(entries);
        self.entries.resize_with(self.entries.len() + entries, OpenSpan::default);
    }

    /// Takes the middle half out of a full stack. The outermost spans say most, and the innermost end first.
    pub(super) fn take_middle(&mut self) -> Vec<OpenSpan> {
        let middle = &mut self.entries[self.length / 4..self.length / 4 + self.length / 2];
        let taken = middle.iter_mut().filter(|span| span.is_live).map(std::mem::take).collect();
        self.close_up();
        taken
    }

    fn close_up(&mut self) {
        let mut kept = 0;
        for index in 0..self.length {
            if self.entries[index].is_live {
                self.entries.swap(kept, index);
                kept += 1;
            }
        }
        (self.length, self.ended) = (kept, 0);
    }

    /// A new innermost entry, for the caller to fill. The stack must not be full.
    pub(super) fn push(&mut self) -> &mut OpenSpan {
        self.length += 1;
        &mut self.entries[self.length - 1]
    }

    /// The index of the live span that began at `position`.
    pub(super) fn find(&self, position: u64) -> Option<usize> {
        let in_use = &self.entries[..self.length];
        if in_use.last()?.id.position == position {
            return Some(self.length - 1);
        }
        in_use.binary_search_by_key(&position, |span| span.id.position).ok().filter(|&index| in_use[index].is_live)
    }

    pub(super) fn get(&mut self, index: usize) -> &mut OpenSpan {
        &mut self.entries[index]
    }

    pub(super) fn is_top(&self, index: usize) -> bool {
        index + 1 == self.length
    }

    pub(super) fn remove(&mut self, index: usize) {
        if self.is_top(index) && self.ended == 0 {
            self.length -= 1;
        } else {
            self.remove_among_ended(index);
        }
    }

    fn remove_among_ended(&mut self, index: usize) {
        self.entries[index].is_live = false;
        self.ended += 1;
        while self.top().is_some_and(|top| !top.is_live) {
            (self.length, self.ended) = (self.length - 1, self.ended - 1);
        }
        if self.ended > self.length / 2 + 16 {
            self.close_up();
        }
    }

    /// Takes all the live spans out.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = OpenSpan> {
        let length = std::mem::take(&mut self.length);
        self.ended = 0;
        self.entries[..length].iter_mut().filter(|span| span.is_live).map(std::mem::take)
    }
}
