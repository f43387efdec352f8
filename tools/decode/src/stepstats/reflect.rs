//! The fields of a message by name, for writing it as text or JSON.

use std::collections::BTreeMap;

/// A message.
pub trait Reflect {
    /// The fields that do not have their default values, by number.
    fn fields(&self) -> Vec<(&'static str, Field<'_>)>;
}

/// Messages that together could fill the memory.
pub trait MadeOnDemand {
    /// Makes them, one at a time.
    fn messages(&self) -> Box<dyn Iterator<Item = Box<dyn Reflect>> + '_>;
}

/// The value of a field.
pub enum Field<'a> {
    /// A message that is not there.
    Absent,
    /// A boolean.
    Bool(bool),
    /// An integer of 32 bits.
    Narrow(i64),
    /// An integer of 64 bits.
    Wide(i128),
    /// A string.
    Text(&'a str),
    /// A message.
    Message(&'a dyn Reflect),
    /// A repeated field.
    List(Vec<Field<'a>>),
    /// A repeated field of many messages.
    Messages(&'a dyn MadeOnDemand),
    /// A map from numbers to strings.
    Map(&'a BTreeMap<u32, String>),
}

impl Field<'_> {
    pub(super) fn is_default(&self) -> bool {
        match self {
            Self::List(items) => items.is_empty(),
            Self::Map(entries) => entries.is_empty(),
            other => {
                matches!(other, Self::Absent | Self::Bool(false) | Self::Narrow(0) | Self::Wide(0) | Self::Text(""))
            }
        }
    }
}

pub(super) trait AsField {
    fn as_field(&self) -> Field<'_>;
}

macro_rules! fields {
    ($($($type:ty),+ => |$value:ident| $field:expr;)*) => {$($(
        impl AsField for $type {
            fn as_field(&self) -> Field<'_> {
                let $value = self;
                $field
            }
        }
    )+)*};
}

fields! {
    bool => |value| Field::Bool(*value);
    i32, u32 => |value| Field::Narrow((*value).into());
    i64, u64 => |value| Field::Wide((*value).into());
    String => |value| Field::Text(value);
    BTreeMap<u32, String> => |value| Field::Map(value);
}

impl<T: AsField> AsField for Option<T> {
    fn as_field(&self) -> Field<'_> {
        self.as_ref().map_or(Field::Absent, T::as_field)
    }
}

impl<T: AsField> AsField for Vec<T> {
    fn as_field(&self) -> Field<'_> {
        Field::List(self.iter().map(T::as_field).collect())
    }
}
