//! The little of Python's C API that the extension uses, behind safe types.
//!
//! PyO3's classes would add half as much again to a `with` block. All code in this crate that has an [`Object`] was
//! called by Python, and so holds the GIL. An `Object` cannot be sent to another thread.

mod class;
mod functions;

use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::ptr::{self, NonNull};

use pyo3_ffi as ffi;

pub(crate) use self::class::Class;
pub(crate) use self::functions::{Arguments, function, table};
use crate::may_run_python;

/// Python's exception is set.
#[derive(Debug)]
pub(crate) struct Raised;

impl Raised {
    /// Drops a `RecursionError`, and passes any other exception on.
    pub(crate) fn unless_too_deep(self) -> Result<()> {
        // SAFETY: an exception is set.
        let is_too_deep = unsafe { ffi::PyErr_ExceptionMatches(ffi::PyExc_RecursionError) != 0 };
        if is_too_deep && take_exception() { Ok(()) } else { Err(self) }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Raised>;

fn raise(kind: *mut ffi::PyObject, message: &str) -> Raised {
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    // SAFETY: `kind` is a built-in exception, and the text ends in a NUL.
    unsafe { ffi::PyErr_SetString(kind, message.as_ptr()) };
    Raised
}

#[cold]
pub(crate) fn type_error(message: &str) -> Raised {
    // SAFETY: Python sets this static before it loads any extension.
    raise(unsafe { ffi::PyExc_TypeError }, message)
}

#[cold]
pub(crate) fn value_error(message: &str) -> Raised {
    // SAFETY: as above.
    raise(unsafe { ffi::PyExc_ValueError }, message)
}

#[cold]
pub(crate) fn import_error(message: &str) -> Raised {
    // SAFETY: as above.
    raise(unsafe { ffi::PyExc_ImportError }, message)
}

/// Whether an exception was set, which it no longer is.
fn take_exception() -> bool {
    // SAFETY: the GIL is held.
    unsafe { !ffi::PyErr_Occurred().is_null() && (ffi::PyErr_Clear(), true).1 }
}

/// A static that the GIL guards. Python code can switch threads or call back, so no borrow may last across any.
pub(crate) struct Guarded<T>(pub(crate) T);

// SAFETY: only code that holds the GIL reaches the value.
unsafe impl<T> Sync for Guarded<T> {}

impl<T> Deref for Guarded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A strong reference.
#[repr(transparent)]
pub(crate) struct Object(NonNull<ffi::PyObject>);

impl Clone for Object {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: the object is alive.
        unsafe { ffi::Py_INCREF(self.as_ptr()) };
        Self(self.0)
    }
}

impl Drop for Object {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this reference is ours.
        unsafe { may_run_python::Py_DecRef(self.as_ptr()) };
    }
}

impl Object {
    /// # Safety
    ///
    /// `pointer` is a new reference, or null with an exception set.
    #[inline]
    pub(crate) unsafe fn from_new(pointer: *mut ffi::PyObject) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or(Raised)
    }

    /// # Safety
    ///
    /// `pointer` is null, or its object lives for as long as the borrow.
    #[inline]
    pub(crate) unsafe fn borrow(pointer: &*mut ffi::PyObject) -> Option<&Self> {
        // SAFETY: the type is transparent, and a borrowed one is never dropped.
        (!pointer.is_null()).then(|| unsafe { &*ptr::from_ref(pointer).cast() })
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut ffi::PyObject {
        self.0.as_ptr()
    }

    /// Python's `is`.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    #[inline]
    pub(crate) fn none() -> Self {
        // SAFETY: `None` always lives.
        unsafe { Self(NonNull::new_unchecked(ffi::Py_NewRef(ffi::Py_None()))) }
    }

    pub(crate) fn from_bool(value: bool) -> Result<Self> {
        // SAFETY: the call gives a new reference.
        unsafe { Self::from_new(ffi::PyBool_FromLong(value.into())) }
    }

    pub(crate) fn from_u64(value: u64) -> Result<Self> {
        // SAFETY: the call gives a new reference.
        unsafe { Self::from_new(ffi::PyLong_FromUnsignedLongLong(value)) }
    }

    pub(crate) fn from_text(text: &str) -> Result<Self> {
        // SAFETY: the call copies the text, and gives a new reference.
        unsafe { Self::from_new(ffi::PyUnicode_FromStringAndSize(text.as_ptr().cast(), text.len() as isize)) }
    }

    pub(crate) fn tuple(items: Vec<Self>) -> Result<Self> {
        // SAFETY: each place of the new tuple is filled once, and takes over the item's reference.
        unsafe {
            let tuple = Self::from_new(may_run_python::PyTuple_New(items.len() as isize))?;
            for (at, item) in items.into_iter().enumerate() {
                ffi::PyTuple_SetItem(tuple.as_ptr(), at as isize, returned(Ok(item)));
            }
            Ok(tuple)
        }
    }

    #[inline]
    pub(crate) fn is_none(&self) -> bool {
        // SAFETY: the call only gives an address.
        self.as_ptr() == unsafe { ffi::Py_None() }
    }

    /// `self`, unless it is `None`.
    #[inline]
    pub(crate) fn given(&self) -> Option<&Self> {
        (!self.is_none()).then_some(self)
    }

    #[inline]
    fn class(&self) -> *mut ffi::PyTypeObject {
        // SAFETY: the object is alive.
        unsafe { ffi::Py_TYPE(self.as_ptr()) }
    }

    #[inline]
    pub(crate) fn is_text(&self) -> bool {
        // SAFETY: the object is alive.
        self.class() == &raw mut ffi::PyUnicode_Type || unsafe { ffi::PyUnicode_Check(self.as_ptr()) != 0 }
    }

    /// Whether it can be called, or is a descriptor such as a `classmethod`.
    pub(crate) fn is_function(&self) -> bool {
        // SAFETY: the object is alive.
        unsafe {
            ffi::PyCallable_Check(self.as_ptr()) != 0
                || !ffi::PyType_GetSlot(self.class(), ffi::Py_tp_descr_get).is_null()
        }
    }

    /// The content of a `str`, unless it has lone surrogates.
    #[inline]
    pub(crate) fn as_text(&self) -> Option<&str> {
        let mut size = 0;
        // SAFETY: Python keeps this UTF-8 for as long as the string lives.
        unsafe {
            let bytes = self.is_text().then(|| ffi::PyUnicode_AsUTF8AndSize(self.as_ptr(), &mut size))?;
            if bytes.is_null() {
                take_exception();
                return None;
            }
            Some(std::str::from_utf8_unchecked(std::slice::from_raw_parts(bytes.cast(), size as usize)))
        }
    }

    #[inline]
    pub(crate) fn as_bool(&self) -> Option<bool> {
        // SAFETY: the call only gives an address.
        (self.class() == &raw mut ffi::PyBool_Type).then(|| self.as_ptr() == unsafe { ffi::Py_True() })
    }

    /// The value of an exact `int` that fits in 64 bits, with or without a sign.
    #[inline]
    pub(crate) fn as_integer(&self) -> Option<i128> {
        if self.class() != &raw mut ffi::PyLong_Type {
            return None;
        }
        let mut overflow = 0;
        // SAFETY: the object is an `int`.
        let signed = unsafe { ffi::PyLong_AsLongLongAndOverflow(self.as_ptr(), &mut overflow) };
        if overflow == 0 {
            return Some(signed.into());
        }
        // SAFETY: as above.
        let unsigned = unsafe { ffi::PyLong_AsUnsignedLongLong(self.as_ptr()) };
        (!take_exception()).then_some(unsigned.into())
    }

    /// The value of an exact `float`.
    #[inline]
    pub(crate) fn as_float(&self) -> Option<f64> {
        // SAFETY: the object is a `float`.
        (self.class() == &raw mut ffi::PyFloat_Type).then(|| unsafe { ffi::PyFloat_AsDouble(self.as_ptr()) })
    }

    /// Python's `operator.index`.
    pub(crate) fn index(&self) -> Result<Self> {
        // SAFETY: the call gives a new reference.
        unsafe { Self::from_new(may_run_python::PyNumber_Index(self.as_ptr())) }
    }

    /// The item of a sequence.
    #[inline]
    pub(crate) fn item(&self, at: usize) -> Result<Self> {
        // SAFETY: the call gives a new reference.
        unsafe { Self::from_new(may_run_python::PySequence_GetItem(self.as_ptr(), at as isize)) }
    }

    /// The items of a sequence.
    pub(crate) fn items(&self) -> Result<Vec<Self>> {
        // SAFETY: the object is alive.
        let count = usize::try_from(unsafe { may_run_python::PySequence_Size(self.as_ptr()) }).map_err(|_| Raised)?;
        (0..count).map(|at| self.item(at)).collect()
    }

    pub(crate) fn attribute(&self, name: &CStr) -> Result<Self> {
        // A name that is made anew each time would crowd the program's own out of Python's cache of attributes.
        // SAFETY: each call gives a new reference.
        unsafe {
            let name = Self::from_new(ffi::PyUnicode_InternFromString(name.as_ptr()))?;
            Self::from_new(may_run_python::PyObject_GetAttr(self.as_ptr(), name.as_ptr()))
        }
    }

    pub(crate) fn set_attribute(&self, name: &CStr, value: &Self) -> Result<()> {
        // SAFETY: both objects are alive.
        let status = unsafe { may_run_python::PyObject_SetAttrString(self.as_ptr(), name.as_ptr(), value.as_ptr()) };
        if status == 0 { Ok(()) } else { Err(Raised) }
    }

    /// Calls an attribute.
    pub(crate) fn call(&self, name: &CStr, arguments: &[&Self]) -> Result<Self> {
        let function = self.attribute(name)?;
        let arguments = Self::tuple(arguments.iter().copied().cloned().collect())?;
        // SAFETY: the arguments are a tuple, and the call gives a new reference.
        unsafe { Self::from_new(may_run_python::PyObject_CallObject(function.as_ptr(), arguments.as_ptr())) }
    }
}

/// The frame of the Python code that called the extension.
#[derive(Clone)]
pub(crate) struct Frame(pub(crate) Object);

impl Frame {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        // SAFETY: the frame lives while its code runs.
        unsafe { Object::borrow(&may_run_python::PyEval_GetFrame().cast()).cloned().map(Self) }
    }

    #[inline]
    pub(crate) fn code(&self) -> Result<Object> {
        // SAFETY: the object is a frame, and the call gives a new reference.
        unsafe { Object::from_new(ffi::PyFrame_GetCode(self.0.as_ptr().cast()).cast()) }
    }

    /// `f_lasti`, for which the stable ABI has no function. Its descriptor is twice as fast as looking it up.
    #[inline(always)]
    pub(crate) fn instruction(&self) -> Result<i32> {
        static READER: Guarded<Cell<Option<(*mut ffi::PyObject, ffi::descrgetfunc)>>> = Guarded(Cell::new(None));
        let (descriptor, get) = match READER.get() {
            Some(reader) => reader,
            None => {
                let descriptor = self.0.attribute(c"__class__")?.attribute(c"f_lasti")?;
                // SAFETY: this slot holds such a function, or null.
                let get: Option<ffi::descrgetfunc> =
                    unsafe { std::mem::transmute(ffi::PyType_GetSlot(descriptor.class(), ffi::Py_tp_descr_get)) };
                let reader = (returned(Ok(descriptor)), get.ok_or_else(|| type_error("frames have no f_lasti"))?);
                READER.set(Some(reader));
                reader
            }
        };
        // SAFETY: the descriptor is never released, and the call gives a new reference.
        let offset = unsafe { Object::from_new(get(descriptor, self.0.as_ptr(), ptr::null_mut())) }?;
        Ok(offset.as_integer().unwrap_or(0) as i32)
    }
}

/// Hands a result to Python.
#[inline]
pub(crate) fn returned(result: Result<Object>) -> *mut ffi::PyObject {
    result.map_or(ptr::null_mut(), |object| std::mem::ManuallyDrop::new(object).as_ptr())
}
