//! The two ordinary ends of a child of `multiprocessing`, which would read as deaths. See `steptrace._children`.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use crate::library::{self, STEPTRACE_CATEGORY_DEFAULT};
use crate::py::{Object, function};

pub(crate) const FUNCTIONS: &[pyo3_ffi::PyMethodDef] = &[
    function!(c"_is_switched_on", c"", |_, _| Object::from_bool(
        library::configured_level(STEPTRACE_CATEGORY_DEFAULT) >= 0
    )),
    function!(c"_finish", c"", |_, _| {
        library::finish();
        Ok(Object::none())
    }),
    function!(c"_expect_termination", c"", |_, given| {
        let [parent] = given.exactly()?;
        expect_termination(parent.as_integer().unwrap_or(0) as i32);
        Ok(Object::none())
    }),
];

/// The process whose SIGTERM is this one's ordinary end.
static PARENT: AtomicI32 = AtomicI32::new(0);

/// A handler in Python would wait for a long call into C, and the pool with it. This one changes nothing about the end.
fn expect_termination(parent: i32) {
    extern "C" fn terminate(signal: c_int, about: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the system describes the signal. Its action is the default again, which follows this handler.
        unsafe {
            if (*about).si_pid() == PARENT.load(Relaxed) {
                library::mark_exited();
            }
            libc::raise(signal);
        }
    }
    PARENT.store(parent, Relaxed);
    // SAFETY: zeros are a valid `sigaction`, and the handler has the type that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        if libc::sigaction(libc::SIGTERM, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL {
            (action.sa_sigaction, action.sa_flags) =
                (terminate as *const () as usize, libc::SA_SIGINFO | libc::SA_RESETHAND);
            libc::sigaction(libc::SIGTERM, &action, ptr::null_mut());
        }
    }
}
