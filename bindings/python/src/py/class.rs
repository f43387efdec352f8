//! Python classes whose instances hold a Rust value.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_ulong, c_void};
use std::marker::PhantomData;
use std::ptr;

use pyo3_ffi as ffi;

use super::{Guarded, Object, Raised, Result, returned, table, type_error};
use crate::may_run_python;

#[repr(C)]
struct Instance<T> {
    head: ffi::PyObject,
    value: T,
}

/// A Python class whose instances each hold a `T`. It has no subclasses, and the collector of cycles does not see in.
pub(crate) struct Class<T>(Guarded<Cell<*mut ffi::PyTypeObject>>, PhantomData<fn() -> T>);

impl<T> Class<T> {
    pub(crate) const fn new() -> Self {
        Self(Guarded(Cell::new(ptr::null_mut())), PhantomData)
    }

    /// Makes the class, whose `name` has its module's in front, and adds it to `module`.
    pub(crate) fn define(
        &self,
        module: &Object,
        about: (&'static CStr, &'static CStr),
        methods: &[ffi::PyMethodDef],
        slots: &[(c_int, *mut c_void)],
    ) -> Result<()> {
        self.define_with(ffi::Py_TPFLAGS_IMMUTABLETYPE, module, about, methods, slots).map(drop)
    }

    /// Where the `T` is in an instance.
    pub(crate) const OFFSET: usize = std::mem::offset_of!(Instance<T>, value);

    /// Does as [`Self::define`], with the caller's flags, and returns the class.
    pub(crate) fn define_with(
        &self,
        flags: c_ulong,
        module: &Object,
        (name, doc): (&'static CStr, &'static CStr),
        methods: &[ffi::PyMethodDef],
        slots: &[(c_int, *mut c_void)],
    ) -> Result<Object> {
        unsafe extern "C" fn free<T>(object: *mut ffi::PyObject) {
            // SAFETY: `make` made the object, which holds a reference to its class.
            unsafe {
                let class = ffi::Py_TYPE(object);
                ptr::drop_in_place(&raw mut (*object.cast::<Instance<T>>()).value);
                ffi::PyObject_Free(object.cast());
                may_run_python::Py_DecRef(class.cast());
            }
        }
        let common = [
            (ffi::Py_tp_dealloc, free::<T> as *mut c_void),
            (ffi::Py_tp_methods, table(methods).cast()),
            (ffi::Py_tp_doc, doc.as_ptr().cast_mut().cast()),
            (0, ptr::null_mut()),
        ];
        let has_new = slots.iter().any(|&(slot, _)| slot == ffi::Py_tp_new);
        let flags = flags | if has_new { 0 } else { ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION };
        let mut slots: Vec<_> =
            slots.iter().chain(&common).map(|&(slot, pfunc)| ffi::PyType_Slot { slot, pfunc }).collect();
        let mut spec = ffi::PyType_Spec {
            name: name.as_ptr(),
            basicsize: size_of::<Instance<T>>() as c_int,
            itemsize: 0,
            flags: flags as _,
            slots: slots.as_mut_ptr(),
        };
        // SAFETY: each slot has the type that its number asks for, and the last is zeros.
        let class = unsafe { Object::from_new(ffi::PyType_FromSpec(&mut spec)) }?;
        // This reference is never released.
        self.0.set(returned(Ok(class.clone())).cast());
        // SAFETY: both objects are alive.
        if unsafe { ffi::PyModule_AddType(module.as_ptr(), self.0.get()) } == 0 { Ok(class) } else { Err(Raised) }
    }

    #[inline(always)]
    pub(crate) fn make(&self, value: T) -> Result<Object> {
        // SAFETY: the class was defined when the module was, with this size. Python aligns memory to 16 bytes.
        unsafe {
            let instance = ffi::PyObject_Malloc(size_of::<Instance<T>>()).cast::<Instance<T>>();
            let object = Object::from_new(ffi::PyObject_Init(instance.cast(), self.0.get()))?;
            (&raw mut (*instance).value).write(value);
            Ok(object)
        }
    }

    /// What an instance holds.
    #[inline]
    pub(crate) fn of<'a>(&self, object: &'a Object) -> Result<&'a T> {
        if object.class() != self.0.get() {
            return Err(type_error("the object is of another class"));
        }
        // SAFETY: only `make` makes instances.
        Ok(unsafe { &(*object.as_ptr().cast::<Instance<T>>()).value })
    }
}
