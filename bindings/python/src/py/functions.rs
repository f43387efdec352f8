//! Functions that Python can call, and their arguments.

use pyo3_ffi as ffi;
use smallvec::SmallVec;

use super::{Object, Result, type_error};

/// The arguments of a call.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    pub(crate) positional: &'a [Object],
    /// A tuple of the keywords, and their values.
    keywords: Option<(*mut ffi::PyObject, &'a [Object])>,
}

impl<'a> Arguments<'a> {
    /// # Safety
    ///
    /// These are the arguments of a running `METH_FASTCALL | METH_KEYWORDS` function.
    #[inline]
    pub(crate) unsafe fn new(values: *const *mut ffi::PyObject, count: isize, names: *mut ffi::PyObject) -> Self {
        // SAFETY: the keywords' values follow the positional ones, and the caller keeps them all alive.
        unsafe {
            let part = |from: isize, count: isize| match count {
                0 => &[][..],
                _ => std::slice::from_raw_parts(values.offset(from).cast(), count as usize),
            };
            let keywords = (!names.is_null()).then(|| (names, part(count, ffi::PyTuple_Size(names))));
            Self { positional: part(0, count), keywords }
        }
    }

    #[inline]
    pub(crate) fn has_keywords(&self) -> bool {
        self.keywords.is_some_and(|(_, values)| !values.is_empty())
    }

    pub(crate) fn keywords(&self) -> SmallVec<[(Object, &'a Object); 4]> {
        let Some((names, values)) = self.keywords else { return SmallVec::new() };
        // SAFETY: the tuple has a name for each value.
        let name = |at: usize| unsafe { Object::borrow(&ffi::PyTuple_GetItem(names, at as isize)).cloned() };
        values.iter().enumerate().filter_map(|(at, value)| Some((name(at)?, value))).collect()
    }

    /// The positional arguments of a function that takes no keywords.
    #[inline]
    pub(crate) fn all(&self) -> Result<&'a [Object]> {
        if self.has_keywords() {
            Err(type_error("this function takes no keyword arguments"))
        } else {
            Ok(self.positional)
        }
    }

    #[inline]
    pub(crate) fn exactly<const N: usize>(&self) -> Result<&'a [Object; N]> {
        let given = self.all()?;
        given.try_into().map_err(|_| type_error(&format!("expected {N} arguments, and got {}", given.len())))
    }
}

/// Defines a function or a method from its name, its docstring, and a `fn(&Object, Arguments) -> Result<Object>`,
/// whose first argument is the module or the instance.
macro_rules! function {
    ($name:expr, $doc:expr, $body:expr) => {{
        unsafe extern "C" fn call(
            this: *mut pyo3_ffi::PyObject,
            values: *const *mut pyo3_ffi::PyObject,
            count: isize,
            names: *mut pyo3_ffi::PyObject,
        ) -> *mut pyo3_ffi::PyObject {
            use $crate::py;
            let body: fn(&py::Object, py::Arguments<'_>) -> py::Result<py::Object> = $body;
            // SAFETY: Python gives the module or an instance.
            let this = unsafe { py::Object::borrow(&this).unwrap_unchecked() };
            // SAFETY: Python calls this as the flags below say.
            let arguments = unsafe { py::Arguments::new(values, count, names) };
            py::returned(body(this, arguments))
        }
        pyo3_ffi::PyMethodDef {
            ml_name: $name.as_ptr(),
            ml_meth: pyo3_ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: call },
            ml_flags: pyo3_ffi::METH_FASTCALL | pyo3_ffi::METH_KEYWORDS,
            ml_doc: $doc.as_ptr(),
        }
    }};
}
pub(crate) use function;

/// Python keeps such a table for good, and wants zeros at its end.
pub(crate) fn table(functions: &[ffi::PyMethodDef]) -> *mut ffi::PyMethodDef {
    [functions, &[ffi::PyMethodDef::zeroed()]].concat().leak().as_mut_ptr()
}
