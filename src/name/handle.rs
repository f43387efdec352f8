//! Handles to interned names, and what else can name an event.

use std::borrow::Cow;
use std::fmt;

use super::{intern, text_of};
use crate::value::{Datum, Value};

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
pub struct Name {
    text: &'static str,
    /// 0 if the table had no room.
    pub(crate) id: u32,
}

impl Name {
    /// Interns `name`. One of over 1,024 bytes is cut.
    pub fn new(name: &str) -> Self {
        crate::lifecycle::hook_process();
        match intern(name) {
            Some(id) => Self { text: text_of(id), id },
            None => Self { text: String::leak(name.to_owned()), id: 0 },
        }
    }

    /// The name's text.
    pub fn as_str(&self) -> &'static str {
        self.text
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Name {}

impl std::hash::Hash for Name {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.text)
    }
}

impl From<&str> for Name {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

/// What can name an event, a device or an op type: any string, or a [`Name`].
#[diagnostic::on_unimplemented(message = "`{Self}` is not a name", label = "write a string or a `steptrace::Name`")]
pub trait AsName {
    /// The name's text.
    fn as_name(&self) -> &str;

    #[doc(hidden)]
    #[inline(always)]
    fn name_value(&self) -> Value<'_> {
        Value(Datum::Interned(self.as_name()))
    }
}

impl AsName for Name {
    fn as_name(&self) -> &str {
        self.text
    }

    #[inline(always)]
    fn name_value(&self) -> Value<'_> {
        Value(Datum::Name(self))
    }
}

impl AsName for str {
    #[inline(always)]
    fn as_name(&self) -> &str {
        self
    }
}

impl AsName for String {
    #[inline(always)]
    fn as_name(&self) -> &str {
        self
    }
}

impl AsName for Cow<'_, str> {
    #[inline(always)]
    fn as_name(&self) -> &str {
        self
    }
}

macro_rules! through_pointer {
    ($($pointer:ty),*) => {$(
        impl<T: AsName + ?Sized> AsName for $pointer {
            #[inline(always)]
            fn as_name(&self) -> &str {
                (**self).as_name()
            }

            #[inline(always)]
            fn name_value(&self) -> Value<'_> {
                (**self).name_value()
            }
        }
    )*};
}

through_pointer!(&T, &mut T, Box<T>, std::rc::Rc<T>, std::sync::Arc<T>);
