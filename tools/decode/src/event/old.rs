//! What rows replace, for the code that does not use them yet.
#![allow(missing_docs)]

use steptrace_format::attribute::Raw;
use steptrace_format::key;

use super::Event;
use crate::batch::{Flags, Keys};
use crate::names::Text;
use crate::value::Value;

#[doc(hidden)]
impl<'a> Event<'a> {
    fn text_index(&self, key: u32) -> u32 {
        if let Some(Raw::Name(id)) = self.raw(key) { self.process().names.text_index(id) } else { 0 }
    }
    pub fn indexed_name(&self) -> Text<'a> {
        Text { text: self.name(), index: self.text_index(key::NAME) }
    }
    pub fn indexed_op_type(&self) -> Option<Text<'a>> {
        self.op_type().map(|text| Text { text, index: self.text_index(key::OP_TYPE) })
    }
    pub fn indexes(&self) -> Option<(u32, u32)> {
        let (name, op_type) = (self.text_index(key::NAME), self.text_index(key::OP_TYPE));
        (name != 0 && (op_type != 0 || self.op_type().is_none())).then_some((name, op_type))
    }
    pub fn text_at(&self, index: u32) -> Text<'a> {
        Text { text: self.process().names.text_at(index), index }
    }
    pub fn has_any_of(&self, keys: &[u32]) -> bool {
        self.keys().intersects(Keys::of(keys))
    }
    pub fn key_bits(&self) -> u64 {
        self.keys().0
    }
    pub fn all_distinct_fields(&self, mut take: impl FnMut(u32, Value<'a>)) -> bool {
        !self.flags().contains(Flags::MAY_REPEAT_FIELD)
            && self
                .numbered_fields()
                .all(|(name, value)| (name.number != 0).then(|| take(name.number, value)).is_some())
    }
}
