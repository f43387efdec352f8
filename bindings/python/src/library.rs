//! libsteptrace, the one recorder of the process. Its functions have their names in steptrace.h, less the prefix.
//!
//! It is opened when the package is imported, since Cargo cannot link one package's shared library into another's.

#[path = "../../c/src/abi.rs"]
mod abi;

use std::ffi::{CStr, CString, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use self::abi::*;

macro_rules! functions {
    (
        $(safe fn $safe:ident($($safe_argument:ident: $safe_type:ty),*) $(-> $safe_result:ty)?;)*
        ---
        $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*
    ) => {
        struct Library {
            gate: &'static [AtomicU32; STEPTRACE_GATE_WORDS],
            $($safe: extern "C" fn($($safe_type),*) $(-> $safe_result)?,)*
            $($name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
        }

        impl Library {
            /// `handle` is libsteptrace's, and is never closed.
            #[allow(clippy::missing_transmute_annotations)]
            unsafe fn find(handle: *mut c_void) -> Result<Self, String> {
                // SAFETY: each symbol has the type that the header gives it.
                unsafe {
                    Ok(Self {
                        gate: &*symbol(handle, "gate")?.cast(),
                        $($safe: std::mem::transmute(symbol(handle, stringify!($safe))?),)*
                        $($name: std::mem::transmute(symbol(handle, stringify!($name))?),)*
                    })
                }
            }
        }

        $(#[inline]
        pub(crate) fn $safe($($safe_argument: $safe_type),*) $(-> $safe_result)? {
            LIBRARY.get().map(|library| (library.$safe)($($safe_argument),*)).unwrap_or_default()
        })*

        $(/// # Safety
        ///
        /// Its pointers, and those in its values, are valid.
        #[inline]
        pub(crate) unsafe fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: the caller's.
            LIBRARY.get().map(|library| unsafe { (library.$name)($($argument),*) }).unwrap_or_default()
        })*
    };
}

functions! {
    safe fn is_enabled(category: u32, level: u32) -> bool;
    safe fn end(span: steptrace_span);
    safe fn detach(span: steptrace_span) -> steptrace_span;
    safe fn current_context() -> steptrace_context;
    safe fn enter(context: steptrace_context) -> steptrace_stay;
    safe fn leave(stay: steptrace_stay);
    safe fn finish();
    safe fn mark_exited();
    safe fn configured_level(category: u32) -> i32;
    safe fn has_started() -> bool;
    safe fn is_recording(span: steptrace_span) -> bool;
    ---
    fn register(site: *mut steptrace_site, description: *const steptrace_description, error: *mut steptrace_error) -> bool;
    fn site_is_enabled(site: *mut steptrace_site) -> bool;
    fn begin(site: *mut steptrace_site, values: *const steptrace_value, count: usize) -> steptrace_span;
    fn record(site: *mut steptrace_site, values: *const steptrace_value, count: usize) -> steptrace_flow;
    fn begin_step(
        site: *mut steptrace_site,
        id: u64,
        level: i32,
        values: *const steptrace_value,
        count: usize,
        context: *mut steptrace_context
    ) -> steptrace_span;
    fn field(span: steptrace_span, name: steptrace_value, value: steptrace_value);
    fn set(span: steptrace_span, fact: u32, value: steptrace_value);
    fn context_id(context: steptrace_context, id: *mut u64) -> bool;
    fn set_thread_name(name: steptrace_value);
    fn start(from_environment: bool, settings: *const steptrace_setting, count: usize, error: *mut steptrace_error) -> bool;
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

unsafe fn symbol(handle: *mut c_void, name: &str) -> Result<*mut c_void, String> {
    let whole = CString::new(format!("steptrace_{name}")).unwrap_or_default();
    // SAFETY: the caller's handle is open.
    let address = unsafe { libc::dlsym(handle, whole.as_ptr()) };
    if address.is_null() {
        Err(format!("the libsteptrace.so of this process lacks steptrace_{name}"))
    } else {
        Ok(address)
    }
}

/// Takes the copy that another extension has loaded, or else the one at `path`. Later ones find it by its name.
pub(crate) fn open(path: &CStr) -> Result<(), String> {
    // SAFETY: the names end in a NUL, and so does the loader's message.
    let library = unsafe {
        let mut handle = libc::dlopen(c"libsteptrace.so".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        if handle.is_null() {
            handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        }
        if handle.is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
        }
        Library::find(handle)?
    };
    LIBRARY.get_or_init(|| library);
    Ok(())
}

/// Whether anyone might want an event: one load, as in the header's macros.
#[inline]
pub(crate) fn gate_is_open(category: u32, level: u32) -> bool {
    let word = LIBRARY.get().and_then(|library| library.gate.get(category as usize));
    word.is_some_and(|word| word.load(Relaxed) >> STEPTRACE_GATE_SHIFT >= level)
}
