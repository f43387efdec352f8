//! The functions of Python's C API that can run Python code, if only a finalizer.
//!
//! Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown, by unwinding its stack. Rust's frames
//! would then abort the process, or drop objects without the GIL. So the thread stops here for good, as 3.14 has it do.

use std::ffi::{c_char, c_int};

use pyo3_ffi::{PyFrameObject, PyObject};

/// It is dropped only by unwinding.
struct StopForGood;

impl Drop for StopForGood {
    fn drop(&mut self) {
        loop {
            std::thread::sleep(std::time::Duration::MAX);
        }
    }
}

macro_rules! wrap {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        /// # Safety
        ///
        /// That of Python's function.
        #[inline(always)]
        #[allow(non_snake_case)]
        pub(crate) unsafe fn $name($($argument: $type),*) $(-> $result)? {
            unsafe extern "C-unwind" {
                fn $name($($argument: $type),*) $(-> $result)?;
            }
            let guard = StopForGood;
            // SAFETY: the caller's promise.
            let result = unsafe { $name($($argument),*) };
            std::mem::forget(guard);
            result
        }
    )*};
}

wrap! {
    fn Py_DecRef(object: *mut PyObject);
    fn PyEval_GetFrame() -> *mut PyFrameObject;
    fn PyNumber_Index(object: *mut PyObject) -> *mut PyObject;
    fn PyObject_CallObject(function: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject;
    fn PyObject_GetAttr(object: *mut PyObject, name: *mut PyObject) -> *mut PyObject;
    fn PyObject_SetAttrString(object: *mut PyObject, name: *const c_char, value: *mut PyObject) -> c_int;
    fn PySequence_GetItem(sequence: *mut PyObject, at: isize) -> *mut PyObject;
    fn PySequence_Size(sequence: *mut PyObject) -> isize;
    fn PyTuple_New(size: isize) -> *mut PyObject;
}
