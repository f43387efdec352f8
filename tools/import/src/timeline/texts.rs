//! Numbers for the texts that repeat.
//!
//! A recording's name table has 16 MiB. Each purpose has a share of that, so that values which never repeat cannot take
//! the room of names. A text that finds its share used up stays in its event.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use steptrace_format::text::MAX_TEXT_BYTES;

/// 0 stands for none.
pub(crate) type TextId = u32;

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Name,
    Value,
    Field,
}

pub(super) struct Texts {
    ids: FxHashMap<Rc<str>, TextId>,
    texts: Vec<Rc<str>>,
    /// By purpose.
    room_bytes: [usize; 3],
}

impl Default for Texts {
    fn default() -> Self {
        Self { ids: FxHashMap::default(), texts: vec!["".into()], room_bytes: [6 << 20, 2 << 20, 1 << 20] }
    }
}

impl Texts {
    #[inline]
    pub(super) fn intern(&mut self, text: &str, purpose: Purpose) -> Option<TextId> {
        // The writer cuts a longer text too, and marks the cut.
        let text = &text[..text.ceil_char_boundary(MAX_TEXT_BYTES + 1)];
        self.ids.get(text).copied().or_else(|| self.add(text, purpose))
    }

    #[cold]
    fn add(&mut self, text: &str, purpose: Purpose) -> Option<TextId> {
        const ENTRY_BYTES: usize = 24;
        let room = &mut self.room_bytes[purpose as usize];
        *room = room.checked_sub(text.len() + ENTRY_BYTES)?;
        let (text, id) = (Rc::<str>::from(text), self.texts.len() as TextId);
        self.texts.push(Rc::clone(&text));
        self.ids.insert(text, id);
        Some(id)
    }

    pub(super) fn get(&self, id: TextId) -> &str {
        &self.texts[id as usize]
    }
}
