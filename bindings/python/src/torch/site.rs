//! The sites of ops and ranges. Unlike those that Python holds, any thread can use them without the GIL.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::ptr;

use crate::library::{self, steptrace_span as Span};

pub(super) struct Site(UnsafeCell<library::steptrace_site>);

// SAFETY: once a site is registered, only the library touches it, and only atomically.
unsafe impl Sync for Site {}
// SAFETY: as above.
unsafe impl Send for Site {}

pub(super) fn text(text: &CStr) -> library::steptrace_value {
    let text = library::steptrace_text { data: text.as_ptr(), size: text.count_bytes() };
    library::steptrace_value { tag: library::STEPTRACE_VALUE_TEXT, data: library::steptrace_data { text } }
}

impl Site {
    /// An op's name is also its type.
    pub(super) fn new(kind: u32, level: u32, op: Option<&CStr>, options: Option<&CStr>) -> Self {
        let [name, options] = [op, options].map(|text| text.map_or(ptr::null(), CStr::as_ptr));
        let description = library::steptrace_description {
            abi_version: library::STEPTRACE_ABI_VERSION,
            kind,
            category: library::STEPTRACE_CATEGORY_DEFAULT,
            level,
            name,
            op_type: name,
            device: ptr::null(),
            options,
            fields: ptr::null(),
            file: ptr::null(),
            line: 0,
        };
        let mut site = library::steptrace_site { description: ptr::null(), state: ptr::null_mut() };
        // SAFETY: the texts outlive the call, which copies them.
        unsafe { library::register(&mut site, &description, ptr::null_mut()) };
        Self(UnsafeCell::new(site))
    }

    #[inline]
    pub(super) fn begin<const N: usize>(&self, texts: &[&CStr; N]) -> Span {
        // SAFETY: the site is registered, and the texts outlive the call.
        unsafe { library::begin(self.0.get(), texts.map(text).as_ptr(), N) }
    }
}
