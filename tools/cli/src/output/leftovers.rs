//! Removing temporary files when a signal ends the tool, since no destructor runs then.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

/// The paths to remove. Whoever swaps one out owns it. A Parquet export has the most at once, which is five.
static PATHS: [AtomicPtr<c_char>; 8] = [const { AtomicPtr::new(null_mut()) }; _];

/// While this lives, a signal that ends the tool removes a file first.
pub(super) struct RemovedOnSignal(Option<&'static AtomicPtr<c_char>>);

impl RemovedOnSignal {
    pub(super) fn new(path: &Path) -> Self {
        #[cfg(unix)]
        {
            static HANDLERS: std::sync::Once = std::sync::Once::new();
            HANDLERS.call_once(install_handlers);
        }
        let path = CString::new(path.as_os_str().as_encoded_bytes()).unwrap_or_default().into_raw();
        Self(PATHS.iter().find(|slot| slot.compare_exchange(null_mut(), path, SeqCst, SeqCst).is_ok()))
    }
}

impl Drop for RemovedOnSignal {
    fn drop(&mut self) {
        if let Some(path) = self.0.map(|slot| slot.swap(null_mut(), SeqCst)).filter(|path| !path.is_null()) {
            // SAFETY: it came from `into_raw`, and the handler did not take it.
            drop(unsafe { CString::from_raw(path) });
        }
    }
}

#[cfg(unix)]
fn install_handlers() {
    use crate::signals;

    extern "C" fn remove_and_end(signal: libc::c_int, _: *mut libc::siginfo_t, _: *mut libc::c_void) {
        for path in PATHS.iter().map(|slot| slot.swap(null_mut(), SeqCst)).filter(|path| !path.is_null()) {
            // SAFETY: the path is a C string that nothing frees any more, and the call is signal-safe.
            unsafe { libc::unlink(path) };
        }
        signals::end_by(signal);
    }

    let would_end = |&signal: &_| signals::is_fatal(signal) && signals::disposition(signal) == Some(libc::SIG_DFL);
    signals::catchable().filter(would_end).for_each(|signal| signals::handle(signal, remove_and_end));
}
