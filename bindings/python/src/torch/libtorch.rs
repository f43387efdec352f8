//! The few functions of libtorch that are needed, found by their C++ names in the copy that Python has loaded.
//!
//! Torch makes a `RecordFunction` around each op and each range, and calls the registered **callbacks** at its start and
//! its end. No field of a C++ object is read here, so only the layout of a callback's description has to match.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

/// Torch's object for one op or range.
pub(super) enum RecordFunction {}

/// The start of what a callback's `start` hands to its `end`: a C++ object with a virtual destructor.
#[repr(C)]
pub(super) struct Observer {
    pub(super) destructors: &'static Destructors,
}

#[repr(C)]
pub(super) struct Destructors {
    pub(super) in_place: unsafe extern "C" fn(*mut Observer),
    pub(super) freeing: unsafe extern "C" fn(*mut Observer),
}

/// It returns a `unique_ptr`, which on x86-64 means filling and returning its first argument.
pub(super) type Start = unsafe extern "C" fn(*mut *mut Observer, *const RecordFunction) -> *mut *mut Observer;
pub(super) type End = unsafe extern "C" fn(*const RecordFunction, *mut Observer);

/// Which kind of `RecordFunction` a callback sees.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    Op = 0,
    BackwardNode = 1,
    Range = 7,
}

/// `at::RecordFunctionCallback`.
#[repr(C)]
pub(super) struct Callback {
    start: Option<Start>,
    end: End,
    probability: f64,
    /// One for each scope. The rest stays false: what else the callback needs, and what later versions may add.
    flags: [bool; 104],
}

impl Callback {
    pub(super) fn new(start: Option<Start>, end: End, scopes: &[Scope]) -> Self {
        let mut flags = [false; _];
        scopes.iter().for_each(|&scope| flags[scope as usize] = true);
        Self { start, end, probability: 1.0, flags }
    }
}

pub(super) struct Libtorch {
    pub(super) add_for_process: extern "C" fn(Callback) -> u64,
    pub(super) add_for_thread: extern "C" fn(Callback) -> u64,
    pub(super) remove: extern "C" fn(u64),
    pub(super) disable: extern "C" fn(u64),
    pub(super) enable: extern "C" fn(u64),
    pub(super) calls_back_on_thread: extern "C" fn() -> bool,
    /// -1 outside a backward pass.
    pub(super) backward_pass: extern "C" fn() -> c_int,
    /// Of the C++ runtime: null unless the thread is in a `catch` block.
    pub(super) caught_type: extern "C" fn() -> *const c_void,
    name: unsafe extern "C" fn(*const RecordFunction) -> *const c_char,
}

static LIBTORCH: OnceLock<Libtorch> = OnceLock::new();

/// # Safety
///
/// `library` is open, and `F` is the type of the function that it has under `name`.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Result<F, String> {
    // SAFETY: the caller's promise.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        if address.is_null() {
            Err(format!("libtorch has no {name:?}"))
        } else {
            Ok(std::mem::transmute_copy(&address))
        }
    }
}

impl Libtorch {
    pub(super) fn find() -> Result<&'static Self, String> {
        if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            return Err("they need Linux on x86-64".to_owned());
        }
        // SAFETY: this loads nothing, and the handle keeps the library for good.
        let library = unsafe { libc::dlopen(c"libtorch_cpu.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if library.is_null() {
            return Err("libtorch_cpu.so is not loaded".to_owned());
        }
        // SAFETY: each name spells the types of its arguments.
        let found = unsafe {
            Self {
                add_for_process: function(library, c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")?,
                add_for_thread: function(library, c"_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE")?,
                remove: function(library, c"_ZN2at14removeCallbackEm")?,
                disable: function(library, c"_ZN2at15disableCallbackEm")?,
                enable: function(library, c"_ZN2at16reenableCallbackEm")?,
                calls_back_on_thread: function(library, c"_ZN2at23isRecordFunctionEnabledEv")?,
                backward_pass: function(library, c"_ZN5torch8autograd25get_current_graph_task_idEv")?,
                caught_type: function(library, c"__cxa_current_exception_type")?,
                name: function(library, c"_ZNK2at14RecordFunction4nameEv")?,
            }
        };
        Ok(LIBTORCH.get_or_init(|| found))
    }

    /// `None` until it has been found.
    #[inline]
    pub(super) fn get() -> Option<&'static Self> {
        LIBTORCH.get()
    }

    /// # Safety
    ///
    /// `function` is the argument of a running callback, which the name must not outlive.
    #[inline]
    pub(super) unsafe fn name<'a>(&self, function: *const RecordFunction) -> &'a CStr {
        // SAFETY: the caller's promise, and torch's that the name ends in a NUL.
        unsafe { (self.name)(function).as_ref().map_or(c"", |name| CStr::from_ptr(name)) }
    }
}
