//! What rows replace, for the code that does not use them yet.
#![allow(missing_docs)]

use steptrace_format::attribute::Raw;
use steptrace_format::key;

use super::Event;
use crate::names::Text;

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
}
