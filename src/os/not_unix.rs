//! What the standard library offers, for systems other than Unix.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Instant;

pub(crate) struct Undisturbed;

impl Undisturbed {
    pub(crate) fn new() -> Self {
        Self
    }
}

pub(crate) fn thread_cpu_ns() -> Option<u64> {
    None
}

pub(crate) fn monotonic_ns() -> u64 {
    static ORIGIN: OnceLock<Instant> = OnceLock::new();
    ORIGIN.get_or_init(Instant::now).elapsed().as_nanos() as u64 + 1
}

pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name)
}

pub(crate) fn host_name() -> Option<String> {
    std::env::var("COMPUTERNAME").ok()
}

pub(crate) fn check_file_size(_bytes: u64) -> io::Result<()> {
    Ok(())
}

pub(super) fn write_stderr(line: &[u8]) {
    let _ = io::stderr().write_all(line);
}

pub(super) fn create_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path)
}

pub(crate) fn prepare_data_folder(dir: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(dir).map(|()| dir.to_owned())
}

pub(crate) fn is_own(_: &Path) -> bool {
    true
}

pub(crate) fn is_forbidden(_: &Path) -> bool {
    false
}

pub(crate) fn file_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    options
}

/// The way back to a file that has been closed. A mapped file cannot be replaced here.
#[derive(Clone)]
pub(super) struct KnownFile(PathBuf);

impl KnownFile {
    pub(super) fn new(path: PathBuf, _: &File) -> io::Result<Self> {
        Ok(Self(path))
    }

    pub(super) fn move_to(&mut self, path: PathBuf) -> io::Result<()> {
        self.0 = path;
        Ok(())
    }

    pub(super) fn reopen(&self) -> io::Result<Reopened> {
        file_options().open(&self.0).map(Box::new)
    }

    pub(super) fn room_above(&self) -> Option<super::reserve::Room> {
        None
    }
}

pub(super) type Reopened = Box<File>;

/// A mapping cannot be longer than its file here.
pub(super) fn prepare_to_map(file: &File, bytes: u64) -> io::Result<()> {
    file.set_len(bytes)
}

/// The lock that shows that this process lives.
pub(crate) struct LifeLock {
    _file: File,
}

impl LifeLock {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let file = super::create_file_with(path, &[])?;
        let _ = file.try_lock();
        Ok(Self { _file: file })
    }

    pub(crate) fn abandon(&self) {}
}

pub(crate) fn hook_process(hooks: super::ProcessHooks) {
    unsafe extern "C" {
        safe fn atexit(hook: extern "C" fn()) -> std::ffi::c_int;
    }
    static HOOKED: std::sync::Once = std::sync::Once::new();
    HOOKED.call_once(|| _ = atexit(hooks.at_exit));
}

/// Has `on_exit` called when this thread exits. Returns whether it will be.
pub(crate) fn hook_thread_exit(on_exit: &'static fn()) -> bool {
    struct Hook(std::cell::Cell<fn()>);
    impl Drop for Hook {
        fn drop(&mut self) {
            self.0.get()();
        }
    }
    thread_local!(static HOOK: Hook = Hook(std::cell::Cell::new(|| ())));
    HOOK.try_with(|hook| hook.0.set(*on_exit)).is_ok()
}

pub(crate) fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    spawn()
}
