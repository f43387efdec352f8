//! libsteptrace as a tool for NVTX, NVIDIA's library of annotations.
//!
//! Each binary has its own copy of NVTX, which does nothing until it loads the tool that `NVTX_INJECTION64_PATH` names.
//! The tool then fills that copy's tables with its own functions. A range becomes a region, and a mark an instant.

mod extensions;
mod labels;
mod message;
mod ranges;
mod stack;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::{mem, ptr};

use libc::wchar_t;
use steptrace::__private::foreign;

use self::labels::{name_category, name_resource, name_thread, register_string};
use self::message::{Attributes, Label};
use self::ranges::{end, mark, pop, push, start};
use crate::guarded;

type GetExportTable = unsafe extern "C" fn(id: u32) -> *const Callbacks;

/// The export table with the id [`CALLBACKS`].
#[repr(C)]
struct Callbacks {
    struct_size: usize,
    /// Gives the places of a module's functions, by their ids from 1, and the highest id.
    get_module_function_table: Option<unsafe extern "C" fn(u32, *mut *const *mut *const (), *mut c_uint) -> c_int>,
}

const CALLBACKS: u32 = 1;
const CORE: u32 = 1;
const CORE2: u32 = 5;

/// A function that takes a domain, for the calls that mean the default one.
macro_rules! in_default_domain {
    ($function:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?) => {{
        unsafe extern "C" fn call($($argument: $type),*) $(-> $result)? {
            // SAFETY: the arguments are the caller's, and null is the default domain.
            unsafe { $function(ptr::null(), $($argument),*) }
        }
        call as *const ()
    }};
}

/// Each function with its id, in the two modules that are recorded.
fn functions() -> [(u32, Vec<(usize, *const ())>); 2] {
    let core = vec![
        (1, in_default_domain!(mark(attributes: *const Attributes))),
        (2, in_default_domain!(mark(text: *const c_char))),
        (3, in_default_domain!(mark(text: *const wchar_t))),
        (4, in_default_domain!(start(attributes: *const Attributes) -> u64)),
        (5, in_default_domain!(start(text: *const c_char) -> u64)),
        (6, in_default_domain!(start(text: *const wchar_t) -> u64)),
        (7, in_default_domain!(end(id: u64))),
        (8, in_default_domain!(push(attributes: *const Attributes) -> c_int)),
        (9, in_default_domain!(push(text: *const c_char) -> c_int)),
        (10, in_default_domain!(push(text: *const wchar_t) -> c_int)),
        (11, in_default_domain!(pop() -> c_int)),
        (12, in_default_domain!(name_category(number: u32, text: *const c_char))),
        (13, in_default_domain!(name_category(number: u32, text: *const wchar_t))),
        (14, name_thread::<c_char> as *const ()),
        (15, name_thread::<wchar_t> as *const ()),
    ];
    let core2 = vec![
        (1, mark::<Attributes> as *const ()),
        (2, start::<Attributes> as *const ()),
        (3, end as *const ()),
        (4, push::<Attributes> as *const ()),
        (5, pop as *const ()),
        (6, name_resource as *const ()),
        (8, name_category::<c_char> as *const ()),
        (9, name_category::<wchar_t> as *const ()),
        (10, register_string::<c_char> as *const ()),
        (11, register_string::<wchar_t> as *const ()),
        // A domain is its name, so all that have one name are one.
        (12, in_default_domain!(register_string(text: *const c_char) -> *const Label)),
        (13, in_default_domain!(register_string(text: *const wchar_t) -> *const Label)),
    ];
    [(CORE, core), (CORE2, core2)]
}

unsafe fn attach(get_export_table: Option<GetExportTable>) -> Option<()> {
    // SAFETY: NVTX's tables are as declared here, and each function has the type that its id stands for.
    unsafe {
        let callbacks = get_export_table?(CALLBACKS).as_ref().filter(|it| it.struct_size >= size_of::<Callbacks>())?;
        let get_table = callbacks.get_module_function_table?;
        for (module, functions) in functions() {
            let (mut places, mut highest) = (ptr::null(), 0);
            if get_table(module, &mut places, &mut highest) == 0 || places.is_null() {
                continue;
            }
            for (id, function) in functions.into_iter().filter(|&(id, _)| id <= highest as usize) {
                places.add(id).read().as_mut().into_iter().for_each(|place| *place = function);
            }
        }
    }
    Some(())
}

/// A symbol of the libsteptrace that the process loaded first, if that is another file than this one.
fn in_earlier_copy(symbol: &CStr) -> Option<*mut c_void> {
    let file_of = |address: *const c_void| {
        // SAFETY: zeros are valid, and `dladdr` only fills them in.
        unsafe {
            let mut found: libc::Dl_info = mem::zeroed();
            libc::dladdr(address, &mut found);
            found.dli_fbase
        }
    };
    // SAFETY: the names are C strings.
    let found = unsafe {
        let library = libc::dlopen(c"libsteptrace.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let found = (!library.is_null()).then(|| libc::dlsym(library, symbol.as_ptr()));
        // The host must not take an error for one of its own.
        libc::dlerror();
        found
    };
    found.filter(|&found| !found.is_null() && file_of(found) != file_of(in_earlier_copy as *const _))
}

/// The body of the entry point `name`, which takes a `T`. Returns 0 if the library is of no use.
unsafe fn enter<T>(name: &CStr, argument: T, attach: unsafe fn(T) -> Option<()>) -> c_int {
    // SAFETY: the argument is NVTX's, and each copy's entry point has the same type.
    let enter = || unsafe {
        // Ranges must go to the recorder that has the program's steps.
        match in_earlier_copy(name) {
            Some(entry) => mem::transmute::<*mut c_void, unsafe extern "C" fn(T) -> c_int>(entry)(argument),
            None => ranges::prepare().and_then(|()| attach(argument)).is_some().into(),
        }
    };
    guarded(|| foreign::undisturbed(enter))
}

/// What NVTX calls when it has loaded the library.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(get_export_table: Option<GetExportTable>) -> c_int {
    // SAFETY: NVTX gives its own function.
    unsafe { enter(c"InitializeInjectionNvtx2", get_export_table, attach) }
}

/// What NVTX calls for each extension that the program uses.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(module: *const extensions::Module) -> c_int {
    // SAFETY: NVTX gives its own module.
    unsafe { enter(c"InitializeInjectionNvtxExtension", module, extensions::attach) }
}
