//! Call sites, and the class `Site`, through which integrations use them directly.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr;

use pyo3_ffi as ffi;
use steptrace_format::{Category, EventKind, syntax};

use crate::guard::{GUARD, Guard, Handle};
use crate::hooks;
use crate::library::{self, *};
use crate::py::{self, Class, Object, Raised, Result, function};
use crate::values::Values;

/// The number of a category in the C ABI.
pub(crate) fn category_named(name: &str) -> Result<u32> {
    let exact = Category::ALL.iter().copied().find(|category| category.as_str() == name);
    let found = exact.map_or_else(|| syntax::parse_category(name), Ok);
    found
        .map(|category| category as u32 + 1)
        .map_err(|expected| py::value_error(&format!("{name:?} is not {}", expected.0)))
}

/// A number from 0 to 2^64 - 1, which is what `what` needs.
pub(crate) fn unsigned(object: &Object, what: &str) -> Result<u64> {
    let number = object.index()?.as_integer().and_then(|number| number.try_into().ok());
    number.ok_or_else(|| py::value_error(&format!("{what} must be from 0 to 2**64 - 1")))
}

/// What all the events of a site have in common.
#[derive(Default)]
pub(crate) struct Description<'a> {
    pub(crate) kind: u32,
    pub(crate) category: u32,
    pub(crate) level: u32,
    pub(crate) name: Option<&'a str>,
    pub(crate) op_type: Option<&'a str>,
    pub(crate) options: Vec<&'a str>,
    pub(crate) fields: Vec<&'a str>,
    pub(crate) location: Option<(&'a str, u32)>,
}

/// A registered site, which is the `state` of a `steptrace_site`.
#[derive(Clone, Copy)]
pub(crate) struct Site(*mut c_void);

impl Site {
    /// If the library refuses it, it records nothing, and `error` or else stderr gets the reason.
    pub(crate) fn register(given: &Description<'_>, error: Option<&mut steptrace_error>) -> Self {
        let c_text = |text: &str| CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default();
        // The library splits these lists at commas, and skips blank names.
        let list = |names: &[&str]| {
            let spelled = |name: &&str| if name.trim().is_empty() { "_".to_owned() } else { name.replace(',', ";") };
            c_text(&names.iter().map(spelled).collect::<Vec<_>>().join(","))
        };
        let (options, fields) = (list(&given.options), list(&given.fields));
        let texts = [given.name, given.op_type, given.location.map(|(file, _)| file)].map(|text| text.map(c_text));
        let [name, op_type, file] = texts.each_ref().map(|text| text.as_deref().map_or(ptr::null(), CStr::as_ptr));
        let description = steptrace_description {
            abi_version: STEPTRACE_ABI_VERSION,
            kind: given.kind,
            category: given.category,
            level: given.level,
            name,
            op_type,
            device: ptr::null(),
            options: options.as_ptr(),
            fields: fields.as_ptr(),
            file,
            line: given.location.map_or(0, |(_, line)| line),
        };
        let mut site = Self(ptr::null_mut()).for_call();
        // SAFETY: the texts live until the call returns, and it copies them.
        unsafe { library::register(&mut site, &description, error.map_or(ptr::null_mut(), ptr::from_mut)) };
        Self(site.state)
    }

    #[inline]
    fn for_call(self) -> steptrace_site {
        steptrace_site { description: ptr::null(), state: self.0 }
    }

    #[inline]
    pub(crate) fn is_enabled(self) -> bool {
        // SAFETY: the site is registered.
        unsafe { library::site_is_enabled(&mut self.for_call()) }
    }

    /// Begins a span whose site has no options and no fields.
    #[inline]
    pub(crate) fn begin_bare(self) -> Handle {
        // SAFETY: the site is registered.
        Handle(unsafe { library::begin(&mut self.for_call(), ptr::null(), 0) })
    }

    /// The objects are converted only if the event is recorded.
    #[inline(never)]
    pub(crate) fn begin<'a>(self, objects: impl IntoIterator<Item = &'a Object>) -> Result<Handle> {
        if !self.is_enabled() {
            return Ok(Handle::default());
        }
        let values = Values::of(objects)?;
        let values = values.as_slice();
        // SAFETY: the site is registered, and the values live.
        Ok(Handle(unsafe { library::begin(&mut self.for_call(), values.as_ptr(), values.len()) }))
    }

    pub(crate) fn record<'a>(self, objects: impl IntoIterator<Item = &'a Object>) -> Result<()> {
        if self.is_enabled() {
            let values = Values::of(objects)?;
            let values = values.as_slice();
            // SAFETY: the site is registered, and the values live.
            unsafe { library::record(&mut self.for_call(), values.as_ptr(), values.len()) };
        }
        Ok(())
    }

    pub(crate) fn begin_step<'a>(
        self,
        id: u64,
        level: i32,
        objects: impl IntoIterator<Item = &'a Object>,
    ) -> Result<(Handle, steptrace_context)> {
        let (values, mut context) = (Values::of(objects)?, steptrace_context::default());
        let (values, site) = (values.as_slice(), &mut self.for_call());
        // SAFETY: the site is registered, and the values live.
        let step = unsafe { library::begin_step(site, id, level, values.as_ptr(), values.len(), &mut context) };
        Ok((Handle(step), context))
    }
}

static SITE: Class<Site> = Class::new();

unsafe fn new_site(arguments: *mut ffi::PyObject, keywords: *mut ffi::PyObject) -> Result<Object> {
    let names = [c"kind", c"name", c"op_type", c"category", c"level", c"options", c"fields", c"file", c"line"];
    let mut names: Vec<_> = names.iter().map(|name| name.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect();
    let [mut kind, mut name, mut op_type, mut category, mut file] = [ptr::null::<c_char>(); 5];
    let [mut options, mut fields] = [ptr::null_mut::<ffi::PyObject>(); 2];
    let [mut level, mut line]: [c_uint; 2] = [1, 0];
    // SAFETY: each output has the type of its letter, and is null or points into the caller's arguments.
    let ([kind, name, op_type, category, file], lists) = unsafe {
        let is_parsed: c_int = ffi::PyArg_ParseTupleAndKeywords(
            arguments,
            keywords,
            c"s|z$zzIOOzI:Site".as_ptr(),
            names.as_mut_ptr().cast(),
            &raw mut kind,
            &raw mut name,
            &raw mut op_type,
            &raw mut category,
            &raw mut level,
            &raw mut options,
            &raw mut fields,
            &raw mut file,
            &raw mut line,
        );
        if is_parsed == 0 {
            return Err(Raised);
        }
        let text = |text: *const c_char| (!text.is_null()).then(|| CStr::from_ptr(text).to_str().unwrap_or_default());
        let items = |list| Object::borrow(list).map_or(Ok(Vec::new()), Object::items);
        ([kind, name, op_type, category, file].map(text), [items(&options)?, items(&fields)?])
    };
    let [options, fields] = lists.each_ref().map(|list| list.iter().map(Object::as_text).collect::<Option<Vec<_>>>());
    let (options, fields) =
        options.zip(fields).ok_or_else(|| py::type_error("options and fields are named by text"))?;
    let found = EventKind::ALL.iter().position(|it| Some(it.as_str()) == kind);
    let description = Description {
        kind: found.ok_or_else(|| py::value_error("there is no such kind of event"))? as u32,
        category: category.map_or(Ok(STEPTRACE_CATEGORY_DEFAULT), category_named)?,
        level,
        name,
        op_type,
        options,
        fields,
        location: file.map(|file| (file, line)),
    };
    let mut error = steptrace_error { message: [0; 512] };
    let site = Site::register(&description, Some(&mut error));
    // SAFETY: the message ends in a NUL.
    let refusal = unsafe { CStr::from_ptr(error.message.as_ptr()) }.to_string_lossy();
    if refusal.is_empty() { SITE.make(site) } else { Err(py::value_error(&refusal)) }
}

/// The site of a method, for an event of this thread.
pub(crate) fn for_event(this: &Object) -> Result<Site> {
    hooks::name_thread()?;
    SITE.of(this).copied()
}

pub(crate) fn define(module: &Object) -> Result<()> {
    unsafe extern "C" fn new(
        _: *mut ffi::PyTypeObject,
        arguments: *mut ffi::PyObject,
        keywords: *mut ffi::PyObject,
    ) -> *mut ffi::PyObject {
        // SAFETY: Python gives a tuple, and a dictionary or null.
        py::returned(unsafe { new_site(arguments, keywords) })
    }
    let methods = [
        function!(c"enabled", c"", |this, _| Object::from_bool(SITE.of(this)?.is_enabled())),
        function!(c"begin", c"", |this, given| GUARD.make(Guard::of_span(for_event(this)?.begin(given.all()?)?))),
        function!(c"record", c"", |this, given| for_event(this)?.record(given.all()?).map(|()| Object::none())),
        function!(c"begin_step", c"", |this, given| {
            let (id, values) = given.all()?.split_first().ok_or_else(|| py::type_error("a step needs its id"))?;
            let (step, context) =
                for_event(this)?.begin_step(unsigned(id, "a step's id")?, STEPTRACE_SAMPLED, values)?;
            GUARD.make(Guard::of_step(step, context))
        }),
    ];
    let about = (c"steptrace._native.Site", c"A place that records, for integrations.");
    SITE.define(module, about, &methods, &[(ffi::Py_tp_new, new as *mut c_void)])
}
