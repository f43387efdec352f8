//! Handles to interned names.

use std::fmt;

use crate::runtime::lifecycle;
use crate::store::names::Handle;
use crate::store::value::{AsName, AsValue, Datum, Value};

/// A name interned beforehand, so that recording it costs no lookup.
///
/// It is valid for the life of the process, also if recording starts later. Its memory is never
/// freed, so pass a plain string for names that do not repeat.
///
/// ```
/// let name = steptrace::Name::new("layer1/dense");
/// let _op = steptrace::activity!(name, "MatMul");
/// ```
#[derive(Clone, Copy)]
pub struct Name(Handle);

impl Name {
    /// Interns `name`. One of over 1,024 bytes is cut.
    pub fn new(name: &str) -> Self {
        lifecycle::hook_process();
        Self(Handle::new(name))
    }

    /// The name's text.
    pub fn as_str(&self) -> &'static str {
        self.0.text
    }

    /// Its id in the name table, or 0 if that had no room.
    #[inline(always)]
    pub(crate) fn id(&self) -> u32 {
        self.0.id
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }
}

impl Eq for Name {}

impl std::hash::Hash for Name {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.text.hash(state);
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.text.fmt(formatter)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.0.text)
    }
}

impl From<&str> for Name {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl AsName for Name {
    fn as_name(&self) -> &str {
        self.0.text
    }

    #[inline(always)]
    fn name_value(&self) -> Value<'_> {
        self.as_value()
    }
}

impl AsValue for Name {
    #[inline(always)]
    fn as_value(&self) -> Value<'_> {
        Value(Datum::Name(&self.0))
    }
}
