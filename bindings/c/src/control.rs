//! The gate, the settings, and what else a program can ask of its recorder.

use std::ffi::{OsStr, c_char};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use steptrace::__private::foreign::{self, GateCopy};
use steptrace::{Builder, Category, Filter};

use crate::abi::*;
use crate::values::{self, Scratch, c_string, items};
use crate::{guarded, report, sites};

const _: () = assert!(GateCopy::WORDS == STEPTRACE_GATE_WORDS && GateCopy::SHIFT == STEPTRACE_GATE_SHIFT);

/// What the header's macros test. Each function that they can call has it follow the recorder's own.
///
/// cbindgen:ignore
#[unsafe(no_mangle)]
pub static steptrace_gate: GateCopy = GateCopy::open();

/// Runs a call that can fail, and tells its caller why it did.
pub(crate) unsafe fn reporting<T: Default, E: Display>(
    error: *mut steptrace_error,
    call: impl FnOnce() -> Result<T, E>,
) -> T {
    let call = || {
        steptrace_gate.follow();
        // SAFETY: the crate's contract.
        call().inspect_err(|cause| _ = unsafe { report(error, format_args!("{cause}")) }).unwrap_or_default()
    };
    guarded(|| foreign::undisturbed(call))
}

pub(crate) type Failure = Box<dyn std::error::Error>;

unsafe fn needed<'a>(text: *const c_char, what: &str) -> Result<&'a OsStr, Failure> {
    // SAFETY: the crate's contract.
    Ok(OsStr::from_bytes(unsafe { c_string(text) }.ok_or_else(|| format!("{what} is null"))?))
}

pub(crate) unsafe fn parse_filter(filter: *const c_char) -> Result<Filter, Failure> {
    // SAFETY: the crate's contract.
    Ok(unsafe { needed(filter, "the filter") }?.to_string_lossy().parse()?)
}

/// The `STEPTRACE_ABI_VERSION` of the library, which can be lower than the header's.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_abi_version() -> u32 {
    STEPTRACE_ABI_VERSION
}

/// Whether an event of this category and level would be recorded on this thread now. Like an event, the first call
/// starts the recording that `STEPTRACE` asks for.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_is_enabled(category: u32, level: u32) -> bool {
    guarded(|| {
        steptrace_gate.follow();
        sites::is_on(values::category(category).unwrap_or(Category::User), values::level(level))
    })
}

/// The level at which the process records a category, or will once it has an event. This starts nothing.
///
/// It is -1 if recording is switched off, and can be 0 on standby. `STEPTRACE_CATEGORY_DEFAULT` gives the highest.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_configured_level(category: u32) -> i32 {
    let level = |filter: Filter| {
        let is_meant = |other: &&Category| values::category(category).is_none_or(|meant| meant == **other);
        Category::ALL.iter().filter(is_meant).map(|&category| filter.level_of(category)).max()
    };
    guarded(|| foreign::undisturbed(foreign::configured_filter).and_then(level)).map_or(-1, i32::from)
}

/// Whether this process has a recording. This starts none, and a forked child has none until its first event.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_has_started() -> bool {
    foreign::has_recording()
}

/// Starts a recording from code, at level 1 unless a setting says otherwise. Most programs need only `STEPTRACE=1`.
///
/// The settings change those of the environment, or else the defaults. Returns false if one cannot be understood, if the
/// folder cannot be made, or if the process already records.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_start(
    from_environment: bool,
    settings: *const steptrace_setting,
    count: usize,
    error: *mut steptrace_error,
) -> bool {
    // SAFETY: the crate's contract.
    unsafe {
        reporting(error, || -> Result<_, Failure> {
            let mut builder = if from_environment { Builder::from_env() } else { Builder::new() };
            for setting in items(settings, count, 1 << 16).ok_or("the settings are null")? {
                let name = needed(setting.name, "the name of a setting")?.to_string_lossy();
                let value = needed(setting.value, &format!("the value of {name:?}"))?;
                builder = match value.to_str() {
                    None if name == "dir" => builder.dir(value),
                    _ => builder.set(&name, &value.to_string_lossy())?,
                };
            }
            builder.start()?;
            Ok(true)
        })
    }
}

/// Changes what the process records, if it has a recording. `filter` is spelled as `STEPTRACE` is: `"1,compute=2"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_set_filter(filter: *const c_char, error: *mut steptrace_error) -> bool {
    // SAFETY: the crate's contract.
    unsafe { reporting(error, || parse_filter(filter).map(steptrace::set_filter).map(|()| true)) }
}

/// Copies what the process has recorded to a new folder: at least the last `last_ns` nanoseconds, or all if that is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_snapshot(folder: *const c_char, last_ns: u64, error: *mut steptrace_error) -> bool {
    let last = (last_ns != 0).then(|| Duration::from_nanos(last_ns));
    // SAFETY: the crate's contract.
    unsafe {
        reporting(error, || -> Result<_, Failure> {
            steptrace::snapshot(needed(folder, "the folder")?, last)?;
            Ok(true)
        })
    }
}

/// The path of this process's recording, which lasts and has no final NUL. Its `data` is null if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_recording_folder() -> steptrace_text {
    let path = guarded(steptrace::recording_folder).map(|path| path.as_os_str().as_bytes());
    steptrace_text { data: path.map_or(std::ptr::null(), |it| it.as_ptr().cast()), size: path.map_or(0, <[u8]>::len) }
}

/// Names this thread in recordings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_set_thread_name(name: steptrace_value) {
    // SAFETY: the crate's contract.
    guarded(|| unsafe { Scratch::new().name(&name).map(steptrace::set_thread_name) });
}

/// Sets the device of this thread's later activities, unless they name their own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_set_thread_device(device: steptrace_value) {
    // SAFETY: the crate's contract.
    guarded(|| unsafe { Scratch::new().name(&device).map(steptrace::set_thread_device) });
}

/// Does what a normal exit does, so that the process reads as exited. Call it last before `_exit`, and never otherwise.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_finish() {
    guarded(foreign::finish);
}

/// Has the process read as exited, and does nothing else. It is for the handler of a signal that is its ordinary end.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_mark_exited() {
    guarded(foreign::mark_exited);
}
