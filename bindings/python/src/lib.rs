//! `steptrace._native`, the extension of the Python package. steptrace/_native.pyi describes it.
//!
//! It has no recorder of its own: it calls libsteptrace, as C++ extensions in the same process do. It does no reading.

mod block;
mod call;
mod children;
mod context;
mod guard;
mod hooks;
mod library;
mod may_run_python;
mod place;
mod py;
mod site;
mod span;
mod torch;
mod unbound;
mod values;

use std::ffi::CString;
use std::ptr;

use pyo3_ffi as ffi;

use crate::context::StepContext;
use crate::library::STEPTRACE_CATEGORY_USER;
use crate::py::{Arguments, Frame, Object, Result, function};
use crate::span::{describe, record_point};

/// Python takes the first line of a docstring as the signature.
const FUNCTIONS: &[ffi::PyMethodDef] = &[
    function!(
        c"step",
        c"step(id=None, *, session=None, trace=None, **fields)\n--\n\n\
          One step. Without an id, the steps of a session count from 0.",
        |_, given| describe(&call::STEP, given)
    ),
    function!(
        c"region",
        c"region(name=None, *, category='user', level=1, **fields)\n--\n\n\
          A span of any work. A decorator without a name takes its function's.",
        |_, given| describe(&call::REGION, given)
    ),
    function!(
        c"activity",
        c"activity(name=None, op_type=None, *, device=None, category='compute', level=1, **fields)\n--\n\n\
          One execution of an op.",
        |_, given| describe(&call::ACTIVITY, given)
    ),
    function!(
        c"transfer",
        c"transfer(name=None, *, from_, to, bytes=None, id=None, method=None, category='communication', level=1, \
          **fields)\n--\n\nThe receiving side of a transfer.",
        |_, given| describe(&call::TRANSFER, given)
    ),
    function!(
        c"sending",
        c"sending(name=None, *, from_, to, bytes=None, id=None, category='communication', level=1, **fields)\n--\n\n\
          The sending side of a transfer, for a send that can block.",
        |_, given| describe(&call::SENDING, given)
    ),
    function!(
        c"collective",
        c"collective(name=None, *, group, seq, size=None, rank=None, bytes=None, category='communication', level=1, \
          **fields)\n--\n\nThis rank's part in a collective.",
        |_, given| describe(&call::COLLECTIVE, given)
    ),
    function!(
        c"sent",
        c"sent(name, *, from_, to, bytes=None, id=None, category='communication', level=1, **fields)\n--\n\n\
          Records the sending side of a transfer, just before the send.",
        |_, given| record_point(&call::SENT, given)
    ),
    function!(
        c"instant",
        c"instant(name, *, category='user', level=1, **fields)\n--\n\nRecords a point in time.",
        |_, given| record_point(&call::INSTANT, given)
    ),
    function!(
        c"counter",
        c"counter(name, value, *, category='user', level=1, **fields)\n--\n\nRecords a sample.",
        |_, given| record_point(&call::COUNTER, given)
    ),
    function!(
        c"enabled",
        c"enabled(*, category='user', level=1)\n--\n\nWhether an event would be recorded here and now.",
        |_, given| is_enabled(given)
    ),
    function!(c"current_step", c"current_step()\n--\n\nThe step that the caller is in.", |_, _| {
        StepContext::make(context::of_task(Frame::current().as_ref())?.unwrap_or_else(library::current_context))
    }),
    function!(c"has_explicit_steps", c"", |_, _| Object::from_bool(span::HAS_EXPLICIT_STEPS.get())),
    function!(c"_look_up_steps", c"", |_, _| {
        context::LOOKS_UP_STEPS.set(true);
        Ok(Object::none())
    }),
    function!(c"_connect", c"", |_, given| {
        let [path, blocks, values] = given.exactly()?;
        let bytes: Vec<u8> = path.items()?.iter().map(|byte| byte.as_integer().unwrap_or(0) as u8).collect();
        library::open(&CString::new(bytes).unwrap_or_default()).map_err(|problem| py::import_error(&problem))?;
        hooks::connect(blocks, values);
        Ok(Object::none())
    }),
];

fn is_enabled(given: Arguments<'_>) -> Result<Object> {
    let (mut category, mut level) = (STEPTRACE_CATEGORY_USER, 1);
    let mistake = || py::type_error("steptrace.enabled() takes only the keywords category and level");
    for (keyword, value) in given.keywords() {
        match keyword.as_text() {
            Some("category") => category = call::category_from(value)?,
            Some("level") => level = call::level_from(value, 1)?,
            _ => return Err(mistake()),
        }
    }
    if !given.positional.is_empty() {
        return Err(mistake());
    }
    if !library::gate_is_open(category, level) {
        return Object::from_bool(false);
    }
    let stay = context::enter_that_of_task(&place::Caller::find()?)?;
    let is_enabled = library::is_enabled(category, level);
    library::leave(stay);
    Object::from_bool(is_enabled)
}

fn make_module() -> Result<Object> {
    let definition = Box::leak(Box::new(ffi::PyModuleDef {
        m_base: ffi::PyModuleDef_HEAD_INIT,
        m_name: c"steptrace._native".as_ptr(),
        m_doc: ptr::null(),
        // Its state is in statics, so it is for one interpreter.
        m_size: -1,
        m_methods: py::table(&[FUNCTIONS, children::FUNCTIONS, torch::FUNCTIONS].concat()),
        m_slots: ptr::null_mut(),
        m_traverse: None,
        m_clear: None,
        m_free: None,
    }));
    // SAFETY: the definition is never freed, and the call gives a new reference.
    let module = unsafe { Object::from_new(ffi::PyModule_Create(definition)) }?;
    module.set_attribute(c"VERSION", &Object::from_text(env!("CARGO_PKG_VERSION"))?)?;
    [context::define, guard::define, site::define, span::define].iter().try_for_each(|define| define(&module))?;
    Ok(module)
}

#[unsafe(no_mangle)]
extern "C" fn PyInit__native() -> *mut ffi::PyObject {
    py::returned(make_module())
}
