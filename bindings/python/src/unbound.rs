//! A context manager whose `__enter__` and `__exit__` are the instance itself.
//!
//! Making and freeing two bound methods is over half of what a `with` block costs in Python. An instance that can be
//! called needs none: it tells `__enter__` from `__exit__` by the number of arguments.

use std::ffi::{CStr, c_ulong, c_void};

use pyo3_ffi as ffi;

use crate::py::{self, Arguments, Class, Object, Result};

/// The vectorcall protocol joined the stable ABI in Python 3.12, as it had been since 3.9.
const HAS_VECTORCALL: c_ulong = 1 << 11;
const COUNT_MASK: usize = usize::MAX >> 1;

pub(crate) trait Called: Sized + 'static {
    const CLASS: &Class<Self>;
    /// Where it has its [`Entry`].
    const ENTRY_OFFSET: usize;

    /// Enters when given nothing, and exits when given three arguments.
    fn called(this: &Object, given: Arguments<'_>) -> Result<Object>;
}

type Pointer = *mut ffi::PyObject;

/// The function that Python finds in an instance to call it.
#[repr(transparent)]
pub(crate) struct Entry(unsafe extern "C" fn(Pointer, *const Pointer, usize, Pointer) -> Pointer);

impl Entry {
    #[inline]
    pub(crate) fn of<T: Called>() -> Self {
        Self(call::<T>)
    }
}

unsafe extern "C" fn call<T: Called>(this: Pointer, values: *const Pointer, count: usize, names: Pointer) -> Pointer {
    // SAFETY: Python gives the instance, and arguments as for a fast call but for a flag in the count.
    let (this, given) = unsafe {
        (Object::borrow(&this).unwrap_unchecked(), Arguments::new(values, (count & COUNT_MASK) as isize, names))
    };
    py::returned(T::called(this, given))
}

/// For C code that calls with a tuple.
unsafe extern "C" fn call_with_tuple<T: Called>(this: Pointer, arguments: Pointer, _keywords: Pointer) -> Pointer {
    // SAFETY: Python gives the instance and a tuple, and an `Object` is a pointer.
    unsafe {
        let Ok(items) = Object::borrow(&arguments).unwrap_unchecked().items() else { return std::ptr::null_mut() };
        call::<T>(this, items.as_ptr().cast(), items.len(), std::ptr::null_mut())
    }
}

/// A descriptor. On an instance it gives that, and on the class the ordinary method that it holds, as `ExitStack` needs.
static UNBOUND: Class<Object> = Class::new();

unsafe extern "C" fn get(descriptor: Pointer, instance: Pointer, _class: Pointer) -> Pointer {
    // SAFETY: Python gives the descriptor, and an instance or null.
    let (descriptor, instance) = unsafe { (Object::borrow(&descriptor).unwrap_unchecked(), Object::borrow(&instance)) };
    py::returned(instance.map_or_else(|| UNBOUND.of(descriptor), Ok).cloned())
}

/// Defines the module's one such class. `methods` has an ordinary `__enter__` and `__exit__`.
pub(crate) fn define<T: Called>(
    module: &Object,
    about: (&'static CStr, &'static CStr),
    methods: &[ffi::PyMethodDef],
) -> Result<()> {
    let entry = ffi::PyMemberDef {
        name: c"__vectorcalloffset__".as_ptr(),
        type_code: ffi::Py_T_PYSSIZET,
        offset: (Class::<T>::OFFSET + T::ENTRY_OFFSET) as isize,
        flags: ffi::Py_READONLY,
        ..ffi::PyMemberDef::default()
    };
    let members = vec![entry, ffi::PyMemberDef::default()].leak().as_mut_ptr();
    let slots = [(ffi::Py_tp_call, call_with_tuple::<T> as *mut c_void), (ffi::Py_tp_members, members.cast())];
    let class = T::CLASS.define_with(HAS_VECTORCALL, module, about, methods, &slots)?;
    UNBOUND.define(module, (c"steptrace._native._Unbound", c""), &[], &[(ffi::Py_tp_descr_get, get as *mut c_void)])?;
    [c"__enter__", c"__exit__"]
        .iter()
        .try_for_each(|name| class.set_attribute(name, &UNBOUND.make(class.attribute(name)?)?))
}
