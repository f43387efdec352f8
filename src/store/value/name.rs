//! What can name an event.

use std::borrow::Cow;

use super::{Datum, Value};

/// What can name an event, a device or an op type: any string, or a [`Name`](crate::Name).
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

macro_rules! texts {
    ($($text:ty),*) => {$(
        impl AsName for $text {
            #[inline(always)]
            fn as_name(&self) -> &str {
                self
            }
        }
    )*};
}

texts!(str, String, Cow<'_, str>);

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
