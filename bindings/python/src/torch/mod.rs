//! The part of recording PyTorch that runs without Python: ops, ranges, garbage collections, and the completion of
//! collectives. `steptrace._torch` has the rest, and calls the functions here.

mod autograd;
mod collector;
mod libtorch;
mod observer;
mod ops;
mod ranges;
mod site;
mod work;

use std::ffi::CString;

use self::libtorch::Libtorch;
use crate::library;
use crate::py::{self, Object, function};

fn with_torch(work: impl FnOnce(&Libtorch)) -> py::Result<Object> {
    Libtorch::get().map(work);
    Ok(Object::none())
}

fn start_as(rank: i128) {
    let rank = CString::new(rank.to_string()).unwrap_or_default();
    let setting = library::steptrace_setting { name: c"rank".as_ptr(), value: rank.as_ptr() };
    // If this fails, so does the first event, which says why.
    let mut ignored = library::steptrace_error { message: [0; _] };
    // SAFETY: the setting and its texts outlive the call.
    unsafe { library::start(true, &setting, 1, &mut ignored) };
}

pub(crate) const FUNCTIONS: &[pyo3_ffi::PyMethodDef] = &[
    function!(c"torch_has_started", c"", |_, _| Object::from_bool(library::has_started())),
    function!(c"torch_start_as", c"", |_, arguments| {
        let [rank] = arguments.exactly()?;
        start_as(rank.as_integer().ok_or_else(|| py::type_error("a rank is an int"))?);
        Ok(Object::none())
    }),
    function!(c"torch_add_callbacks", c"", |_, _| {
        let torch = Libtorch::find().map_err(|cause| py::import_error(&cause))?;
        ranges::add_callback(torch);
        ops::add_callback(torch);
        Ok(Object::none())
    }),
    function!(c"torch_follow_level", c"", |_, _| {
        observer::end_strays();
        Libtorch::get().into_iter().for_each(ops::follow_level);
        let wants_all = library::has_started() && library::is_enabled(library::STEPTRACE_CATEGORY_FORWARD, 2);
        Object::from_u64(1 + u64::from(wants_all))
    }),
    function!(c"torch_on_collection", c"", |_, arguments| collector::on_collection(arguments)),
    function!(c"torch_share_step", c"", |_, _| with_torch(|_| autograd::share_step())),
    function!(c"torch_follow_backward", c"", |_, _| with_torch(autograd::follow)),
    function!(c"torch_end_with_work", c"", |_, arguments| {
        let [guard] = arguments.exactly()?;
        let span = crate::guard::GUARD.of(guard)?.span.get().0;
        let handle = Libtorch::get().filter(|_| span.id != 0).and_then(|torch| work::watch(torch, span));
        handle.map_or_else(|| Ok(Object::none()), Object::from_u64)
    }),
    function!(c"torch_work_issued", c"", |_, arguments| {
        let [handle] = arguments.exactly()?;
        let handle = handle.as_integer().ok_or_else(|| py::type_error("a handle is an int"))?;
        with_torch(|torch| (torch.remove)(handle as u64))
    }),
];
