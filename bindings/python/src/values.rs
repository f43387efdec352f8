//! Python's objects as the values of fields and options.

use smallvec::SmallVec;

use crate::hooks;
use crate::library::*;
use crate::py::{Object, Result};

pub(crate) const NO_VALUE: steptrace_value = number(STEPTRACE_VALUE_NONE, 0);

const fn number(tag: u32, bits: u64) -> steptrace_value {
    steptrace_value { tag, data: steptrace_data { u64: bits } }
}

/// The value of `None`, a `bool`, an `int`, a `float` or a `str`. It points into the object.
#[inline]
fn of_plain(object: &Object) -> Option<steptrace_value> {
    Some(if let Some(integer) = object.as_integer() {
        number(if integer < 0 { STEPTRACE_VALUE_INT } else { STEPTRACE_VALUE_UINT }, integer as u64)
    } else if let Some(text) = object.as_text() {
        let text = steptrace_text { data: text.as_ptr().cast(), size: text.len() };
        steptrace_value { tag: STEPTRACE_VALUE_TEXT, data: steptrace_data { text } }
    } else if let Some(float) = object.as_float() {
        number(STEPTRACE_VALUE_FLOAT, float.to_bits())
    } else if let Some(truth) = object.as_bool() {
        number(STEPTRACE_VALUE_BOOL, truth.into())
    } else {
        return object.is_none().then_some(NO_VALUE);
    })
}

/// The values of one event. They are valid while this and the objects that they were made from live.
#[derive(Default)]
pub(crate) struct Values {
    values: SmallVec<[steptrace_value; 8]>,
    converted: Vec<Object>,
    lists: Vec<Vec<i64>>,
}

impl Values {
    pub(crate) fn of<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Result<Self> {
        let mut values = Self::default();
        for object in objects {
            let value = values.convert(object)?;
            values.values.push(value);
        }
        Ok(values)
    }

    /// A value that is not added to the list.
    #[inline]
    pub(crate) fn convert(&mut self, object: &Object) -> Result<steptrace_value> {
        of_plain(object).map_or_else(|| self.convert_other(object), Ok)
    }

    #[cold]
    fn convert_other(&mut self, object: &Object) -> Result<steptrace_value> {
        let plain = hooks::values(c"plain", &[object])?;
        if let Some(value) = of_plain(&plain) {
            self.converted.push(plain);
            return Ok(value);
        }
        let items: Vec<i64> = plain.items()?.iter().map(|item| item.as_integer().unwrap_or(0) as i64).collect();
        let list = steptrace_list { items: items.as_ptr().cast(), count: items.len() };
        self.lists.push(items);
        Ok(steptrace_value { tag: STEPTRACE_VALUE_INTS, data: steptrace_data { list } })
    }

    pub(crate) fn as_slice(&self) -> &[steptrace_value] {
        &self.values
    }
}
